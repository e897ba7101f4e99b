//! Page faults that the host causes. It owns the page tables, so it can make any access fault, even on SGX.

use libc::*;

use crate::entry::Frame;
use crate::processes::abort;
use crate::sys;

/// Bits of the processor's error code, which SGX reports from inside the enclave.
const WAS_WRITE: u64 = 1 << 1;
const WAS_FETCH: u64 = 1 << 4;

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
    sys::allows(unsafe { information.si_addr() } as u64, 1, interrupted.error_code & WAS_WRITE != 0)
}
