//! Descriptors by name. Occlum lacks `/dev/stdin`, `/dev/stdout` and `/dev/stderr`, and cannot open a pipe as
//! `/dev/fd/N`, which `<( )` and `>( )` need.

use std::ffi::{CStr, CString, c_char, c_int};
use std::mem::MaybeUninit;
use std::path::{Path, PathBuf};

use libc::{AT_FDCWD, FILE, mode_t};

/// The descriptor that a path stands for. gzip opens a file's folder first, and then the file within it.
unsafe fn named(folder: c_int, path: *const c_char) -> Option<c_int> {
    // SAFETY: the caller passes a string or null.
    let path = Path::new(unsafe { CStr::from_ptr(path.as_ref()?) }.to_str().ok()?);
    let (number, homes): (_, &[&str]) = match path.file_name()?.to_str()? {
        "stdin" => (0, &["/dev"]),
        "stdout" => (1, &["/dev"]),
        "stderr" => (2, &["/dev"]),
        name => (name.parse().ok()?, &["/dev/fd", "/proc/self/fd"]),
    };
    let is_relative_to_folder = folder != AT_FDCWD && path.is_relative();
    let start = if is_relative_to_folder { path_of(folder)? } else { PathBuf::new() };
    let parent = start.join(path.parent()?);
    homes.iter().any(|home| parent == Path::new(home)).then_some(number)
}

/// The text by which a descriptor was opened.
pub fn path_of(fd: c_int) -> Option<PathBuf> {
    std::fs::read_link(format!("/proc/self/fd/{fd}")).ok()
}

/// As on Linux, a pipe is shared and a file is opened afresh.
pub unsafe fn reopen<T>(
    folder: c_int,
    path: *const c_char,
    share: impl FnOnce(c_int) -> T,
    open: impl FnOnce(*const c_char) -> T,
) -> T {
    // SAFETY: the path is the caller's.
    let Some(fd) = (unsafe { named(folder, path) }) else { return open(path) };
    let mut found = MaybeUninit::<libc::stat>::zeroed();
    // SAFETY: `found` is a valid place for the answer, and all zeroes without one.
    let kind = unsafe {
        libc::fstat(fd, found.as_mut_ptr());
        found.assume_init().st_mode & libc::S_IFMT
    };
    if kind == libc::S_IFIFO {
        return share(fd);
    }
    open(CString::new(format!("/proc/self/fd/{fd}")).unwrap_or_default().as_ptr())
}

fn copy(fd: c_int, flags: c_int) -> c_int {
    let command = if flags & libc::O_CLOEXEC == 0 { libc::F_DUPFD } else { libc::F_DUPFD_CLOEXEC };
    // SAFETY: this takes no pointer.
    unsafe { libc::fcntl(fd, command, 0) }
}

/// Defines each function in place of glibc's. On x86-64 the variadic `mode` lies where a fixed one would.
macro_rules! mended {
    ($([$($name:ident),+] $signature:tt -> $result:ty { $folder:expr, $path:ident, $share:expr })*) => {
        $($(mended!(@one $name $signature -> $result { $folder, $path, $share });)+)*
    };
    (@one $name:ident($($argument:ident: $type:ty),*) -> $result:ty { $folder:expr, $path:ident, $share:expr }) => {
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name($($argument: $type),*) -> $result {
            type Real = unsafe extern "C" fn($($type),*) -> $result;
            // SAFETY: the type is that of glibc's function, and the arguments are the caller's.
            unsafe { reopen($folder, $path, $share, |$path| real!(stringify!($name), Real, $($argument),*)) }
        }
    };
}

mended! {
    [open, open64](path: *const c_char, flags: c_int, mode: mode_t) -> c_int {
        AT_FDCWD, path, |fd| copy(fd, flags)
    }
    [__open_2, __open64_2](path: *const c_char, flags: c_int) -> c_int { AT_FDCWD, path, |fd| copy(fd, flags) }
    [openat, openat64](folder: c_int, path: *const c_char, flags: c_int, mode: mode_t) -> c_int {
        folder, path, |fd| copy(fd, flags)
    }
    [fopen, fopen64](path: *const c_char, mode: *const c_char) -> *mut FILE {
        AT_FDCWD, path, |fd| libc::fdopen(copy(fd, 0), mode)
    }
    [access, euidaccess](path: *const c_char, mode: c_int) -> c_int { AT_FDCWD, path, |_| 0 }
}
