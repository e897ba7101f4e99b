//! Read errors on files. A damaged block reads as an error, which some tools take for the end of the file.

use core::ffi::{c_int, c_void};

use libc::{off_t, size_t, ssize_t};

use crate::{failure, offsets};

fn report_if_file(fd: c_int) {
    failure::if_file(fd, libc::O_WRONLY, failure::report);
}

/// glibc's own reads pass no wrapper, but leave a mark on their stream.
pub unsafe fn check_stream(stream: *mut libc::FILE) {
    // SAFETY: the caller passes an open stream. No lock is taken, since a blocked thread may hold it.
    unsafe {
        if ferror_unlocked(stream) != 0 {
            report_if_file(libc::fileno(stream));
        }
    }
}

pub fn check_all_streams() {
    // SAFETY: this is glibc's own walk over its open streams.
    unsafe {
        let mut position = _IO_iter_begin();
        while position != _IO_iter_end() {
            check_stream(_IO_iter_file(position));
            position = _IO_iter_next(position);
        }
    }
}

unsafe extern "C" {
    fn ferror_unlocked(stream: *mut libc::FILE) -> c_int;
    fn _IO_iter_begin() -> *mut c_void;
    fn _IO_iter_end() -> *mut c_void;
    fn _IO_iter_next(position: *mut c_void) -> *mut c_void;
    fn _IO_iter_file(position: *mut c_void) -> *mut libc::FILE;
}

fn checked(fd: c_int, count: ssize_t) -> ssize_t {
    // SAFETY: this reads the thread's `errno`.
    let errno = unsafe { *libc::__errno_location() };
    let callers_own = [libc::EINTR, libc::EAGAIN, libc::EBADF, libc::EISDIR, libc::ESPIPE, libc::EFAULT];
    if count < 0 && !callers_own.contains(&errno) {
        report_if_file(fd);
    }
    count
}

#[unsafe(no_mangle)]
unsafe extern "C" fn read(fd: c_int, buffer: *mut c_void, size: size_t) -> ssize_t {
    type Read = unsafe extern "C" fn(c_int, *mut c_void, size_t) -> ssize_t;
    offsets::settle(fd);
    // SAFETY: here and below, the type is that of glibc's function, and the arguments are the caller's.
    checked(fd, unsafe { real!(c"read", Read, fd, buffer, size) })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn pread(fd: c_int, buffer: *mut c_void, size: size_t, offset: off_t) -> ssize_t {
    type Pread = unsafe extern "C" fn(c_int, *mut c_void, size_t, off_t) -> ssize_t;
    checked(fd, unsafe { real!(c"pread", Pread, fd, buffer, size, offset) })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn pread64(fd: c_int, buffer: *mut c_void, size: size_t, offset: off_t) -> ssize_t {
    unsafe { pread(fd, buffer, size, offset) }
}
