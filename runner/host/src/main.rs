//! The Python package's native half, outside any enclave. It is not meant to be run by hand.
//!
//! The first argument is a verb. The request, which may hold keys, is a line of JSON on standard input.
//! A failure is a line of JSON on standard error.

mod commands;
#[cfg(target_os = "linux")]
mod feeding;
mod files;
#[cfg(target_os = "linux")]
mod forsaken;
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
mod isolation;
#[cfg(target_os = "linux")]
mod laps;
#[cfg(target_os = "linux")]
mod sampling;
#[cfg(target_os = "linux")]
mod sandbox;
mod stamps;
mod streaming;
#[cfg(target_os = "linux")]
mod supervisor;
mod survey;
mod transfers;
#[cfg(target_os = "linux")]
mod watching;

use std::process::ExitCode;

use nix::sys::resource::{Resource, setrlimit};
use nix::sys::signal::{SigHandler, Signal, signal};
use serde_json::json;
use tee_enclave::{Fault, Kind, Result, Transport};

fn run() -> Result<()> {
    let verb = std::env::args().nth(1);
    // It holds no key, and a public job must inherit nothing unusual from it.
    #[cfg(target_os = "linux")]
    if verb.as_deref() == Some("watch") {
        return watching::run(std::env::args_os().skip(2));
    }
    // A limit of 1 also stops the dumps that the kernel pipes to a program, which 0 does not.
    setrlimit(Resource::RLIMIT_CORE, 1, 1)
        .or_else(|_| setrlimit(Resource::RLIMIT_CORE, 0, 0))
        .during("forbid dumps")?;
    end_with_parent().during("follow the parent")?;
    match verb.as_deref() {
        Some("seal") => files::seal(Transport::receive()?),
        Some("unseal") => files::unseal(Transport::receive()?),
        Some("seal-stream") => streaming::seal(Transport::receive()?),
        Some("seal-files") => transfers::seal(Transport::receive()?),
        Some("unseal-files") => transfers::unseal(Transport::receive()?),
        Some("inspect") => files::inspect(Transport::receive()?),
        Some("read") => files::check(Transport::receive()?),
        Some("rebind") => files::rebind(Transport::receive()?),
        Some("check") => commands::check(Transport::receive()?),
        Some("shorten") => commands::shorten(Transport::receive()?),
        Some("stamp") => stamps::stamp(Transport::receive()?),
        Some("survey") => survey::survey(Transport::receive()?),
        other => run_on_linux(other),
    }
}

/// The verbs that need FUSE, namespaces or `/proc`. Of an owner's commands, only `mount` uses one.
#[cfg(target_os = "linux")]
fn run_on_linux(verb: Option<&str>) -> Result<()> {
    match verb {
        Some("mount") => sandbox::view::live::serve(Transport::receive()?),
        Some("probe") => sandbox::probe(Transport::receive()?),
        Some("sandbox") => sandbox::run(Transport::receive()?),
        Some("feed") => feeding::run(std::env::args_os().skip(2)),
        Some("supervise") => supervisor::run(),
        Some("measure") => allow_open_files().and_then(|()| supervisor::measure(std::env::args_os().skip(2))),
        #[cfg(target_arch = "x86_64")]
        Some("guard") => allow_open_files().and_then(|()| isolation::guard(std::env::args_os().skip(2))),
        #[cfg(target_arch = "x86_64")]
        Some("offline") => isolation::offline(std::env::args_os().skip(2)),
        _ => Err(Fault::new(Kind::Message, "this program is started by snakemake-tee; run that instead")),
    }
}

#[cfg(not(target_os = "linux"))]
fn run_on_linux(verb: Option<&str>) -> Result<()> {
    Err(Fault::new(Kind::Setup, format!("{} needs Linux", verb.unwrap_or("this"))))
}

#[cfg(target_os = "linux")]
fn end_with_parent() -> nix::Result<()> {
    nix::sys::prctl::set_pdeathsig(Signal::SIGKILL)
}

#[cfg(not(target_os = "linux"))]
fn end_with_parent() -> std::io::Result<()> {
    let parent = nix::unistd::getppid();
    let watch = move || {
        while nix::unistd::getppid() == parent {
            std::thread::sleep(std::time::Duration::from_millis(50));
        }
        std::process::exit(1)
    };
    std::thread::Builder::new().spawn(watch).map(drop)
}

/// A LibOS holds descriptors of its own beside the job's, and sets the job's limit itself.
#[cfg(target_os = "linux")]
fn allow_open_files() -> Result<()> {
    nix::sys::resource::getrlimit(Resource::RLIMIT_NOFILE)
        .and_then(|(_, most)| setrlimit(Resource::RLIMIT_NOFILE, most, most))
        .during("raise the limit on open files")
}

fn main() -> ExitCode {
    extern "C" fn carry_on(_: i32) {}
    // SAFETY: the handler does nothing. With it, passing a file-size limit is an error and not a death.
    _ = unsafe { signal(Signal::SIGXFSZ, SigHandler::Handler(carry_on)) };
    match run() {
        Ok(()) => ExitCode::SUCCESS,
        Err(fault) => {
            eprintln!("{}", json!({ "fault": fault }));
            ExitCode::FAILURE
        }
    }
}

/// Says which step of setting up a job failed.
trait During<T> {
    fn during(self, step: &str) -> Result<T>;
}

impl<T, E: std::fmt::Display> During<T> for std::result::Result<T, E> {
    fn during(self, step: &str) -> Result<T> {
        self.map_err(|error| Fault::new(Kind::Setup, format!("could not {step}: {error}")))
    }
}
