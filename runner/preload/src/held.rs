//! Files that a process holds open while its child writes them.
//!
//! The holder goes on seeing the old content, and would write over the new. So when a child has ended, each
//! open file is compared with what a second mount shows, and is opened anew if it has grown.

use core::ffi::{c_char, c_int, c_void};

use libc::{AT_FDCWD, O_CLOEXEC, O_RDONLY, PATH_MAX, SEEK_CUR, off_t, pid_t};

use crate::size::{self, real_close, real_open};
use crate::{close, failure};

/// The manifest mounts the job's encrypted folders here once more.
const AGAIN: &[u8] = b"/.tee/again";
const MOST_HELD: usize = 16;

struct Name([u8; AGAIN.len() + PATH_MAX as usize + 1]);

impl Name {
    fn of(fd: c_int) -> Self {
        let mut name = Self([0; _]);
        name.0[..AGAIN.len()].copy_from_slice(AGAIN);
        failure::path_of(fd, &mut name.0[AGAIN.len()..][..PATH_MAX as usize]);
        name
    }

    fn path(&self) -> *const c_char {
        self.0[AGAIN.len()..].as_ptr().cast()
    }

    /// Its size in the host's ciphertext.
    fn stored_size(&self, guess: off_t) -> Option<off_t> {
        // SAFETY: the name ends in a zero byte, and the descriptor is this function's.
        unsafe {
            let fd @ 0.. = real_open(AT_FDCWD, self.0.as_ptr().cast(), O_RDONLY | O_CLOEXEC, 0) else {
                return None;
            };
            let size = size::found_by_reading(fd, guess);
            real_close(fd);
            size
        }
    }
}

fn catch_up() {
    let (mut grown, mut count) = ([0; MOST_HELD], 0);
    close::for_each_descriptor(|fd| {
        failure::if_file(fd, -1, || {
            // Read in this order, a write by another thread can only make the own view the larger.
            if Name::of(fd).stored_size(size::remembered(fd)) > Some(size::remembered(fd)) {
                grown[count.min(MOST_HELD - 1)] = fd;
                count += 1;
            }
        })
    });
    if count > MOST_HELD || !reopen(&grown[..count]) {
        failure::report();
    }
}

/// Lets go of all before it opens any, because descriptors of one file share their view of it.
fn reopen(descriptors: &[c_int]) -> bool {
    let Some((&fd, others)) = descriptors.split_first() else { return true };
    type Dup = unsafe extern "C" fn(c_int, c_int, c_int) -> c_int;
    // SAFETY: the name ends in a zero byte, the type is that of `dup3`, and `fd` keeps its number and file.
    unsafe {
        let (name, flags) = (Name::of(fd), libc::fcntl(fd, libc::F_GETFL));
        let on_exec = if libc::fcntl(fd, libc::F_GETFD) & libc::FD_CLOEXEC == 0 { 0 } else { O_CLOEXEC };
        let (offset, old_end) = (libc::lseek(fd, 0, SEEK_CUR), size::remembered(fd));
        let replace = |path: *const c_char, flags: c_int| {
            let new = real_open(AT_FDCWD, path, flags | O_CLOEXEC, 0);
            let done = new >= 0 && real!(c"dup3", Dup, new, fd, on_exec) == fd;
            real_close(new);
            done
        };
        if !replace(c"/".as_ptr(), O_RDONLY) || !reopen(others) {
            return false;
        }
        size::refresh(AT_FDCWD, name.path());
        if !replace(name.path(), flags & (libc::O_ACCMODE | libc::O_APPEND)) {
            return false;
        }
        // A child that was given this descriptor for its output would have moved the offset along.
        let was_lent = flags & libc::O_ACCMODE == libc::O_WRONLY && offset == old_end;
        libc::lseek(fd, if was_lent { size::remembered(fd) } else { offset }, libc::SEEK_SET) >= 0
    }
}

/// A deleted file cannot be opened anew, so what a child wrote to it would be lost.
pub fn refuse_lending_if_deleted(from: c_int, to: c_int) {
    const MESSAGE: &[u8] = b"a command's output was sent to a deleted file; use a pipe or a named file\n";
    if matches!(to, 1 | 2) {
        // SAFETY: the pointers are to a constant, and to a name that ends in a zero byte.
        failure::if_file(from, O_RDONLY, || unsafe {
            if libc::access(Name::of(from).path(), libc::F_OK) != 0 {
                failure::report();
                libc::write(2, MESSAGE.as_ptr().cast(), MESSAGE.len());
            }
        });
    }
}

macro_rules! after_a_child {
    ($name:ident, $symbol:literal, ($($argument:ident: $type:ty),*), $has_ended:expr) => {
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name($($argument: $type),*) -> c_int {
            // SAFETY: the type is that of glibc's function, and the arguments are the caller's.
            let result = unsafe { real!($symbol, unsafe extern "C" fn($($type),*) -> c_int, $($argument),*) };
            if $has_ended.contains(&result) {
                catch_up();
            }
            result
        }
    };
}

after_a_child!(wait, c"wait", (status: *mut c_int), (1..));
after_a_child!(waitpid, c"waitpid", (child: pid_t, status: *mut c_int, options: c_int), (1..));
after_a_child!(wait4, c"wait4", (child: pid_t, status: *mut c_int, options: c_int, usage: *mut c_void), (1..));
after_a_child!(waitid, c"waitid", (kind: c_int, child: pid_t, facts: *mut c_void, options: c_int), (0..));
after_a_child!(system, c"system", (command: *const c_char), (0..));
after_a_child!(pclose, c"pclose", (stream: *mut libc::FILE), (0..));
