//! The bytes of a pipe, or the room in one, that the kernel has lent to this process.
//!
//! A loan arrives in an answer, but is recalled through the helper, so either may come first. Serial numbers
//! only grow, and settle that.

use alloc::borrow::ToOwned;
use alloc::collections::BTreeMap;
use alloc::vec::Vec;

use crate::link;
use crate::sync::Lock;
use crate::wire::{Loan, Message, call};

/// A writer that has this much, and half of its loan, sends it on. It works while the kernel and the reader do.
const BATCH: usize = 32 << 10;

/// The latest loan of each descriptor.
static HELD: Lock<BTreeMap<u32, Held>> = Lock::new(BTreeMap::new());

#[derive(Default)]
struct Held {
    serial: u64,
    writes: bool,
    /// Once it has been sent back it stays as it is, since the kernel may still recall it.
    is_open: bool,
    size: usize,
    used: usize,
    bytes: Vec<u8>,
}

impl Held {
    fn give_back(&mut self, message: Message) -> Message {
        self.is_open = false;
        let bytes = if self.writes { &self.bytes[..] } else { &[] };
        Loan { serial: self.serial, count: self.used, bytes }.put_in(message)
    }
}

/// Calls `work` if the descriptor's loan covers all of `count`.
fn using<R>(descriptor: u64, writes: bool, count: usize, work: impl FnOnce(&mut Held) -> R) -> Option<R> {
    HELD.with(|all| {
        let held = all.get_mut(&(descriptor as u32)).filter(|held| held.is_open && held.writes == writes)?;
        (1..=held.size - held.used).contains(&count).then(|| {
            held.used += count;
            work(held)
        })
    })
}

/// All or nothing, since a short read could show where a loan ends.
pub fn read(descriptor: u64, room: &mut [u8]) -> bool {
    let count = room.len();
    using(descriptor, false, count, |held| room.copy_from_slice(&held.bytes[held.used - count..held.used]))
        .is_some()
}

pub fn write(descriptor: u64, parts: &[&[u8]]) -> bool {
    link::collect_renewal();
    let renewal = using(descriptor, true, parts.iter().map(|part| part.len()).sum(), |held| {
        parts.iter().for_each(|part| held.bytes.extend_from_slice(part));
        (held.used >= BATCH.max(held.size / 2))
            .then(|| held.give_back(Message::new(call::RENEW, &[descriptor])))
    });
    renewal.map(|request| request.map(link::post_renewal)).is_some()
}

/// Adds the descriptor's loan to a read or write that goes to the kernel.
pub fn send_back(descriptor: u64, request: Message) -> Message {
    HELD.with(|all| match all.get_mut(&(descriptor as u32)).filter(|held| held.is_open) {
        Some(held) => held.give_back(request),
        None => request,
    })
}

pub fn accept(descriptor: u64, writes: bool, answer: &Message) {
    let Some(Loan { serial, count: size, bytes: lent }) = Loan::within(answer) else { return };
    HELD.with(|all| {
        let held = all.entry(descriptor as u32).or_default();
        if held.serial < serial {
            let mut bytes = core::mem::take(&mut held.bytes);
            lent.clone_into(&mut bytes);
            *held = Held { serial, writes, is_open: true, size, used: 0, bytes };
        }
    });
}

pub fn recall(descriptor: u64, serial: u64) -> Message {
    HELD.with(|all| {
        let held = all.entry(descriptor as u32).or_default();
        if held.serial < serial {
            *held = Held { serial, ..Held::default() };
        }
        held.give_back(Message::answer(0))
    })
}

/// After `fork`, the loans are the parent's.
pub fn forget_all() {
    HELD.with(BTreeMap::clear);
}
