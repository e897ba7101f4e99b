//! Pipes that a tool can open as `/dev/stdin`, `/dev/stdout` or `/dev/fd/N`.
//!
//! Gramine resolves such a name to the path under which descriptor N was opened, and an ordinary pipe has
//! none. A FIFO has one. Gramine makes a FIFO as a pipe with two hidden descriptors, and the first `open`
//! in each direction takes one of them over, in this process or in a child that has inherited it.

use std::ffi::CString;
use std::fs::{self, File};
use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::sync::atomic::{AtomicU64, Ordering};

use tee_shell::NamedPipe;

/// The hidden descriptors must keep their numbers in the tool, so they go above any that a script uses.
const LOWEST_HIDDEN: i32 = 64;

pub fn create(tool_writes: bool) -> io::Result<NamedPipe> {
    static COUNT: AtomicU64 = AtomicU64::new(0);
    let path = format!("/tmp/.tee-pipe-{}-{}", std::process::id(), COUNT.fetch_add(1, Ordering::Relaxed));
    let open = |writes: bool| File::options().read(!writes).write(writes).open(&path).map(OwnedFd::from);

    // A tool may write to descriptor N as well as to its name, so N is an earlier FIFO of the same path.
    let mut earlier = None;
    if tool_writes {
        make_fifo(&path)?;
        earlier = Some((open(true)?, open(false)?));
        fs::remove_file(&path)?;
    }
    let [hidden_reader, hidden_writer] = make_fifo(&path)?;
    let ours = open(!tool_writes)?;
    // SAFETY: Gramine created this descriptor for the FIFO, and nothing in this process takes it over.
    let theirs = unsafe { OwnedFd::from_raw_fd(if tool_writes { hidden_writer } else { hidden_reader }) };
    // SAFETY: this only sets a flag of a descriptor that is ours.
    if unsafe { libc::fcntl(theirs.as_raw_fd(), libc::F_SETFD, libc::FD_CLOEXEC) } != 0 {
        return Err(io::Error::last_os_error());
    }
    Ok(match earlier {
        Some((descriptor, beside)) => NamedPipe { ours, theirs, descriptor, beside: Some(beside) },
        None => NamedPipe { ours, descriptor: theirs.try_clone()?, theirs, beside: None },
    })
}

/// Gives the numbers of the hidden reading and writing descriptors, which are the two lowest free ones.
fn make_fifo(path: &str) -> io::Result<[i32; 2]> {
    let mut fillers = vec![File::open("/dev/null")?];
    while fillers.len() < 2 || fillers[fillers.len() - 2].as_raw_fd() < LOWEST_HIDDEN {
        let filler = fillers[0].try_clone()?;
        fillers.push(filler);
    }
    let freed: Vec<_> = fillers.drain(fillers.len() - 2..).map(|filler| filler.as_raw_fd()).collect();
    let path = CString::new(path)?;
    // SAFETY: `path` ends in a zero byte.
    match unsafe { libc::mkfifo(path.as_ptr(), 0o600) } {
        0 => Ok([freed[0], freed[1]]),
        _ => Err(io::Error::last_os_error()),
    }
}
