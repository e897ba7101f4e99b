//! The first program in a Gramine job, which also stands in for its `/bin/sh` and `/bin/bash`.

mod feeds;
mod job;
mod measured;
mod shell;
mod shell_threads;
mod unit;

use std::ffi::OsString;
use std::process::ExitCode;

use serde_json::json;
use tee_enclave::Transport;
use tee_layer::FIRST_PROCESS;

#[global_allocator]
static HEAP: tee_layer::Heap = tee_layer::Heap;

fn main() -> ExitCode {
    let argv: Vec<OsString> = std::env::args_os().collect();
    match &argv[..] {
        // A third argument marks a unit of several jobs.
        [name, description] | [name, description, _] if name == FIRST_PROCESS => {
            end_at_any_fault();
            let is_alone = argv.len() == 2;
            // A unit's runner is copied only once.
            if is_alone {
                tee_layer::use_blanks();
            }
            // SAFETY: the manifest gives the runner more, and it has just started.
            unsafe { tee_layer::blank_stack(512 << 10) };
            let Err(fault) = unit::run(description, is_alone) else {
                return ExitCode::SUCCESS;
            };
            _ = Transport::send(&json!({ "fault": fault }));
            ExitCode::FAILURE
        }
        _ => shell::stand_in(&argv).into(),
    }
}

/// Rust's own handler makes system calls, which on a shell's thread would enter the layer while it is running.
fn end_at_any_fault() {
    for signal in [libc::SIGSEGV, libc::SIGBUS] {
        // SAFETY: no handler is installed.
        unsafe { libc::signal(signal, libc::SIG_DFL) };
    }
}
