//! Each of a job's processes begins as a copy of the runner. This makes that copy quick.

use libc::*;

const PAGE: usize = 4096;

/// Only the first process may call this, at its start.
pub fn make_cheap_to_copy() {
    tee_layer::use_blanks();
    // SAFETY: the runner needs no more.
    unsafe { tee_layer::shrink_stack(512 << 10) };
    // SAFETY: the callback leaves each segment as it found it.
    unsafe { dl_iterate_phdr(Some(mark_as_changed), std::ptr::null_mut()) };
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
