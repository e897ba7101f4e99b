//! Keeps a job off the network on a node that gives it no network namespace. Linux 4.18 has all that it uses.

mod filter;
mod pipes;
mod tracer;

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::process::Command;

use tee_enclave::Result;

use crate::{During, supervisor};
use filter::{Filter, Sockets};
use pipes::Pipes;

/// Becomes the command, whose processes can then make no socket but a connected pair.
pub fn offline(mut command: impl Iterator<Item = OsString>) -> Result<()> {
    Filter::new(Sockets::Pairs).install().during("filter the job's system calls")?;
    Err(Command::new(command.next().unwrap_or_default()).args(command).exec()).during("start the command")
}

/// Like `supervisor::measure`, for a Gramine that shares the node's network, and perhaps all else.
///
/// The arguments are its working folder, a new folder for its pipes, the host's sockets that it may reach,
/// `--` and the command.
pub fn guard(mut arguments: impl Iterator<Item = OsString>) -> Result<()> {
    std::env::set_current_dir(arguments.next().unwrap_or_default()).during("enter the job's folder")?;
    let folder = arguments.next().unwrap_or_default();
    let services = arguments.by_ref().take_while(|word| word != "--").collect();
    let pipes = Pipes::new(folder.into(), services).during(
        "keep Gramine's pipes in the job's folder, as private sockets (try a local disk as --tee-scratch)",
    )?;
    supervisor::measure_processes(|| tracer::start(supervisor::libos(arguments), pipes))
}
