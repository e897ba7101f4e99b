//! The parts of an ELF file that loading needs.

use alloc::vec;
use alloc::vec::Vec;
use core::ops::Range;

use libc::*;

use crate::sys::PAGE;

const SEGMENT_SIZE: usize = 56;
const SECTION_SIZE: usize = 64;
const IS_CODE: u64 = 4;
/// No address or length in a program reaches this, so their sums cannot overflow.
const ADDRESS_SPACE: u64 = 1 << 47;

pub struct Segment {
    pub kind: u32,
    pub flags: u32,
    pub offset: u64,
    pub address: u64,
    pub file_size: u64,
    pub memory_size: u64,
}

impl Segment {
    /// Where it lies once `bias` is added to each address in the file.
    pub fn pages(&self, bias: u64) -> Range<u64> {
        let start = bias.wrapping_add(self.address);
        start & !(PAGE - 1)..(start + self.memory_size).next_multiple_of(PAGE)
    }

    pub fn protection(&self) -> i32 {
        let rights = [(PF_R, PROT_READ), (PF_W, PROT_WRITE), (PF_X, PROT_EXEC)];
        rights.iter().filter(|(flag, _)| self.flags & flag != 0).map(|right| right.1).sum()
    }
}

pub struct Program {
    pub is_movable: bool,
    pub entry: u64,
    pub segments_offset: u64,
    pub segments: Vec<Segment>,
}

fn number(bytes: &[u8], at: usize, length: usize) -> u64 {
    bytes[at..at + length].iter().rev().fold(0, |sum, &byte| sum << 8 | u64::from(byte))
}

/// Reads into a buffer from an offset, and gives the count.
pub trait ReadAt: FnMut(&mut [u8], u64) -> Option<usize> {}
impl<F: FnMut(&mut [u8], u64) -> Option<usize>> ReadAt for F {}

fn exactly(read: &mut impl ReadAt, length: usize, offset: u64) -> Option<Vec<u8>> {
    let mut bytes = vec![0; length];
    (offset < ADDRESS_SPACE && read(&mut bytes, offset)? == length).then_some(bytes)
}

fn header(read: &mut impl ReadAt) -> Option<Vec<u8>> {
    exactly(read, 64, 0).filter(|header| is_program(header))
}

/// Whether a file that starts so is for this processor.
pub fn is_program(start: &[u8]) -> bool {
    start.len() >= 64
        && start.starts_with(b"\x7fELF\x02\x01")
        && matches!(number(start, 16, 2) as u16, ET_EXEC | ET_DYN)
        && number(start, 18, 2) as u16 == EM_X86_64
}

impl Program {
    pub fn read(mut read: impl ReadAt) -> Option<Self> {
        let header = header(&mut read)?;
        let (entry, segments_offset) = (number(&header, 24, 8), number(&header, 32, 8));
        let table = exactly(&mut read, number(&header, 56, 2) as usize * SEGMENT_SIZE, segments_offset)?;
        let segment = |row: &[u8]| {
            let [offset, address, file_size, memory_size] = [8, 16, 32, 40].map(|at| number(row, at, 8));
            let (kind, flags) = (number(row, 0, 4) as u32, number(row, 4, 4) as u32);
            let is_sound = (offset | address | file_size | memory_size | entry) < ADDRESS_SPACE
                && (kind != PT_LOAD || file_size <= memory_size);
            is_sound.then_some(Segment { kind, flags, offset, address, file_size, memory_size })
        };
        let segments = table.chunks(SEGMENT_SIZE).map(segment).collect::<Option<_>>()?;
        Some(Self { is_movable: number(&header, 16, 2) as u16 == ET_DYN, entry, segments_offset, segments })
    }

    pub fn loaded(&self) -> impl Iterator<Item = &Segment> {
        self.segments.iter().filter(|segment| segment.kind == PT_LOAD)
    }
}

/// The dynamic loader maps a library's whole span from the file, but uses only the first segment of that.
pub fn used_of_library(read: impl ReadAt) -> Option<u64> {
    Program::read(read)?.loaded().next().map(|first| (first.offset + first.file_size).next_multiple_of(PAGE))
}

/// Where the file holds instructions, if it says. An executable segment may hold constants too.
pub fn code_sections(mut read: impl ReadAt) -> Option<Vec<Range<u64>>> {
    let header = header(&mut read)?;
    let table = exactly(&mut read, number(&header, 60, 2) as usize * SECTION_SIZE, number(&header, 40, 8))?;
    let code = table.chunks(SECTION_SIZE).filter(|row| number(row, 8, 8) & IS_CODE != 0);
    let ranges = code.map(|row| number(row, 24, 8)..number(row, 24, 8).saturating_add(number(row, 32, 8)));
    (!table.is_empty()).then(|| ranges.collect())
}
