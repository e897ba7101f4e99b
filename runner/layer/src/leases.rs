//! Files that this process reads or writes by itself, until the kernel takes them back.
//!
//! A lease never reports an error to the tool. It lets the call go to the kernel, which takes the lease
//! back, learns of the error, and fails the job.

use alloc::boxed::Box;
use alloc::vec::Vec;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use libc::*;
use tee_format::{Error, Result};

use crate::store::{Source, Store};
use crate::sync::Lock;
use crate::sys::Descriptor;
use crate::threads::Thread;
use crate::wire::{CURRENT, Message};

/// One group of a sealed file's blocks, which takes one call to the host.
const WINDOW: usize = 384 << 10;
const LEAST_AHEAD: usize = 8 << 10;
const VACANT: u64 = u64::MAX;

struct Slot {
    descriptor: AtomicU64,
    lease: Lock<Option<Box<Lease>>>,
}

static SLOTS: [Slot; 32] =
    [const { Slot { descriptor: AtomicU64::new(VACANT), lease: Lock::new(None) } }; 32];

pub struct Lease {
    store: Store<Descriptor>,
    offset: u64,
    flags: i32,
    /// Bytes from `start` on, read ahead or not yet written.
    window: Vec<u8>,
    start: u64,
    is_unwritten: bool,
    has_changed: bool,
    failure: Option<Error>,
}

fn slot(descriptor: u64) -> Option<&'static Slot> {
    SLOTS.iter().find(|slot| slot.descriptor.load(Relaxed) == descriptor)
}

pub fn using<R>(thread: &Thread, descriptor: u64, work: impl FnOnce(&mut Lease) -> Option<R>) -> Option<R> {
    let descriptor = u64::from(descriptor as u32);
    let slot = slot(descriptor).filter(|_| thread.borrowed.is_none())?;
    slot.lease.with(|lease| {
        let is_same = slot.descriptor.load(Relaxed) == descriptor;
        work(lease.as_mut().filter(|lease| is_same && lease.failure.is_none())?)
    })
}

pub fn grant(request: &mut Message) -> Option<()> {
    let [descriptor, offset, flags, ..] = request.words;
    let (source, flags, slot) = (Source::take_from(request)?, flags as i32, slot(VACANT)?);
    let access = if flags & O_ACCMODE == O_RDONLY { O_RDONLY } else { O_RDWR };
    let store = Store::open(Descriptor::open(&source.location, access).ok()?, source.proof).ok()?;
    let (window, failure) = (Vec::new(), None);
    let lease =
        Lease { store, offset, flags, window, start: 0, is_unwritten: false, has_changed: false, failure };
    slot.lease.with(|place| {
        *place = Some(Box::new(lease));
        slot.descriptor.store(descriptor, Relaxed);
    });
    Some(())
}

fn vacate(slot: &Slot) -> Option<Box<Lease>> {
    slot.lease.with(|lease| {
        slot.descriptor.store(VACANT, Relaxed);
        lease.take()
    })
}

pub fn recall(descriptor: u64) -> Message {
    let ended = slot(descriptor).and_then(vacate).map_or(Err(Error::Broken), |lease| lease.end());
    ended.unwrap_or_else(|error| match error {
        Error::Os(errno) => Message::answer(-i64::from(errno)),
        _ => Message::answer(-i64::from(EBADMSG)),
    })
}

/// After `fork`, the leases are the parent's.
pub fn forget_all() {
    SLOTS.iter().for_each(|slot| drop(vacate(slot)));
}

impl Lease {
    fn window_end(&self) -> u64 {
        self.start + self.window.len() as u64
    }

    fn size(&self) -> u64 {
        self.store.size().max(if self.is_unwritten { self.window_end() } else { 0 })
    }

    fn noting<T>(&mut self, result: Result<T>) -> Option<T> {
        result.map_err(|error| self.failure = Some(error)).ok()
    }

    pub fn read(&mut self, bytes: &mut [u8], offset: u64) -> Option<usize> {
        if self.flags & O_ACCMODE == O_WRONLY {
            return None;
        }
        let written = self.write_out();
        self.noting(written)?;
        let count = self.read_at(bytes, if offset == CURRENT { self.offset } else { offset }).ok()?;
        if offset == CURRENT {
            self.offset += count as u64;
        }
        Some(count)
    }

    fn read_at(&mut self, bytes: &mut [u8], offset: u64) -> Result<usize> {
        let kept = offset.checked_sub(self.start).and_then(|skip| self.window.get(skip as usize..));
        let is_sequential = kept.is_some();
        let done = copy(kept.unwrap_or_default(), bytes);
        let (rest, offset) = (&mut bytes[done..], offset + done as u64);
        if rest.is_empty() || offset >= self.store.size() {
            return Ok(done);
        }
        let ahead =
            if is_sequential { (self.window.len() * 4).clamp(LEAST_AHEAD, WINDOW) } else { LEAST_AHEAD };
        if rest.len() >= ahead.min(WINDOW / 3) && rest.len() > LEAST_AHEAD * 8 {
            return Ok(done + self.store.read_at(rest, offset)?);
        }
        self.start = offset;
        self.window.resize(ahead.max(rest.len()), 0);
        let count = self.store.read_at(&mut self.window, offset);
        self.window.truncate(*count.as_ref().unwrap_or(&0));
        count.map(|_| done + copy(&self.window, rest))
    }

    pub fn write(&mut self, parts: &[&[u8]], offset: u64) -> Option<usize> {
        if self.flags & O_ACCMODE == O_RDONLY || parts.is_empty() {
            return None;
        }
        let start = match offset {
            _ if self.flags & O_APPEND != 0 => self.size(),
            CURRENT => self.offset,
            _ => offset,
        };
        let mut end = start;
        for part in parts {
            let written = self.write_at(part, end);
            self.noting(written)?;
            end += part.len() as u64;
        }
        if offset == CURRENT {
            self.offset = end;
        }
        Some((end - start) as usize)
    }

    fn write_at(&mut self, bytes: &[u8], offset: u64) -> Result<()> {
        self.has_changed = true;
        if !self.is_unwritten || offset != self.window_end() || self.window.len() + bytes.len() > WINDOW {
            self.write_out()?;
            self.window.clear();
            self.start = offset;
        }
        if bytes.len() > WINDOW / 2 && self.window.is_empty() {
            return self.store.writable()?.write_at(bytes, offset);
        }
        self.window.extend_from_slice(bytes);
        self.is_unwritten = true;
        Ok(())
    }

    fn write_out(&mut self) -> Result<()> {
        if core::mem::take(&mut self.is_unwritten) {
            self.store.writable()?.write_at(&self.window, self.start)?;
        }
        Ok(())
    }

    pub fn seek(&mut self, distance: i64, whence: i32) -> Option<u64> {
        let from = match whence {
            SEEK_SET => 0,
            SEEK_CUR => self.offset,
            SEEK_END => self.size(),
            _ => return None,
        };
        self.offset = u64::try_from((from as i64).checked_add(distance)?).ok()?;
        Some(self.offset)
    }

    fn end(mut self) -> Result<Message> {
        self.failure.take().map_or(Ok(()), Err)?;
        self.write_out()?;
        let answer = Message::new(0, &[0, self.has_changed.into(), self.offset, self.store.size()]);
        if !self.has_changed {
            return Ok(answer);
        }
        let file = self.store.writable()?;
        file.flush()?;
        Ok(answer.with(0, file.identity()))
    }
}

fn copy(from: &[u8], to: &mut [u8]) -> usize {
    let count = from.len().min(to.len());
    to[..count].copy_from_slice(&from[..count]);
    count
}
