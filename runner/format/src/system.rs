//! Files and randomness from the operating system.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use ring::rand::{SecureRandom, SystemRandom};

use crate::{Header, Key, RawHeader, Result, Secret, Storage};

impl Storage for File {
    fn read_at(&self, bytes: &mut [u8], offset: u64) -> Result<usize> {
        loop {
            match FileExt::read_at(self, bytes, offset) {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                read => return Ok(read?),
            }
        }
    }

    fn write_all_at(&self, bytes: &[u8], offset: u64) -> Result<()> {
        Ok(FileExt::write_all_at(self, bytes, offset)?)
    }

    fn set_len(&self, size: u64) -> Result<()> {
        Ok(File::set_len(self, size)?)
    }

    fn fill_random(&self, bytes: &mut [u8]) -> Result<()> {
        Ok(fill_random(bytes)?)
    }
}

pub(crate) fn fill_random(bytes: &mut [u8]) -> io::Result<()> {
    SystemRandom::new().fill(bytes).map_err(|_| io::Error::other("the system gave no random bytes"))
}

/// Fresh bytes for what is public. A key comes from [`Secret::random`].
pub fn random<const N: usize>() -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    fill_random(&mut bytes)?;
    Ok(bytes)
}

impl<const N: usize> Secret<N> {
    pub fn random() -> io::Result<Self> {
        let mut secret = Self::zeroed();
        fill_random(secret.expose_mut())?;
        Ok(secret)
    }
}

impl Header {
    /// Encrypts under a fresh nonce. The body's keys are inside, so this alone re-keys a file.
    pub fn seal(&self, key: &Key) -> io::Result<RawHeader> {
        Ok(self.seal_with(key, &random()?))
    }
}

/// Calls `read` with the unfilled rest and the count so far, until `bytes` is full or the source ends.
pub fn fill(
    bytes: &mut [u8],
    mut read: impl FnMut(&mut [u8], u64) -> io::Result<usize>,
) -> io::Result<usize> {
    let mut done = 0;
    while done < bytes.len() {
        match read(&mut bytes[done..], done as u64) {
            Ok(0) => break,
            Ok(count) => done += count,
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
    Ok(done)
}
