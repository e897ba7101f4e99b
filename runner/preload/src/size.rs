//! Sizes that are out of date.
//!
//! A process remembers the size of an encrypted file that it has looked up, and passes that on to its
//! children. If another process then changes the file, `stat` is wrong and an append overwrites data. Reads
//! do find the true end, and truncating a file to that changes only the remembered size.

use core::ffi::{CStr, c_char, c_int, c_uint, c_void};
use core::mem::MaybeUninit;

use libc::{AT_FDCWD, FILE, O_CLOEXEC, O_RDONLY, O_WRONLY, off_t};

use crate::failure;

type Stat = libc::stat;

pub unsafe fn real_open(folder: c_int, path: *const c_char, flags: c_int, mode: c_uint) -> c_int {
    type Open = unsafe extern "C" fn(c_int, *const c_char, c_int, ...) -> c_int;
    // SAFETY: here and below, the type is that of glibc's function, and the arguments are the caller's.
    unsafe { real!(c"openat", Open, folder, path, flags, mode) }
}

pub unsafe fn real_close(fd: c_int) {
    unsafe { real!(c"close", unsafe extern "C" fn(c_int) -> c_int, fd) };
}

unsafe fn real_stat(folder: c_int, path: *const c_char, status: *mut Stat, flags: c_int) -> c_int {
    type StatAt = unsafe extern "C" fn(c_int, *const c_char, *mut Stat, c_int) -> c_int;
    unsafe { real!(c"fstatat", StatAt, folder, path, status, flags) }
}

pub fn remembered(fd: c_int) -> off_t {
    let mut status = MaybeUninit::<Stat>::zeroed();
    // SAFETY: `status` is a valid place for the answer, and valid if there is none.
    unsafe {
        libc::fstat(fd, status.as_mut_ptr());
        status.assume_init().st_size
    }
}

/// Where reads end, which is probably at `guess`.
pub fn found_by_reading(fd: c_int, guess: off_t) -> Option<off_t> {
    let has = |offset: off_t| {
        type Pread = unsafe extern "C" fn(c_int, *mut c_void, usize, off_t) -> isize;
        let mut byte = 0u8;
        let count = unsafe { real!(c"pread", Pread, fd, (&raw mut byte).cast(), 1, offset) };
        (count >= 0).then_some(count > 0)
    };
    if !has(guess)? && (guess == 0 || has(guess - 1)?) {
        return Some(guess);
    }
    let (mut low, mut high) = (0, 1 << 56);
    while low < high {
        let middle = (low + high) / 2;
        if has(middle)? { low = middle + 1 } else { high = middle }
    }
    Some(low)
}

/// Corrects the remembered size of the file that a tool is about to use. Leaves `errno` as it was.
pub unsafe fn refresh(folder: c_int, path: *const c_char) {
    let mut status = MaybeUninit::<Stat>::zeroed();
    // SAFETY: the name is the caller's, `status` is a valid place, and the descriptors are this function's.
    unsafe {
        if path.is_null() || failure::is_gramines_own(CStr::from_ptr(path).to_bytes()) {
            return;
        }
        let errno = *libc::__errno_location();
        if real_stat(folder, path, status.as_mut_ptr(), 0) == 0
            && status.assume_init().st_mode & libc::S_IFMT == libc::S_IFREG
            && let reader @ 0.. = real_open(folder, path, O_RDONLY | O_CLOEXEC, 0)
        {
            let before = status.assume_init().st_size;
            // If another thread is writing the file, the remembered size moves, and is right.
            if let Some(size) = found_by_reading(reader, before)
                && size != before
                && remembered(reader) == before
                && !failure::is_unbuffered(reader)
            {
                let writer = real_open(folder, path, O_WRONLY | O_CLOEXEC, 0);
                if libc::ftruncate(writer, size) != 0 {
                    failure::report();
                }
                real_close(writer);
            }
            real_close(reader);
        }
        *libc::__errno_location() = errno;
    }
}

/// Defines each name as a function that refreshes a file, and then does the work.
macro_rules! refreshing {
    ($($name:ident)* : $arguments:tt -> $result:ty, $file:tt, $work:expr) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name $arguments -> $result {
            unsafe {
                refresh $file;
                $work
            }
        }
    )*};
}

// On x86-64 a variadic call passes its mode where a fixed one does.
refreshing!(open open64: (path: *const c_char, flags: c_int, mode: c_uint) -> c_int,
    (AT_FDCWD, path), real_open(AT_FDCWD, path, flags, mode));
refreshing!(__open_2 __open64_2: (path: *const c_char, flags: c_int) -> c_int,
    (AT_FDCWD, path), real_open(AT_FDCWD, path, flags, 0));
refreshing!(openat openat64: (folder: c_int, path: *const c_char, flags: c_int, mode: c_uint) -> c_int,
    (folder, path), real_open(folder, path, flags, mode));
refreshing!(__openat_2 __openat64_2: (folder: c_int, path: *const c_char, flags: c_int) -> c_int,
    (folder, path), real_open(folder, path, flags, 0));
refreshing!(fopen fopen64: (path: *const c_char, mode: *const c_char) -> *mut FILE,
    (AT_FDCWD, path), real!(c"fopen", unsafe extern "C" fn(*const c_char, *const c_char) -> *mut FILE, path, mode));

refreshing!(stat stat64: (path: *const c_char, status: *mut Stat) -> c_int,
    (AT_FDCWD, path), real_stat(AT_FDCWD, path, status, 0));
refreshing!(lstat lstat64: (path: *const c_char, status: *mut Stat) -> c_int,
    (AT_FDCWD, path), real_stat(AT_FDCWD, path, status, libc::AT_SYMLINK_NOFOLLOW));
refreshing!(fstatat fstatat64: (folder: c_int, path: *const c_char, status: *mut Stat, flags: c_int) -> c_int,
    (folder, path), real_stat(folder, path, status, flags));
refreshing!(statx: (folder: c_int, path: *const c_char, flags: c_int, mask: c_uint, status: *mut c_void) -> c_int,
    (folder, path), real!(c"statx", unsafe extern "C" fn(c_int, *const c_char, c_int, c_uint, *mut c_void) -> c_int,
        folder, path, flags, mask, status));

// Programs that were built before glibc 2.33, as conda's are, call these instead.
refreshing!(__xstat __xstat64: (_version: c_int, path: *const c_char, status: *mut Stat) -> c_int,
    (AT_FDCWD, path), real_stat(AT_FDCWD, path, status, 0));
refreshing!(__lxstat __lxstat64: (_version: c_int, path: *const c_char, status: *mut Stat) -> c_int,
    (AT_FDCWD, path), real_stat(AT_FDCWD, path, status, libc::AT_SYMLINK_NOFOLLOW));
refreshing!(__fxstatat __fxstatat64:
    (_version: c_int, folder: c_int, path: *const c_char, status: *mut Stat, flags: c_int) -> c_int,
    (folder, path), real_stat(folder, path, status, flags));
