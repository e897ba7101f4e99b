//! Tells the job's first process of a lost read or write, by a signal, which the host cannot take back.

use core::ffi::c_int;
use core::mem::MaybeUninit;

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

/// Also leaves a line in the tool's log.
pub fn explain(message: &[u8]) {
    report();
    // SAFETY: the pointer and the length are the slice's.
    unsafe { libc::write(2, message.as_ptr().cast(), message.len()) };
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
pub fn is_unbuffered(fd: c_int) -> bool {
    let mut path = [0; 8];
    path_of(fd, &mut path);
    is_gramines_own(&path)
}

pub fn is_gramines_own(path: &[u8]) -> bool {
    ["/dev/", "/proc/", "/sys/", "/.tee/"].iter().any(|folder| path.starts_with(folder.as_bytes()))
}

/// Writes as much of the name as fits. Nothing allocates, because `close` may be called in a signal handler.
pub fn path_of(fd: c_int, path: &mut [u8]) {
    let mut link = [0u8; 32];
    // SAFETY: both buffers have the stated sizes, and `link` ends in a zero byte.
    unsafe {
        libc::snprintf(link.as_mut_ptr().cast(), link.len(), c"/proc/self/fd/%d".as_ptr(), fd);
        libc::readlink(link.as_ptr().cast(), path.as_mut_ptr().cast(), path.len());
    }
}
