//! Stacks. Gramine clears all of one at each `execve` and at a thread's end, which takes milliseconds.

use alloc::vec::Vec;
use core::ops::Range;

use libc::*;

use crate::copying;
use crate::sync::Lock;
use crate::sys::{self, PAGE, Result, gramine_call};
use crate::threads::Thread;

/// Linux's. Many tools need that much, and glibc gives each thread the same.
const USUAL: u64 = 8 << 20;
/// Enough for the spawner, and for a layer that loads a program. No tool would choose this very size.
const SMALL: u64 = 33 * PAGE;
/// Room for the layer's own frames above the program's stack.
const OWN_FRAMES: u64 = 32 << 10;
/// glibc spares 16 KiB below a thread's last frame, and rounds down to a page.
const SPARED: Range<u64> = 3 * PAGE..6 * PAGE;

/// The mappings that the tool has made for its threads' stacks.
static OF_THREADS: Lock<Vec<Range<u64>>> = Lock::new(Vec::new());

pub fn note(mapped: Range<u64>, flags: i32) {
    if flags & MAP_FIXED != 0 {
        forget(&mapped);
    } else if flags & MAP_STACK != 0 {
        OF_THREADS.with(|all| all.push(mapped));
    }
}

pub fn forget(gone: &Range<u64>) {
    OF_THREADS.with(|all| all.retain(|stack| stack.end <= gone.start || gone.end <= stack.start));
}

/// Whether it is all of the caller's stack below its frames. A thread discards that as it ends.
pub fn is_unused_part(thread: &Thread, range: &Range<u64>) -> bool {
    let frame = thread.registers.frame.rsp;
    let is_outermost = thread.first_frame.wrapping_sub(frame) < PAGE;
    is_outermost
        && SPARED.contains(&frame.saturating_sub(range.end))
        && OF_THREADS.with(|all| all.iter().any(|stack| stack.start == range.start && stack.contains(&frame)))
}

fn limits() -> [u64; 2] {
    let mut limits = [0; 2];
    // SAFETY: there is room for both.
    _ = unsafe { gramine_call!(SYS_getrlimit, RLIMIT_STACK, limits.as_mut_ptr()) };
    limits
}

fn set_limit(size: u64) -> Result {
    let limits = [size, limits()[1]];
    // SAFETY: they outlive the call.
    unsafe { gramine_call!(SYS_setrlimit, RLIMIT_STACK, limits.as_ptr()) }
}

/// Gives the next layer that this process starts a small stack.
pub fn ask_for_small() {
    _ = set_limit(SMALL);
}

/// Where a program's stack begins: below the layer's `own`, or on fresh memory if that is small.
pub fn top_for_program(own: u64) -> Result {
    if limits()[0] != SMALL {
        return Ok(own - OWN_FRAMES);
    }
    set_limit(USUAL)?;
    // Without the flag, glibc cannot make it executable for a library that asks for that.
    let guard = sys::allocate_with(PAGE + USUAL, MAP_GROWSDOWN)?;
    // SAFETY: the page lies in the new mapping.
    unsafe { gramine_call!(SYS_mprotect, guard, PAGE, PROT_NONE) }?;
    Ok(guard + PAGE + USUAL)
}

/// Makes the unused part of this thread's stack quick to copy.
///
/// # Safety
/// The stack must reach `length` bytes below the caller's frame, and the thread must have no signal handler.
#[inline(never)]
pub unsafe fn blank_stack(length: u64) {
    /// Far more than the calls from here need.
    const IN_USE: u64 = 4 * PAGE;
    let marker = 0u8;
    let here = &raw const marker as u64 & !(PAGE - 1);
    // SAFETY: the caller's promise, with a page to spare for this frame and another for the rounding.
    unsafe { copying::make_blank(here - length + 2 * PAGE..here - IN_USE) }
}
