//! The first program in a Gramine job, which also stands in for its `/bin/sh` and `/bin/bash`.

mod job;
mod measured;
mod shell;

use std::ffi::OsString;
use std::process::ExitCode;

use serde_json::json;
use tee_enclave::Transport;

#[global_allocator]
static HEAP: tee_layer::Heap = tee_layer::Heap;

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
    match &argv[..] {
        [name, description] if name == FIRST_PROCESS => {
            shrink_stack();
            let Err(fault) = measured::load(description).and_then(job::run) else { return ExitCode::SUCCESS };
            _ = Transport::send(&json!({ "fault": fault }));
            ExitCode::FAILURE
        }
        _ => shell::stand_in(&argv).into(),
    }
}
