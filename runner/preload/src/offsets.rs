//! Offsets that are in doubt.
//!
//! A child has added to a file that this process holds for reading and writing, at its old end. If the child
//! wrote through that descriptor, the offset belongs at the new end; if by the file's name, where it is. What
//! the process does next tells which it expects.

use core::ffi::{c_int, c_void};
use core::sync::atomic::{AtomicBool, Ordering::Relaxed};

use libc::{off_t, size_t, ssize_t};

use crate::held;

static IN_DOUBT: [AtomicBool; 4096] = [const { AtomicBool::new(false) }; _];

/// Says whether the descriptor could be marked.
pub fn doubt(fd: c_int) -> bool {
    IN_DOUBT.get(fd as usize).inspect(|mark| mark.store(true, Relaxed)).is_some()
}

/// Says whether it was in doubt.
pub fn settle(fd: c_int) -> bool {
    IN_DOUBT.get(fd as usize).is_some_and(|mark| mark.swap(false, Relaxed))
}

pub fn before_writing(fd: c_int) {
    if settle(fd) {
        // SAFETY: this takes no pointer.
        unsafe { lseek(fd, 0, libc::SEEK_END) };
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn write(fd: c_int, bytes: *const c_void, size: size_t) -> ssize_t {
    before_writing(fd);
    // SAFETY: here and below, the type is that of glibc's function, and the arguments are the caller's.
    unsafe { real!(c"write", unsafe extern "C" fn(c_int, *const c_void, size_t) -> ssize_t, fd, bytes, size) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn lseek(fd: c_int, offset: off_t, from: c_int) -> off_t {
    if from != libc::SEEK_CUR {
        settle(fd);
    }
    unsafe { real!(c"lseek", unsafe extern "C" fn(c_int, off_t, c_int) -> off_t, fd, offset, from) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn lseek64(fd: c_int, offset: off_t, from: c_int) -> off_t {
    unsafe { lseek(fd, offset, from) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn writev(fd: c_int, parts: *const c_void, count: c_int) -> ssize_t {
    before_writing(fd);
    unsafe {
        real!(c"writev", unsafe extern "C" fn(c_int, *const c_void, c_int) -> ssize_t, fd, parts, count)
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn sendfile(to: c_int, from: c_int, offset: *mut off_t, size: size_t) -> ssize_t {
    type Send = unsafe extern "C" fn(c_int, c_int, *mut off_t, size_t) -> ssize_t;
    before_writing(to);
    unsafe { real!(c"sendfile", Send, to, from, offset, size) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn sendfile64(to: c_int, from: c_int, offset: *mut off_t, size: size_t) -> ssize_t {
    unsafe { sendfile(to, from, offset, size) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn posix_spawn_file_actions_adddup2(actions: *mut c_void, from: c_int, to: c_int) -> c_int {
    type Add = unsafe extern "C" fn(*mut c_void, c_int, c_int) -> c_int;
    held::before_lending(from, to);
    unsafe { real!(c"posix_spawn_file_actions_adddup2", Add, actions, from, to) }
}
