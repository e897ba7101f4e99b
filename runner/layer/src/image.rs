//! A program in memory.

use core::ops::Range;

use libc::*;

use crate::elf::{Program, Segment};
use crate::memory::Address;
use crate::sys::{PAGE, gramine_call};
use crate::{copying, mappings};

pub struct Image {
    /// What was added to each address in the file.
    pub bias: u64,
    pub program: Program,
}

impl Image {
    pub fn entry(&self) -> u64 {
        self.bias.wrapping_add(self.program.entry)
    }

    pub fn segments_address(&self) -> u64 {
        let wanted = self.program.segments_offset;
        let holds =
            |segment: &&Segment| (segment.offset..segment.offset + segment.file_size).contains(&wanted);
        let holder = self.program.loaded().find(holds);
        holder.map_or(0, |segment| self.bias.wrapping_add(segment.address + wanted - segment.offset))
    }
}

/// `read` fills a buffer from an offset of the file, and is told whether that is code.
pub fn load(mut read: impl FnMut(&mut [u8], u64, bool) -> Option<usize>) -> Option<Image> {
    let program = Program::read(|bytes, offset| read(bytes, offset, false))?;
    let low = program.loaded().map(|segment| segment.address).min()? & !(PAGE - 1);
    let span = program.loaded().map(|segment| segment.address + segment.memory_size).max()? - low;
    let (place, fixed) = if program.is_movable { (0, 0) } else { (low, MAP_FIXED_NOREPLACE) };
    let flags = MAP_PRIVATE | MAP_ANONYMOUS | fixed | copying::placeholder_flag();
    // SAFETY: it replaces nothing.
    let start = unsafe { gramine_call!(SYS_mmap, place, span, PROT_READ | PROT_WRITE, flags, -1i64) }.ok()?;
    // SAFETY: the pages are new.
    unsafe { copying::make_blank(start..start + span.next_multiple_of(PAGE)) };
    let bias = start.wrapping_sub(low);

    for segment in program.loaded() {
        let address = bias.wrapping_add(segment.address);
        read(
            Address(address).room(segment.file_size as usize).ok()?,
            segment.offset,
            segment.flags & PF_X != 0,
        )?;
        mappings::note_copy(address..address + segment.file_size);
    }
    for segment in program.loaded() {
        let Range { start, end } = segment.pages(bias);
        // SAFETY: the range lies in the new mapping.
        unsafe { gramine_call!(SYS_mprotect, start, end - start, segment.protection()) }.ok()?;
    }
    Some(Image { bias, program })
}
