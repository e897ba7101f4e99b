//! The program that Gramine starts for each of a job's tools. It links no library, so this is its runtime.
#![no_std]
#![no_main]

use core::arch::global_asm;

#[global_allocator]
static HEAP: tee_layer::Heap = tee_layer::Heap;

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    tee_layer::abort()
}

unsafe extern "C" fn main(stack: u64) -> ! {
    // SAFETY: `_start` passes the first stack pointer, and a new program has no signal handler.
    unsafe { tee_layer::start_program(stack) }
}

global_asm!(
    ".globl _start, memcpy, memmove, memset, memcmp, bcmp, strlen",
    ".globl __stack_chk_fail, _Unwind_Resume, rust_eh_personality",
    // Applies the relocations, all of which add the program's own address: DT_RELA is 7, and DT_RELASZ 8.
    "_start:",
    "    lea r8, [rip + __ehdr_start]; lea rsi, [rip + _DYNAMIC]; xor ecx, ecx",
    "2:  cmp qword ptr [rsi], 7; cmove rdx, [rsi + 8]",
    "    cmp qword ptr [rsi], 8; cmove rcx, [rsi + 8]",
    "    add rsi, 16; cmp qword ptr [rsi], 0; jne 2b",
    "    add rdx, r8",
    "3:  sub rcx, 24; jb 4f",
    "    mov rdi, [rdx + rcx]; mov rax, [rdx + rcx + 16]; add rax, r8; mov [r8 + rdi], rax; jmp 3b",
    "4:  mov rdi, rsp; and rsp, -16; call {main}",
    "__stack_chk_fail: _Unwind_Resume: rust_eh_personality:",
    "    ud2",
    "memmove:",
    "    mov rax, rdi; sub rax, rsi; cmp rax, rdx; jae memcpy",
    "    mov rax, rdi; lea rdi, [rdi + rdx - 1]; lea rsi, [rsi + rdx - 1]; mov rcx, rdx",
    "    std; rep movsb; cld; ret",
    "memcpy:",
    "    mov rax, rdi; mov rcx, rdx; rep movsb; ret",
    "memset:",
    "    mov r8, rdi; mov eax, esi; mov rcx, rdx; rep stosb; mov rax, r8; ret",
    "memcmp: bcmp:",
    "    xor eax, eax; xor r8d, r8d",
    "5:  cmp r8, rdx; je 6f",
    "    movzx eax, byte ptr [rdi + r8]; movzx ecx, byte ptr [rsi + r8]; inc r8; sub eax, ecx; jz 5b",
    "6:  ret",
    "strlen:",
    "    mov rax, -1",
    "7:  inc rax; cmp byte ptr [rdi + rax], 0; jne 7b",
    "    ret",
    main = sym main,
);
