//! Tells the job's first process of a lost read or write, by a signal, which the host cannot take back.

use std::ffi::c_int;
use std::io::Write;
use std::mem::MaybeUninit;

/// The runner keeps this signal blocked, and looks for it before it commits.
const SIGNAL: c_int = libc::SIGPWR;

pub fn report() {
    // SAFETY: neither call takes a pointer. Inside Gramine, process 1 is the runner.
    unsafe {
        if libc::kill(1, SIGNAL) != 0 {
            libc::abort();
        }
    }
}

/// Runs `action` if the descriptor is one of the job's files, and was not opened with the access mode
/// `unless`. Leaves `errno` as it was.
pub fn if_file(fd: c_int, unless: c_int, action: impl FnOnce()) {
    let mut status = MaybeUninit::<libc::stat>::zeroed();
    // SAFETY: these calls only query a descriptor, and `status` is a valid place for the answer.
    unsafe {
        let errno = *libc::__errno_location();
        let flags = libc::fcntl(fd, libc::F_GETFL);
        if flags >= 0
            && flags & libc::O_ACCMODE != unless
            && libc::fstat(fd, status.as_mut_ptr()) == 0
            && status.assume_init().st_mode & libc::S_IFMT == libc::S_IFREG
            && !is_unbuffered(fd)
        {
            action();
        }
        *libc::__errno_location() = errno;
    }
}

/// Gramine's own files reject `fsync`, and the runner's raw mounts report errors at once.
fn is_unbuffered(fd: c_int) -> bool {
    // Nothing here allocates, because `close` may be called in a signal handler.
    let (mut link, mut path) = ([0u8; 32], [0u8; 8]);
    let _ = write!(&mut link[..], "/proc/self/fd/{fd}");
    // SAFETY: `link` ends in a zero byte, and `path` has the stated size.
    unsafe { libc::readlink(link.as_ptr().cast(), path.as_mut_ptr().cast(), path.len()) };
    ["/dev/", "/proc/", "/.tee/"].iter().any(|folder| path.starts_with(folder.as_bytes()))
}
