//! Runs a public job's command, and stops it if any of its processes opens a sealed file.
//!
//! This is no defence against the job, only against its mistakes. The watcher is an ancestor of all of the
//! job's processes, since Yama lets nobody else read the paths in their memory.

mod calls;
mod listener;

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{FromRawFd, RawFd};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::PathBuf;
use std::process::{Command, ExitStatus};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, mpsc};
use std::thread;

use nix::fcntl::{FcntlArg, FdFlag, fcntl};
use nix::libc;
use nix::sys::prctl;
use nix::sys::signal::{SigHandler, Signal, kill, signal};
use nix::unistd::{Pid, dup2_stderr, dup2_stdin, dup2_stdout, getpid};
use serde::Serialize;
use tee_enclave::Result;

use crate::During;
use calls::Finding;
use listener::Listener;

#[derive(Serialize)]
struct Report {
    sealed: Option<String>,
    privileged: Option<String>,
    /// Why some or all of the job's reads went unseen.
    unseen: Option<String>,
}

impl Report {
    fn is_stopped(&self) -> bool {
        self.sealed.is_some() || self.privileged.is_some()
    }
}

static REPORT: Mutex<Report> = Mutex::new(Report { sealed: None, privileged: None, unseen: None });
static IDLE_THREADS: AtomicUsize = AtomicUsize::new(0);

fn report() -> MutexGuard<'static, Report> {
    REPORT.lock().expect("a panic aborts")
}

/// The arguments are a descriptor and the command.
///
/// On the descriptor it gives the command's id, then its status, and after its last process a report.
pub fn run(mut arguments: impl Iterator<Item = OsString>) -> Result<()> {
    let number: RawFd = arguments.next().unwrap_or_default().to_string_lossy().parse().during("report")?;
    // SAFETY: the parent passed this descriptor for this use alone.
    let channel: &File = Box::leak(Box::new(unsafe { File::from_raw_fd(number) }));
    fcntl(channel, FcntlArg::F_SETFD(FdFlag::FD_CLOEXEC)).during("report")?;
    prctl::set_child_subreaper(true).during("adopt the job's processes")?;
    let mut command = Command::new(arguments.next().unwrap_or_default());
    // SAFETY: the hook does nothing. It rules out `posix_spawn`, which would leave two signals ignored.
    unsafe { command.args(arguments).pre_exec(|| Ok(())) };

    // A filter binds one thread and what it starts, so the threads that answer must come from another.
    let (listeners, listener) = mpsc::channel();
    thread::spawn(move || listener.recv().map(|listener| add_thread(Arc::new(listener), channel)));
    let watched = thread::scope(|scope| {
        let filtered = scope.spawn(|| {
            _ = listeners.send(Listener::install()?);
            io::Result::Ok(see_through(&mut command, channel))
        });
        filtered.join().expect("a panic aborts")
    });
    watched.unwrap_or_else(|error| {
        report().unseen = Some(format!("the kernel refuses a seccomp listener: {error}"));
        see_through(&mut command, channel)
    })
}

/// Returns only after the last process that the command left behind, which could open nothing without us.
fn see_through(command: &mut Command, mut channel: &File) -> Result<()> {
    let child = Pid::from_raw(command.spawn().during("start the command")?.id() as i32);
    step_aside()?;
    _ = writeln!(channel, "{child}");
    while let Some((ended, status)) = wait() {
        if ended == child {
            // As Python gives it.
            _ = writeln!(channel, "{}", status.signal().map_or(status.code().unwrap_or(1), |signal| -signal));
        }
        if report().is_stopped() {
            kill_children();
        }
    }
    _ = writeln!(channel, "{}", serde_json::json!(*report()));
    Ok(())
}

/// Lets go of the job's pipes, and leaves signals to the job, which may open files to clean up after one.
fn step_aside() -> Result<()> {
    for ignored in [Signal::SIGINT, Signal::SIGTERM, Signal::SIGHUP, Signal::SIGQUIT, Signal::SIGUSR1] {
        // SAFETY: no handler is installed.
        _ = unsafe { signal(ignored, SigHandler::SigIgn) };
    }
    let null = File::options().read(true).write(true).open("/dev/null")?;
    dup2_stdin(&null).and(dup2_stdout(&null)).and(dup2_stderr(&null)).during("close the job's streams")
}

/// Unlike `nix`, this can describe a death by a real-time signal.
fn wait() -> Option<(Pid, ExitStatus)> {
    let mut status = 0;
    // SAFETY: `status` outlives the call.
    let ended = unsafe { libc::wait(&mut status) };
    (ended > 0).then(|| (Pid::from_raw(ended), ExitStatus::from_raw(status)))
}

/// The children of each process that ends become ours.
fn kill_children() {
    let processes = procfs::process::all_processes().into_iter().flatten().flatten();
    for stat in processes.filter_map(|process| process.stat().ok()) {
        if stat.ppid == getpid().as_raw() {
            _ = kill(Pid::from_raw(stat.pid), Signal::SIGKILL);
        }
    }
}

/// One thread is always free, since looking at a file may wait for a FUSE daemon that the job started.
fn add_thread(listener: Arc<Listener>, channel: &'static File) {
    IDLE_THREADS.fetch_add(1, Ordering::SeqCst);
    let started = thread::Builder::new().spawn(move || {
        loop {
            let Ok(call) = listener.receive() else { continue };
            if IDLE_THREADS.fetch_sub(1, Ordering::SeqCst) == 1 {
                add_thread(listener.clone(), channel);
            }
            let finding = calls::examine(&call).filter(|_| listener.is_waiting(&call));
            let may_go_on = finding.is_none_or(|finding| note(finding, channel));
            IDLE_THREADS.fetch_add(1, Ordering::SeqCst);
            if may_go_on {
                listener.let_through(&call);
            }
        }
    });
    if started.is_err() {
        IDLE_THREADS.fetch_sub(1, Ordering::SeqCst);
    }
}

/// Says whether the call may go on. One that may not waits until its process is killed.
fn note(finding: Finding, mut channel: &File) -> bool {
    let text = |path: PathBuf| path.to_string_lossy().into_owned();
    let mut report = report();
    match finding {
        Finding::Hidden(program) => {
            report.unseen.get_or_insert(format!("the kernel does not let us look into `{program}`"));
            return true;
        }
        // Once nobody listens, the job is over, and what it left running is no longer its part.
        _ if channel.write_all(b" ").is_err() => return true,
        Finding::Sealed(path) => _ = report.sealed.get_or_insert(text(path)),
        Finding::Privileged(path) => _ = report.privileged.get_or_insert(text(path)),
    }
    kill_children();
    false
}
