//! The `stat` calls. Under Occlum all files have device 0, each file system counts its inodes from the
//! start, and every pipe has inode 0. `diff` and `cmp` would take two such files for one, and not read them.
//! `cp` and `mv` would refuse to copy between them.

use std::ffi::{CStr, CString, OsStr, c_char, c_int, c_long};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::mem::MaybeUninit;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};

use libc::{AT_FDCWD, AT_SYMLINK_NOFOLLOW, stat as Status, syscall};

use crate::descriptors::{path_of, reopen};

/// The inode number of each scratch's top folder.
const TOP_INODE: u64 = 2;

unsafe extern "C" {
    static program_invocation_short_name: *const c_char;
}

/// Mends the answer about `name` in `folder`. An empty name stands for the descriptor itself.
unsafe fn told_apart(result: c_long, found: *mut Status, folder: c_int, name: *const c_char) -> c_int {
    static NEXT: AtomicU64 = AtomicU64::new(1 << 32);
    if result != 0 {
        return result as c_int;
    }
    // SAFETY: glibc has set the tool's name, and a call that succeeds has read `name` and filled `found`.
    let (tool, found, name) = unsafe {
        let name = name.as_ref().map_or(c"", |name| CStr::from_ptr(name));
        (CStr::from_ptr(program_invocation_short_name), &mut *found, OsStr::from_bytes(name.to_bytes()))
    };
    match (tool.to_bytes(), found.st_mode & libc::S_IFMT) {
        // No two files are the same, so they compare the bytes.
        (b"diff" | b"cmp", libc::S_IFREG | libc::S_IFIFO) => {
            found.st_ino = NEXT.fetch_add(1, Ordering::Relaxed);
        }
        // Too slow for every tool.
        (b"cp" | b"mv", kind @ (libc::S_IFREG | libc::S_IFDIR | libc::S_IFLNK)) if found.st_dev == 0 => {
            let place = real_place(folder, name.as_ref(), kind == libc::S_IFLNK);
            found.st_dev = place.as_deref().map_or(0, device_of);
        }
        _ => {}
    }
    0
}

/// The file's real path, or that of the folder that holds a link.
fn real_place(folder: c_int, name: &Path, is_link: bool) -> Option<PathBuf> {
    let mut path = match folder {
        _ if name.is_absolute() => PathBuf::new(),
        AT_FDCWD => std::env::current_dir().ok()?,
        _ => path_of(folder)?,
    };
    path.extend(name);
    if is_link { path.parent()? } else { &path }.canonicalize().ok()
}

/// A number for the scratch that holds a real path, or 0 outside them.
fn device_of(path: &Path) -> u64 {
    let is_top = |folder: &&Path| {
        let name = CString::new(folder.as_os_str().as_bytes()).unwrap_or_default();
        let mut found = MaybeUninit::<Status>::zeroed();
        // SAFETY: `found` is a valid place for the answer, and all zeroes without one.
        unsafe {
            syscall(libc::SYS_stat, name.as_ptr(), found.as_mut_ptr());
            found.assume_init().st_ino == TOP_INODE
        }
    };
    path.ancestors().find(is_top).map_or(0, |top| BuildHasherDefault::<DefaultHasher>::new().hash_one(top))
}

/// The names with a version are those of glibc before 2.33, for which conda builds its tools.
macro_rules! under_all_names {
    ($function:ident $signature:tt: $($name:ident),+; $($versioned:ident),+) => {
        $(under_all_names!(@one $name () $function $signature);)+
        $(under_all_names!(@one $versioned (_version) $function $signature);)+
    };
    (@one $name:ident ($($version:ident)?) $function:ident($($argument:ident: $type:ty),+)) => {
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name($($version: c_int,)? $($argument: $type),+) -> c_int {
            // SAFETY: here and below, the arguments are the caller's.
            unsafe { $function($($argument),+) }
        }
    };
}

under_all_names!(of_descriptor(fd: c_int, found: *mut Status): fstat, fstat64; __fxstat, __fxstat64);
under_all_names!(of_path(path: *const c_char, found: *mut Status): stat, stat64; __xstat, __xstat64);
under_all_names!(of_link(path: *const c_char, found: *mut Status): lstat, lstat64; __lxstat, __lxstat64);
under_all_names!(
    in_folder(folder: c_int, name: *const c_char, found: *mut Status, flags: c_int):
    fstatat, fstatat64; __fxstatat, __fxstatat64
);

unsafe fn of_descriptor(fd: c_int, found: *mut Status) -> c_int {
    unsafe { told_apart(syscall(libc::SYS_fstat, fd as c_long, found), found, fd, c"".as_ptr()) }
}

unsafe fn of_path(path: *const c_char, found: *mut Status) -> c_int {
    unsafe {
        reopen(AT_FDCWD, path, |fd| of_descriptor(fd, found), |path| in_folder(AT_FDCWD, path, found, 0))
    }
}

unsafe fn of_link(path: *const c_char, found: *mut Status) -> c_int {
    unsafe { in_folder(AT_FDCWD, path, found, AT_SYMLINK_NOFOLLOW) }
}

unsafe fn in_folder(folder: c_int, name: *const c_char, found: *mut Status, flags: c_int) -> c_int {
    unsafe {
        let result = syscall(libc::SYS_newfstatat, folder as c_long, name, found, flags as c_long);
        told_apart(result, found, folder, name)
    }
}
