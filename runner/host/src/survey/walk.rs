//! Finds what a folder holds, and each file's status, without reading any.

use std::ffi::OsString;
use std::fs::{self, DirEntry, Metadata};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use rayon::prelude::*;
use ring::digest::{Context, SHA256};
use serde::Deserialize;
use tee_enclave::{At, Result};

use super::changes::Changes;
use crate::stamps::{changed, modified};

/// Which part of a folder is wanted.
#[derive(Deserialize)]
pub struct Scope {
    pub root: PathBuf,
    /// The root's entries that are taken. If there is none, all are.
    only: Vec<String>,
    skip: Vec<PathBuf>,
    /// Leaves out what some user cannot read.
    is_public: bool,
    /// The most files, and the most bytes, that are worth hashing.
    limits: Option<[u64; 2]>,
}

pub struct Status {
    /// Differs whenever the content may. The device is left out, since nodes number it differently.
    pub stamp: [u64; 4],
    pub size: u64,
    pub modified_second: i64,
    pub changed: i64,
    pub is_executable: bool,
}

pub enum Found {
    File(Status),
    Folder(Folder),
    Link(PathBuf),
}

pub struct Folder {
    /// In the order of their names.
    pub entries: Vec<(OsString, Found)>,
    /// Of all the names and stamps at any depth.
    pub digest: [u8; 32],
}

struct Walk<'a> {
    scope: &'a Scope,
    totals: [AtomicU64; 2],
    changes: &'a Changes,
}

/// None if there is more than the scope's limits, or if this user cannot list the root.
pub fn walk(scope: &Scope, changes: &Changes) -> Result<Option<Folder>> {
    let walk = Walk { scope, totals: Default::default(), changes };
    let Some(root) = if_there(scope.root.metadata(), &scope.root)? else { return Ok(None) };
    Ok(walk.folder(&scope.root, root.dev())?.filter(|_| !walk.is_past_limits()))
}

/// None for what has just gone, or is closed to this user. Any other error may pass, and must not make a
/// job believe that a file does not exist.
pub fn if_there<T>(result: io::Result<T>, path: &Path) -> Result<Option<T>> {
    let is_open_to_all = || fs::metadata(path).is_ok_and(|file| file.mode() & 0o044 == 0o044);
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied && !is_open_to_all() => Ok(None),
        result => result.map(Some).at(path),
    }
}

impl Walk<'_> {
    fn is_past_limits(&self) -> bool {
        self.scope.limits.iter().flatten().zip(&self.totals).any(|(most, total)| total.load(Relaxed) > *most)
    }

    fn folder(&self, path: &Path, device: u64) -> Result<Option<Folder>> {
        let Scope { root, only, skip, .. } = self.scope;
        let skipped: Vec<_> =
            skip.iter().filter(|one| one.parent() == Some(path)).filter_map(|one| one.file_name()).collect();
        let takes_all = only.is_empty() || path != root;
        let is_wanted = |name: &OsString| {
            let is_chosen = |name| takes_all || only.iter().any(|one| one == name);
            name.to_str().is_some_and(is_chosen) && !skipped.contains(&&**name)
        };
        self.changes.look_out_for(path, device);
        let listed = fs::read_dir(path).and_then(Iterator::collect::<io::Result<Vec<_>>>);
        let Some(listed) = if_there(listed, path)? else { return Ok(None) };
        let named = listed.into_iter().map(|one| (one.file_name(), one));
        let mut named: Vec<_> = named.filter(|(name, _)| is_wanted(name)).collect();
        named.sort_unstable_by(|a, b| a.0.cmp(&b.0));
        let examine = |(name, one)| Some(self.examine(&one).transpose()?.map(|found| (name, found)));
        let entries: Vec<_> = named.into_par_iter().filter_map(examine).collect::<Result<_>>()?;

        let mut digest = Context::new(&SHA256);
        for (name, found) in &entries {
            digest.update(name.as_bytes());
            digest.update(b"\0");
            match found {
                Found::File(status) => digest.update(status.stamp.map(u64::to_le_bytes).as_flattened()),
                Found::Folder(inner) => digest.update(&inner.digest),
                Found::Link(target) => digest.update(target.as_os_str().as_bytes()),
            }
        }
        Ok(Some(Folder { entries, digest: super::finish(digest) }))
    }

    fn examine(&self, entry: &DirEntry) -> Result<Option<Found>> {
        let status = entry.metadata().map(Some).or_else(|error| if_there(Err(error), &entry.path()))?;
        let Some(status) = status.filter(|_| !self.is_past_limits()) else { return Ok(None) };
        self.totals[0].fetch_add(1, Relaxed);
        if status.is_symlink() {
            return Ok(if_there(fs::read_link(entry.path()), &entry.path())?.map(Found::Link));
        }
        if self.scope.is_public && status.mode() & 0o004 == 0 {
            return Ok(None);
        }
        if status.is_dir() {
            return Ok(self.folder(&entry.path(), status.dev())?.map(Found::Folder));
        }
        self.totals[1].fetch_add(status.size(), Relaxed);
        Ok(status.is_file().then(|| Found::File(Status::of(&status))))
    }
}

impl Scope {
    /// The links at any depth of `folder` whose targets, as written, lie outside the scope, with those.
    pub fn links_that_leave(&self, folder: &Folder, path: &Path, links: &mut Vec<[PathBuf; 2]>) {
        for (name, found) in &folder.entries {
            match found {
                Found::Folder(inner) => self.links_that_leave(inner, &path.join(name), links),
                Found::Link(target) => {
                    let mut end = path.to_owned();
                    for part in target.components() {
                        if part == Component::ParentDir { _ = end.pop() } else { end.push(part) }
                    }
                    if !self.holds(&end) && end.to_str().is_some() {
                        links.push([path.join(name), end]);
                    }
                }
                Found::File(_) => {}
            }
        }
    }

    fn holds(&self, path: &Path) -> bool {
        let is_chosen =
            |inner: &Path| self.only.is_empty() || self.only.iter().any(|one| inner.starts_with(one));
        path.strip_prefix(&self.root).is_ok_and(is_chosen)
            && !self.skip.iter().any(|one| path.starts_with(one))
    }
}

impl Status {
    fn of(file: &Metadata) -> Self {
        Self {
            stamp: [file.ino(), file.size(), modified(file) as u64, changed(file) as u64],
            size: file.size(),
            modified_second: file.mtime(),
            changed: changed(file),
            is_executable: file.mode() & 0o111 != 0,
        }
    }
}
