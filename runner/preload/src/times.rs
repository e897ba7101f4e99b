//! Gramine keeps no file times and rejects every call that sets them, which fails `gzip FILE`, `tar -x` and
//! `cp -p`. Here those calls succeed if the file exists. Times in an enclave always read as zero.

use std::ffi::{c_char, c_int, c_void};

#[unsafe(no_mangle)]
unsafe extern "C" fn utimensat(
    folder: c_int,
    path: *const c_char,
    _times: *const c_void,
    _flags: c_int,
) -> c_int {
    // SAFETY: here and below, the path is the caller's.
    unsafe { libc::faccessat(folder, path, libc::F_OK, 0) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn utimes(path: *const c_char, _times: *const c_void) -> c_int {
    unsafe { libc::access(path, libc::F_OK) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn utime(path: *const c_char, times: *const c_void) -> c_int {
    unsafe { utimes(path, times) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn futimens(fd: c_int, _times: *const c_void) -> c_int {
    unsafe { libc::fcntl(fd, libc::F_GETFD) }.min(0)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn futimes(fd: c_int, times: *const c_void) -> c_int {
    unsafe { futimens(fd, times) }
}
