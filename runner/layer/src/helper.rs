//! A thread through which the kernel reaches this process's leases, loans and mappings at any time.
//!
//! It starts when the kernel first asks for it, so a process that moves little data has none.

use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicU64};

use libc::{CLONE_FILES, CLONE_SETTLS};

use crate::entry::Registers;
use crate::loader::NO_TLS;
use crate::memory::Address;
use crate::sync::gate;
use crate::sys::Descriptor;
use crate::threads::{OWN_THREAD, Thread};
use crate::wire::{Message, call, failure, role};
use crate::{leases, link, loans};

static IS_STARTED: AtomicBool = AtomicBool::new(false);
static CONNECTION: AtomicU64 = AtomicU64::new(0);

pub fn start() {
    if IS_STARTED.swap(true, Relaxed) {
        return;
    }
    let clone = [OWN_THREAD | (CLONE_FILES | CLONE_SETTLS) as u64, 0, 0, 0, NO_TLS.as_ptr() as u64];
    if Thread::take(Registers::initial()).and_then(|thread| thread.start(clone, main)).is_err() {
        let request =
            Message { pid: link::PID.load(Relaxed), ..Message::new(call::FAIL, &[failure::NO_THREAD]) };
        link::with_connection(|connection| link::exchange(connection, &request));
    }
}

/// After `fork`, the helper and its connection are the parent's.
pub fn forget() {
    IS_STARTED.store(false, Relaxed);
    if let inherited @ 1.. = CONNECTION.swap(0, Relaxed) {
        drop(Descriptor(inherited));
    }
}

extern "C" fn main(_: &'static mut Thread) -> ! {
    gate::enter();
    let mut kernel = link::connect(link::PID.load(Relaxed), link::IMAGE.load(Relaxed), role::HELPER);
    CONNECTION.store(kernel.0, Relaxed);
    loop {
        link::await_message(&kernel);
        let mut request = link::or_end(Message::receive(&mut kernel));
        let [first, second, ..] = request.words;
        let answer = match request.call {
            call::GRANT => Message::answer(leases::grant(&mut request).is_some().into()),
            call::RECALL => leases::recall(first),
            call::RECALL_LOAN => loans::recall(first, second),
            call::PULL => {
                Message::answer(0).with(0, Address(first).bytes(second as usize).unwrap_or_default())
            }
            _ => Message::answer(Address(first).put(&request.blobs[0]).map_or(-1, |()| 0)),
        };
        link::or_end(answer.send(&mut kernel));
    }
}
