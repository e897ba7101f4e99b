//! Gramine's encrypted-file format: reads versions 1 and 2, writes version 2.
//!
//! `docs/formats.md` gives the byte layout. This crate knows nothing of how keys are derived.
#![forbid(unsafe_code)]
#![cfg_attr(not(feature = "std"), no_std)]

extern crate alloc;

mod blocks;
mod cipher;
mod error;
mod file;
mod header;
#[cfg(feature = "std")]
mod hex_secret;
#[cfg(feature = "std")]
mod pipeline;
mod secret;
mod storage;
#[cfg(feature = "std")]
mod stream;
#[cfg(feature = "std")]
mod system;
mod tree;

pub use error::{Error, Result};
pub use file::SealedFile;
pub use header::{Header, Identity, KeyId, MAX_PATH_BYTES, RawHeader};
pub use secret::{Key, Secret, SecretBuffer, wiping_stack};
pub use storage::Storage;
#[cfg(feature = "std")]
pub use stream::{seal_stream, unseal_stream};
#[cfg(feature = "std")]
pub use system::{fill, random};

/// A sealed file is a sequence of nodes of this many bytes.
pub const NODE_SIZE: usize = 4096;
