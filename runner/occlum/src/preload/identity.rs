//! `stat` and `fstat`. Under Occlum all files have device 0, each file system counts its inodes from the
//! start, and every pipe has inode 0. `diff` and `cmp` would take two such files for one, and not read them.

use std::ffi::{CStr, c_char, c_int, c_long};
use std::sync::atomic::{AtomicU64, Ordering};

use libc::{stat as Status, syscall};

use crate::descriptors::reopen;

unsafe extern "C" {
    static program_invocation_short_name: *const c_char;
}

/// Tells those two tools that no two files are the same, so they compare the bytes.
unsafe fn told_apart(result: c_long, found: *mut Status) -> c_int {
    static NEXT: AtomicU64 = AtomicU64::new(1 << 32);
    // SAFETY: glibc has set the name, and a call that succeeds has filled `found`.
    unsafe {
        if result == 0
            && matches!((*found).st_mode & libc::S_IFMT, libc::S_IFREG | libc::S_IFIFO)
            && matches!(CStr::from_ptr(program_invocation_short_name).to_bytes(), b"diff" | b"cmp")
        {
            (*found).st_ino = NEXT.fetch_add(1, Ordering::Relaxed);
        }
    }
    result as c_int
}

/// The names with a version are those of glibc before 2.33, for which conda builds its tools.
macro_rules! under_all_names {
    ($function:ident($type:ty): $($name:ident),+; $($versioned:ident),+) => {
        $(#[unsafe(no_mangle)]
        unsafe extern "C" fn $name(file: $type, found: *mut Status) -> c_int {
            // SAFETY: here and below, the arguments are the caller's.
            unsafe { $function(file, found) }
        })+
        $(#[unsafe(no_mangle)]
        unsafe extern "C" fn $versioned(_version: c_int, file: $type, found: *mut Status) -> c_int {
            unsafe { $function(file, found) }
        })+
    };
}

under_all_names!(of_descriptor(c_int): fstat, fstat64; __fxstat, __fxstat64);
under_all_names!(of_path(*const c_char): stat, stat64; __xstat, __xstat64);

unsafe fn of_descriptor(fd: c_int, found: *mut Status) -> c_int {
    unsafe { told_apart(syscall(libc::SYS_fstat, fd as c_long, found), found) }
}

unsafe fn of_path(path: *const c_char, found: *mut Status) -> c_int {
    unsafe {
        reopen(
            path,
            |fd| of_descriptor(fd, found),
            |path| told_apart(syscall(libc::SYS_stat, path, found), found),
        )
    }
}
