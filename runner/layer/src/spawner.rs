//! Starts programs for all of the runner's jobs. Each begins as a copy of the spawner's process, so that is small.

use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::{Acquire, Release};

use libc::*;

use crate::entry::Registers;
use crate::processes::{Arguments, abort};
use crate::sync::gate;
use crate::sys::{self, Descriptor, gramine_call};
use crate::threads::{OWN_THREAD, Thread};
use crate::wire::{Message, call, failure, role};
use crate::{link, stacks};

/// Tells a new layer that it is the spawner.
pub const PID: u32 = 0;

const AWAITED: u32 = 0;
const COPIED: u32 = 1;
const FAILED: u32 = 2;
/// What has become of the spawner's own process.
static PROCESS: AtomicU32 = AtomicU32::new(AWAITED);

/// It is a thread of the runner, or else a process `apart`, which stays small however the runner grows.
///
/// The kernel must be listening, and must not have accepted a connection yet.
pub fn start_spawner(apart: bool) {
    extern "C" fn as_thread(_: &'static mut Thread) -> ! {
        serve(connect())
    }
    extern "C" fn as_process(_: &'static mut Thread) -> ! {
        PROCESS.store(if start_layer(PID, connect()).is_ok() { COPIED } else { FAILED }, Release);
        // SAFETY: the word is static.
        _ = unsafe { gramine_call!(SYS_futex, PROCESS.as_ptr(), FUTEX_WAKE | FUTEX_PRIVATE_FLAG, 1) };
        sys::rest()
    }
    // Without `CLONE_FILES`, its children inherit none of the kernel's sessions.
    let (clone, main) = ([OWN_THREAD, 0, 0, 0, 0], if apart { as_process } else { as_thread });
    if Thread::take(Registers::initial()).and_then(|thread| thread.start(clone, main)).is_err() {
        abort();
    }
}

/// Whether it has started. It has nothing that the runner learns later. The kernel must have greeted it.
pub fn await_spawners_process() -> bool {
    while PROCESS.load(Acquire) == AWAITED {
        // SAFETY: the word is static.
        _ = unsafe { gramine_call!(SYS_futex, PROCESS.as_ptr(), FUTEX_WAIT | FUTEX_PRIVATE_FLAG, AWAITED) };
    }
    PROCESS.load(Acquire) == COPIED
}

pub fn run_apart(kernel: Descriptor) -> ! {
    kernel.keep_on_exec(false);
    gate::enter();
    serve(kernel)
}

fn connect() -> Descriptor {
    let all = !0u64;
    // SAFETY: the descriptors are this thread's own copies, and the mask outlives the call.
    unsafe {
        _ = gramine_call!(SYS_close_range, 0, u32::MAX, 0);
        _ = gramine_call!(SYS_rt_sigprocmask, SIG_SETMASK, &raw const all, 0, 8);
    }
    gate::enter();
    link::connect(PID, 0, role::COMMON)
}

fn serve(mut kernel: Descriptor) -> ! {
    loop {
        link::or_end(Message::new(call::NEXT_SPAWN, &[]).send(&mut kernel));
        let (pid, image) = await_order(&mut kernel);
        if start_layer(pid, link::connect(pid, image, role::CALLS)).is_err() {
            link::exchange(&mut kernel, &Message { pid, ..Message::new(call::FAIL, &[failure::NO_PROCESS]) });
        }
    }
}

/// The number and the image of the next process.
pub fn await_order(kernel: &mut Descriptor) -> (u32, u64) {
    link::await_message(kernel);
    let [pid, _, image, ..] = link::or_end(Message::receive(kernel)).words;
    (pid as u32, image)
}

fn start_layer(pid: u32, connection: Descriptor) -> sys::Result {
    let arguments = Arguments::new(pid, &connection);
    // SAFETY: the child only starts the layer.
    match unsafe { sys::copy_process(&[]) } {
        Ok(0) => {
            stacks::ask_for_small();
            arguments.start_layer()
        }
        copied => copied,
    }
}
