//! The bytes of regular files. Whatever comes from the host is checked against what is remembered here.

use std::cell::{Cell, RefCell};
use std::collections::{HashMap, VecDeque};
use std::fs::{self, File};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::rc::{Rc, Weak};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use ring::digest::{SHA256, digest};
use tee_enclave::{Fault, JobFolder, Kind, Result};
use tee_format::{Error, Identity};
use tee_layer::checked::Table;
use tee_layer::store::{HOST, Proof, Source, Store};
use tee_layer::wire::CHUNK;

/// The runner's memory is copied into each new process, so it keeps few files open.
const MOST_OPEN: usize = 24;

/// A file that the job began with.
pub struct Origin {
    /// On the host. It is public, so a fault may name it.
    pub path: Box<str>,
    pub is_tool: bool,
    /// Where its ciphertext lies in the job folder, if an earlier job made it and the host has left it there.
    pub staged: Option<Box<Path>>,
}

pub enum Backing {
    Text(Vec<u8>),
    /// A public file that has not been used yet: its SHA-256, and that of its table if the host has one.
    Unread(Origin, [u8; 32], Option<Box<[u8; 32]>>),
    Given(Origin, Box<Proof>),
    /// A file of the project that the job was not given.
    Withheld(Origin),
    Own(Box<Own>),
}

/// A file that the job wrote. While the shelf has it open, or a process has a lease, the identity lags.
pub struct Own {
    name: String,
    location: PathBuf,
    identity: Identity,
}

impl Drop for Own {
    fn drop(&mut self) {
        _ = fs::remove_file(&self.location);
    }
}

pub struct Content {
    backing: RefCell<Backing>,
    size: Cell<Option<u64>>,
    is_changed: Cell<bool>,
}

impl Content {
    pub fn new(backing: Backing, size: Option<u64>) -> Rc<Self> {
        Rc::new(Self { backing: backing.into(), size: size.into(), is_changed: false.into() })
    }

    pub fn text(text: Vec<u8>) -> Rc<Self> {
        let size = text.len() as u64;
        Self::new(Backing::Text(text), Some(size))
    }

    pub fn is_changed(&self) -> bool {
        self.is_changed.get()
    }

    pub fn is_own(&self) -> bool {
        matches!(*self.backing.borrow(), Backing::Own(_))
    }

    pub fn is_unread_input(&self) -> bool {
        matches!(&*self.backing.borrow(), Backing::Unread(origin, ..) if !origin.is_tool)
    }

    pub fn has_size(&self) -> bool {
        self.size.get().is_some()
    }

    pub fn check_is_given(&self) -> Result<()> {
        match &*self.backing.borrow() {
            Backing::Withheld(origin) => {
                let detail = "the job used this file, which is not among its inputs";
                Err(Fault::new(Kind::UndeclaredInput, detail).at(&*origin.path))
            }
            _ => Ok(()),
        }
    }

    /// A process has ended its lease, and this is now the file.
    pub fn set_version(&self, identity: Identity, size: u64) {
        if let Backing::Own(own) = &mut *self.backing.borrow_mut() {
            own.identity = identity;
            self.size.set(Some(size));
        }
    }

    /// The names that a job gives its own files may be secret, so only a given file is named.
    pub fn fault(&self, error: Error) -> Fault {
        let is_stale = matches!(error, Error::Stale);
        // Gramine has no code for a full disk, and gives this one.
        let is_denied = match &error {
            Error::Io(error) => error.raw_os_error() == Some(libc::EACCES),
            error => matches!(error, Error::Os(libc::EACCES)),
        };
        let fault = Fault::from(error);
        match &*self.backing.borrow() {
            Backing::Given(origin, proof) if matches!(**proof, Proof::Sealed(..)) => match is_stale {
                true => Fault::new(Kind::ChangedInput, "it is not the version that the job was given")
                    .at(&*origin.path),
                false => fault.at(&*origin.path),
            },
            Backing::Given(origin, _) | Backing::Unread(origin, ..) => {
                let kind = if origin.is_tool { Kind::ChangedTool } else { Kind::ChangedInput };
                let detail = match fault.kind {
                    Kind::Io => format!("it cannot be read: {}", fault.detail),
                    _ => "it has changed since it was measured".into(),
                };
                Fault::new(kind, detail).at(&*origin.path)
            }
            _ if is_denied || fault.kind == Kind::DiskFull => {
                Fault::new(Kind::DiskFull, "a write failed, as it also does at a quota or a file-size limit")
            }
            _ => Fault::new(Kind::LostIo, format!("a file that the job wrote is not as it left it: {fault}")),
        }
    }
}

impl Origin {
    pub fn new(path: impl Into<Box<str>>, is_tool: bool) -> Self {
        Self { path: path.into(), is_tool, staged: None }
    }

    pub fn location(&self) -> PathBuf {
        self.staged.as_deref().map_or_else(|| format!("{HOST}{}", self.path).into(), PathBuf::from)
    }
}

/// By the file's SHA-256, since a library often has two names, and the jobs of a unit have tools in common.
pub type Tables = Rc<RefCell<HashMap<[u8; 32], Table>>>;

/// Opens, reads and writes the host's files.
pub struct Shelf {
    folder: JobFolder,
    /// The most recently used comes last.
    open: VecDeque<(Weak<Content>, Store<File>)>,
    tables: Tables,
}

impl Shelf {
    pub fn new(folder: JobFolder, tables: Tables) -> Self {
        Self { folder, open: VecDeque::new(), tables }
    }

    pub fn size(&mut self, content: &Content) -> Result<u64> {
        if content.size.get().is_none() {
            content.check_is_given()?;
            self.measure(content)?;
        }
        Ok(content.size.get().unwrap_or(0))
    }

    /// Gets a public file's table at its first use.
    fn measure(&mut self, content: &Content) -> Result<()> {
        let table = match &*content.backing.borrow() {
            Backing::Unread(_, _, Some(digest)) => self.listed_table(digest, content.size.get().unwrap_or(0)),
            Backing::Unread(_, sha256, _) if self.tables.borrow().contains_key(sha256) => {
                Ok(self.tables.borrow()[sha256].clone())
            }
            Backing::Unread(origin, sha256, _) => File::open(origin.location())
                .map_err(Error::from)
                .and_then(|file| Table::derive(&file, sha256))
                .inspect(|table| _ = self.tables.borrow_mut().insert(*sha256, table.clone())),
            _ => return Ok(()),
        };
        let has_size = |table: &Table| content.size.get().is_none_or(|size| size == table.size);
        let table = table.and_then(|table| Some(table).filter(has_size).ok_or(Error::Stale));
        let table = table.map_err(|error| content.fault(error))?;
        content.size.set(Some(table.size));
        if let Backing::Unread(origin, ..) = content.backing.replace(Backing::Text(Vec::new())) {
            content.backing.replace(Backing::Given(origin, Box::new(Proof::Public(table))));
        }
        Ok(())
    }

    fn listed_table(&self, expected: &[u8; 32], size: u64) -> tee_format::Result<Table> {
        let file = File::open(self.folder.path.join(format!("blocks-{}", hex::encode(expected))))?;
        let mut digests = vec![0; Table::length_for(size)];
        std::io::Read::read_exact(&mut &file, &mut digests)?;
        if digest(&SHA256, &digests).as_ref() == expected {
            Ok(Table { size, digests })
        } else {
            Err(Error::Stale)
        }
    }

    /// What a process needs to use the file by itself. The shelf lets go of it.
    pub fn source(&mut self, content: &Rc<Content>) -> Result<Option<Source>> {
        self.measure(content)?;
        if content.is_own() {
            self.close(content)?;
        }
        let (location, proof) = match &*content.backing.borrow() {
            Backing::Given(origin, proof) => (origin.location(), (**proof).clone()),
            Backing::Own(own) => (own.location.clone(), Proof::Sealed(self.folder.key.clone(), own.identity)),
            _ => return Ok(None),
        };
        Ok(Some(Source { location: location.as_os_str().as_bytes().into(), proof }))
    }

    fn position(&self, content: &Rc<Content>) -> Option<usize> {
        self.open.iter().position(|(other, _)| other.as_ptr() == Rc::as_ptr(content))
    }

    fn take(&mut self, content: &Rc<Content>) -> Option<Store<File>> {
        self.open.remove(self.position(content)?).map(|(_, store)| store)
    }

    fn close(&mut self, content: &Rc<Content>) -> Result<()> {
        if let Some(Store::Sealed(mut file)) = self.take(content) {
            file.flush().map_err(|error| content.fault(error))?;
            content.set_version(file.identity(), file.size());
        }
        Ok(())
    }

    fn keep(&mut self, content: &Rc<Content>, store: Store<File>) -> Result<()> {
        self.open.retain(|(other, _)| other.strong_count() > 0);
        if self.open.len() >= MOST_OPEN
            && let Some(oldest) = self.open[0].0.upgrade()
        {
            self.close(&oldest)?;
        }
        self.open.push_back((Rc::downgrade(content), store));
        Ok(())
    }

    fn using<T>(
        &mut self,
        content: &Rc<Content>,
        work: impl FnOnce(&mut Store<File>) -> tee_format::Result<T>,
    ) -> Result<T> {
        let mut store = match self.take(content) {
            Some(store) => store,
            None => {
                content.check_is_given()?;
                let Source { location, proof } =
                    self.source(content)?.expect("a text is read without a store");
                let file = File::options().read(true).write(content.is_own()).open(path_of(&location));
                let opened = file.map_err(Error::from).and_then(|file| Store::open(file, proof));
                opened.map_err(|error| content.fault(error))?
            }
        };
        let result = work(&mut store).map_err(|error| content.fault(error));
        content.size.set(Some(store.size()));
        self.keep(content, store)?;
        result
    }

    pub fn read(&mut self, content: &Rc<Content>, offset: u64, count: usize) -> Result<Vec<u8>> {
        // A listed size of 0 would otherwise never be held against the hash.
        self.measure(content)?;
        let count = self.size(content)?.saturating_sub(offset).min(count as u64) as usize;
        let mut bytes = vec![0; count];
        if count > 0 {
            if let Backing::Text(text) = &*content.backing.borrow() {
                return Ok(text[offset as usize..][..count].into());
            }
            self.using(content, |store| store.read_at(&mut bytes, offset))?;
        }
        Ok(bytes)
    }

    pub fn write(&mut self, content: &Rc<Content>, offset: u64, bytes: &[u8]) -> Result<()> {
        self.make_own(content)?;
        self.using(content, |store| store.writable()?.write_at(bytes, offset))
    }

    pub fn set_len(&mut self, content: &Rc<Content>, size: u64) -> Result<()> {
        if size > 0 {
            self.make_own(content)?;
            return self.using(content, |store| store.writable()?.set_len(size));
        }
        drop(self.take(content));
        content.backing.replace(Backing::Text(Vec::new()));
        content.size.set(Some(0));
        content.is_changed.set(true);
        Ok(())
    }

    /// A given file is copied before its first change.
    fn make_own(&mut self, content: &Rc<Content>) -> Result<()> {
        if !content.is_own() {
            let copy = self.copy(content)?;
            let store = self.take(&copy).expect("the copy was just written");
            drop(self.take(content));
            content.backing.swap(&copy.backing);
            content.is_changed.set(true);
            self.keep(content, store)?;
        }
        Ok(())
    }

    pub fn copy(&mut self, content: &Rc<Content>) -> Result<Rc<Content>> {
        // The jobs of a unit share the folder.
        static NEXT: AtomicU64 = AtomicU64::new(1);
        let name = format!("file-{}", NEXT.fetch_add(1, Relaxed));
        let own = Own { location: self.folder.path.join(&name), name, identity: [0; 32] };
        let file = self.folder.create(&own.name)?;
        let copy = Content::new(Backing::Own(Box::new(own)), Some(0));
        self.keep(&copy, Store::Sealed(Box::new(file)))?;
        for offset in (0..self.size(content)?).step_by(CHUNK) {
            let bytes = self.read(content, offset, CHUNK)?;
            self.write(&copy, offset, &bytes)?;
        }
        Ok(copy)
    }

    /// The file's latest version, for the receipt. It stays on the host from now on.
    pub fn finish(&mut self, content: &Rc<Content>) -> Result<tee_enclave::Content> {
        self.make_own(content)?;
        self.close(content)?;
        std::mem::forget(content.clone());
        let Backing::Own(own) = &*content.backing.borrow() else {
            unreachable!("it was just made the job's own")
        };
        Ok(self.folder.content(&own.name, own.identity))
    }
}

fn path_of(bytes: &[u8]) -> &Path {
    Path::new(std::ffi::OsStr::from_bytes(bytes))
}
