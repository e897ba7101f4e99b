//! Read errors on files. A damaged block reads as an error, which some tools take for the end of the file.

use std::ffi::{c_int, c_void};
use std::mem::MaybeUninit;

use libc::{off_t, size_t, ssize_t};

use crate::close::{HEALTH_MARK, is_unbuffered};

/// Runs `action` if the descriptor is one of the job's files, open for reading. Leaves `errno` as it was.
fn if_readable_file(fd: c_int, action: impl FnOnce()) {
    let mut status = MaybeUninit::<libc::stat>::zeroed();
    // SAFETY: these calls only query a descriptor, and `status` is a valid place for the answer.
    unsafe {
        let errno = *libc::__errno_location();
        if libc::fcntl(fd, libc::F_GETFL) & libc::O_ACCMODE != libc::O_WRONLY
            && libc::fstat(fd, status.as_mut_ptr()) == 0
            && status.assume_init().st_mode & libc::S_IFMT == libc::S_IFREG
            && !is_unbuffered(fd)
        {
            action();
        }
        *libc::__errno_location() = errno;
    }
}

pub fn report_if_file(fd: c_int) {
    // SAFETY: the path is a constant.
    if_readable_file(fd, || _ = unsafe { libc::rmdir(HEALTH_MARK.as_ptr()) });
}

/// glibc's own reads pass no wrapper, but Gramine refuses every read of a file once it has met damage.
pub fn check_for_damage(fd: c_int) {
    let mut byte = 0u8;
    // SAFETY: the buffer holds the one byte asked for.
    if_readable_file(fd, || _ = unsafe { pread(fd, (&raw mut byte).cast(), 1, 0) });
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
