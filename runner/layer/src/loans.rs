//! The bytes of a pipe, or the room in one, that the kernel has lent to this process.
//!
//! A loan arrives in an answer, but is recalled through the helper, so either may come first. Serial numbers
//! only grow, and settle that.

use alloc::borrow::ToOwned;
use alloc::collections::BTreeMap;
use alloc::vec::Vec;

use crate::sync::Lock;
use crate::wire::{Loan, Message};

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

/// Gives `work` the loan's bytes and where it has got to, if the loan covers all of `count`.
fn using(descriptor: u64, writes: bool, count: usize, work: impl FnOnce(&mut Vec<u8>, usize)) -> bool {
    HELD.with(|all| {
        let covers = |held: &&mut Held| (1..=held.size - held.used).contains(&count);
        let held = all.get_mut(&(descriptor as u32)).filter(|held| held.is_open && held.writes == writes);
        let Some(held) = held.filter(covers) else { return false };
        work(&mut held.bytes, held.used);
        held.used += count;
        true
    })
}

/// All or nothing, since a short read could show where a loan ends.
pub fn read(descriptor: u64, room: &mut [u8]) -> bool {
    let count = room.len();
    using(descriptor, false, count, |bytes, start| room.copy_from_slice(&bytes[start..][..count]))
}

pub fn write(descriptor: u64, parts: &[&[u8]]) -> bool {
    let count = parts.iter().map(|part| part.len()).sum();
    using(descriptor, true, count, |bytes, _| parts.iter().for_each(|part| bytes.extend_from_slice(part)))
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
