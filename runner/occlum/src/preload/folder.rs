//! The working folder. Occlum keeps the text that `chdir` was given, with its links and `..`, and gives that
//! from `getcwd`. `realpath` trusts it to have none, and would name another file.

use std::ffi::{c_char, c_int};

use libc::syscall;

const PATH_BYTES: usize = libc::PATH_MAX as usize;

#[unsafe(no_mangle)]
unsafe extern "C" fn chdir(path: *const c_char) -> c_int {
    let mut real = [0; PATH_BYTES];
    // SAFETY: the path is the caller's, and `real` has room for any answer.
    unsafe {
        if libc::realpath(path, real.as_mut_ptr()).is_null() {
            return -1;
        }
        syscall(libc::SYS_chdir, real.as_ptr()) as c_int
    }
}

/// Occlum takes the text by which the folder was opened.
#[unsafe(no_mangle)]
extern "C" fn fchdir(fd: c_int) -> c_int {
    let mut text = [0; PATH_BYTES];
    // SAFETY: `text` has the stated size, and is read only after `getcwd` has filled it.
    unsafe {
        if syscall(libc::SYS_fchdir, fd as libc::c_long) != 0
            || libc::getcwd(text.as_mut_ptr(), PATH_BYTES).is_null()
        {
            return -1;
        }
        chdir(text.as_ptr())
    }
}
