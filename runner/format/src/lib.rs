//! Gramine's encrypted-file format: reads versions 1 and 2, writes version 2.
//!
//! `docs/formats.md` gives the byte layout. This crate knows nothing of how keys are derived.
#![forbid(unsafe_code)]

mod blocks;
mod cipher;
mod error;
mod file;
mod header;
mod pipeline;
mod secret;
mod stream;
mod tree;

pub use blocks::fill;
pub use cipher::random;
pub use error::{Error, Result};
pub use file::SealedFile;
pub use header::{Header, Identity, KeyId, MAX_PATH_BYTES, RawHeader};
pub use secret::{Key, Secret, SecretBuffer, wiping_stack};
pub use stream::{seal_stream, unseal_stream};

/// A sealed file is a sequence of nodes of this many bytes.
pub const NODE_SIZE: usize = 4096;
