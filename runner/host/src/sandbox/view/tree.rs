//! The view's names: the host's, found on demand, under those that the job adds and removes.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::ffi::{OsStr, OsString};
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use fuser::{Errno, FileType};
use nix::unistd::{AccessFlags, access};
use tee_enclave::Content;

use super::live::{self, Version};
use super::store::{Source, Store};
use crate::sandbox::places::{Made, text};

pub type Answer<T> = Result<T, Errno>;

/// An entry of `None` hides the host's.
type Entries = BTreeMap<OsString, Option<u64>>;

pub enum Body {
    Folder {
        host: Option<PathBuf>,
        entries: Entries,
    },
    File(Source),
    Link(PathBuf),
    /// A FIFO or a socket, which the kernel runs by itself.
    Special(FileType),
}

impl Body {
    pub fn folder(host: Option<PathBuf>) -> Self {
        Self::Folder { host, entries: BTreeMap::new() }
    }
}

pub struct Node {
    pub body: Body,
    pub mode: u32,
    pub size: u64,
    pub modified: SystemTime,
    pub names: u32,
    /// The kernel's references, which keep a deleted file readable.
    pub lookups: u64,
    /// Where the host has this very content, until the job changes it.
    unchanged_at: Option<PathBuf>,
    version: Version,
    read_only: bool,
}

impl Node {
    pub fn kind(&self) -> FileType {
        match self.body {
            Body::Folder { .. } => FileType::Directory,
            Body::File(_) => FileType::RegularFile,
            Body::Link(_) => FileType::Symlink,
            Body::Special(kind) => kind,
        }
    }
}

pub struct Tree {
    /// Node `n` is inode `n`; 1 is the root.
    nodes: BTreeMap<u64, Node>,
    last_inode: u64,
    invisible: Vec<PathBuf>,
    /// Whether it follows the host's changes and links, as the [`live`] view does.
    live: bool,
    pub store: Store,
}

impl Tree {
    pub fn new(store: Store, invisible: Vec<PathBuf>) -> std::io::Result<Self> {
        let mut tree = Self { nodes: BTreeMap::new(), last_inode: 0, invisible, live: false, store };
        tree.adopt("/".into(), false)?;
        Ok(tree)
    }

    pub fn live(store: Store, root: PathBuf, invisible: Vec<PathBuf>) -> std::io::Result<Self> {
        let mut tree = Self { nodes: BTreeMap::new(), last_inode: 0, invisible, live: true, store };
        tree.adopt(root, true)?;
        Ok(tree)
    }

    pub fn node(&mut self, inode: u64) -> Answer<&mut Node> {
        self.nodes.get_mut(&inode).ok_or(Errno::ESTALE)
    }

    pub fn changeable(&mut self, inode: u64) -> Answer<&mut Node> {
        Some(self.node(inode)?).filter(|node| !node.read_only).ok_or(Errno::EROFS)
    }

    pub fn find(&mut self, folder: u64, name: &OsStr) -> Answer<Option<u64>> {
        let (host, entries) = self.folder(folder)?;
        let (known, mut path) = (entries.get(name).copied(), host.map(|host| host.join(name)));
        if self.live {
            path = path.and_then(|path| live::follow(&path, &self.invisible));
        }
        match known {
            Some(Some(inode)) if self.is_outdated(inode, path.as_deref()) => {
                self.folder(folder)?.1.remove(name);
                self.node(inode)?.names = 0;
                self.forget(inode, 0);
            }
            Some(known) => return Ok(known),
            None => {}
        }
        let Some(path) = path else { return Ok(None) };
        let read_only = self.is_read_only(folder, name)?;
        let found = match self.adopt(path, read_only) {
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => None,
            adopted => adopted?,
        };
        if found.is_some() {
            self.folder(folder)?.1.insert(name.into(), found);
        }
        Ok(found)
    }

    pub fn list(&mut self, folder: u64) -> Answer<Vec<(OsString, u64)>> {
        if let (Some(host), entries) = self.folder(folder)? {
            let mut names: BTreeSet<_> = entries.keys().cloned().collect();
            for entry in fs::read_dir(host)? {
                names.insert(entry?.file_name());
            }
            for name in names {
                self.find(folder, &name)?;
            }
        }
        Ok(self
            .folder(folder)?
            .1
            .iter()
            .filter_map(|(name, inode)| Some((name.clone(), (*inode)?)))
            .collect())
    }

    pub fn create(&mut self, folder: u64, name: &OsStr, body: Body, mode: u32) -> Answer<u64> {
        let size = if let Body::Link(target) = &body { target.as_os_str().len() as u64 } else { 0 };
        let (modified, version) = (SystemTime::now(), Version::default());
        let inode = self.insert(Node {
            body,
            mode,
            size,
            modified,
            names: 0,
            lookups: 0,
            unchanged_at: None,
            version,
            read_only: false,
        });
        self.link(inode, folder, name).inspect_err(|_| self.forget(inode, 0))?;
        Ok(inode)
    }

    pub fn link(&mut self, inode: u64, folder: u64, name: &OsStr) -> Answer<()> {
        if self.find(folder, name)?.is_some() {
            return Err(Errno::EEXIST);
        }
        self.own(inode)?;
        self.set_entry(folder, name, Some(inode))?;
        self.node(inode)?.names += 1;
        Ok(())
    }

    /// The kernel has already checked that the name is of the kind that the caller meant.
    pub fn remove(&mut self, folder: u64, name: &OsStr) -> Answer<()> {
        let inode = self.find(folder, name)?.ok_or(Errno::ENOENT)?;
        if self.node(inode)?.kind() == FileType::Directory && !self.list(inode)?.is_empty() {
            return Err(Errno::ENOTEMPTY);
        }
        self.set_entry(folder, name, None)?;
        self.node(inode)?.names -= 1;
        self.forget(inode, 0);
        Ok(())
    }

    pub fn rename(&mut self, folder: u64, name: &OsStr, new_folder: u64, new_name: &OsStr) -> Answer<()> {
        let inode = self.find(folder, name)?.ok_or(Errno::ENOENT)?;
        self.check_writable(folder, name)?;
        self.own(inode)?;
        if self.find(new_folder, new_name)?.is_some() {
            self.remove(new_folder, new_name)?;
        }
        self.set_entry(new_folder, new_name, Some(inode))?;
        self.set_entry(folder, name, None)
    }

    pub fn forget(&mut self, inode: u64, lookups: u64) {
        let Some(node) = self.nodes.get_mut(&inode) else { return };
        node.lookups = node.lookups.saturating_sub(lookups);
        if node.lookups == 0
            && node.names == 0
            && let Some(Node { body: Body::File(source), .. }) = self.nodes.remove(&inode)
        {
            self.store.discard(&source);
        }
    }

    pub fn read(&mut self, inode: u64, bytes: &mut [u8], offset: u64) -> Answer<usize> {
        let Some(Node { body: Body::File(source), unchanged_at, .. }) = self.nodes.get(&inode) else {
            return Err(Errno::EINVAL);
        };
        // A reader must not get parts of two versions.
        if self.is_outdated(inode, unchanged_at.as_deref()) {
            return Err(Errno::ESTALE);
        }
        self.store.read(source, bytes, offset).map_err(|fault| {
            if self.live {
                live::warn(&fault);
            }
            self.store.fail(fault)
        })
    }

    /// Changes a file's content, of which the first `keep` bytes matter.
    pub fn change(
        &mut self,
        inode: u64,
        keep: u64,
        change: impl FnOnce(&mut tee_format::SealedFile) -> tee_format::Result<()>,
    ) -> Answer<()> {
        self.changeable(inode)?;
        let Some(Node { body: Body::File(source), size, .. }) = self.nodes.get_mut(&inode) else {
            return Err(Errno::EINVAL);
        };
        *size = self.store.change(source, keep, change).map_err(|fault| self.store.fail(fault))?;
        self.node(inode)?.unchanged_at = None;
        Ok(())
    }

    /// All that the job made at the paths that `kept` accepts.
    pub fn made(&mut self, kept: impl Fn(&Path) -> bool) -> tee_enclave::Result<Vec<Made>> {
        let (mut made, mut taken) = (Vec::new(), HashSet::new());
        let mut pending = vec![(PathBuf::from("/"), 1)];
        while let Some((path, inode)) = pending.pop() {
            let node = &self.nodes[&inode];
            if let Body::Folder { entries, .. } = &node.body {
                pending.extend(entries.iter().filter_map(|(name, inode)| Some((path.join(name), (*inode)?))));
            }
            let content = match &node.body {
                _ if node.unchanged_at.as_ref() == Some(&path) || !kept(&path) => continue,
                Body::Folder { .. } => Content::Folder,
                Body::Link(target) => Content::Link(text(target)?),
                // A sealed file is bound to one path, so each further hard link gets a copy.
                Body::File(source) => {
                    let source = if taken.insert(inode) {
                        source.clone()
                    } else {
                        self.store.copy(source, u64::MAX)?
                    };
                    let Source::Own(number) = source else {
                        unreachable!("a file is copied before it gets a new name")
                    };
                    self.store.close_all();
                    // The store has remembered why, and the other files may be logs that explain more.
                    let Ok(content) = self.store.content(number) else { continue };
                    content
                }
                Body::Special(_) => continue,
            };
            made.push(Made { path, content, mode: node.mode, modified: node.modified });
        }
        Ok(made)
    }

    fn is_read_only(&mut self, folder: u64, name: &OsStr) -> Answer<bool> {
        Ok(self.node(folder)?.read_only && name != live::WRITABLE)
    }

    fn is_outdated(&self, inode: u64, path: Option<&Path>) -> bool {
        let node = &self.nodes[&inode];
        let is_same = |path| {
            node.unchanged_at.as_deref() == Some(path) && Version::at(path).as_ref() == Some(&node.version)
        };
        self.live && node.unchanged_at.is_some() && !path.is_some_and(is_same)
    }

    /// Prepares a node for a new name. `mv` answers `EXDEV` by copying a host folder itself.
    fn own(&mut self, inode: u64) -> Answer<()> {
        let node = self.node(inode)?;
        match node.body {
            Body::Folder { host: Some(_), .. } => Err(Errno::EXDEV),
            Body::File(_) => {
                let unchanged_at = node.unchanged_at.clone().filter(|_| !self.live);
                self.change(inode, u64::MAX, |_| Ok(()))?;
                self.node(inode)?.unchanged_at = unchanged_at;
                Ok(())
            }
            _ => Ok(()),
        }
    }

    /// A folder that could not take the file at commit refuses it now, as in a plain run.
    fn check_writable(&mut self, folder: u64, name: &OsStr) -> Answer<()> {
        if self.live {
            return if self.is_read_only(folder, name)? { Err(Errno::EROFS) } else { Ok(()) };
        }
        match self.folder(folder)?.0 {
            Some(host) => access(host, AccessFlags::W_OK).map_err(|errno| Errno::from_i32(errno as i32)),
            None => Ok(()),
        }
    }

    fn set_entry(&mut self, folder: u64, name: &OsStr, inode: Option<u64>) -> Answer<()> {
        self.check_writable(folder, name)?;
        let (host, entries) = self.folder(folder)?;
        if inode.is_some() || host.is_some() {
            entries.insert(name.into(), inode);
        } else {
            entries.remove(name);
        }
        self.node(folder)?.modified = SystemTime::now();
        Ok(())
    }

    fn folder(&mut self, inode: u64) -> Answer<(Option<&Path>, &mut Entries)> {
        match &mut self.node(inode)?.body {
            Body::Folder { host, entries } => Ok((host.as_deref(), entries)),
            _ => Err(Errno::ENOTDIR),
        }
    }

    /// The host's sockets, FIFOs and devices would lead out of the sandbox, so they are left out.
    fn adopt(&mut self, path: PathBuf, read_only: bool) -> std::io::Result<Option<u64>> {
        if self.invisible.contains(&path) {
            return Ok(None);
        }
        let metadata = fs::symlink_metadata(&path)?;
        if self.live && metadata.is_file() {
            live::admit(&mut self.store, &path);
        }
        let size = self.store.input_size(&path).unwrap_or(metadata.len());
        let unchanged_at = Some(path.clone());
        let body = match metadata.file_type() {
            kind if kind.is_dir() => Body::folder(Some(path)),
            kind if kind.is_file() => Body::File(Source::Host(path)),
            kind if kind.is_symlink() => Body::Link(fs::read_link(path)?),
            _ => return Ok(None),
        };
        let (mode, modified, version) = (metadata.mode(), metadata.modified()?, Version::of(&metadata));
        Ok(Some(self.insert(Node {
            body,
            mode,
            size,
            modified,
            names: 1,
            lookups: 0,
            unchanged_at,
            version,
            read_only,
        })))
    }

    fn insert(&mut self, node: Node) -> u64 {
        self.last_inode += 1;
        self.nodes.insert(self.last_inode, node);
        self.last_inode
    }
}
