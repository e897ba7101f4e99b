//! Which blocks of a file would take room on a plain disk. The ciphertext itself has no holes.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::path::Path;

use nix::errno::Errno;
use nix::unistd::{Whence, lseek};
use rangemap::RangeSet;

pub const BLOCK: u64 = 4096;

/// In bytes, and always whole blocks.
#[derive(Default)]
pub struct Extents {
    /// All else reads as zeros.
    written: RangeSet<u64>,
    /// Written or reserved.
    allocated: RangeSet<u64>,
}

fn whole_blocks(range: Range<u64>) -> Option<Range<u64>> {
    (!range.is_empty()).then(|| range.start / BLOCK * BLOCK..range.end.next_multiple_of(BLOCK))
}

impl Extents {
    pub fn dense(size: u64) -> Self {
        let mut extents = Self::default();
        extents.write(0..size);
        extents
    }

    pub fn of_host_file(path: &Path) -> io::Result<Self> {
        let (file, mut extents, mut end) = (File::open(path)?, Self::default(), 0);
        loop {
            let start = match lseek(&file, end, Whence::SeekData) {
                Err(Errno::ENXIO) => return Ok(extents),
                found => found?,
            };
            end = lseek(&file, start, Whence::SeekHole)?;
            extents.write(start as u64..end as u64);
        }
    }

    pub fn write(&mut self, range: Range<u64>) {
        self.written.extend(whole_blocks(range.clone()));
        self.reserve(range);
    }

    pub fn reserve(&mut self, range: Range<u64>) {
        self.allocated.extend(whole_blocks(range));
    }

    /// Frees the blocks that lie wholly in the range.
    pub fn punch(&mut self, range: Range<u64>) {
        let inner = range.start.next_multiple_of(BLOCK)..range.end / BLOCK * BLOCK;
        if !inner.is_empty() {
            self.written.remove(inner.clone());
            self.allocated.remove(inner);
        }
    }

    pub fn room(&self) -> u64 {
        self.allocated.iter().map(|range| range.end - range.start).sum()
    }

    pub fn written_in(&self, range: Range<u64>) -> Vec<Range<u64>> {
        let clipped = |part: &Range<u64>| part.start.max(range.start)..part.end.min(range.end);
        self.written.overlapping(range.clone()).map(clipped).collect()
    }

    pub fn end_of_data(&self) -> u64 {
        self.written.last().map_or(0, |range| range.end)
    }

    pub fn next_data(&self, offset: u64) -> Option<u64> {
        self.written.overlapping(offset..u64::MAX).next().map(|range| range.start.max(offset))
    }

    pub fn next_hole(&self, offset: u64) -> u64 {
        self.written.get(&offset).map_or(offset, |range| range.end)
    }
}
