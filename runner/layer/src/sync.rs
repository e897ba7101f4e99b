//! Locks. Signals are blocked while the layer runs, so a thread never meets one that it holds itself.

use core::cell::UnsafeCell;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicI32, AtomicU32};

use libc::*;

use crate::sys::gramine_call;

const FREE: u32 = 0;
const HELD: u32 = 1;
const AWAITED: u32 = 2;

pub struct Lock<T> {
    state: AtomicU32,
    value: UnsafeCell<T>,
}

// SAFETY: `with` lets one thread at a time reach the value.
unsafe impl<T: Send> Sync for Lock<T> {}

impl<T> Lock<T> {
    pub const fn new(value: T) -> Self {
        Self { state: AtomicU32::new(FREE), value: UnsafeCell::new(value) }
    }

    pub fn with<R>(&self, work: impl FnOnce(&mut T) -> R) -> R {
        if self.state.compare_exchange(FREE, HELD, Acquire, Relaxed).is_err() {
            while self.state.swap(AWAITED, Acquire) != FREE {
                self.futex(FUTEX_WAIT, AWAITED);
            }
        }
        // SAFETY: this thread holds the lock.
        let result = work(unsafe { &mut *self.value.get() });
        if self.state.swap(FREE, Release) == AWAITED {
            self.futex(FUTEX_WAKE, 1);
        }
        result
    }

    fn futex(&self, operation: i32, value: u32) {
        // SAFETY: the word outlives the call.
        _ = unsafe { gramine_call!(SYS_futex, self.state.as_ptr(), operation | FUTEX_PRIVATE_FLAG, value) };
    }
}

/// Lets `fork` copy the process at a moment when no other thread holds a lock or half a message.
///
/// A thread that waits to be alone keeps nobody out. Else it could block a helper for which the kernel waits.
pub mod gate {
    use super::*;

    /// How many threads are in the layer, or -1 while one is there alone.
    static INSIDE: AtomicI32 = AtomicI32::new(0);

    fn change(step: impl Fn(i32) -> Option<i32>) {
        while INSIDE.fetch_update(Acquire, Relaxed, &step).is_err() {
            let pause = timespec { tv_sec: 0, tv_nsec: 200_000 };
            // SAFETY: the time outlives the call.
            _ = unsafe { gramine_call!(SYS_nanosleep, &raw const pause) };
        }
    }

    pub fn enter() {
        change(|count| (count >= 0).then_some(count + 1));
    }

    pub fn leave() {
        INSIDE.fetch_sub(1, Release);
    }

    pub fn outside<R>(wait: impl FnOnce() -> R) -> R {
        leave();
        let result = wait();
        enter();
        result
    }

    pub fn alone<R>(work: impl FnOnce() -> R) -> R {
        leave();
        change(|count| (count == 0).then_some(-1));
        let result = work();
        INSIDE.store(1, Release);
        result
    }
}
