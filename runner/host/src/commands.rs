//! What the enclave's shell would make of commands, asked before any job starts.

use std::ffi::OsString;
use std::path::PathBuf;

use tee_enclave::{Result, Transport};
use tee_shell::{Shortcut, shortened};

pub fn check(scripts: Vec<String>) -> Result<()> {
    Transport::send(&scripts.iter().map(|script| tee_shell::check(script)).collect::<Vec<_>>())
}

/// The command line that a recipe's shortcuts give for these arguments in this folder, or null.
pub fn shorten((shortcuts, arguments, folder): (Vec<Shortcut>, Vec<String>, PathBuf)) -> Result<()> {
    let arguments: Vec<OsString> = arguments.into_iter().map(Into::into).collect();
    Transport::send(&shortened(&shortcuts, &arguments, |path| folder.join(path).is_file()))
}
