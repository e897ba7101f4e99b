//! Where nodes lie, and runs of data blocks that are read, written and encrypted together.

use alloc::vec;
use alloc::vec::Vec;
use core::ops::Range;

use crate::cipher::{self, ENTRY_SIZE, Entry};
use crate::header::INLINE_SIZE;
use crate::secret::wiping_stack_to;
use crate::storage::read_nodes;
use crate::{Error, NODE_SIZE, Result, SecretBuffer, Storage};

/// A tree node is followed by this many data blocks, whose entries it holds.
pub(crate) const GROUP_BLOCKS: u64 = 96;
pub(crate) const GROUP_SIZE: usize = GROUP_BLOCKS as usize * NODE_SIZE;
pub(crate) const BLOCK: u64 = NODE_SIZE as u64;
/// Enough stack for AES-GCM, and little enough to wipe after every run.
const CIPHER_STACK: usize = 4 << 10;

pub(crate) fn tree_offset(group: u64) -> u64 {
    (1 + (GROUP_BLOCKS + 1) * group) * BLOCK
}

pub(crate) fn block_offset(block: u64) -> u64 {
    (2 + block + block / GROUP_BLOCKS) * BLOCK
}

/// The number of data blocks behind `size` bytes of plaintext.
pub(crate) fn block_count(size: u64) -> u64 {
    size.saturating_sub(INLINE_SIZE as u64).div_ceil(BLOCK)
}

pub(crate) fn sealed_size(size: u64) -> u64 {
    block_count(size).checked_sub(1).map_or(0, block_offset) + BLOCK
}

/// Adjacent data blocks of one group, so adjacent on disk too.
#[derive(Default)]
pub(crate) struct Run {
    pub first: u64,
    entries: SecretBuffer,
    buffer: Vec<u8>,
}

impl Run {
    /// Makes this the run of `count` blocks from `first`. Its bytes stay, unless it has to grow.
    pub fn select(&mut self, first: u64, count: usize) {
        self.first = first;
        self.entries.resize(count * ENTRY_SIZE);
        if self.buffer.len() < (count + 1) * NODE_SIZE {
            self.buffer = vec![0; (count + 1) * NODE_SIZE];
        }
    }

    pub fn entries(&self) -> &[Entry] {
        self.entries.expose().as_chunks().0
    }

    pub fn entries_mut(&mut self) -> &mut [Entry] {
        self.entries.expose_mut().as_chunks_mut().0
    }

    /// Page-aligned, because some processors copy much more slowly to just past a page's start.
    fn window(&self) -> Range<usize> {
        let start = self.buffer.as_ptr().addr().wrapping_neg() % NODE_SIZE;
        start..start + self.entries().len() * NODE_SIZE
    }

    pub fn bytes(&self) -> &[u8] {
        &self.buffer[self.window()]
    }

    pub fn bytes_mut(&mut self) -> &mut [u8] {
        let window = self.window();
        &mut self.buffer[window]
    }

    pub fn encrypt(&mut self, fill_random: impl FnOnce(&mut [u8]) -> Result<()>) -> Result<()> {
        fill_random(self.entries.expose_mut())?;
        let window = self.window();
        let entries = self.entries.expose_mut().as_chunks_mut().0;
        let blocks = entries.iter_mut().zip(self.buffer[window].chunks_exact_mut(NODE_SIZE));
        wiping_stack_to::<CIPHER_STACK, _>(|| {
            blocks.for_each(|(entry, block)| cipher::encrypt(entry, block))
        });
        Ok(())
    }

    /// Reads the blocks, and decrypts them with the entries that have been set.
    pub fn load(&mut self, storage: &impl Storage) -> Result<()> {
        let offset = block_offset(self.first);
        read_nodes(storage, self.bytes_mut(), offset)?;
        let window = self.window();
        let entries = self.entries.expose().as_chunks().0;
        let blocks = entries.iter().zip(self.buffer[window].chunks_exact_mut(NODE_SIZE));
        wiping_stack_to::<CIPHER_STACK, _>(|| {
            (self.first..).zip(blocks).try_for_each(|(number, (entry, block))| {
                cipher::decrypt(entry, block).ok_or(Error::DamagedBlock { offset: block_offset(number) })
            })
        })
    }
}
