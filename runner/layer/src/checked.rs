//! A public file on the host, each block of which is compared with its hash whenever it is read.
//!
//! Files are pinned by SHA-256. Blocks use BLAKE3, which is several times as fast on most processors.

use alloc::vec::Vec;

use ring::digest::{Context, SHA256};
use tee_format::{Error, Result, Storage};

pub const BLOCK: usize = 256 << 10;
const DIGEST: usize = 32;

/// The digest of each block, one after another.
#[derive(Clone)]
pub struct Table {
    pub size: u64,
    pub digests: Vec<u8>,
}

impl Table {
    pub fn length_for(size: u64) -> usize {
        size.div_ceil(BLOCK as u64) as usize * DIGEST
    }

    /// Reads a whole file. The table is returned only if the file has this SHA-256.
    pub fn derive(storage: &impl Storage, sha256: &[u8; 32]) -> Result<Self> {
        let (mut whole, mut table) = (Context::new(&SHA256), Self { size: 0, digests: Vec::new() });
        let mut block = alloc::vec![0; BLOCK];
        loop {
            let count = fill(storage, &mut block, table.size)?;
            whole.update(&block[..count]);
            if count > 0 {
                table.digests.extend(blake3::hash(&block[..count]).as_bytes());
            }
            table.size += count as u64;
            if count < BLOCK {
                return if whole.finish().as_ref() == sha256 { Ok(table) } else { Err(Error::Stale) };
            }
        }
    }
}

pub struct CheckedFile<S> {
    storage: S,
    table: Table,
    /// The last block that was read in part, and its number.
    kept: (Option<u64>, Vec<u8>),
}

impl<S: Storage> CheckedFile<S> {
    pub fn new(storage: S, table: Table) -> Self {
        Self { storage, table, kept: (None, Vec::new()) }
    }

    pub fn size(&self) -> u64 {
        self.table.size
    }

    /// The count is short only at the end. After an error, `bytes` holds nothing from the host.
    pub fn read_at(&mut self, bytes: &mut [u8], offset: u64) -> Result<usize> {
        let total = self.size().saturating_sub(offset).min(bytes.len() as u64) as usize;
        let mut done = 0;
        while done < total {
            let position = offset + done as u64;
            let (number, skip) = (position / BLOCK as u64, (position % BLOCK as u64) as usize);
            let length = (self.size() - number * BLOCK as u64).min(BLOCK as u64) as usize;
            let part = &mut bytes[done..total.min(done + length - skip)];
            if part.len() == length {
                load(&self.storage, &self.table, number, part)?;
            } else {
                if self.kept.0 != Some(number) {
                    self.kept.0 = None;
                    self.kept.1.resize(length, 0);
                    load(&self.storage, &self.table, number, &mut self.kept.1)?;
                    self.kept.0 = Some(number);
                }
                part.copy_from_slice(&self.kept.1[skip..][..part.len()]);
            }
            done += part.len();
        }
        Ok(total)
    }
}

fn load(storage: &impl Storage, table: &Table, number: u64, block: &mut [u8]) -> Result<()> {
    let offset = number * BLOCK as u64;
    let expected = table.digests.chunks(DIGEST).nth(number as usize);
    let checked = fill(storage, block, offset).and_then(|count| {
        let is_right = count == block.len() && expected == Some(blake3::hash(block).as_bytes());
        if is_right { Ok(()) } else { Err(Error::DamagedBlock { offset }) }
    });
    checked.inspect_err(|_| block.fill(0))
}

fn fill(storage: &impl Storage, bytes: &mut [u8], offset: u64) -> Result<usize> {
    let mut done = 0;
    while done < bytes.len() {
        match storage.read_at(&mut bytes[done..], offset + done as u64)? {
            0 => break,
            count => done += count,
        }
    }
    Ok(done)
}
