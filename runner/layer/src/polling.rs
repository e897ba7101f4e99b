//! Waiting for descriptors. The kernel knows only `poll` and `epoll_wait`, with a limit in nanoseconds.
#![allow(non_upper_case_globals)]

use alloc::vec::Vec;

use libc::*;

use crate::memory::Address;
use crate::sys::{self, Errno, Result};
use crate::threads::Thread;
use crate::wire::Message;
use crate::{forwarding, link};

const FOREVER: u64 = u64::MAX;
const BILLION: u64 = 1_000_000_000;

fn from_milliseconds(limit: u64) -> u64 {
    u64::try_from(limit as i32).map_or(FOREVER, |limit| limit * 1_000_000)
}

/// Reads a `timespec` or a `timeval`, whose second field counts in `unit` nanoseconds.
fn from_pair(address: u64, unit: u64) -> Result {
    match Address(address).optional::<[i64; 2]>() {
        None => Ok(FOREVER),
        Some([seconds, part]) if seconds >= 0 && part >= 0 => {
            Ok((seconds as u64).saturating_mul(BILLION).saturating_add((part as u64).saturating_mul(unit)))
        }
        Some(_) => Err(Errno(EINVAL)),
    }
}

fn checked_count(count: u64) -> Result<usize> {
    if u64::from(count as u32) > sys::descriptor_limit() {
        Err(Errno(EINVAL))
    } else {
        Ok(count as u32 as usize)
    }
}

pub fn poll(thread: &mut Thread, number: i64) -> Result {
    let arguments = thread.arguments();
    let [list, count, limit, mask, ..] = arguments;
    let limit = if number == SYS_poll { from_milliseconds(limit) } else { from_pair(limit, 1)? };
    thread.waiting_mask = Address(if number == SYS_ppoll { mask } else { 0 }).optional();
    let list = Address(list).bytes(checked_count(count)? * size_of::<pollfd>())?;
    forwarding::deliver(&link::ask(thread, Message::new(SYS_poll, &[limit]).with(0, list))?, arguments)
}

pub fn epoll(thread: &mut Thread, number: i64) -> Result {
    let arguments = thread.arguments();
    let [descriptor, _, most, limit, mask, _] = arguments;
    thread.waiting_mask = Address(if number == SYS_epoll_pwait { mask } else { 0 }).optional();
    let request = Message::new(SYS_epoll_wait, &[descriptor, most, from_milliseconds(limit)]);
    forwarding::deliver(&link::ask(thread, request)?, arguments)
}

pub fn select(thread: &mut Thread, number: i64) -> Result {
    /// For each of the three sets: what to ask for, and what puts a descriptor in it.
    const EVENTS: [(i16, i16); 3] =
        [(POLLIN, POLLIN | POLLHUP | POLLERR), (POLLOUT, POLLOUT | POLLERR), (POLLPRI, POLLPRI)];
    let [count, readable, writable, exceptional, limit, mask] = thread.arguments();
    let unit = if number == SYS_select { 1000 } else { 1 };
    if number == SYS_pselect6 {
        thread.waiting_mask = Address(mask).optional().and_then(|mask| Address(mask).optional());
    }
    let count = u64::try_from(count as i32).map_err(|_| Errno(EINVAL))?.min(sys::descriptor_limit()) as usize;
    let mut sets =
        [readable, writable, exceptional].map(|set| Address(set).room(count.div_ceil(8)).unwrap_or_default());

    let mut asked = Vec::new();
    let mut request = Message::new(SYS_poll, &[from_pair(limit, unit)?]);
    for (which, set) in sets.iter().enumerate() {
        for descriptor in (0..count.min(set.len() * 8)).filter(|at| set[at / 8] >> (at % 8) & 1 == 1) {
            asked.push((which, descriptor));
            request.blobs[0].extend((descriptor as u64 | (EVENTS[which].0 as u64) << 32).to_le_bytes());
        }
    }
    let answer = link::ask(thread, request)?;
    let happened =
        answer.blobs[0].as_chunks::<8>().0.iter().map(|entry| i16::from_le_bytes([entry[6], entry[7]]));
    if happened.clone().any(|events| events & POLLNVAL != 0) {
        return Err(Errno(EBADF));
    }
    sets.iter_mut().for_each(|set| set.fill(0));
    let mut ready = 0;
    for ((which, descriptor), events) in asked.into_iter().zip(happened) {
        if events & EVENTS[which].1 != 0 {
            sets[which][descriptor / 8] |= 1 << (descriptor % 8);
            ready += 1;
        }
    }
    let left = answer.words[2];
    Address(limit).write([left / BILLION, left % BILLION / unit]);
    Ok(ready)
}
