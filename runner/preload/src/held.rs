//! Files that a process holds open while its child writes them.
//!
//! The holder goes on seeing the old content, and would write over the new. So when a child has ended, each
//! open file is compared with what a second mount shows, and is opened anew if it has grown.

use core::ffi::{c_char, c_int, c_void};

use libc::{AT_FDCWD, O_CLOEXEC, O_RDONLY, PATH_MAX, SEEK_CUR, off_t, pid_t};

use crate::size::{self, real_close, real_open};
use crate::{close, failure, offsets};

/// The manifest mounts the job's encrypted folders here once more.
const AGAIN: &[u8] = b"/.tee/again";
const MOST_HELD: usize = 16;
const BLOCK: off_t = 2048;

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

    /// Compares what this process sees of the file at `held` with what the host's ciphertext has now.
    fn change(&self, held: c_int) -> Change {
        let open = |path| unsafe { real_open(AT_FDCWD, path, O_RDONLY | O_CLOEXEC, 0) };
        let stored = open(self.0.as_ptr().cast());
        let mut change = Change::None;
        // Read in this order, a write by another thread can only make the own view the larger.
        if stored >= 0
            && size::found_by_reading(stored, size::remembered(held)) > Some(size::remembered(held))
        {
            let (own, end) = (open(self.path()), size::remembered(held));
            // Otherwise this process has itself given the name to another file.
            if own >= 0 && size::remembered(own) == end {
                // A block that no longer decrypts was rewritten in this very file. A replaced one stays readable.
                let agree =
                    |at: off_t| block(own, at, end).is_none_or(|own| Some(own) == block(stored, at, end));
                change = if agree(0) && agree((end - BLOCK).max(0)) { Change::Grown } else { Change::Other };
            }
            // SAFETY: here and above, the names end in a zero byte, and the descriptors are this function's.
            unsafe { real_close(own) };
        }
        unsafe { real_close(stored) };
        change
    }
}

enum Change {
    None,
    Grown,
    /// It was rewritten, or another was moved to its name. Which of the two cannot be told.
    Other,
}

fn block(fd: c_int, at: off_t, end: off_t) -> Option<[u8; BLOCK as usize]> {
    type Pread = unsafe extern "C" fn(c_int, *mut c_void, usize, off_t) -> isize;
    let (mut bytes, count) = ([0u8; BLOCK as usize], (end - at).min(BLOCK) as usize);
    // SAFETY: the type is that of `pread`, and `count` bytes fit.
    (unsafe { real!(c"pread", Pread, fd, bytes.as_mut_ptr().cast(), count, at) } == count as isize)
        .then_some(bytes)
}

fn catch_up() {
    let (mut grown, mut count) = ([0; MOST_HELD], 0);
    close::for_each_descriptor(|fd| {
        failure::if_file(fd, -1, || match Name::of(fd).change(fd) {
            Change::None => {}
            Change::Grown if count < MOST_HELD => (grown[count], count) = (fd, count + 1),
            _ => failure::explain(b"a child replaced a file that its parent holds open; close it first\n"),
        })
    });
    if !reopen(&grown[..count]) {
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
        let may_be_lent = offsets::settle(fd) || offset == old_end;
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
        let access = flags & libc::O_ACCMODE;
        let was_lent = may_be_lent && access == libc::O_WRONLY;
        let is_placed =
            libc::lseek(fd, if was_lent { size::remembered(fd) } else { offset }, libc::SEEK_SET) >= 0;
        is_placed && (!may_be_lent || access != libc::O_RDWR || offsets::doubt(fd))
    }
}

/// A deleted file cannot be opened anew, so what a child wrote to it would be lost.
pub fn before_lending(from: c_int, to: c_int) {
    if matches!(to, 1 | 2) {
        offsets::before_writing(from);
        failure::if_file(from, O_RDONLY, || {
            // SAFETY: the name ends in a zero byte.
            if unsafe { libc::access(Name::of(from).path(), libc::F_OK) } != 0 {
                failure::explain(
                    b"a command's output was sent to a deleted file; use a pipe or a named file\n",
                );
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
