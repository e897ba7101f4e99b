//! How processes start and end. The kernel hears of each step before Gramine does.

use alloc::boxed::Box;
use alloc::format;
use core::sync::atomic::Ordering::Relaxed;

use libc::*;

use crate::entry::{self, Registers};
use crate::memory::Address;
use crate::sync::Lock;
use crate::sys::{self, Descriptor, Errno, Result, gramine_call};
use crate::threads::{self, Thread};
use crate::wire::{Message, call, failure, hint, role};
use crate::{leases, link, loans, mappings, signals, stowing};

/// The one program that Gramine starts. The manifest lists it.
const LAYER: &core::ffi::CStr = c"/.tee/layer";

static SHARED_AT_FORK: Lock<Option<[u8; 32]>> = Lock::new(None);

/// A child of `vfork`. It runs on its parent's thread until it starts a program, so no memory is copied.
pub struct Borrowed {
    pub pid: u32,
    pub mask: u64,
    pub ignored: u64,
    parent: Registers,
}

/// Ends the process without a word, which fails the job unless that is over.
pub fn abort() -> ! {
    sys::exit(1)
}

pub fn fail(thread: &Thread, failure: u64) -> ! {
    _ = link::ask(thread, Message::new(call::FAIL, &[failure]));
    // The runner has the job's logs to keep, and perhaps other jobs.
    if thread.shell.is_some() { sys::rest() } else { abort() }
}

pub fn clone(thread: &mut Thread, [flags, stack, parent_tid, child_tid, tls, _]: [u64; 6]) -> Result {
    const FOR_GRAMINE: i32 = CLONE_CHILD_SETTID | CLONE_CHILD_CLEARTID | CLONE_SETTLS;
    const BORROWING: i32 = CLONE_VM | CLONE_VFORK;
    let flags = flags as i32 & !CSIGNAL;
    let borrows = flags & BORROWING == BORROWING;
    let known = FOR_GRAMINE | CLONE_PARENT_SETTID | if borrows { BORROWING } else { CLONE_VFORK };
    if flags & !known != 0 || thread.borrowed.is_some() {
        return Err(Errno(EINVAL));
    }
    let stowed = if borrows { Ok(None) } else { stowing::stow(thread, child_tid) };
    let stowed = stowed.unwrap_or_else(|_| fail(thread, failure::NO_PROCESS));
    let request = Message::new(call::FORK, &[(!borrows).into(), mappings::has_shared_memory().into()]);
    // Only a shell whose job has failed gets an error.
    let pid = link::ask(thread, request)?.words[0] as u32;
    let is_child = !borrows && fork(thread, pid, [(flags & FOR_GRAMINE) as u64, 0, 0, child_tid, tls]);
    if stowed.is_some_and(|stowed| stowed.restore(thread).is_err()) {
        fail(thread, failure::NO_PROCESS);
    }
    if flags & CLONE_PARENT_SETTID != 0 {
        Address(parent_tid).write(pid);
    }
    if borrows {
        let (parent, ignored) = (thread.registers, signals::ignored(thread));
        let mask = core::mem::replace(&mut thread.registers.frame.mask, !0);
        thread.borrowed = Some(Box::new(Borrowed { pid, mask, ignored, parent }));
    } else if !is_child {
        return Ok(pid.into());
    }
    if stack != 0 {
        thread.registers.frame.rsp = stack;
    }
    Ok(0)
}

/// True in the child. Its connection is made first, so the kernel would see it vanish at any moment.
fn fork(thread: &mut Thread, pid: u32, clone: [u64; 5]) -> bool {
    let connection = link::connect(pid, 0, role::CALLS);
    // SAFETY: the child gets a copy of everything, and no other thread is in the layer.
    match unsafe { sys::copy_process(&clone) } {
        Ok(0) => {}
        Ok(_) => return false,
        Err(_) => fail(thread, failure::NO_PROCESS),
    }
    entry::hook(thread);
    thread.caught.store(0, Relaxed);
    threads::forget_others(thread);
    leases::forget_all();
    loans::forget_all();
    crate::helper::forget();
    SHARED_AT_FORK.with(|state| *state = Some(mappings::shared_state()));
    begin(thread, pid, connection);
    true
}

pub fn begin(thread: &Thread, pid: u32, connection: Descriptor) -> Message {
    link::PID.store(pid, Relaxed);
    link::adopt(connection);
    let answer = link::ask(thread, Message::new(call::BEGIN, &[sys::own_pid()])).unwrap_or_else(|_| abort());
    link::IMAGE.store(answer.words[0], Relaxed);
    answer
}

pub fn exec(thread: &mut Thread, [folder, path, argv, environment, flags, _]: [u64; 6]) -> Result {
    if SHARED_AT_FORK.with(|state| state.is_some_and(|state| state != mappings::shared_state())) {
        fail(thread, failure::SHARED_MEMORY);
    }
    let request =
        Message::new(call::EXEC, &[folder, flags, *signals::mask(thread), signals::ignored(thread)])
            .with(0, Address(path).text()?)
            .with(1, Address(argv).strings()?)
            .with(2, Address(environment).strings()?);
    link::with_connection(|connection| {
        if !link::ask_on(connection, thread, request)?.hints(hint::SPAWNED) {
            let arguments = Arguments::new(link::pid(thread), connection);
            entry::unhook();
            arguments.start_layer();
        }
        Ok(())
    })?;
    Ok(return_to_parent(thread).unwrap_or_else(|| abort()))
}

/// What a new layer is told. The kernel gives it the rest.
pub struct Arguments(alloc::string::String);

impl Arguments {
    pub fn new(pid: u32, connection: &Descriptor) -> Self {
        connection.keep_on_exec(true);
        Self(format!("{pid} {}\0", connection.0))
    }

    pub fn text(&self) -> &[u8] {
        self.0.trim_end_matches('\0').as_bytes()
    }

    pub fn parse(text: &[u8]) -> Option<(u32, Descriptor)> {
        let (pid, connection) = str::from_utf8(text).ok()?.split_once(' ')?;
        Some((pid.parse().ok()?, Descriptor(connection.parse().ok()?)))
    }

    /// Allocates nothing, as the child of a process with other threads must not.
    pub fn start_layer(&self) -> ! {
        let argv = [LAYER.as_ptr() as u64, self.0.as_ptr() as u64, 0];
        // SAFETY: both lists end in a null pointer, and their strings in a NUL.
        _ = unsafe { gramine_call!(SYS_execve, LAYER.as_ptr(), argv.as_ptr(), argv[2..].as_ptr()) };
        abort()
    }
}

/// Returns only to the parent of a borrowed thread, as its `vfork`.
pub fn exit(thread: &mut Thread, status: u64) -> Result {
    _ = link::ask(thread, Message::new(call::EXIT, &[status]));
    Ok(return_to_parent(thread).unwrap_or_else(|| sys::exit(0)))
}

fn return_to_parent(thread: &mut Thread) -> Option<u64> {
    let child = thread.borrowed.take()?;
    thread.registers = child.parent;
    Some(child.pid.into())
}
