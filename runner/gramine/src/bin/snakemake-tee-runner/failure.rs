//! How any process of the job fails it, whatever the command makes of that process's status.

use std::mem::MaybeUninit;

/// The preloaded library sends the same signal.
const SIGNAL: libc::c_int = libc::SIGPWR;

/// Blocks the signal, so that it stays pending and interrupts nothing.
pub fn listen() {
    let mut set = MaybeUninit::zeroed();
    // SAFETY: an all-zero set is a valid, empty one.
    unsafe {
        libc::sigaddset(set.as_mut_ptr(), SIGNAL);
        libc::sigprocmask(libc::SIG_BLOCK, set.as_ptr(), std::ptr::null_mut());
    }
}

pub fn report() {
    // SAFETY: this takes no pointer. Inside Gramine, process 1 is the runner.
    unsafe { libc::kill(1, SIGNAL) };
}

pub fn was_reported() -> bool {
    let mut set = MaybeUninit::zeroed();
    // SAFETY: `set` is a valid place for the answer.
    unsafe { libc::sigpending(set.as_mut_ptr()) != 0 || libc::sigismember(set.as_ptr(), SIGNAL) != 0 }
}
