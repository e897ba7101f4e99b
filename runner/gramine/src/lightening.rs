//! Each of a job's processes begins as a copy of the runner. This makes that copy quick.

use libc::*;

const PAGE: usize = 4096;

/// Only the first process may call this, at its start.
pub fn make_cheap_to_copy() {
    shrink_stack();
    // SAFETY: the callback leaves each segment as it found it.
    unsafe { dl_iterate_phdr(Some(mark_as_changed), std::ptr::null_mut()) };
}

/// Gramine copies a stack page by page. The manifest's 8 MiB are for the tools, so most are given up here.
fn shrink_stack() {
    const KEPT: usize = 512 << 10;
    const GIVEN_UP: usize = (8 << 20) - KEPT - (64 << 10);
    const GUARD: usize = 4 * PAGE;
    let marker = 0u8;
    let end = ((&raw const marker).addr() - KEPT) & !(PAGE - 1);
    // SAFETY: at the start, the range is unused stack.
    unsafe {
        munmap((end - GIVEN_UP) as *mut _, GIVEN_UP - GUARD);
        mprotect((end - GUARD) as *mut _, GUARD, PROT_NONE);
    }
}

/// A child hashes again, slowly, all that is mapped from files. What was once writable is sent to it instead.
unsafe extern "C" fn mark_as_changed(object: *mut dl_phdr_info, _: usize, _: *mut c_void) -> c_int {
    // SAFETY: the C library describes a loaded object.
    let (object, segments) =
        unsafe { (&*object, std::slice::from_raw_parts((*object).dlpi_phdr, (*object).dlpi_phnum.into())) };
    for segment in segments.iter().filter(|segment| segment.p_type == PT_LOAD && segment.p_flags & PF_W == 0)
    {
        let start = (object.dlpi_addr + segment.p_vaddr) as usize;
        let (page, length) = ((start & !(PAGE - 1)) as *mut c_void, start % PAGE + segment.p_memsz as usize);
        let protection = PROT_READ | if segment.p_flags & PF_X != 0 { PROT_EXEC } else { 0 };
        // SAFETY: the segment stays readable and executable throughout.
        unsafe {
            mprotect(page, length, protection | PROT_WRITE);
            mprotect(page, length, protection);
        }
    }
    0
}
