//! The first program in a Gramine job, and its `/bin/sh` and `/bin/bash`.

mod console;
mod failure;
mod job;
mod measured;

use std::ffi::OsString;
use std::process::ExitCode;
use std::rc::Rc;

use serde_json::json;
use tee_enclave::Transport;
use tee_gramine::GramineFiles;

use measured::Measured;

/// The manifest's `argv[0]`, which the host cannot change.
const FIRST_PROCESS: &str = "snakemake-tee-runner";

fn main() -> ExitCode {
    let argv: Vec<OsString> = std::env::args_os().collect();
    let measured = Measured::load();
    if argv.first().is_some_and(|name| name == FIRST_PROCESS) {
        return measured.and_then(job::run).map_or_else(
            |fault| {
                _ = Transport::send(&json!({ "fault": fault }));
                ExitCode::FAILURE
            },
            |()| ExitCode::SUCCESS,
        );
    }
    let status = measured.map_or(tee_shell::FAILED_STATUS, |measured| {
        let files = Rc::new(GramineFiles::new(measured.layout.clone()));
        // The shell's names are scripts with this program as their interpreter.
        tee_shell::main_as_sh(argv.get(1..).unwrap_or_default(), files.clone(), Some(measured.rewrite(files)))
    });
    if status == tee_shell::FAILED_STATUS {
        failure::report();
    }
    ExitCode::from(status as u8)
}
