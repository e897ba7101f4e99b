//! What a sealed file needs from the world around it.

use crate::{Error, Result};

/// Holds the ciphertext. Only `fill_random` is trusted: all that is read is authenticated.
pub trait Storage {
    /// The count may be short, and is 0 at the end.
    fn read_at(&self, bytes: &mut [u8], offset: u64) -> Result<usize>;
    fn write_all_at(&self, bytes: &[u8], offset: u64) -> Result<()>;
    fn set_len(&self, size: u64) -> Result<()>;
    /// The bytes become keys, so the host must be unable to see or choose them.
    fn fill_random(&self, bytes: &mut [u8]) -> Result<()>;
}

/// The count is short only at the end.
pub(crate) fn read_fully(storage: &impl Storage, bytes: &mut [u8], offset: u64) -> Result<usize> {
    let mut done = 0;
    while done < bytes.len() {
        match storage.read_at(&mut bytes[done..], offset + done as u64)? {
            0 => break,
            count => done += count,
        }
    }
    Ok(done)
}

pub(crate) fn read_nodes(storage: &impl Storage, bytes: &mut [u8], offset: u64) -> Result<()> {
    match read_fully(storage, bytes, offset)? {
        count if count == bytes.len() => Ok(()),
        count => {
            Err(Error::Truncated { expected: offset + bytes.len() as u64, actual: offset + count as u64 })
        }
    }
}

/// Reading, unlike `stat`, is never answered from a LibOS's stale cache.
pub(crate) fn check_length(storage: &impl Storage, expected: u64) -> Result<()> {
    let has_byte = |offset| storage.read_at(&mut [0], offset).map(|count| count > 0);
    if has_byte(expected - 1)? {
        return Ok(());
    }
    let (mut actual, mut at_most) = (0, expected - 1);
    while actual < at_most {
        let middle = actual.midpoint(at_most);
        if has_byte(middle)? { actual = middle + 1 } else { at_most = middle }
    }
    Err(Error::Truncated { expected, actual })
}
