//! The rest of the project, as the node lists it: names that a job sees and cannot open.
//!
//! Only a description that the node drew up itself asks for this. The owner's names such files outright.

use std::cell::RefCell;
use std::collections::{BTreeSet, HashSet};
use std::fs::{self, File};
use std::rc::Rc;

use serde::Deserialize;
use tee_format::{Error, RawHeader};
use tee_layer::store::HOST;

use crate::Kernel;
use crate::inode::{Inode, Name, Node};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Listed {
    pub folder: String,
    pub hidden: BTreeSet<String>,
}

/// A folder that may hold more on the host. Each name is asked for once, since a project may be vast.
pub struct Counterpart {
    path: String,
    pub settled: RefCell<HashSet<Name>>,
}

impl Kernel {
    /// Gives `inode`, and the folders that it holds so far, their counterparts.
    pub(crate) fn pair_with_host(&self, inode: &Inode, path: String) {
        let Node::Folder(folder) = &inode.node else { return };
        if !self.hidden.contains(&path) {
            for (name, inner) in folder.entries.borrow().iter() {
                self.pair_with_host(inner, format!("{path}/{}", String::from_utf8_lossy(name)));
            }
            _ = folder.counterpart.set(Counterpart { path, settled: RefCell::default() });
        }
    }

    pub(crate) fn ask_host(&self, folder: &Rc<Inode>, name: &[u8]) -> Option<Rc<Inode>> {
        let counterpart = folder.folder().ok()?.counterpart.get()?;
        let path = format!("{}/{}", counterpart.path, str::from_utf8(name).ok()?);
        // Python would try its caches, and does as well without them.
        let is_hidden =
            self.hidden.contains(&path) || name == b"__pycache__" || name.ends_with(b".tee-partial");
        if is_hidden || !counterpart.settled.borrow_mut().insert(name.into()) {
            return None;
        }
        let location = format!("{HOST}{path}");
        let found = fs::metadata(&location).ok().filter(|found| found.is_dir() || found.is_file())?;
        if found.is_dir() {
            let inner = self.give(folder, name, Inode::new_folder(0o755));
            self.pair_with_host(&inner, path);
            return Some(inner);
        }
        let is_plain =
            File::open(location).is_ok_and(|file| matches!(RawHeader::read(&file), Err(Error::NotSealed)));
        Some(self.give(folder, name, Inode::withheld(&path, is_plain.then_some(found.len()))))
    }

    /// Call this before looking at all of a folder's entries.
    pub(crate) fn ask_host_for_all(&self, folder: &Rc<Inode>) {
        let Some(counterpart) = folder.folder().ok().and_then(|folder| folder.counterpart.get()) else {
            return;
        };
        for entry in fs::read_dir(format!("{HOST}{}", counterpart.path)).into_iter().flatten().flatten() {
            let name = entry.file_name();
            _ = folder
                .entry(name.as_encoded_bytes())
                .or_else(|| self.ask_host(folder, name.as_encoded_bytes()));
        }
    }
}
