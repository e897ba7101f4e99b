//! Memory that is quick to copy, for the runner, of which new processes begin as copies.
//!
//! Gramine sends a new process anonymous memory page by page, but a private mapping of a file in one piece.

use core::ffi::CStr;
use core::ops::Range;
use core::sync::atomic::{AtomicBool, Ordering::Relaxed};

use libc::*;

use crate::processes::abort;
use crate::sys::{Descriptor, MEMORY_MAP, Result, gramine_call};

/// It holds only zeros, and lies in Gramine's own memory, where the host cannot change it.
const FILE: &CStr = c"/.blank";
/// Small, since each copy gets the file too.
const SIZE: u64 = 128 << 10;

static IS_IN_USE: AtomicBool = AtomicBool::new(false);

/// From now on, and until this process starts another program.
pub fn use_blanks() {
    // SAFETY: it takes no pointer.
    let made = open(O_RDWR | O_CREAT).and_then(|file| unsafe { gramine_call!(SYS_ftruncate, file.0, SIZE) });
    made.map_or_else(|_| abort(), |_| IS_IN_USE.store(true, Relaxed));
}

/// # Safety
/// The pages must be the caller's own, and hold nothing that it needs.
pub unsafe fn replace(pages: Range<u64>) {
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
