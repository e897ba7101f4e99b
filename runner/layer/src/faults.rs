//! Faults that the host causes. It owns the page tables and the processor's settings, even on SGX.

use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::Relaxed;

use libc::*;

use crate::entry::{self, Frame};
use crate::processes::abort;
use crate::threads::Thread;
use crate::wire::{Message, call};
use crate::{link, sys};

/// Bits of the processor's error code, which SGX reports from inside the enclave.
const WAS_WRITE: u64 = 1 << 1;
const WAS_FETCH: u64 = 1 << 4;
const PAGE_FAULT: u64 = 14;

static IS_DOUBT_UNTOLD: AtomicBool = AtomicBool::new(false);

/// True if the tool had the right to this access, which it should then simply try again.
pub fn is_spurious(signal: i32, information: &siginfo_t, interrupted: &Frame) -> bool {
    if !matches!(signal, SIGSEGV | SIGBUS) {
        return false;
    }
    // Gramine does not tell which memory is executable, and no tool recovers from this.
    if interrupted.error_code & WAS_FETCH != 0 {
        abort();
    }
    // SAFETY: both signals come with an address.
    let address = unsafe { information.si_addr() } as u64;
    // What can be written can be read too. Each system call reads the control block, which is in no mapping.
    let may_read = || sys::allows(address, 1, false) || entry::control_block().contains(&address);
    sys::allows(address, 1, true) || interrupted.error_code & WAS_WRITE == 0 && may_read()
}

/// For a fault that is not spurious. Only a page fault that the processor recorded is surely the tool's own.
pub fn doubt_unless_own(information: &siginfo_t, interrupted: &Frame) {
    // SAFETY: every fault comes with an address.
    let address = unsafe { information.si_addr() } as u64;
    IS_DOUBT_UNTOLD.fetch_or(interrupted.trap != PAGE_FAULT || interrupted.fault_address != address, Relaxed);
}

/// Comes before each call, so the kernel knows before the tool's handler can end the process.
pub fn tell_of_doubt(thread: &Thread) {
    if IS_DOUBT_UNTOLD.load(Relaxed) {
        _ = link::ask(thread, Message::new(call::DOUBTFUL_FAULT, &[]));
        IS_DOUBT_UNTOLD.store(false, Relaxed);
    }
}
