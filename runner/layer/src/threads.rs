//! What the layer keeps for each thread, and how threads start and end.

use alloc::boxed::Box;
use alloc::vec::Vec;
use core::arch::asm;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize};

use libc::*;

use crate::entry::{self, Registers};
use crate::processes::{Borrowed, fail};
use crate::sync::{Lock, gate};
use crate::sys::{self, Result};
use crate::wire::failure;

const STACK: usize = 96 << 10;

#[repr(C)]
pub struct Thread {
    pub registers: Registers,
    /// Set while the layer runs on this thread.
    pub is_inside: AtomicBool,
    /// The signal that came during this call, or 0.
    pub caught: AtomicU32,
    /// The mask during a wait, if the call gives one of its own.
    pub waiting_mask: Option<u64>,
    /// The mask to restore after the handler of a signal that only `waiting_mask` let through.
    pub mask_after_handler: Option<u64>,
    pub borrowed: Option<Box<Borrowed>>,
    /// In the runner, the first process of the job for which this thread works.
    pub shell: Option<u32>,
    /// The stack pointer that the tool gave to `clone`.
    pub first_frame: u64,
    is_taken: AtomicBool,
}

/// The address of each `Thread`. They are used again, and never freed.
static ALL: Lock<Vec<usize>> = Lock::new(Vec::new());
/// The tool's own threads.
static RUNNING: AtomicUsize = AtomicUsize::new(1);

fn is_taken(address: usize) -> &'static AtomicBool {
    // SAFETY: the address is from `ALL`.
    unsafe { &(*(address as *const Thread)).is_taken }
}

impl Thread {
    pub fn take(registers: Registers) -> Result<&'static mut Self> {
        let address = ALL.with(|all| {
            if let Some(&free) = all.iter().find(|&&address| !is_taken(address).swap(true, Acquire)) {
                return Ok(free);
            }
            let address = sys::allocate((STACK + size_of::<Self>()) as u64)? as usize + STACK;
            is_taken(address).store(true, Relaxed);
            all.push(address);
            Ok(address)
        })?;
        let thread = address as *mut Self;
        // SAFETY: the place is aligned, large enough, and now this caller's alone.
        unsafe {
            thread.write(Self {
                registers,
                is_inside: true.into(),
                caught: 0.into(),
                waiting_mask: None,
                mask_after_handler: None,
                borrowed: None,
                shell: None,
                first_frame: 0,
                is_taken: true.into(),
            });
            Ok(&mut *thread)
        }
    }

    pub fn arguments(&self) -> [u64; 6] {
        let frame = &self.registers.frame;
        [frame.rdi, frame.rsi, frame.rdx, frame.r10, frame.r8, frame.r9]
    }

    pub fn begin_call(&mut self) {
        self.is_inside.store(true, Relaxed);
        self.caught.store(0, Relaxed);
        self.waiting_mask = None;
        self.registers.frame.rip = self.registers.frame.rcx;
    }

    pub fn end_call(&mut self) {
        self.is_inside.store(false, Relaxed);
    }

    /// Starts a thread of Gramine's that runs `main` on this value's stack, with all signals blocked.
    pub fn start(&'static mut self, clone: [u64; 5], main: extern "C" fn(&'static mut Self) -> !) -> Result {
        let [flags, _, parent_tid, child_tid, tls] = clone;
        let result: i64;
        // SAFETY: the child starts with these registers on the new stack, and never returns to this frame.
        unsafe {
            asm!(
                "lea rcx, [rip + 2f]", "jmp r11",
                "2: test rax, rax", "jnz 3f", "mov rdi, rsp", "call r9", "3:",
                inlateout("rax") SYS_clone => result, inout("r11") sys::gramine() => _, out("rcx") _,
                in("rdi") flags, in("rsi") &raw mut *self, in("rdx") parent_tid, in("r10") child_tid,
                in("r8") tls, in("r9") main,
                clobber_abi("C"),
            );
        }
        sys::checked(result).inspect_err(|_| self.is_taken.store(false, Release))
    }
}

/// The flags of a thread that only the layer uses, apart from `CLONE_FILES`.
pub const OWN_THREAD: u64 = (CLONE_VM | CLONE_THREAD | CLONE_SIGHAND) as u64;

pub fn clone(thread: &Thread) -> Result {
    extern "C" fn main(thread: &'static mut Thread) -> ! {
        entry::hook(thread);
        entry::resume(thread)
    }
    let [flags, stack, parent_tid, child_tid, tls, _] = thread.arguments();
    // The host can make this fail, and a tool might go on without the thread.
    let child = Thread::take(thread.registers).unwrap_or_else(|_| fail(thread, failure::NO_THREAD));
    (child.registers.frame.rax, child.registers.frame.rsp) = (0, stack);
    (child.shell, child.first_frame) = (thread.shell, stack);
    RUNNING.fetch_add(1, Relaxed);
    let started = child.start([flags, stack, parent_tid, child_tid, tls], main);
    started.map_err(|_| fail(thread, failure::NO_THREAD))
}

/// Returns only to the last thread, whose end is the process's.
pub fn exit_unless_last(thread: &Thread) {
    if RUNNING.fetch_sub(1, Relaxed) > 1 {
        gate::leave();
        // SAFETY: once the flag is cleared, nothing touches the stack.
        unsafe {
            asm!(
                "mov byte ptr [rsi], 0", "jmp r11",
                in("rsi") thread.is_taken.as_ptr(), in("r11") sys::gramine(), in("rax") SYS_exit, in("rdi") 0,
                options(noreturn),
            )
        }
    }
}

pub fn is_alone() -> bool {
    RUNNING.load(Relaxed) == 1
}

/// After `fork`, only this thread exists.
pub fn forget_others(thread: &Thread) {
    RUNNING.store(1, Relaxed);
    ALL.with(|all| all.iter().for_each(|&address| is_taken(address).store(false, Relaxed)));
    thread.is_taken.store(true, Relaxed);
}
