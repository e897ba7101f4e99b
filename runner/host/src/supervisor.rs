//! Process 1 of a job's namespace, if it has one: starts the command, outlives all its processes and measures them.

use std::collections::{BTreeMap, HashSet};
use std::ffi::OsString;
use std::fs::{self, File};
use std::io;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver};
use std::sync::{Arc, Mutex, OnceLock};
use std::thread;
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::signal::{SigHandler, Signal, kill, signal};
use nix::sys::statvfs::fstatvfs;
use nix::sys::time::TimeValLike;
use nix::sys::wait::{WaitStatus, wait};
use nix::unistd::{Pid, syncfs};
use procfs::process::{Process, all_processes};
use serde::{Deserialize, Serialize};
use tee_enclave::{Result, Shadow, Transport};

use crate::laps::Laps;
use crate::sampling::{Sampler, Usage};
use crate::{During, forsaken};

const FIRST_SAMPLE: Duration = Duration::from_millis(2);
const SETTLING: Duration = Duration::from_millis(50);
const SLOWEST_SAMPLING: Duration = Duration::from_millis(100);
/// For a job in which no process has started for long.
const QUIET_SAMPLING: Duration = Duration::from_millis(500);
const FASTEST_SAMPLING: Duration = Duration::from_millis(5);
/// A process that nobody waits for loses its CPU time since the last sample: at most this part of its life.
const SAMPLES_IN_A_LIFE: u32 = 20;
/// Background processes may finish their work, but are not waited for once idle this long.
pub const STRAGGLER_PATIENCE: Duration = Duration::from_secs(5);
/// A job whose failure broke a pipe may be reported after the one at the other end. It gets this long to say why.
const LAST_WORDS: Duration = Duration::from_millis(300);
/// Linux refuses a single argument of 128 KiB.
const LONGEST_ARGUMENT: usize = 100_000;

#[derive(Deserialize, Serialize)]
pub struct Order {
    pub shell: String,
    pub command: String,
    pub environment: BTreeMap<String, String>,
    pub scripts: BTreeMap<String, String>,
    pub folder: PathBuf,
    pub shadow: Option<Shadow>,
    /// Whether to wait until the folder's file system has all that the job wrote.
    pub flush: bool,
    /// Its streams.
    #[serde(default)]
    pub pipes: Vec<forsaken::Number>,
}

#[derive(Default, Deserialize, Serialize)]
pub struct Report {
    pub exit_status: i32,
    pub left_stragglers: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub was_stopped: bool,
    /// It was killed for waiting to open this one of the order's pipes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hopeless_open: Option<usize>,
    pub shadow_failure: Option<String>,
    pub usage: Usage,
}

/// A job that has started.
pub struct Processes {
    /// Gives the first one's status, and closes after the last.
    pub exits: Receiver<i32>,
    /// Without this list, they are all the others in our namespace.
    pub members: Option<Arc<Mutex<HashSet<Pid>>>>,
}

impl Processes {
    fn in_namespace(first: Child) -> Self {
        let (child, (statuses, exits)) = (Pid::from_raw(first.id() as i32), mpsc::channel());
        thread::spawn(move || {
            loop {
                match wait() {
                    Ok(WaitStatus::Exited(pid, status)) if pid == child => _ = statuses.send(status),
                    Ok(WaitStatus::Signaled(pid, signal, _)) if pid == child => {
                        _ = statuses.send(128 + signal as i32)
                    }
                    Err(Errno::ECHILD) => break,
                    _ => {}
                }
            }
        });
        Self { exits, members: None }
    }
}

fn living(members: Option<&Mutex<HashSet<Pid>>>) -> Box<dyn Iterator<Item = Process>> {
    let Some(members) = members else {
        return Box::new(all_processes().into_iter().flatten().flatten().filter(|one| one.pid != 1));
    };
    let members = members.lock().expect("a panic aborts").clone();
    Box::new(members.into_iter().filter_map(|pid| Process::new(pid.as_raw()).ok()))
}

enum Event {
    Exit(i32),
    LastExit,
    Lap,
}

/// Says that the namespace is ready, takes an order, and reports. The command writes to standard error.
pub fn run() -> Result<()> {
    Transport::send(&"ready")?;
    let order: Order = Transport::receive()?;
    let folder = File::open(&order.folder)?;
    write_scripts(&order).during("write the job's scripts")?;
    let entered = order.shadow.as_ref().map(|shadow| shadow.enter(&order.folder, &order.scripts));
    let report = match entered.unwrap_or(Ok(order.folder.clone())) {
        Ok(start) => {
            let child = shell_command(&order, &start)?.spawn().during("start the shell")?;
            thread::spawn(stop_at_end_of_input);
            if !order.pipes.is_empty() {
                let pipes = order.pipes.clone();
                thread::spawn(move || stop_at_hopeless_open(&pipes));
            }
            let report = watch(Processes::in_namespace(child), STRAGGLER_PATIENCE, false, None)?;
            let (was_stopped, hopeless_open) = (STOPPED.load(Ordering::SeqCst), HOPELESS_OPEN.get().copied());
            let report = Report { was_stopped, hopeless_open, ..report };
            let failure = order.shadow.as_ref().and_then(|shadow| shadow.leave(&order.folder).err());
            Report { shadow_failure: failure.map(|fault| fault.to_string()), ..report }
        }
        Err(fault) => Report { exit_status: 1, shadow_failure: Some(fault.to_string()), ..Report::default() },
    };
    if order.flush {
        // Push out what mapped files still hold. The mount answers in order, so its reply comes after that.
        // A failed write needs no report from here: the mount has noted it.
        _ = syncfs(&folder);
        fstatvfs(&folder).during("flush the job's files")?;
    }
    Transport::send(&report)
}

static STOPPED: AtomicBool = AtomicBool::new(false);
static HOPELESS_OPEN: OnceLock<usize> = OnceLock::new();

fn stop_at_end_of_input() {
    _ = io::copy(&mut io::stdin(), &mut io::sink());
    thread::sleep(LAST_WORDS);
    STOPPED.store(true, Ordering::SeqCst);
    kill_job();
}

fn stop_at_hopeless_open(pipes: &[forsaken::Number]) {
    _ = HOPELESS_OPEN.set(forsaken::await_hopeless_open(pipes));
    kill_job();
}

/// Kills the job's processes and nothing else, so that its logs are still flushed and its usage is known.
fn kill_job() {
    // Only as process 1 is "everyone" the job alone.
    if std::process::id() == 1 {
        _ = kill(Pid::from_raw(-1), Signal::SIGKILL);
    }
}

/// Runs a LibOS, which speaks on standard input and output itself, and then reports.
pub fn measure(command: impl Iterator<Item = OsString>) -> Result<()> {
    measure_processes(|| Ok(Processes::in_namespace(libos(command).spawn().during("start the LibOS")?)))
}

pub fn measure_processes(start_libos: impl FnOnce() -> Result<Processes>) -> Result<()> {
    let laps = Laps::if_wanted()?;
    Transport::send(&watch(start_libos()?, Duration::ZERO, true, laps)?)
}

pub fn libos(mut command: impl Iterator<Item = OsString>) -> Command {
    // SAFETY: no handler is installed. A tool that died of this signal could go unnoticed by its script.
    _ = unsafe { signal(Signal::SIGXFSZ, SigHandler::SigIgn) };
    let mut libos = Command::new(command.next().unwrap_or_default());
    // A LibOS that is installed as a module finds its loader's own libraries by this.
    let kept = std::env::vars_os().filter(|(name, _)| name == "LD_LIBRARY_PATH");
    libos.args(command).env_clear().envs(kept);
    libos
}

fn write_scripts(order: &Order) -> io::Result<()> {
    for (path, text) in &order.scripts {
        let path = order.folder.join(path);
        fs::create_dir_all(path.parent().unwrap_or(&order.folder))?;
        fs::write(path, text)?;
    }
    Ok(())
}

fn shell_command(order: &Order, start: &Path) -> io::Result<Command> {
    let mut shell = Command::new(&order.shell);
    if order.command.len() > LONGEST_ARGUMENT {
        let path = "/dev/shm/command.sh";
        fs::write(path, &order.command)?;
        shell.arg(path);
    } else {
        shell.args(["-c", &order.command]);
    }
    let console = io::stderr().as_fd().try_clone_to_owned()?;
    shell.current_dir(start).env_clear().envs(&order.environment).stdin(Stdio::null()).stdout(console);
    Ok(shell)
}

/// Killing what the shell left behind would cut short the output of `tool > >(gzip > out)`.
/// `unaccounted` says that the kernel will not account for all processes, so that samples must.
fn watch(job: Processes, patience: Duration, unaccounted: bool, laps: Option<Laps>) -> Result<Report> {
    let (Processes { exits, members }, (sender, events)) = (job, mpsc::channel());
    if let Some(laps) = &laps {
        let sender = sender.clone();
        laps.on_question(move || _ = sender.send(Event::Lap));
    }
    thread::spawn(move || {
        exits.iter().map(Event::Exit).chain([Event::LastExit]).try_for_each(|one| sender.send(one))
    });
    let end_lap =
        |sampler: &mut Sampler| laps.iter().for_each(|laps| laps.answer(std::mem::take(&mut sampler.lap)));
    let (mut sampler, mut pause) = (Sampler::new(), FIRST_SAMPLE);
    let mut exit_status = None;
    let left_stragglers = loop {
        match events.recv_timeout(pause) {
            Ok(Event::Exit(status)) => {
                (exit_status, sampler.last_activity) = (Some(status), Instant::now());
                // The processes that end with the child are then waited for, and so counted.
                pause = SETTLING;
                continue;
            }
            Ok(Event::LastExit) => break false,
            Ok(Event::Lap) => {
                sampler.sample(living(members.as_deref()));
                end_lap(&mut sampler);
                // A job may be about to start its tools.
                sampler.last_birth = Instant::now();
            }
            Err(_) => sampler.sample(living(members.as_deref())),
        }
        if exit_status.is_some() && sampler.last_activity.elapsed() >= patience {
            break true;
        }
        let by_age =
            (sampler.last_birth.elapsed() / SAMPLES_IN_A_LIFE).clamp(FASTEST_SAMPLING, QUIET_SAMPLING);
        pause = (pause * 3 / 2).min(if unaccounted { by_age } else { SLOWEST_SAMPLING });
    };

    end_lap(&mut sampler);

    let (total, mut usage) = (getrusage(UsageWho::RUSAGE_CHILDREN).during("measure the job")?, sampler.whole);
    // Gramine does not wait for its processes, so the kernel keeps no account of them.
    let accounted = (total.user_time() + total.system_time()).num_microseconds() as f64 / 1e6;
    usage.cpu_seconds = usage.cpu_seconds.max(accounted);
    usage.peak_memory_bytes = usage.peak_memory_bytes.max(total.max_rss() as u64 * 1024);
    // `wait` cannot describe a death by a real-time signal.
    Ok(Report { exit_status: exit_status.unwrap_or(255), left_stragglers, usage, ..Report::default() })
}
