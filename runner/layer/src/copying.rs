//! Makes a process quick to copy. Each of a job's processes begins as a copy of the runner, or of the spawner.
//!
//! Gramine sends a new process anonymous memory page by page, but a private mapping of a file in one piece.
//! So their memory is made of *blanks*: such mappings of a file of zeros.

use core::ffi::CStr;
use core::ops::Range;
use core::sync::atomic::{AtomicBool, Ordering::Relaxed};

use libc::*;

use crate::elf::Program;
use crate::memory::Address;
use crate::processes::abort;
use crate::sys::{Descriptor, MEMORY_MAP, Result, gramine_call};

/// It holds only zeros, and lies in Gramine's own memory, where the host cannot change it.
const FILE: &CStr = c"/.blank";
/// Small, since each copy gets the file too.
const SIZE: u64 = 128 << 10;

static IS_IN_USE: AtomicBool = AtomicBool::new(false);

/// Only once, since Gramine goes through all of a file's mappings when its size is set.
pub fn make_file() {
    // SAFETY: it takes no pointer.
    let made = open(O_RDWR | O_CREAT).and_then(|file| unsafe { gramine_call!(SYS_ftruncate, file.0, SIZE) });
    made.unwrap_or_else(|_| abort());
}

/// From now on, and until this process starts another program. Only the first process has the file.
pub fn use_blanks() {
    IS_IN_USE.store(true, Relaxed);
}

/// For a mapping that `make_blank` is about to replace. With EDMM its pages would otherwise be added twice.
pub fn placeholder_flag() -> c_int {
    if IS_IN_USE.load(Relaxed) { MAP_NORESERVE } else { 0 }
}

/// # Safety
/// The pages must be the caller's own, and hold nothing that it needs.
pub unsafe fn make_blank(pages: Range<u64>) {
    let (protection, flags) = (PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_FIXED);
    let map = |file: Descriptor| {
        pages.clone().step_by(SIZE as usize).try_for_each(|start| {
            let length = SIZE.min(pages.end - start);
            // SAFETY: the caller's promise.
            unsafe { gramine_call!(SYS_mmap, start, length, protection, flags, file.0) }.map(drop)
        })
    };
    // The spawner has descriptors of its own, so none can be kept.
    if IS_IN_USE.load(Relaxed) && MEMORY_MAP.with(|()| open(O_RDONLY).and_then(map)).is_err() {
        abort();
    }
}

/// `Descriptor::open` allocates, and this runs within the allocator.
fn open(flags: c_int) -> Result<Descriptor> {
    // SAFETY: the path ends in a NUL.
    unsafe { gramine_call!(SYS_open, FILE.as_ptr(), flags, 0o600) }.map(Descriptor)
}

/// A copy hashes again, slowly, all that is mapped from files. What was once writable is sent to it instead.
pub fn keep_own_image() {
    unsafe extern "C" {
        static __ehdr_start: Elf64_Ehdr;
    }
    let start = &raw const __ehdr_start as u64;
    let own = Program::read(|bytes, at| {
        bytes.copy_from_slice(Address(start + at).bytes(bytes.len()).ok()?);
        Some(bytes.len())
    });
    for segment in own.iter().flat_map(Program::loaded).filter(|segment| segment.flags & PF_W == 0) {
        let (pages, protection) = (segment.pages(start), segment.protection());
        for protection in [protection | PROT_WRITE, protection] {
            // SAFETY: the segment stays readable and executable throughout.
            _ = unsafe { gramine_call!(SYS_mprotect, pages.start, pages.end - pages.start, protection) };
        }
    }
}
