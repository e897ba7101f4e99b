//! The runner's thread that starts programs for the whole job, since the runner is small to copy.

use libc::*;

use crate::entry::Registers;
use crate::link;
use crate::processes::{Arguments, abort};
use crate::sync::gate;
use crate::sys::{self, gramine_call};
use crate::threads::{OWN_THREAD, Thread};
use crate::wire::{Message, call, failure, role};

/// The kernel must be listening, and must not have accepted a connection yet.
pub fn start_spawner() {
    // Without `CLONE_FILES`, its children inherit none of the kernel's sessions.
    let started =
        Thread::take(Registers::initial()).and_then(|thread| thread.start([OWN_THREAD, 0, 0, 0, 0], main));
    if started.is_err() {
        abort();
    }
}

extern "C" fn main(_: &'static mut Thread) -> ! {
    let all = !0u64;
    // SAFETY: the descriptors are this thread's own copies, and the mask outlives the call.
    unsafe {
        _ = gramine_call!(SYS_close_range, 0, u32::MAX, 0);
        _ = gramine_call!(SYS_rt_sigprocmask, SIG_SETMASK, &raw const all, 0, 8);
    }
    gate::enter();
    let mut kernel = link::connect(0, 0, role::SPAWNER);
    loop {
        link::or_end(Message::new(call::NEXT_SPAWN, &[]).send(&mut kernel));
        link::await_message(&kernel);
        let [pid, _, image, ..] = link::or_end(Message::receive(&mut kernel)).words;
        let connection = link::connect(pid as u32, image, role::CALLS);
        let arguments = Arguments::new(pid as u32, &connection);
        // SAFETY: the child only starts the layer.
        match unsafe { sys::copy_process(&[]) } {
            Ok(0) => arguments.start_layer(),
            Ok(_) => {}
            Err(_) => drop(link::exchange(&mut kernel, &Message::new(call::FAIL, &[failure::NO_PROCESS]))),
        }
    }
}
