//! An Occlum image's only entry point, and its `/bin/sh` and `/bin/bash`.

mod image;
mod job;
mod libos;
mod marks;
mod scratch;

use std::ffi::OsString;
use std::fs::File;
use std::process::ExitCode;

use serde_json::json;
use tee_enclave::{Fault, Kind, Result, Transport};
use tee_shell::{FAILED_STATUS, System};

use image::Image;

/// `Occlum.json` gives this variable to whatever the host starts, and lets the host set or remove none.
/// The host does choose the arguments, so they cannot tell the two roles apart.
const STARTED_BY_HOST: &str = "SNAKEMAKE_TEE_ENTRY";

fn entry() -> Result<()> {
    // `occlum exec` can start the entry point again, beside a job that holds plaintext.
    File::create_new(marks::STARTED)
        .map_err(|_| Fault::new(Kind::Setup, "this enclave has already been given a job"))?;
    job::run(Image::load()?)
}

fn shell() -> i32 {
    let argv: Vec<OsString> = std::env::args_os().collect();
    let run = |image: Image| tee_shell::main_as_sh(&argv, System::Occlum, Some(image.rewrite()));
    let status = Image::load().map_or(FAILED_STATUS, run);
    if status == FAILED_STATUS {
        marks::fail_job("a nested shell failed");
    }
    status
}

fn main() -> ExitCode {
    if std::env::var_os(STARTED_BY_HOST).is_none() {
        return ExitCode::from(shell() as u8);
    }
    entry().map_or_else(
        |fault| {
            _ = Transport::send(&json!({ "fault": fault }));
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}
