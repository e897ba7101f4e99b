//! This process's connections to the kernel. A thread has one to itself for the length of a call.

use alloc::vec::Vec;
use core::mem::ManuallyDrop;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicU32, AtomicU64};

use libc::*;

use crate::sync::{Lock, gate};
use crate::sys::{self, Descriptor, gramine_call};
use crate::threads::Thread;
use crate::wire::{Broken, Message, SOCKET, call, hint, role};
use crate::{helper, loans, processes, signals};

/// In nanoseconds. Gramine tells a thread only once that `exec` must end it, and one that is about to sleep
/// misses that until its call returns.
const LONGEST_SLEEP: i64 = 900_000_000;

/// It is 0 in the runner, whose threads each have a number.
pub static PID: AtomicU32 = AtomicU32::new(0);
/// Counts this process's programs, so that the kernel can tell the connections that `exec` closes.
pub static IMAGE: AtomicU64 = AtomicU64::new(0);
/// Counts the kernel's answers. While it stands, each descriptor names the same file.
pub static ANSWERS: AtomicU64 = AtomicU64::new(0);

/// Each connection's descriptor, and whether a thread is using it.
static POOL: Lock<Vec<(u64, bool)>> = Lock::new(Vec::new());
/// The connection on which the answer to a `RENEW` is still to be read, and the pipe's descriptor.
static RENEWING: Lock<Option<(u64, u64)>> = Lock::new(None);

/// The job is over, or the host cut the connection. In that case the kernel fails the job.
pub fn or_end<T>(result: Result<T, Broken>) -> T {
    result.unwrap_or_else(|Broken| processes::abort())
}

pub fn exchange(connection: &mut Descriptor, request: &Message) -> Message {
    or_end(request.send(connection));
    receive_promptly(connection)
}

/// Keeps `fork` out meanwhile.
fn receive_promptly(connection: &mut Descriptor) -> Message {
    while !is_readable(connection, LONGEST_SLEEP, !0) {}
    or_end(Message::receive(connection))
}

pub fn connect(pid: u32, image: u64, role: u64) -> Descriptor {
    // On SGX each handshake takes a thread slot for a moment.
    static ONE_AT_A_TIME: Lock<()> = Lock::new(());
    ONE_AT_A_TIME.with(|()| greet(pid, image, role))
}

fn greet(pid: u32, image: u64, role: u64) -> Descriptor {
    let address = [&(AF_UNIX as u16).to_le_bytes()[..], b"\0", SOCKET].concat();
    // SAFETY: the address outlives the call.
    let connected = unsafe {
        gramine_call!(SYS_socket, AF_UNIX, SOCK_STREAM).and_then(Descriptor::raised).and_then(|socket| {
            gramine_call!(SYS_connect, socket.0, address.as_ptr(), address.len()).map(|_| socket)
        })
    };
    let mut connection = or_end(connected.map_err(|_| Broken));
    exchange(&mut connection, &Message { pid, ..Message::new(call::HELLO, &[image, role]) });
    connection
}

/// Makes this the only connection. Any others are a parent's, and are closed unused.
pub fn adopt(connection: Descriptor) {
    connection.keep_on_exec(false);
    RENEWING.with(Option::take);
    let inherited =
        POOL.with(|pool| core::mem::replace(pool, [(ManuallyDrop::new(connection).0, false)].into()));
    inherited.into_iter().for_each(|(number, _)| drop(Descriptor(number)));
}

pub fn with_connection<R>(work: impl FnOnce(&mut Descriptor) -> R) -> R {
    let mut connection = take_connection();
    let result = work(&mut connection);
    release(connection.0);
    result
}

fn take_connection() -> ManuallyDrop<Descriptor> {
    collect_renewal();
    let idle = POOL.with(|pool| {
        let (number, is_busy) = pool.iter_mut().find(|(_, is_busy)| !is_busy)?;
        *is_busy = true;
        Some(Descriptor(*number))
    });
    ManuallyDrop::new(idle.unwrap_or_else(|| {
        let pid = PID.load(Relaxed);
        let new = connect(pid, IMAGE.load(Relaxed), if pid == 0 { role::COMMON } else { role::CALLS });
        POOL.with(|pool| pool.push((new.0, true)));
        new
    }))
}

fn release(connection: u64) {
    POOL.with(|pool| pool.iter_mut().filter(|entry| entry.0 == connection).for_each(|entry| entry.1 = false));
}

/// Its answer is read before this process's next call.
pub fn post_renewal(mut request: Message) {
    let mut connection = take_connection();
    request.pid = PID.load(Relaxed);
    or_end(request.send(&mut *connection));
    finish_renewal(RENEWING.with(|earlier| earlier.replace((connection.0, request.words[0]))));
}

pub fn collect_renewal() {
    finish_renewal(RENEWING.with(Option::take));
}

fn finish_renewal(renewing: Option<(u64, u64)>) {
    let Some((connection, pipe)) = renewing else { return };
    let answer = receive_promptly(&mut ManuallyDrop::new(Descriptor(connection)));
    loans::accept(pipe, true, &answer);
    release(connection);
}

pub fn pid(thread: &Thread) -> u32 {
    thread.borrowed.as_ref().map(|child| child.pid).or(thread.shell).unwrap_or(PID.load(Relaxed))
}

/// The answer, unless it is an error.
pub fn ask(thread: &Thread, request: Message) -> sys::Result<Message> {
    with_connection(|connection| ask_on(connection, thread, request))
}

pub fn ask_on(connection: &mut Descriptor, thread: &Thread, mut request: Message) -> sys::Result<Message> {
    request.pid = pid(thread);
    or_end(request.send(connection));
    if is_prompt(request.call) {
        await_message(connection);
    } else if !await_answer(connection, thread) {
        or_end(Message::new(call::CANCEL, &[]).send(connection));
        await_message(connection);
    }
    let answer = or_end(Message::receive(connection));
    ANSWERS.fetch_add(1, Relaxed);
    if answer.hints(hint::START_HELPER) {
        helper::start();
    }
    sys::checked(answer.result()).map(|_| answer)
}

/// No signal can end these calls, so waiting for them needs no short timer. They are most of what tools ask.
#[rustfmt::skip]
fn is_prompt(call: i64) -> bool {
    [
        SYS_stat, SYS_lstat, SYS_fstat, SYS_newfstatat, SYS_statx, SYS_access, SYS_readlink, SYS_getdents64,
        SYS_lseek, SYS_ioctl, SYS_close, call::MAP, call::DOUBTFUL_FAULT,
    ]
    .contains(&call)
}

/// False if a signal came first.
fn await_answer(connection: &Descriptor, thread: &Thread) -> bool {
    let mask = signals::mask_while_waiting(thread);
    // Gramine's `ppoll` does not wake for a signal that was pending before it, but does deliver it at the end.
    let mut slice = 2_000_000;
    while thread.caught.load(Relaxed) == 0 {
        if gate::outside(|| is_readable(connection, slice, mask)) {
            return true;
        }
        // Later slices matter only for a signal that falls between two, and each end of one takes a core.
        slice = (slice * 20).min(200_000_000);
    }
    false
}

pub fn await_message(connection: &Descriptor) {
    while !gate::outside(|| is_readable(connection, LONGEST_SLEEP, !0)) {}
}

fn is_readable(connection: &Descriptor, nanoseconds: i64, mask: u64) -> bool {
    let mut wanted = pollfd { fd: connection.0 as i32, events: POLLIN, revents: 0 };
    let mut limit = timespec { tv_sec: 0, tv_nsec: nanoseconds };
    // SAFETY: all three outlive the call.
    let ready = unsafe { gramine_call!(SYS_ppoll, &raw mut wanted, 1, &raw mut limit, &raw const mask, 8) };
    !matches!(ready, Ok(0) | Err(sys::Errno(EINTR)))
}
