//! Reading and changing the view's files, and their holes.

use std::ops::Range;

use fuser::Errno;
use nix::fcntl::FallocateFlags as Mode;
use nix::libc::{SEEK_DATA, SEEK_HOLE};
use tee_format::SealedFile;

use super::extents::{BLOCK, Extents};
use super::live;
use super::node::{Body, Node};
use super::store::Source;
use super::tree::{Answer, Tree};

const ZEROS_AT_ONCE: u64 = 1 << 20;

impl Tree {
    pub fn read(&mut self, inode: u64, bytes: &mut [u8], offset: u64) -> Answer<usize> {
        let Some(Node { body: Body::File(source), unchanged_at, size, .. }) = self.nodes.get(&inode) else {
            return Err(Errno::EINVAL);
        };
        // A reader must not get parts of two versions.
        if self.is_outdated(inode, unchanged_at.first().map(AsRef::as_ref)) {
            return Err(Errno::ESTALE);
        }
        let stored = self.store.read(source, bytes, offset).map_err(|fault| {
            if self.live {
                live::warn(&fault);
            }
            self.store.fail(fault)
        })?;
        if let Source::Host(_) = source {
            return Ok(stored);
        }
        let count = (size.saturating_sub(offset).min(bytes.len() as u64) as usize).max(stored);
        bytes[stored..count].fill(0);
        Ok(count)
    }

    pub fn write(&mut self, inode: u64, bytes: &[u8], offset: u64) -> Answer<()> {
        let gap = offset.saturating_sub(self.extents(inode)?.end_of_data());
        self.store.check_room(gap).map_err(|fault| self.store.fail(fault))?;
        self.change(inode, u64::MAX, |sealed| sealed.write_at(bytes, offset))?;
        let end = offset + bytes.len() as u64;
        self.extents(inode)?.write(offset..end);
        let node = self.node(inode)?;
        node.size = node.size.max(end);
        Ok(())
    }

    pub fn resize(&mut self, inode: u64, size: u64) -> Answer<()> {
        self.change(inode, size, |sealed| sealed.set_len(size.min(sealed.size())))?;
        if size <= std::mem::replace(&mut self.node(inode)?.size, size) {
            self.extents(inode)?.punch(size..u64::MAX);
        }
        Ok(())
    }

    /// `fallocate`. It checks that the disk has the room now, but does not keep others from taking it.
    pub fn allocate(&mut self, inode: u64, range: Range<u64>, mode: Mode) -> Answer<()> {
        let erasing = Mode::FALLOC_FL_PUNCH_HOLE | Mode::FALLOC_FL_ZERO_RANGE;
        if !(erasing | Mode::FALLOC_FL_KEEP_SIZE).contains(mode) {
            return Err(Errno::EOPNOTSUPP);
        }
        let (reserves, size) = (!mode.contains(Mode::FALLOC_FL_PUNCH_HOLE), self.node(inode)?.size);
        if reserves && self.store.check_room(range.end.saturating_sub(size)).is_err() {
            return Err(Errno::ENOSPC);
        }
        if mode.intersects(erasing) {
            self.erase(inode, range.clone())?;
        }
        if !mode.contains(Mode::FALLOC_FL_KEEP_SIZE) && range.end > size {
            self.resize(inode, range.end)?;
        }
        if reserves {
            self.extents(inode)?.reserve(range);
        }
        Ok(())
    }

    /// `lseek` to the next data or hole.
    pub fn seek(&mut self, inode: u64, offset: i64, whence: i32) -> Answer<u64> {
        let Node { size, writers, .. } = *self.node(inode)?;
        // What the kernel holds back would pass for a hole. On this error, tools read the whole file.
        if writers > 0 {
            return Err(Errno::EINVAL);
        }
        let offset = u64::try_from(offset).ok().filter(|&offset| offset < size).ok_or(Errno::ENXIO)?;
        let extents = self.extents(inode)?;
        match whence {
            SEEK_DATA => extents.next_data(offset).filter(|&start| start < size).ok_or(Errno::ENXIO),
            SEEK_HOLE => Ok(extents.next_hole(offset).min(size)),
            _ => Err(Errno::EINVAL),
        }
    }

    /// Changes a file's content, of which the first `keep` bytes matter.
    pub(super) fn change(
        &mut self,
        inode: u64,
        keep: u64,
        change: impl FnOnce(&mut SealedFile) -> tee_format::Result<()>,
    ) -> Answer<()> {
        self.changeable(inode)?;
        self.extents(inode)?;
        let Some(Node { body: Body::File(source), unchanged_at, .. }) = self.nodes.get_mut(&inode) else {
            return Err(Errno::EINVAL);
        };
        self.store.change(source, keep, change).map_err(|fault| self.store.fail(fault))?;
        unchanged_at.clear();
        Ok(())
    }

    fn erase(&mut self, inode: u64, range: Range<u64>) -> Answer<()> {
        for part in self.extents(inode)?.written_in(range.clone()) {
            self.change(inode, u64::MAX, |sealed| {
                let end = part.end.min(sealed.size());
                (part.start..end).step_by(ZEROS_AT_ONCE as usize).try_for_each(|start| {
                    sealed.write_at(&vec![0; ZEROS_AT_ONCE.min(end - start) as usize], start)
                })
            })?;
        }
        self.extents(inode)?.punch(range);
        Ok(())
    }

    /// A host file that is sealed, or whose holes cannot be learnt, has none.
    fn extents(&mut self, inode: u64) -> Answer<&mut Extents> {
        let node = self.node(inode)?;
        if node.extents.is_none() {
            let sparse = node.host_path().filter(|_| node.room < node.size / BLOCK * BLOCK);
            let found = sparse.and_then(|path| Extents::of_host_file(path).ok());
            node.extents = Some(found.unwrap_or_else(|| Extents::dense(node.size)));
        }
        Ok(node.extents.get_or_insert_default())
    }
}
