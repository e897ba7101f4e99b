//! Node 0, which names the file's key and authenticates all of its content.

use alloc::boxed::Box;
use alloc::vec::Vec;
use core::ops::Range;

use ring::digest::{SHA256, digest};

use crate::cipher::{self, OwnedEntry};
use crate::storage::read_fully;
use crate::{Error, Key, NODE_SIZE, Result, Secret, Storage, wiping_stack};

/// A batch id, then a file id.
pub type KeyId = [u8; 32];
/// SHA-256 of node 0.
pub type Identity = [u8; 32];

/// One byte of the field is kept for the terminator that Gramine expects.
pub const MAX_PATH_BYTES: usize = PATH.end - 1;
pub(crate) const INLINE_SIZE: usize = 3072;
/// Keeps every offset in the sealed file within `i64`.
pub(crate) const MAX_SIZE: u64 = 1 << 62;

const MAGIC: &[u8] = b"GRAFS_PF";
const VERSION: usize = 8;
const NONCE: Range<usize> = 10..42;
const TAG: Range<usize> = 42..58;
const FLAGS: usize = 58;
const PADDING: Range<usize> = FLAGS + 1 + INLINE.end..KEY_ID.start;
const KEY_ID: Range<usize> = NODE_SIZE - 32..NODE_SIZE;

// Fields of the encrypted part.
const PATH: Range<usize> = 0..772;
const SIZE: Range<usize> = 772..780;
const ROOT: Range<usize> = 780..812;
const INLINE: Range<usize> = 812..812 + INLINE_SIZE;

/// Node 0 as stored. Nothing in it can be trusted until `open` succeeds.
pub struct RawHeader(pub [u8; NODE_SIZE]);

/// Node 0, decrypted and authentic.
#[derive(Clone)]
pub struct Header {
    path: Vec<u8>,
    pub(crate) size: u64,
    pub(crate) root: OwnedEntry,
    pub(crate) inline: Box<[u8; INLINE_SIZE]>,
}

impl RawHeader {
    pub fn parse(bytes: &[u8]) -> Result<Self> {
        if !bytes.starts_with(MAGIC) {
            return Err(if has_header_shape(bytes) { Error::DamagedStart } else { Error::NotSealed });
        }
        let truncated = Error::Truncated { expected: NODE_SIZE as u64, actual: bytes.len() as u64 };
        bytes.first_chunk().map(|node| Self(*node)).ok_or(truncated)
    }

    pub fn read(storage: &impl Storage) -> Result<Self> {
        let mut node = [0; NODE_SIZE];
        let length = read_fully(storage, &mut node, 0)?;
        Self::parse(&node[..length])
    }

    pub fn write(&self, storage: &impl Storage) -> Result<()> {
        storage.write_all_at(&self.0, 0)
    }

    pub fn key_id(&self) -> KeyId {
        field(&self.0, KEY_ID)
    }

    /// Names the key in the padding, which Gramine ignores and nothing authenticates.
    pub fn stamped(mut self, key_id: &KeyId) -> Self {
        self.0[KEY_ID].copy_from_slice(key_id);
        self
    }

    pub fn identity(&self) -> Identity {
        field(digest(&SHA256, &self.0).as_ref(), 0..32)
    }

    pub fn open(&self, key: &Key) -> Result<Header> {
        let start = match self.0[VERSION] {
            1 => FLAGS,
            2 if self.0[FLAGS] & 1 != 0 => return Err(Error::Interrupted),
            2 => FLAGS + 1,
            other => return Err(Error::UnsupportedVersion(other)),
        };
        let mut part = Secret::<{ INLINE.end }>::from(&field(&self.0, start..start + INLINE.end));
        let part = part.expose_mut();
        wiping_stack(|| {
            let mut entry = cipher::header_entry(key, &self.0[NONCE]);
            cipher::tag(entry.expose_mut()).copy_from_slice(&self.0[TAG]);
            cipher::decrypt(entry.expose(), part)
        })
        .ok_or(Error::WrongKey)?;

        let size = u64::from_le_bytes(field(part, SIZE));
        let path_length = part[PATH].iter().position(|&byte| byte == 0);
        let (Some(path_length), ..=MAX_SIZE) = (path_length, size) else {
            return Err(Error::DamagedBlock { offset: 0 });
        };
        let mut root = OwnedEntry::zeroed();
        root.expose_mut().copy_from_slice(&part[ROOT]);
        Ok(Header { path: part[..path_length].to_vec(), size, root, inline: Box::new(field(part, INLINE)) })
    }
}

impl Header {
    pub(crate) fn empty(path: &[u8]) -> Result<Self> {
        Self { path: Vec::new(), size: 0, root: Secret::zeroed(), inline: Box::new([0; INLINE_SIZE]) }
            .bound_to(path)
    }

    /// The path that the file is bound to.
    pub fn path(&self) -> &[u8] {
        &self.path
    }

    /// The size of the plaintext.
    pub fn size(&self) -> u64 {
        self.size
    }

    pub fn bound_to(self, path: &[u8]) -> Result<Self> {
        if path.len() > MAX_PATH_BYTES {
            return Err(Error::PathTooLong(path.len()));
        }
        if path.contains(&0) {
            return Err(Error::nul_in_path());
        }
        Ok(Self { path: path.to_vec(), ..self })
    }

    /// The nonce must be fresh.
    pub(crate) fn seal_with(&self, key: &Key, nonce: &[u8; 32]) -> RawHeader {
        let mut node = [0; NODE_SIZE];
        node[..MAGIC.len()].copy_from_slice(MAGIC);
        node[VERSION] = 2;
        node[NONCE].copy_from_slice(nonce);

        let part = &mut node[FLAGS + 1..][..INLINE.end];
        part[..self.path.len()].copy_from_slice(&self.path);
        part[SIZE].copy_from_slice(&self.size.to_le_bytes());
        part[ROOT].copy_from_slice(self.root.expose());
        part[INLINE].copy_from_slice(&self.inline[..]);
        let mut entry = wiping_stack(|| {
            let mut entry = cipher::header_entry(key, nonce);
            cipher::encrypt(entry.expose_mut(), part);
            entry
        });
        node[TAG].copy_from_slice(cipher::tag(entry.expose_mut()));
        RawHeader(node)
    }
}

/// Ciphertext, zeros and a key id, each at its exact place. `is_header` in `core/sealed.py` must agree.
fn has_header_shape(bytes: &[u8]) -> bool {
    let Some(node) = bytes.first_chunk::<NODE_SIZE>() else { return false };
    let is_zero = |part: &[u8]| part.iter().all(|&byte| byte == 0);
    let variety = |part: &[u8]| (0..=u8::MAX).filter(|value| part.contains(value)).count();
    let (ciphertext, key_id) = (&node[PADDING.start - 256..PADDING.start], &node[KEY_ID]);
    is_zero(&node[PADDING])
        && variety(ciphertext) > 128
        && variety(key_id) > 16
        && !is_zero(&ciphertext[256 - 8..])
        && !is_zero(&key_id[..8])
}

fn field<const N: usize>(bytes: &[u8], range: Range<usize>) -> [u8; N] {
    bytes[range].try_into().expect("the range has the field's length")
}
