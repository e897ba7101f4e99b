//! One file, folder or link of the view, and what `stat` says of it.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use fuser::FileType;
use nix::unistd::{AccessFlags, access, getegid, geteuid};

use super::extents::{BLOCK, Extents};
use super::live::Version;
use super::store::Source;

/// An entry of `None` hides the host's.
pub type Entries = BTreeMap<OsString, Option<u64>>;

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
    /// User and group.
    pub owner: (u32, u32),
    /// A file may be longer than its stored content, and then ends in zeros.
    pub size: u64,
    /// The bytes that it takes on a disk, unless `extents` says.
    pub room: u64,
    /// A host file gets them when they are first needed.
    pub extents: Option<Extents>,
    pub accessed: SystemTime,
    pub modified: SystemTime,
    pub changed: SystemTime,
    pub names: u32,
    /// Unknown where the host's file system does not count them.
    pub subfolders: Option<u32>,
    /// Of a folder.
    pub parent: u64,
    /// The kernel's references, which keep a deleted file readable.
    pub lookups: u64,
    /// How often it is open for writing. The kernel may then hold writes back.
    pub writers: u32,
    /// Where the host has this very content, until the job changes it.
    pub unchanged_at: Vec<PathBuf>,
    pub version: Version,
    pub read_only: bool,
}

impl Node {
    pub fn new(body: Body, mode: u32) -> Self {
        let (size, room) = match &body {
            Body::Folder { .. } => (BLOCK, BLOCK),
            Body::Link(target) => (target.as_os_str().len() as u64, 0),
            _ => (0, 0),
        };
        let now = SystemTime::now();
        Self {
            extents: matches!(body, Body::File(Source::Own(_))).then(Extents::default),
            body,
            mode,
            owner: (geteuid().as_raw(), getegid().as_raw()),
            size,
            room,
            accessed: now,
            modified: now,
            changed: now,
            names: 0,
            subfolders: Some(0),
            parent: 1,
            lookups: 0,
            writers: 0,
            unchanged_at: Vec::new(),
            version: Version::default(),
            read_only: false,
        }
    }

    /// Takes on the host's mode, size and times.
    pub fn copy_status(&mut self, host: &Metadata) {
        (self.mode, self.size, self.room) = (host.mode(), host.len(), host.blocks() * 512);
        self.accessed = time(host.atime(), host.atime_nsec());
        self.modified = time(host.mtime(), host.mtime_nsec());
        self.changed = change_time(host);
    }

    /// A job's namespace knows one user, and the kernel refuses any change to another's file. So another's
    /// passes for the job's own, unless the host too would refuse every change and grants what the mode says.
    pub fn copy_owner(&mut self, path: &Path, host: &Metadata) {
        let may = |path: &Path, wanted| access(path, wanted).is_ok();
        let is_writable = |path| may(path, AccessFlags::W_OK);
        if host.uid() == self.owner.0
            || host.is_symlink()
            || is_writable(path)
            || !host.is_dir() && path.parent().is_some_and(is_writable)
        {
            return;
        }
        let granted = 4 * u32::from(may(path, AccessFlags::R_OK)) + u32::from(may(path, AccessFlags::X_OK));
        if host.mode() & 0o7 == granted && host.gid() != self.owner.1 {
            self.owner = (host.uid(), host.gid());
        } else if (host.mode() >> 3) & 0o7 == granted {
            self.owner.0 = host.uid();
        }
    }

    pub fn touch(&mut self) {
        self.modified = SystemTime::now();
        self.changed = self.modified;
    }

    pub fn is_folder(&self) -> bool {
        self.kind() == FileType::Directory
    }

    pub fn kind(&self) -> FileType {
        match self.body {
            Body::Folder { .. } => FileType::Directory,
            Body::File(_) => FileType::RegularFile,
            Body::Link(_) => FileType::Symlink,
            Body::Special(kind) => kind,
        }
    }

    pub fn host_path(&self) -> Option<&Path> {
        match &self.body {
            Body::Folder { host: Some(path), .. } | Body::File(Source::Host(path)) => Some(path),
            _ => None,
        }
    }

    pub fn link_count(&self) -> u32 {
        match self.subfolders {
            Some(count) if self.is_folder() && self.names > 0 => 2 + count,
            _ => self.names,
        }
    }

    /// In the 512 bytes that `stat` counts.
    pub fn blocks(&self) -> u64 {
        self.extents.as_ref().map_or(self.room, Extents::room) / 512
    }
}

pub fn change_time(host: &Metadata) -> SystemTime {
    time(host.ctime(), host.ctime_nsec())
}

fn time(seconds: i64, nanoseconds: i64) -> SystemTime {
    let whole = Duration::from_secs(seconds.unsigned_abs());
    let start = if seconds < 0 { SystemTime::UNIX_EPOCH - whole } else { SystemTime::UNIX_EPOCH + whole };
    start + Duration::from_nanos(nanoseconds as u64)
}
