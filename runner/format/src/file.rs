//! Random access to one sealed file.

use alloc::vec;
use core::mem;

use crate::blocks::{BLOCK, GROUP_BLOCKS, GROUP_SIZE, Run, block_count, block_offset, sealed_size};
use crate::header::{INLINE_SIZE, MAX_SIZE};
use crate::storage::check_length;
use crate::tree::Tree;
use crate::{Error, Header, Identity, Key, NODE_SIZE, RawHeader, Result, Storage};

/// The identity of a file whose node 0 was never written. No stored file has it.
const UNWRITTEN: Identity = [0; 32];
const EFBIG: i32 = 27;

/// An open sealed file. Changes are complete only after `flush`; dropping it does not flush.
pub struct SealedFile<
    #[cfg(feature = "std")] S: Storage = std::fs::File,
    #[cfg(not(feature = "std"))] S: Storage,
> {
    pub(crate) storage: S,
    key: Key,
    pub(crate) header: Header,
    identity: Identity,
    tree: Tree,
    scratch: Run,
    dirty: bool,
    broken: bool,
}

/// The part of a byte range that falls within one group.
struct Span {
    first: u64,
    count: usize,
    skip: usize,
    length: usize,
}

impl Span {
    fn at(offset: u64, wanted: usize) -> Self {
        let offset = offset - INLINE_SIZE as u64;
        let (first, skip) = (offset / BLOCK, (offset % BLOCK) as usize);
        let length = wanted.min((GROUP_BLOCKS - first % GROUP_BLOCKS) as usize * NODE_SIZE - skip);
        Self { first, count: (skip + length).div_ceil(NODE_SIZE), skip, length }
    }
}

impl<S: Storage> SealedFile<S> {
    /// Starts a sealed file, bound to `path`, in an empty `storage` that can be read and written.
    pub fn create(storage: S, key: &Key, path: &[u8]) -> Result<Self> {
        Ok(Self { dirty: true, ..Self::new(storage, key, Header::empty(path)?, UNWRITTEN) })
    }

    /// Opens any version that was ever sealed under `key`. The caller decides whether it is acceptable.
    pub fn open(storage: S, key: &Key) -> Result<Self> {
        let raw = RawHeader::read(&storage)?;
        Self::open_with(storage, key, &raw)
    }

    /// Opens this very version. Node 0 authenticates all the rest, so no older block can be read either.
    pub fn open_version(storage: S, key: &Key, identity: &Identity) -> Result<Self> {
        match RawHeader::read(&storage) {
            Ok(raw) if raw.identity() == *identity => Self::open_with(storage, key, &raw),
            Ok(_) | Err(Error::NotSealed | Error::DamagedStart) => Err(Error::Stale),
            Err(error) => Err(error),
        }
    }

    /// Opens the version of the file that `raw` describes, without reading node 0 a second time.
    pub fn open_with(storage: S, key: &Key, raw: &RawHeader) -> Result<Self> {
        let header = raw.open(key)?;
        check_length(&storage, sealed_size(header.size))?;
        Ok(Self::new(storage, key, header, raw.identity()))
    }

    fn new(storage: S, key: &Key, header: Header, identity: Identity) -> Self {
        let (key, tree) = (key.clone(), Tree::new(header.root.clone(), block_count(header.size)));
        Self { storage, key, header, identity, tree, scratch: Run::default(), dirty: false, broken: false }
    }

    /// That of node 0 as this value last read or wrote it, so it covers changes only after `flush`.
    pub fn identity(&self) -> Identity {
        self.identity
    }

    pub fn header(&self) -> &Header {
        &self.header
    }

    pub fn size(&self) -> u64 {
        self.header.size
    }

    /// Fills `bytes` with authentic plaintext; the count is short only at the end of the file.
    pub fn read_at(&mut self, bytes: &mut [u8], offset: u64) -> Result<usize> {
        if self.broken {
            return Err(Error::Broken);
        }
        let total = self.size().saturating_sub(offset).min(bytes.len() as u64) as usize;
        let inline = self.header.inline.get(offset as usize..).unwrap_or_default();
        let mut done = inline.len().min(total);
        bytes[..done].copy_from_slice(&inline[..done]);

        let mut run = mem::take(&mut self.scratch);
        while done < total {
            let span = Span::at(offset + done as u64, total - done);
            run.select(span.first, span.count);
            self.fetch_entries(&mut run)?;
            run.load(&self.storage)?;
            bytes[done..][..span.length].copy_from_slice(&run.bytes()[span.skip..][..span.length]);
            done += span.length;
        }
        self.scratch = run;
        Ok(total)
    }

    /// Writes all of `bytes`. A gap after the end of the file is filled with zeros.
    pub fn write_at(&mut self, bytes: &[u8], offset: u64) -> Result<()> {
        if bytes.is_empty() {
            return Ok(());
        }
        check_size(offset.saturating_add(bytes.len() as u64))?;
        self.change(|file| {
            file.grow(offset)?;
            file.put(bytes, offset)
        })
    }

    pub fn set_len(&mut self, size: u64) -> Result<()> {
        check_size(size)?;
        self.change(|file| if size < file.size() { file.shrink(size) } else { file.grow(size) })
    }

    /// Writes the tree and node 0, if anything changed. It leaves node 0 without a key id.
    pub fn flush(&mut self) -> Result<()> {
        if self.dirty {
            self.change(|file| {
                file.tree.flush(&file.storage)?;
                file.header.root = file.tree.root.clone();
                let mut nonce = [0; 32];
                file.storage.fill_random(&mut nonce)?;
                let raw = file.header.seal_with(&file.key, &nonce);
                raw.write(&file.storage)?;
                file.identity = raw.identity();
                Ok(())
            })?;
            self.dirty = false;
        }
        Ok(())
    }

    /// After a failed change the tree may disagree with the blocks, so the file refuses all further use.
    pub(crate) fn change(&mut self, change: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        if self.broken {
            return Err(Error::Broken);
        }
        self.dirty = true;
        change(self).inspect_err(|_| self.broken = true)
    }

    pub(crate) fn fetch_entries(&mut self, run: &mut Run) -> Result<()> {
        let count = run.entries().len();
        let entries = self.tree.entries(&self.storage, run.first)?;
        run.entries_mut().copy_from_slice(&entries[..count]);
        Ok(())
    }

    /// Stores an encrypted run.
    pub(crate) fn store(&mut self, run: &Run) -> Result<()> {
        self.tree.set_entries(&self.storage, run.first, run.entries())?;
        self.storage.write_all_at(run.bytes(), block_offset(run.first))
    }

    fn put(&mut self, bytes: &[u8], offset: u64) -> Result<()> {
        let inline = self.header.inline.get_mut(offset as usize..).unwrap_or_default();
        let mut done = inline.len().min(bytes.len());
        inline[..done].copy_from_slice(&bytes[..done]);
        self.header.size = self.size().max(offset + done as u64);

        let mut run = mem::take(&mut self.scratch);
        while done < bytes.len() {
            let start = offset + done as u64;
            let span = Span::at(start, bytes.len() - done);
            let end = start + span.length as u64;
            run.select(span.first, span.count);
            let (before, rest) = run.bytes_mut().split_at_mut(span.skip);
            let (changed, after) = rest.split_at_mut(span.length);
            self.read_at(before, start - span.skip as u64)?;
            changed.copy_from_slice(&bytes[done..][..span.length]);
            let kept = self.read_at(after, end)?;
            after[kept..].fill(0);
            run.encrypt(|keys| self.storage.fill_random(keys))?;
            self.store(&run)?;
            self.header.size = self.size().max(end);
            done += span.length;
        }
        self.scratch = run;
        Ok(())
    }

    fn grow(&mut self, size: u64) -> Result<()> {
        while self.size() < size {
            let count = (size - self.size()).min(GROUP_SIZE as u64) as usize;
            self.put(&vec![0; count], self.size())?;
        }
        Ok(())
    }

    fn shrink(&mut self, size: u64) -> Result<()> {
        // Erase what the last node would otherwise keep of the plaintext that is cut off.
        let capacity = INLINE_SIZE as u64 + block_count(size) * BLOCK;
        self.put(&vec![0; (capacity.min(self.size()) - size) as usize], size)?;
        self.header.size = size;
        self.tree.shrink(block_count(size));
        self.storage.set_len(sealed_size(size))
    }
}

fn check_size(size: u64) -> Result<()> {
    if size > MAX_SIZE { Err(Error::Os(EFBIG)) } else { Ok(()) }
}
