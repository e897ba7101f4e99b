//! Where a job keeps what it writes. The host can change anything there, so a file is known by its identity.

use std::fs::File;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use tee_format::{Identity, Key, SealedFile};

use crate::{Content, Fault, Kind, Result};

/// A folder on the host for one job's ciphertext, and the key that dies with the job.
#[derive(Clone)]
pub struct JobFolder {
    pub path: PathBuf,
    pub key: Key,
}

impl JobFolder {
    pub fn new(path: PathBuf) -> Result<Self> {
        Ok(Self { path, key: Key::random()? })
    }

    pub fn create(&self, name: &str) -> tee_format::Result<SealedFile> {
        SealedFile::create(File::create_new(self.path.join(name))?, &self.key, name.as_bytes())
    }

    /// Opens what `create` made under this name, if it is still as it was last flushed.
    pub fn reopen(&self, name: &str, identity: &Identity) -> Result<SealedFile> {
        Ok(SealedFile::open_version(open_written(&self.path.join(name))?, &self.key, identity)?)
    }

    /// What `create` made under this name, with the identity that it had after its last flush.
    pub fn content(&self, name: &str, identity: Identity) -> Content {
        Content::Encrypted { location: self.path.join(name), identity }
    }
}

/// Opens the ciphertext of a file that the job wrote, and that must therefore exist.
pub(crate) fn open_written(location: &Path) -> Result<File> {
    File::options().read(true).write(true).open(location).map_err(|error| match error.kind() {
        ErrorKind::NotFound => {
            Fault::new(Kind::Damaged, "the job wrote it, and it was removed from the job's folder")
        }
        _ => error.into(),
    })
}
