//! The `Files` that the shell uses under Gramine.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::rc::{Rc, Weak};

use tee_format::{Key, RawHeader, Secret, fill};
use tee_shell::{Files, Kind, Metadata, NamedPipe, OpenFile, OpenMode, PlainFiles};

use crate::layout::{Layout, Map, Place, SealedInput, Slot, normalise};
use crate::raw::{self, Entry};
use crate::sealed::{Handle, Sealed, open_bound};

const FOLDER: Metadata = Metadata { kind: Kind::Folder, size: 0, executable: Some(true) };

pub struct GramineFiles {
    map: Map,
    keys: PathBuf,
    open: RefCell<Vec<Weak<RefCell<Sealed>>>>,
    running_tools: Cell<usize>,
}

/// A file or folder that the job has made.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Created {
    pub path: PathBuf,
    pub raw: PathBuf,
    pub bound: PathBuf,
    pub is_folder: bool,
}

impl GramineFiles {
    /// The keys must have been written to Gramine's key files before any file is used.
    pub fn new(layout: Layout) -> Self {
        Self::with_keys_in(layout, "/dev/attestation/keys".into())
    }

    pub fn with_keys_in(layout: Layout, keys: PathBuf) -> Self {
        Self { map: Map::new(layout), keys, open: RefCell::default(), running_tools: Cell::new(0) }
    }

    /// Call once, before the job's command: checks every sealed input.
    pub fn begin_job(&self) -> io::Result<()> {
        for input in &self.map.layout.sealed_inputs {
            self.open_input(input).map_err(|error| about(&input.path, error))?;
        }
        Ok(())
    }

    /// Everything below `folder` that is not an input, parents first, without entering other areas.
    /// Each file's node 0 has been authenticated. Folders that the host made beforehand are included.
    pub fn created(&self, folder: &Path) -> io::Result<Vec<Created>> {
        let mut created = vec![];
        for name in self.list(folder)? {
            created.extend(self.created_at(&folder.join(name))?);
        }
        Ok(created)
    }

    /// As `created`, for one name and all below it.
    pub fn created_at(&self, path: &Path) -> io::Result<Vec<Created>> {
        let is_area = self.map.layout.areas.iter().any(|area| area.path == path);
        let (Place::Area(Slot { raw, bound }), false) = (self.map.place(path), is_area) else {
            return Ok(vec![]);
        };
        let is_folder = self.metadata(path)?.kind == Kind::Folder;
        let mut created = vec![Created { path: path.into(), raw, bound, is_folder }];
        if is_folder {
            created.extend(self.created(path)?);
        }
        Ok(created)
    }

    fn key(&self, name: &str) -> io::Result<Key> {
        // One byte more than a key, to notice a longer file.
        let mut room = Secret::<17>::zeroed();
        let count = File::open(self.keys.join(name))
            .and_then(|mut file| fill(room.expose_mut(), |rest, _| file.read(rest)));
        let bytes = count.ok().and_then(|count| <&[u8; 16]>::try_from(&room.expose()[..count]).ok());
        bytes.map(Key::from).ok_or_else(|| io::Error::other(format!("the key {name} has not been set")))
    }

    fn slot(&self, path: &Path) -> io::Result<Slot> {
        match self.map.place(&normalise(path)) {
            Place::Area(slot) => Ok(slot),
            Place::System => {
                Err(io::Error::other("a job can write only to the project, /tmp and its outputs' folders"))
            }
            _ => Err(io::Error::other("a job cannot change its inputs")),
        }
    }

    /// Whatever is wrong with an input ends the run, even that it is missing.
    fn open_input(&self, input: &SealedInput) -> io::Result<Sealed> {
        let file = File::open(&input.raw).map_err(io::Error::other)?;
        let raw = RawHeader::read(&file).map_err(io::Error::other)?;
        if raw.identity().map(|byte| format!("{byte:02x}")).concat() != input.identity {
            return Err(io::Error::other("it is not the version that this job was given"));
        }
        Sealed::open(file, &self.key(&input.key)?, &raw, &input.bound)
    }

    fn open_files(&self) -> Vec<Rc<RefCell<Sealed>>> {
        self.open.borrow_mut().retain(|file| file.strong_count() > 0);
        self.open.borrow().iter().filter_map(Weak::upgrade).collect()
    }

    /// Node 0 tells whether this is a file that is already open, even if its name has been used again.
    fn share(&self, file: File, slot: &Slot) -> io::Result<Rc<RefCell<Sealed>>> {
        let raw = RawHeader::read(&file)?;
        let fresh = Sealed::open(file, &self.key(&self.map.layout.area_key)?, &raw, &slot.bound)?;
        let known = self.open_files().into_iter().find(|open| open.borrow().identity == fresh.identity);
        Ok(known.unwrap_or_else(|| self.register(fresh)))
    }

    fn register(&self, sealed: Sealed) -> Rc<RefCell<Sealed>> {
        let sealed = Rc::new(RefCell::new(sealed));
        self.open.borrow_mut().push(Rc::downgrade(&sealed));
        sealed
    }

    fn open_in_area(&self, slot: &Slot, mode: OpenMode) -> io::Result<Handle> {
        let writes = mode != OpenMode::Read;
        let sealed = match raw::find(&slot.raw, true) {
            Ok(Entry::File(file)) => self.share(file, slot)?,
            Ok(Entry::Folder) => return Err(ErrorKind::IsADirectory.into()),
            Err(error) if writes && error.kind() == ErrorKind::NotFound => {
                let key = self.key(&self.map.layout.area_key)?;
                self.register(Sealed::create(raw::create(&slot.raw)?, &key, &slot.bound)?)
            }
            Err(error) => return Err(error),
        };
        if mode == OpenMode::Replace && sealed.borrow().size() > 0 {
            sealed.borrow_mut().truncate()?;
        }
        Ok(Handle { sealed, writes })
    }

    fn copy(&self, from: &Path, to: &Path) -> io::Result<()> {
        let (from, to) = (self.open(from, OpenMode::Read)?, self.open(to, OpenMode::Replace)?);
        let (mut block, mut offset) = (vec![0; 1 << 20], 0);
        loop {
            match from.read_at(&mut block, offset)? {
                0 => return to.close(),
                count => {
                    to.write_at(&block[..count], offset)?;
                    offset += count as u64;
                }
            }
        }
    }

    /// Gramine cannot rename a folder, and each file is bound to its name anyway.
    fn move_tree(&self, from: &Path, to: &Path) -> io::Result<()> {
        let (old, new) = (self.slot(from)?, self.slot(to)?);
        let Entry::File(file) = raw::find(&old.raw, true)? else {
            if raw::find(&new.raw, false).is_err() {
                fs::create_dir(&new.raw)?;
            }
            for name in self.list(from)? {
                self.move_tree(&from.join(&name), &to.join(&name))?;
            }
            return fs::remove_dir(&old.raw);
        };
        let (key, raw) = (self.key(&self.map.layout.area_key)?, RawHeader::read(&file)?);
        let header = open_bound(file.try_clone()?, &key, &raw, &old.bound)?.header().clone();
        if self.open_files().iter().any(|open| open.borrow().identity == raw.identity()) {
            return Err(about(from, io::Error::other("it is still open; move its folder afterwards")));
        }
        match fs::rename(&old.raw, &new.raw) {
            Ok(()) => header.bound_to(new.bound.as_os_str().as_bytes())?.seal(&key)?.write(&file),
            Err(error) if error.kind() == ErrorKind::CrossesDevices => {
                self.copy(from, to)?;
                fs::remove_file(&old.raw)
            }
            Err(error) => Err(error),
        }
    }
}

impl Files for GramineFiles {
    fn open(&self, written: &Path, mode: OpenMode) -> io::Result<Box<dyn OpenFile>> {
        let path = normalise(written);
        if self.map.declared_in(&path).is_some() || written.as_os_str().as_bytes().ends_with(b"/") {
            return Err(ErrorKind::IsADirectory.into());
        }
        match (self.map.place(&path), mode) {
            (Place::Sealed(input), OpenMode::Read) => {
                Ok(Box::new(Handle { sealed: Rc::new(self.open_input(input)?.into()), writes: false }))
            }
            (Place::Public, OpenMode::Read) => PlainFiles.open(&path, mode).map_err(io::Error::other),
            (Place::System, OpenMode::Read) => PlainFiles.open(&path, mode),
            _ => Ok(Box::new(self.open_in_area(&self.slot(&path)?, mode)?)),
        }
    }

    fn metadata(&self, written: &Path) -> io::Result<Metadata> {
        let path = normalise(written);
        let file = |size| Metadata { kind: Kind::File, size, executable: None };
        let found = match self.map.place(&path) {
            _ if self.map.declared_in(&path).is_some() => FOLDER,
            Place::Sealed(input) => file(self.open_input(input)?.size()),
            Place::Public => PlainFiles.metadata(&path).map_err(io::Error::other)?,
            Place::System => PlainFiles.metadata(&path)?,
            Place::Area(slot) => match raw::find(&slot.raw, true)? {
                Entry::File(found) => file(self.share(found, &slot)?.borrow().size()),
                Entry::Folder => FOLDER,
            },
        };
        if found.kind != Kind::Folder && written.as_os_str().as_bytes().ends_with(b"/") {
            return Err(ErrorKind::NotADirectory.into());
        }
        Ok(found)
    }

    fn list(&self, folder: &Path) -> io::Result<Vec<OsString>> {
        let folder = normalise(folder);
        let declared = self.map.declared_in(&folder).cloned();
        let on_host = match self.map.place(&folder) {
            Place::Sealed(_) | Place::Public => return Err(ErrorKind::NotADirectory.into()),
            Place::System if declared.iter().flatten().any(|name| self.map.is_input(&folder.join(name))) => {
                Ok(vec![])
            }
            Place::System => PlainFiles.list(&folder),
            Place::Area(slot) => raw::find(&slot.raw, false).and_then(|_| raw::names(&slot.raw)),
        };
        let on_host = match on_host {
            Err(error) if error.kind() == ErrorKind::NotFound && declared.is_some() => vec![],
            on_host => on_host?,
        };
        let mut names: BTreeSet<_> = declared.unwrap_or_default();
        for name in on_host {
            let path = folder.join(&name);
            if names.contains(&name) {
                continue;
            }
            // A file that the host has added does not open under the job's key.
            match if let Place::Area(_) = self.map.place(&path) {
                self.metadata(&path).map(drop)
            } else {
                Ok(())
            } {
                Ok(()) => drop(names.insert(name)),
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                Err(error) => return Err(about(&path, error)),
            }
        }
        Ok(names.into_iter().collect())
    }

    fn move_folder(&self, from: &Path, to: &Path) -> io::Result<()> {
        let (from, to) = (normalise(from), normalise(to));
        if to.starts_with(&from) || self.map.declared_in(&from).is_some() {
            return Err(io::Error::other("it holds its own destination, or inputs"));
        }
        match self.list(&to) {
            Ok(names) if !names.is_empty() => Err(ErrorKind::DirectoryNotEmpty.into()),
            Err(error) if error.kind() != ErrorKind::NotFound => Err(error),
            _ => {
                self.metadata(to.parent().unwrap_or(&to))?;
                self.open_files().iter().try_for_each(|file| file.borrow_mut().flush())?;
                // A move that stops half way is not something that a script could expect.
                self.move_tree(&from, &to).map_err(io::Error::other)
            }
        }
    }

    fn lacks_links(&self) -> bool {
        true
    }

    /// An input never changes, so a copy reads the same as a link for the rest of the job.
    fn imitate_link(&self, target: &Path, link: &Path) -> io::Result<()> {
        if self.map.is_input(&normalise(target)) {
            self.copy(target, link)
        } else {
            Err(ErrorKind::Unsupported.into())
        }
    }

    fn synchronize(&self, running_tools: usize) -> io::Result<()> {
        // What is written out before the first tool starts, or after the last has ended, is safe.
        let overlaps = self.running_tools.replace(running_tools) > 0 && running_tools > 0;
        self.open_files().iter().try_for_each(|file| file.borrow_mut().synchronize(overlaps))
    }

    fn named_pipe(&self, tool_writes: bool) -> Option<io::Result<NamedPipe>> {
        Some(crate::named_pipe::create(tool_writes))
    }

    fn pipes_are_sockets(&self) -> bool {
        true
    }
}

fn about(path: &Path, error: io::Error) -> io::Error {
    io::Error::other(format!("{}: {error}", path.display()))
}
