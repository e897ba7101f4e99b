//! The bytes in a pipe, or in one direction of a socket. They never leave the enclaves.

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::VecDeque;
use std::rc::Rc;

use libc::*;
use tee_enclave::Fault;

use crate::description::Description;
use crate::loans::Credit;
use crate::streams::Losses;

pub const PIPE_SIZE: usize = 64 << 10;
/// A pipe that has carried so much grows, so that its ends need the kernel less often.
const LONG_STREAM: usize = 16 << 20;
const GROWN_PIPE_SIZE: usize = 512 << 10;
pub const SOCKET_SIZE: usize = 208 << 10;

/// Descriptors in flight.
pub type Rights = Vec<Rc<Description>>;

struct Packet {
    bytes: VecDeque<u8>,
    rights: Rights,
}

#[derive(Default)]
pub struct Queue {
    packets: RefCell<VecDeque<Packet>>,
    pub length: Cell<usize>,
    pub capacity: Cell<usize>,
    /// How many more bytes make it grow. None if its capacity is settled.
    pub until_growth: Cell<Option<usize>>,
    /// Each write is read by itself.
    pub keeps_bounds: bool,
    /// It is a FIFO, whose opening waits for the other end.
    pub is_named: bool,
    /// How many ends are open, for reading and for writing.
    open: [Cell<usize>; 2],
    /// How many have ever been opened.
    opened: [Cell<u64>; 2],
    /// The job at one end has ended. This is the fault of an open that would wait for it.
    pub forsaken: OnceCell<Fault>,
    pub losses: Losses,
    /// For reading and for writing. While a loan is out, `length` may be behind what tools have done.
    pub credits: [Credit; 2],
    /// Counts what an edge-triggered `epoll` must hear of.
    pub changes: Cell<u64>,
}

pub struct End {
    pub queue: Rc<Queue>,
    writes: bool,
    /// How many opposite ends had come and gone before this one.
    missed: u64,
}

impl Queue {
    pub fn pipe() -> Rc<Self> {
        Rc::new(Self {
            capacity: PIPE_SIZE.into(),
            until_growth: Some(LONG_STREAM).into(),
            ..Self::default()
        })
    }

    pub fn named() -> Rc<Self> {
        Rc::new(Self { capacity: PIPE_SIZE.into(), is_named: true, ..Self::default() })
    }

    /// How many ends of this kind are open, and how many ever were.
    pub fn count_ends(&self, writes: bool) -> (usize, u64) {
        (self.open[usize::from(writes)].get(), self.opened[usize::from(writes)].get())
    }

    pub fn socket(keeps_bounds: bool) -> Rc<Self> {
        Rc::new(Self { capacity: SOCKET_SIZE.into(), keeps_bounds, ..Self::default() })
    }

    pub fn end(self: &Rc<Self>, writes: bool) -> End {
        let (own, other) = (usize::from(writes), usize::from(!writes));
        self.open[own].update(|count| count + 1);
        self.opened[own].update(|count| count + 1);
        let missed = if self.is_named { self.opened[other].get() - self.open[other].get() as u64 } else { 0 };
        End { queue: self.clone(), writes, missed }
    }

    pub fn is_empty(&self) -> bool {
        self.packets.borrow().is_empty()
    }

    pub fn room(&self) -> usize {
        self.capacity.get().saturating_sub(self.length.get())
    }

    pub fn push(&self, bytes: &[u8], rights: Rights) {
        let mut packets = self.packets.borrow_mut();
        match packets
            .back_mut()
            .filter(|last| !self.keeps_bounds && rights.is_empty() && last.rights.is_empty())
        {
            Some(last) => last.bytes.extend(bytes),
            None => packets.push_back(Packet { bytes: bytes.to_vec().into(), rights }),
        }
        self.length.update(|length| length + bytes.len());
        match self.until_growth.take().map(|left| left.saturating_sub(bytes.len())) {
            Some(0) => self.capacity.set(GROWN_PIPE_SIZE),
            left => self.until_growth.set(left),
        }
        self.changes.update(|count| count + 1);
    }

    pub fn peek(&self, count: usize) -> Vec<u8> {
        let packets = self.packets.borrow();
        let (front, back) = packets.front().map(|first| first.bytes.as_slices()).unwrap_or_default();
        let front = &front[..front.len().min(count)];
        [front, &back[..back.len().min(count - front.len())]].concat()
    }

    /// Drops what `peek` showed. True if that cut a packet short.
    pub fn consume(&self, count: usize) -> (Rights, bool) {
        let mut packets = self.packets.borrow_mut();
        let Some(first) = packets.front_mut() else { return Default::default() };
        let gone = if self.keeps_bounds { first.bytes.len() } else { count };
        first.bytes.drain(..gone);
        let rights = std::mem::take(&mut first.rights);
        if first.bytes.is_empty() {
            packets.pop_front();
        }
        self.length.update(|length| length - gone);
        self.losses.note_read();
        self.changes.update(|count| count + 1);
        (rights, gone > count)
    }
}

impl End {
    pub fn is_alone(&self) -> bool {
        self.queue.open[usize::from(!self.writes)].get() == 0
    }

    /// Whether a reader is at the end of the stream. It is taken to have learnt so.
    pub fn finds_end(&self) -> bool {
        let is_at_end = self.queue.is_empty() && self.is_alone();
        if is_at_end {
            self.queue.losses.note_end();
        }
        is_at_end
    }

    /// Whether the other end has been open at some time since this one was.
    pub fn has_met(&self) -> bool {
        self.queue.opened[usize::from(!self.writes)].get() > self.missed
    }

    pub fn events(&self) -> i16 {
        let when = |condition: bool, events: i16| if condition { events } else { 0 };
        match self.writes {
            true => {
                when(self.queue.room() >= PIPE_BUF, POLLOUT | POLLWRNORM) | when(self.is_alone(), POLLERR)
            }
            false if self.has_met() && self.finds_end() => POLLHUP,
            false => {
                when(!self.queue.is_empty(), POLLIN | POLLRDNORM)
                    | when(self.is_alone() && self.has_met(), POLLHUP)
            }
        }
    }
}

impl Drop for End {
    fn drop(&mut self) {
        let queue = &self.queue;
        if !self.writes {
            // The writer's next write may have to fail.
            queue.recall(true);
        }
        queue.open[usize::from(self.writes)].update(|count| count - 1);
        queue.changes.update(|count| count + 1);
        if queue.open.iter().all(|count| count.get() == 0) {
            queue.losses.note_last_close(queue.length.take());
            drop(queue.packets.take());
        } else if queue.open[0].get() == 0 && !self.writes {
            queue.losses.note_leaving();
        }
    }
}
