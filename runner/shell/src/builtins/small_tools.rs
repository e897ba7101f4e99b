//! The commonest uses of `mkdir`, `rm` and their like, which would each cost an enclave on SGX.
//!
//! Only what succeeds is done here. Any other option, and any operand that fails, is left to the real tool,
//! so messages and statuses are its own.

use std::fs::{self, File, FileTimes};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::Path;
use std::time::SystemTime;

use super::Flags;
use crate::error::Run;
use crate::state::Shell;
use crate::text;

/// Whether a name is one that every tool takes as it stands.
fn is_plain(name: &str) -> bool {
    !name.is_empty()
        && !name.starts_with('-')
        && !name.starts_with("/dev/")
        && !name.contains("//")
        && !matches!(name.rsplit('/').next(), Some("" | "." | ".."))
}

fn remove(path: &Path, flags: &Flags) -> io::Result<()> {
    match path.symlink_metadata() {
        Err(error) if error.kind() == ErrorKind::NotFound && flags.has('f') => Ok(()),
        Ok(found) if found.is_dir() && (flags.has('r') || flags.has('R')) => fs::remove_dir_all(path),
        _ => fs::remove_file(path),
    }
}

fn touch(path: &Path) -> io::Result<()> {
    if path.metadata().is_ok_and(|found| !found.is_file()) {
        return Err(ErrorKind::Unsupported.into());
    }
    let now = SystemTime::now();
    File::options()
        .append(true)
        .create(true)
        .open(path)?
        .set_times(FileTimes::new().set_accessed(now).set_modified(now))
}

fn rename(from: &Path, to: &Path) -> io::Result<()> {
    let to = if to.is_dir() { to.join(from.file_name().unwrap_or_default()) } else { to.into() };
    let identity = |path: &Path| path.metadata().map(|found| (found.dev(), found.ino())).ok();
    if identity(from) == identity(&to) { Err(ErrorKind::Unsupported.into()) } else { fs::rename(from, to) }
}

impl Shell {
    /// Gives `None` if the real tool should run as it was called.
    pub(super) async fn run_small_tool(&mut self, name: &str, argv: &[String]) -> Run<Option<i32>> {
        let known = match name {
            "mkdir" => "p",
            "rm" => "frR",
            "mv" => "f",
            "ln" => "sf",
            "rmdir" | "touch" | "basename" | "dirname" => "",
            _ => return Ok(None),
        };
        let Ok(flags) = Flags::parse(argv, known, self.line) else { return Ok(None) };
        let operands = flags.operands;
        let is_fine = |operand: &String| {
            is_plain(if name == "mkdir" { operand.trim_end_matches('/') } else { operand })
        };
        if operands.is_empty() || !operands.iter().all(is_fine) {
            return Ok(None);
        }
        let each = |work: &dyn Fn(&Path) -> io::Result<()>| {
            operands.iter().take_while(|one| work(&self.path(one)).is_ok()).count()
        };
        let both = |result: io::Result<()>| if result.is_ok() { 2 } else { 0 };
        let done = match (name, operands) {
            ("mkdir", _) if flags.has('p') => each(&|path| fs::create_dir_all(path)),
            ("mkdir", _) => each(&|path| fs::create_dir(path)),
            ("rm", _) => each(&|path| remove(path, &flags)),
            ("rmdir", _) => each(&|path| fs::remove_dir(path)),
            ("touch", _) => each(&touch),
            ("mv", [from, to]) => both(rename(&self.path(from), &self.path(to))),
            ("ln", [target, link]) if flags.has('s') => both(symlink(text::to_os(target), self.path(link))),
            ("basename", [path, suffix @ ..]) if suffix.len() <= 1 => {
                let base = text::base_name(path);
                let stem = suffix
                    .first()
                    .and_then(|suffix| base.strip_suffix(suffix))
                    .filter(|stem| !stem.is_empty());
                return self.print(&format!("{}\n", stem.unwrap_or(base))).await.map(Some);
            }
            ("dirname", [path]) => {
                let folder = path
                    .rsplit_once('/')
                    .map_or(".", |(folder, _)| if folder.is_empty() { "/" } else { folder });
                return self.print(&format!("{folder}\n")).await.map(Some);
            }
            _ => 0,
        };
        if done == 0 || done == operands.len() {
            return Ok((done > 0).then_some(0));
        }
        let rest = [&argv[..argv.len() - operands.len()], &operands[done..]].concat();
        self.run_tool(rest, self.descriptors.clone(), false).await.map(Some)
    }
}
