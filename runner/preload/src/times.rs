//! Gramine keeps no file times and rejects every call that sets them, which fails `gzip FILE`, `tar -x` and
//! `cp -p`. Here those calls succeed if the file exists. Times in an enclave always read as zero.

use core::ffi::{c_char, c_int, c_void};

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

/// Gramine gives every file the time 0, which gzip takes for an error. Other tools keep that time, since
/// some compare it with the one that `stat` gives.
#[unsafe(no_mangle)]
unsafe extern "C" fn fstat(fd: libc::c_int, status: *mut libc::stat) -> libc::c_int {
    type Fstat = unsafe extern "C" fn(libc::c_int, *mut libc::stat) -> libc::c_int;
    unsafe extern "C" {
        static program_invocation_short_name: *const libc::c_char;
    }
    // SAFETY: the type is that of glibc's function, which has filled `status` if it succeeds.
    unsafe {
        let result = real!(c"fstat", Fstat, fd, status);
        let is_gzip = || libc::strcmp(program_invocation_short_name, c"gzip".as_ptr()) == 0;
        if result == 0 && (*status).st_mtime == 0 && is_gzip() {
            (*status).st_mtime = 1;
        }
        result
    }
}
