//! Fails a job that would otherwise go on, unawares, without tools that a plain run would have used.
//!
//! It asks the host, but only about folders on search paths, programs that start, and links among tools. A
//! false answer can fail the job, or leave it with exactly what was measured.

use std::path::PathBuf;

use libc::AT_FDCWD;
use tee_enclave::{Fault, Kind, Result};
use tee_layer::store::HOST;

use crate::Kernel;
use crate::inode::Inode;
use crate::paths::At;

const LIBRARY_PATHS: [&str; 7] =
    ["LD_LIBRARY_PATH", "PYTHONPATH", "PERL5LIB", "R_LIBS", "R_LIBS_USER", "R_LIBS_SITE", "CLASSPATH"];

/// A job gets such a folder for one that its command only mentions.
fn is_bare(inode: &Inode) -> bool {
    inode.folder().is_ok_and(|folder| {
        folder.branch.is_none() && folder.counterpart.get().is_none() && folder.entries.borrow().is_empty()
    })
}

impl Kernel {
    /// A container's image is all that a plain run has, too.
    fn refuse_if_on_host(&self, path: &str, detail: &str) -> Result<()> {
        let is_hosts_system = self.root.branch().is_some_and(|top| top.source.is_empty());
        let location = PathBuf::from(format!("{HOST}{path}"));
        let is_there = || location.is_file() || location.read_dir().is_ok_and(|mut all| all.next().is_some());
        match is_hosts_system && is_there() {
            true => Err(Fault::new(Kind::MissingTool, detail).at(path)),
            false => Ok(()),
        }
    }

    /// The link `name` in `folder` has led nowhere.
    pub(crate) fn check_dangling(&self, folder: &Inode, name: &[u8]) -> Result<()> {
        let Some(branch) = folder.branch() else { return Ok(()) };
        let path = format!("{}/{}", branch.source, String::from_utf8_lossy(name));
        self.refuse_if_on_host(&path, "a link among the tools leads to something that the job was not given")
    }

    /// `program` is about to start with this environment.
    pub(crate) fn check_search_paths(&self, pid: u32, program: &[u8], environment: &[u8]) -> Result<()> {
        let detail = "the command put something on a search path that the job was not given";
        let name = String::from_utf8_lossy(program.rsplit(|&byte| byte == b'/').next().unwrap_or(program));
        let find = |path: &str| self.probe(At { pid, folder: AT_FDCWD, path: path.as_bytes() });
        let variables = environment.split(|&byte| byte == 0);
        for (variable, value) in variables.filter_map(|text| str::from_utf8(text).ok()?.split_once('=')) {
            let folders = value.split(':').filter(|folder| folder.starts_with('/'));
            if LIBRARY_PATHS.contains(&variable) {
                let mut missing = folders.filter(|folder| find(folder).is_none_or(|found| is_bare(&found)));
                missing.try_for_each(|folder| self.refuse_if_on_host(folder, detail))?;
            } else if variable == "PATH" {
                for folder in folders {
                    let path = format!("{folder}/{name}");
                    if let Some(content) = find(&path).as_deref().and_then(Inode::content) {
                        content.check_is_given()?;
                        break;
                    }
                    if find(folder).is_none_or(|folder| folder.branch().is_none()) {
                        self.refuse_if_on_host(&path, detail)?;
                    }
                }
            }
        }
        Ok(())
    }
}
