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

/// Gramine copies the whole stack, page by page, into each process that this one starts. The manifest's
/// 8 MiB are for the tools, so most of them are given up here.
fn shrink_stack() {
    const KEPT: usize = 1 << 20;
    const GIVEN_UP: usize = (7 << 20) - (64 << 10);
    const GUARD: usize = 16 << 10;
    let marker = 0u8;
    let end = ((&raw const marker).addr() - KEPT) & !4095;
    // SAFETY: only the first process calls this, at its start, so the range is unused stack.
    unsafe {
        libc::munmap((end - GIVEN_UP) as *mut _, GIVEN_UP - GUARD);
        libc::mprotect((end - GUARD) as *mut _, GUARD, libc::PROT_NONE);
    }
}

fn main() -> ExitCode {
    let argv: Vec<OsString> = std::env::args_os().collect();
    let measured = Measured::load();
    if argv.first().is_some_and(|name| name == FIRST_PROCESS) {
        shrink_stack();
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
