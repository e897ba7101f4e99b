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
use crate::{copying, link, stacks};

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
        start_layer(serve(connect()))
    }
    extern "C" fn as_process(_: &'static mut Thread) -> ! {
        let copied = copy(PID, connect()).map(|child| child.map(start_layer));
        PROCESS.store(if copied.is_ok() { COPIED } else { FAILED }, Release);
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

/// Returns in each new process, which is a layer already, and has loaded no program.
pub fn run_apart(kernel: Descriptor) -> Arguments {
    copying::keep_own_image();
    gate::enter();
    let child = serve(kernel);
    gate::leave();
    child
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

/// Returns in each new process.
fn serve(mut kernel: Descriptor) -> Arguments {
    loop {
        link::or_end(Message::new(call::NEXT_SPAWN, &[]).send(&mut kernel));
        let (pid, image) = await_order(&mut kernel);
        let failed = Message { pid, ..Message::new(call::FAIL, &[failure::NO_PROCESS]) };
        match copy(pid, link::connect(pid, image, role::CALLS)) {
            Ok(Some(child)) => return child,
            Ok(None) => {}
            Err(_) => drop(link::exchange(&mut kernel, &failed)),
        }
    }
}

/// The number and the image of the next process.
pub fn await_order(kernel: &mut Descriptor) -> (u32, u64) {
    link::await_message(kernel);
    let [pid, _, image, ..] = link::or_end(Message::receive(kernel)).words;
    (pid as u32, image)
}

/// Gives the arguments to the child, which keeps the connection.
fn copy(pid: u32, connection: Descriptor) -> sys::Result<Option<Arguments>> {
    let arguments = Arguments::new(pid, &connection);
    // SAFETY: a child of the runner only starts the layer, and the spawner's own process has one thread.
    let is_child = unsafe { sys::copy_process(&[]) }? == 0;
    Ok(is_child.then(|| core::mem::forget(connection)).and(Some(arguments)))
}

/// In a copy of the runner, whose memory no tool may have.
fn start_layer(arguments: Arguments) -> ! {
    stacks::ask_for_small();
    arguments.start_layer()
}
