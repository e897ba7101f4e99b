//! The way from a tool into the layer, and back.
//!
//! The layer runs on a stack of its own with all signals blocked. It returns by `rt_sigreturn`, which
//! restores the registers and the mask at once, so a tool's handler never finds the layer half done.

use core::arch::x86_64::__cpuid_count;
use core::arch::{asm, global_asm};
use core::mem::offset_of;
use core::ops::Range;

use crate::calls;
use crate::sync::gate;
use crate::sys::{self, GRAMINE};
use crate::threads::Thread;

/// Linux's `ucontext_t`, as far as Gramine reads it.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct Frame {
    header: [u64; 5],
    pub r8: u64,
    pub r9: u64,
    pub r10: u64,
    r11_to_r15: [u64; 5],
    pub rdi: u64,
    pub rsi: u64,
    rbp: u64,
    rbx: u64,
    pub rdx: u64,
    pub rax: u64,
    pub rcx: u64,
    pub rsp: u64,
    pub rip: u64,
    flags: u64,
    segments: u64,
    pub error_code: u64,
    pub trap: u64,
    old_mask: u64,
    pub fault_address: u64,
    vectors: u64,
    reserved: [u64; 8],
    pub mask: u64,
}

/// x87, SSE, AVX and AVX-512, as `xsave` numbers them, and the most room that they take.
const VECTOR_COMPONENTS: u32 = 0xe7;
const VECTOR_BYTES: u32 = 2688;

/// All that a tool expects a system call to keep.
#[repr(C, align(64))]
#[derive(Clone, Copy)]
pub struct Registers {
    /// What `xsave` writes, and room for the mark that follows it.
    vectors: [u8; VECTOR_BYTES as usize + 64],
    pub frame: Frame,
}

impl Registers {
    pub fn initial() -> Self {
        #[allow(unused_unsafe, reason = "only older Rust asks for it")]
        // SAFETY: every x86-64 processor has `cpuid`.
        let processor = unsafe { __cpuid_count(0xd, 0) };
        let size = processor.ecx.min(VECTOR_BYTES);
        let controls = [(0, 0x037f), (24, 0x1f80)];
        // Linux's `_fpx_sw_bytes` and end mark. Without them Gramine keeps only x87 and SSE across a signal.
        let marks = [
            (464, 0x4650_5853),
            (468, size + 4),
            (472, processor.eax & VECTOR_COMPONENTS),
            (480, size),
            (size as usize, 0x4650_5845),
        ];
        let mut vectors = [0; _];
        for (offset, word) in controls.into_iter().chain(marks) {
            vectors[offset..offset + 4].copy_from_slice(&word.to_le_bytes());
        }
        Self { vectors, frame: Frame::default() }
    }
}

static ALL_SIGNALS: u64 = !0;

// `gs:120` is the first word of a thread's control block that Gramine leaves unused. It points to the
// `Thread`, which starts with its `Registers` and lies just above its stack.
global_asm!(
    ".globl tee_hook, tee_enter_blocked, tee_leave, tee_restorer",
    ".hidden tee_hook, tee_enter_blocked, tee_leave, tee_restorer",
    "tee_hook:",
    "    cmp rax, {calls}",
    "    jae 2f",
    "    lea r11, [rip + {passed}]",
    "    cmp byte ptr [r11 + rax], 0",
    "    je 2f",
    "    jmp [rip + {gramine}]",
    "2:  lea rsp, [rsp - 128]",
    "    push rax; push rcx; push rdi; push rsi; push rdx; push r10; push rax",
    "    mov eax, {sigprocmask}; mov edi, {setmask}; lea rsi, [rip + {all}]; mov rdx, rsp; mov r10d, 8",
    "    lea rcx, [rip + 3f]",
    "    jmp [rip + {gramine}]",
    "3:  mov r11, gs:120",
    "    pop [r11 + {mask}]",
    "    pop r10; pop rdx; pop rsi; pop rdi; pop rcx; pop rax",
    "    lea rsp, [rsp + 128]",
    "tee_enter_blocked:",
    "    mov r11, gs:120",
    "    mov [r11 + {rsp}], rsp",
    "    lea rsp, [r11 + {rsp}]",
    "    push rcx; push rax; push rdx; push rbx; push rbp; push rsi; push rdi",
    "    push r15; push r14; push r13; push r12; push r11; push r10; push r9; push r8",
    "    mov rsp, r11",
    "    mov eax, {components}; xor edx, edx",
    "    xsave64 [r11]",
    "    cld",
    "    mov rdi, r11",
    "    call {serve}",
    "tee_leave:",
    "    mov eax, {components}; xor edx, edx",
    "    xrstor64 [rdi]",
    "    lea rsp, [rdi + {frame}]",
    "tee_restorer:",
    "    mov eax, {sigreturn}",
    "    jmp [rip + {gramine}]",
    calls = const calls::PASSED.len(),
    passed = sym calls::PASSED,
    gramine = sym GRAMINE,
    all = sym ALL_SIGNALS,
    serve = sym serve,
    sigprocmask = const libc::SYS_rt_sigprocmask,
    sigreturn = const libc::SYS_rt_sigreturn,
    setmask = const libc::SIG_SETMASK,
    components = const VECTOR_COMPONENTS,
    frame = const offset_of!(Registers, frame),
    mask = const offset_of!(Registers, frame.mask),
    rsp = const offset_of!(Registers, frame.rsp),
);

unsafe extern "C" {
    pub fn tee_hook();
    /// For a caller that has blocked all signals and put the earlier mask in the thread's frame.
    pub fn tee_enter_blocked();
    pub fn tee_restorer();
    fn tee_leave(registers: *const Registers) -> !;
}

extern "C" fn serve(thread: &'static mut Thread) -> ! {
    thread.begin_call();
    gate::enter();
    calls::answer(thread);
    gate::leave();
    resume(thread)
}

/// Goes on in the tool, where the thread's frame says.
pub fn resume(thread: &mut Thread) -> ! {
    thread.end_call();
    let registers = &mut thread.registers;
    registers.frame.flags = 0x202;
    registers.frame.vectors = registers.vectors.as_ptr() as u64;
    // SAFETY: the frame is a tool's own, or a new program's.
    unsafe { tee_leave(registers) }
}

/// From now on, this thread's system calls come to the layer.
pub fn hook(thread: &mut Thread) {
    sys::gramine();
    // SAFETY: both words are this thread's own, and a `Thread` is never freed.
    unsafe { asm!("mov gs:120, {}", "mov gs:24, {}", in(reg) thread, in(reg) tee_hook, options(nostack)) };
}

pub fn unhook() {
    // SAFETY: this puts back what Gramine had there.
    unsafe { asm!("mov gs:24, {}", in(reg) sys::gramine(), options(nostack)) };
}

/// As much of this thread's control block as tools and the hook read.
pub fn control_block() -> Range<u64> {
    let start;
    // SAFETY: the block's first word is its own address.
    unsafe { asm!("mov {}, gs:0", out(reg) start, options(nostack, readonly)) };
    start..start + 128
}

/// Null on a thread that is not hooked.
pub fn current_thread() -> *mut Thread {
    let thread;
    // SAFETY: the word is always readable.
    unsafe { asm!("mov {}, gs:120", out(reg) thread, options(nostack, readonly)) };
    thread
}
