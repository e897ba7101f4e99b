//! State that Occlum lets processes or threads disturb for each other.

use std::cell::RefCell;
use std::ffi::{c_int, c_void};
use std::path::PathBuf;
use std::sync::Mutex;

use libc::{off_t, size_t, ssize_t};

use crate::marks;

thread_local!(static FOLDER_AT_VFORK: RefCell<Option<PathBuf>> = const { RefCell::new(None) });

/// Gives the address of glibc's `vfork`.
extern "C" fn before_vfork() -> *mut c_void {
    FOLDER_AT_VFORK.set(std::env::current_dir().ok());
    // SAFETY: the name ends in a zero byte.
    unsafe { libc::dlsym(libc::RTLD_NEXT, c"vfork".as_ptr()) }
}

extern "C" fn after_vfork() {
    if FOLDER_AT_VFORK.take().is_some_and(|folder| std::env::set_current_dir(folder).is_err()) {
        marks::fail_job("a tool lost its working folder");
    }
}

/// A child's `chdir`, as in Python's `subprocess.run(cwd=...)`, would move its parent too. The child
/// overwrites the stack, so the return address waits in a register, which Occlum restores for the parent.
#[unsafe(naked)]
#[unsafe(no_mangle)]
unsafe extern "C" fn vfork() -> libc::pid_t {
    std::arch::naked_asm!(
        "push rax", "call {before}", "pop rcx",
        "pop r8", "call rax", "push r8",
        "test eax, eax", "jle 2f",
        "push rax", "call {after}", "pop rax",
        "2:", "ret",
        before = sym before_vfork,
        after = sym after_vfork,
    )
}

/// Occlum extends a file and writes to it in two steps, so one thread could zero another's bytes.
#[unsafe(no_mangle)]
unsafe extern "C" fn pwrite(fd: c_int, bytes: *const c_void, size: size_t, offset: off_t) -> ssize_t {
    static WRITING: Mutex<()> = Mutex::new(());
    let _held = WRITING.lock();
    // SAFETY: here and below, the arguments are the caller's.
    unsafe { libc::syscall(libc::SYS_pwrite64, fd as libc::c_long, bytes, size, offset) as ssize_t }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn pwrite64(fd: c_int, bytes: *const c_void, size: size_t, offset: off_t) -> ssize_t {
    unsafe { pwrite(fd, bytes, size, offset) }
}
