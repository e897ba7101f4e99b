//! Where Occlum's pipes differ from Linux's in ways that mislead common tools.

use std::ffi::{c_int, c_long};

use libc::{off_t, syscall};

/// Puts the error that a tool can cope with in place of ENOSYS.
fn or_errno(result: c_long, errno: c_int) -> c_long {
    // SAFETY: this is the thread's own `errno`.
    let current = unsafe { &mut *libc::__errno_location() };
    if result < 0 && *current == libc::ENOSYS {
        *current = errno;
    }
    result
}

/// grep gives up on a pipe unless seeking in it fails with ESPIPE.
#[unsafe(no_mangle)]
extern "C" fn lseek(fd: c_int, offset: off_t, whence: c_int) -> off_t {
    // SAFETY: here and below, the arguments are the caller's.
    or_errno(unsafe { syscall(libc::SYS_lseek, fd as c_long, offset, whence as c_long) }, libc::ESPIPE)
}

#[unsafe(no_mangle)]
extern "C" fn lseek64(fd: c_int, offset: off_t, whence: c_int) -> off_t {
    lseek(fd, offset, whence)
}

/// Occlum has no `splice`, and `grep > /dev/null` falls back on `read` only after EINVAL.
#[unsafe(no_mangle)]
extern "C" fn splice() -> isize {
    // SAFETY: this is the thread's own `errno`.
    unsafe { *libc::__errno_location() = libc::EINVAL };
    -1
}
