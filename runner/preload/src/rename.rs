//! Gramine's `renameat` does nothing, and reports success, when its two names are the same text, even if
//! they lie in different folders. That is the call that `mv FILE FOLDER` makes.

use core::ffi::{c_char, c_int, c_uint};

#[unsafe(no_mangle)]
unsafe extern "C" fn renameat(
    old_folder: c_int,
    old: *const c_char,
    new_folder: c_int,
    new: *const c_char,
) -> c_int {
    type Rename = unsafe extern "C" fn(c_int, *const c_char, c_int, *const c_char) -> c_int;
    // SAFETY: the names are the caller's, `respelt` ends in a zero byte, and the type is glibc's.
    unsafe {
        let mut respelt = [0; libc::PATH_MAX as usize + 2];
        let mut new = new;
        if old_folder != new_folder && *new != b'/' as c_char && libc::strcmp(old, new) == 0 {
            // A name that is cut short here is still too long, and fails as it should.
            libc::snprintf(respelt.as_mut_ptr(), respelt.len(), c"./%s".as_ptr(), new);
            new = respelt.as_ptr();
        }
        real!(c"renameat", Rename, old_folder, old, new_folder, new)
    }
}

/// Gramine has no flags, and callers fall back to `renameat` when told so.
#[unsafe(no_mangle)]
unsafe extern "C" fn renameat2(
    old_folder: c_int,
    old: *const c_char,
    new_folder: c_int,
    new: *const c_char,
    flags: c_uint,
) -> c_int {
    // SAFETY: the arguments are the caller's, and `errno` is this thread's.
    unsafe {
        if flags == 0 {
            return renameat(old_folder, old, new_folder, new);
        }
        *libc::__errno_location() = libc::EINVAL;
        -1
    }
}
