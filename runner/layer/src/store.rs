//! A file's bytes on the host, and all that it takes to read exactly those.

use alloc::boxed::Box;
use alloc::vec::Vec;

use tee_format::{Error, Identity, Key, Result, SealedFile, Storage};
use zeroize::Zeroize;

use crate::checked::{CheckedFile, Table};
use crate::wire::Message;

/// Where Gramine shows the host's files, unchecked.
pub const HOST: &str = "/.tee/host";

#[derive(Clone)]
pub enum Proof {
    Sealed(Key, Identity),
    Public(Table),
}

/// What the kernel gives a process so that it can read or write a file by itself.
#[derive(Clone)]
pub struct Source {
    /// A path that Gramine passes to the host unchecked.
    pub location: Vec<u8>,
    pub proof: Proof,
}

impl Source {
    /// Uses the last word and the first three blobs.
    pub fn put_in(self, message: Message) -> Message {
        let mut message = message.with(0, self.location);
        match self.proof {
            Proof::Sealed(key, identity) => message.with(1, identity).with(2, *key.expose()),
            Proof::Public(table) => {
                message.words[5] = table.size;
                message.with(1, table.digests)
            }
        }
    }

    pub fn take_from(message: &mut Message) -> Option<Self> {
        let [location, digests, mut key, ..] = core::mem::take(&mut message.blobs);
        let proof = match <&[u8; 16]>::try_from(&key[..]) {
            Ok(key) => Proof::Sealed(key.into(), digests.try_into().ok()?),
            Err(_) => Proof::Public(Table { size: message.words[5], digests }),
        };
        key.zeroize();
        (!location.is_empty()).then_some(Self { location, proof })
    }
}

pub enum Store<S: Storage> {
    Sealed(Box<SealedFile<S>>),
    Public(CheckedFile<S>),
}

impl<S: Storage> Store<S> {
    pub fn open(storage: S, proof: Proof) -> Result<Self> {
        Ok(match proof {
            Proof::Sealed(key, identity) => {
                Self::Sealed(Box::new(SealedFile::open_version(storage, &key, &identity)?))
            }
            Proof::Public(table) => Self::Public(CheckedFile::new(storage, table)),
        })
    }

    pub fn size(&self) -> u64 {
        match self {
            Self::Sealed(file) => file.size(),
            Self::Public(file) => file.size(),
        }
    }

    pub fn read_at(&mut self, bytes: &mut [u8], offset: u64) -> Result<usize> {
        match self {
            Self::Sealed(file) => file.read_at(bytes, offset),
            Self::Public(file) => file.read_at(bytes, offset),
        }
    }

    pub fn writable(&mut self) -> Result<&mut SealedFile<S>> {
        match self {
            Self::Sealed(file) => Ok(file),
            Self::Public(_) => Err(Error::Os(libc::EBADF)),
        }
    }
}
