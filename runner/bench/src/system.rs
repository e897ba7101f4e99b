//! System calls, process starts and files.

use std::env;
use std::fs::{self, File};
use std::hint::black_box;
use std::io::{self, Read, Write};
use std::os::unix::fs::FileExt;
use std::os::unix::process::parent_id;
use std::process::{Command, Stdio};
use std::thread;

use crate::cpu::{below, mix};
use crate::timing::{self, Timer};

const MIB: usize = 1 << 20;
const BLOCK: usize = 4096;
const SCRATCH: &str = "scratch";

pub fn measure_calls(timer: Timer) -> io::Result<()> {
    // A LibOS answers the first itself, and must leave the enclave for the second.
    timer.measure("getppid", || {
        black_box(parent_id());
        Ok(())
    })?;
    timer.measure("yield", || {
        thread::yield_now();
        Ok(())
    })?;
    let mut child = Command::new(env::current_exe()?);
    child.arg("exit").stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
    timer.measure("spawn", || match child.status()? {
        status if status.success() => Ok(()),
        status => Err(io::Error::other(format!("a child ended with {status}"))),
    })
}

/// The inputs have one size, in whole mebibytes. There are two, so that neither pass fills the other's cache.
pub fn measure_files(timer: Timer, sequential: &str, random: &str) -> io::Result<()> {
    let mut source = File::open(sequential)?;
    let size = source.metadata()?.len() as usize;
    let mut buffer = vec![1; MIB];
    timing::once("read", size / MIB, || (0..size / MIB).try_for_each(|_| source.read_exact(&mut buffer)))?;
    timing::once("write", size / MIB, || {
        let mut target = File::create(SCRATCH)?;
        (0..size / MIB).try_for_each(|_| target.write_all(&buffer))
    })?;

    let mut state = 1;
    let mut random_offset = || {
        state = mix(state);
        (below(state, size / BLOCK) * BLOCK) as u64
    };
    let (source, target) = (File::open(random)?, File::options().write(true).open(SCRATCH)?);
    timer.measure("random-read", || source.read_exact_at(&mut buffer[..BLOCK], random_offset()))?;
    timer.measure("random-write", || target.write_all_at(&buffer[..BLOCK], random_offset()))?;
    drop(target);
    fs::remove_file(SCRATCH)
}
