//! Write errors at `close`.
//!
//! Gramine buffers writes to an encrypted file and drops any error that comes when the file is closed, so
//! a full disk would leave a valid but shorter file. `fsync` does report it. These wrappers call `fsync`
//! wherever glibc lets go of a written file, and on an error fail the job. The tool's own view of
//! `close` does not matter then.

use core::ffi::{c_char, c_int};

use crate::{failure, held, offsets, read};

type Strings = *const *const c_char;

/// Runs `flush` and then `fsync`, if the descriptor is a written file.
fn secure(fd: c_int, flush: impl FnOnce() -> c_int) {
    offsets::settle(fd);
    // SAFETY: the pointer is to this thread's `errno`.
    failure::if_file(fd, libc::O_RDONLY, || unsafe {
        // EINVAL and EROFS say that this kind of file has nothing to flush.
        let is_real = || !matches!(*libc::__errno_location(), libc::EINVAL | libc::EROFS);
        if (flush() != 0 || libc::fsync(fd) != 0) && is_real() {
            failure::explain(b"a file could not be written in full; is the disk full?\n");
        }
    });
}

/// Descriptors are handed out from the bottom, so a long run of unused numbers ends the search.
pub fn for_each_descriptor(mut action: impl FnMut(c_int)) {
    // SAFETY: this is the thread's `errno`.
    let errno = unsafe { *libc::__errno_location() };
    let (mut fd, mut highest_open) = (0, 0);
    while fd < highest_open + 256 {
        // SAFETY: this only queries a descriptor.
        if unsafe { libc::fcntl(fd, libc::F_GETFD) } >= 0 {
            highest_open = fd;
            action(fd);
        }
        fd += 1;
    }
    unsafe { *libc::__errno_location() = errno };
}

fn secure_all() {
    for_each_descriptor(|fd| secure(fd, || 0));
}

unsafe fn secure_stream(stream: *mut libc::FILE) {
    // SAFETY: the caller passes an open stream.
    unsafe {
        read::check_stream(stream);
        secure(libc::fileno(stream), || libc::fflush(stream))
    }
}

/// glibc flushes its streams only after the last destructor, which would be too late to check.
extern "C" fn at_exit() {
    unsafe extern "C" {
        fn fcloseall() -> c_int;
    }
    read::check_all_streams();
    // SAFETY: in glibc this is the flush that `exit` itself does. It closes nothing, and unlike
    // `fflush(NULL)` it does not wait for a thread that is blocked in a read.
    unsafe { fcloseall() };
    secure_all();
}

#[used]
#[unsafe(link_section = ".fini_array")]
static AT_EXIT: extern "C" fn() = at_exit;

#[unsafe(no_mangle)]
unsafe extern "C" fn close(fd: c_int) -> c_int {
    secure(fd, || 0);
    // SAFETY: here and below, the type is that of glibc's function, and the arguments are the caller's.
    unsafe { real!(c"close", unsafe extern "C" fn(c_int) -> c_int, fd) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn dup2(from: c_int, to: c_int) -> c_int {
    secure(to, || 0);
    held::before_lending(from, to);
    unsafe { real!(c"dup2", unsafe extern "C" fn(c_int, c_int) -> c_int, from, to) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn dup3(from: c_int, to: c_int, flags: c_int) -> c_int {
    secure(to, || 0);
    held::before_lending(from, to);
    unsafe { real!(c"dup3", unsafe extern "C" fn(c_int, c_int, c_int) -> c_int, from, to, flags) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn fclose(stream: *mut libc::FILE) -> c_int {
    unsafe {
        secure_stream(stream);
        real!(c"fclose", unsafe extern "C" fn(*mut libc::FILE) -> c_int, stream)
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn freopen(
    path: *const c_char,
    mode: *const c_char,
    stream: *mut libc::FILE,
) -> *mut libc::FILE {
    type Reopen = unsafe extern "C" fn(*const c_char, *const c_char, *mut libc::FILE) -> *mut libc::FILE;
    unsafe {
        secure_stream(stream);
        real!(c"freopen", Reopen, path, mode, stream)
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn freopen64(
    path: *const c_char,
    mode: *const c_char,
    stream: *mut libc::FILE,
) -> *mut libc::FILE {
    unsafe { freopen(path, mode, stream) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn _exit(status: c_int) -> ! {
    secure_all();
    unsafe { real!(c"_exit", unsafe extern "C" fn(c_int) -> !, status) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn _Exit(status: c_int) -> ! {
    unsafe { _exit(status) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn execve(path: *const c_char, argv: Strings, environment: Strings) -> c_int {
    secure_all();
    unsafe {
        real!(
            c"execve",
            unsafe extern "C" fn(*const c_char, Strings, Strings) -> c_int,
            path,
            argv,
            environment
        )
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn execv(path: *const c_char, argv: Strings) -> c_int {
    secure_all();
    unsafe { real!(c"execv", unsafe extern "C" fn(*const c_char, Strings) -> c_int, path, argv) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn execvp(name: *const c_char, argv: Strings) -> c_int {
    secure_all();
    unsafe { real!(c"execvp", unsafe extern "C" fn(*const c_char, Strings) -> c_int, name, argv) }
}
