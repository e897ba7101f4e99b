//! Lets a process make many small reads or writes of a pipe for one call to the kernel.
//!
//! A reader is lent a copy of the next bytes, which stay in the pipe, and a writer is lent room. The loan
//! comes back with the holder's next call. Any other call whose result could depend on it recalls it or waits
//! for it, so a pipe holds and shows exactly what it would without loans.

use std::cell::{Cell, RefCell};
use std::ops::RangeInclusive;
use std::rc::Rc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use tee_layer::wire::{CHUNK, Loan, Message, call};

use crate::Kernel;
use crate::description::Description;
use crate::helpers::{Helper, Line};
use crate::inode::Node;
use crate::processes::{Process, Stage};
use crate::queue::{End, PIPE_SIZE, Queue};
use crate::request::{OrErrno, Outcome, Request, Stop, done};

/// How long a loan may keep the other end waiting, for each `PIPE_SIZE` of it.
const TERM: Duration = Duration::from_millis(20);
/// A first loan takes so many calls. That doubles with each setback: a recall that cost more than it saved.
const EARNING_CALLS: u32 = 32;
/// So many loans that came back by themselves make up for a whole term's wait.
const PAYING_LOANS: u32 = 64;
/// So many calls under one loan make up for a recall that kept nobody waiting.
const PAYING_CALLS: usize = 3;
const MOST_SETBACKS: u32 = 7;

static LATEST: AtomicU64 = AtomicU64::new(0);

pub fn latest_serial() -> u64 {
    LATEST.load(Relaxed)
}

struct Outstanding {
    serial: u64,
    holder: Rc<Line>,
    descriptor: i32,
    size: usize,
    /// Of the call that it came with.
    call_size: usize,
    due: Instant,
    /// Its holder has begun to wait for something, and may not bring it back soon.
    is_idle: bool,
}

/// Of the readers of one pipe, or of its writers.
#[derive(Default)]
pub struct Credit {
    loan: RefCell<Option<Outstanding>>,
    /// Both since the last setback.
    calls: Cell<u32>,
    repaid: Cell<u32>,
    setbacks: Cell<u32>,
}

impl Credit {
    fn is_earned(&self) -> bool {
        self.calls.get() >= EARNING_CALLS << self.setbacks.get()
    }

    fn set_back(&self) {
        let has_paid = self.repaid.take() >= PAYING_LOANS;
        self.setbacks.update(|count| if has_paid { 0 } else { (count + 1).min(MOST_SETBACKS) });
        self.calls.set(0);
    }
}

impl Queue {
    fn credit(&self, writes: bool) -> &Credit {
        &self.credits[usize::from(writes)]
    }

    /// If the holder does not answer, its line is cut, and that fails its job.
    pub fn recall(&self, writes: bool) {
        let Some(loan) = self.credit(writes).loan.take() else { return };
        let answer =
            loan.holder.ask(&Message::new(call::RECALL_LOAN, &[loan.descriptor as u64, loan.serial]));
        let used = self.settle(writes, &loan, answer.as_ref().ok().and_then(Loan::within));
        if used < PAYING_CALLS * loan.call_size || Instant::now() >= loan.due {
            self.credit(writes).set_back();
        }
    }

    pub fn recall_both(&self) {
        self.recall(false);
        self.recall(true);
    }

    /// Call this first in a read or write, which may have brought the loan.
    pub fn take_back(&self, writes: bool, request: &Request) {
        let brought = Loan::within(&request.message);
        let is_brought =
            |loan: &mut Outstanding| brought.as_ref().is_some_and(|one| one.serial == loan.serial);
        let loan = self.credit(writes).loan.borrow_mut().take_if(is_brought);
        let Some(loan) = loan else { return self.recall(writes) };
        let is_used = self.settle(writes, &loan, brought) > 0;
        self.credit(writes).repaid.update(|count| count.saturating_add(is_used.into()));
    }

    /// Gives the number of bytes that were read or written under it.
    fn settle(&self, writes: bool, loan: &Outstanding, back: Option<Loan>) -> usize {
        let is_sound = |back: &Loan| {
            back.serial == loan.serial
                && back.count <= loan.size
                && (!writes || back.bytes.len() == back.count)
        };
        let Some(Loan { count, bytes, .. }) = back.filter(is_sound) else {
            loan.holder.cut();
            return 0;
        };
        match count {
            0 => {}
            _ if writes => self.push(bytes, Vec::new()),
            _ => drop(self.consume(count)),
        }
        count
    }

    /// For a call that wants `most` bytes, or room for them, and could go on with `least`. The other end's
    /// loan may hide some.
    pub fn await_other_end(
        &self,
        writes: bool,
        request: &mut Request,
        [least, most]: [usize; 2],
        may_block: bool,
    ) -> Outcome<()> {
        request.deadline = None;
        let known = if writes { self.room() } else { self.length.get() };
        let loan =
            self.credit(!writes).loan.borrow().as_ref().map(|loan| (loan.serial, loan.due, loan.is_idle));
        let Some((serial, due, is_idle)) = loan else { return Ok(()) };
        // What is done under a loan that is younger than the call may as well come after it.
        if known >= if serial > request.latest_loan { least } else { most } {
            return Ok(());
        }
        if may_block && !is_idle && !request.is_cancelled && Instant::now() < due {
            request.deadline = Some(due);
            return Err(Stop::Wait);
        }
        self.recall(!writes);
        Ok(())
    }
}

impl Process {
    /// The pipe and the direction of what it has been lent through this descriptor.
    fn loan_on(&self, descriptor: i32) -> Option<(&Queue, bool)> {
        let Helper::Ready(line) = &self.helper else { return None };
        let description = &self.descriptors.get(&descriptor)?.description;
        let (Node::Pipe(queue), writes) = (&description.inode.node, description.writes()) else {
            return None;
        };
        Rc::ptr_eq(&queue.credit(writes).loan.borrow().as_ref()?.holder, line).then_some((queue, writes))
    }

    fn loans(&self) -> impl Iterator<Item = (&Queue, bool)> {
        self.descriptors.keys().filter_map(|&descriptor| self.loan_on(descriptor))
    }

    /// Call this before a descriptor goes.
    pub fn recall_loan(&self, descriptor: i32) {
        self.loan_on(descriptor).into_iter().for_each(|(queue, writes)| queue.recall(writes));
    }

    pub fn recall_loans(&self) {
        self.loans().for_each(|(queue, writes)| queue.recall(writes));
    }

    /// It may be waiting for an answer to what it has just written.
    pub fn note_waiting(&self) {
        for (queue, writes) in self.loans() {
            queue.credit(writes).loan.borrow_mut().iter_mut().for_each(|loan| loan.is_idle = true);
        }
    }
}

impl Kernel {
    /// Adds a loan to the answer of a read of `count` bytes, if the caller has earned one.
    pub(crate) fn lend_bytes(
        &mut self,
        request: &Request,
        queue: &Queue,
        count: usize,
        answer: Message,
    ) -> Message {
        // With half of the pipe each, both ends can work at once.
        let size = (queue.capacity.get() / 2).min(CHUNK).saturating_sub(count).min(queue.length.get());
        self.lend(request, false, count.max(1)..=size, answer)
    }

    /// Answers a write that is complete. `was_empty` is of the pipe before this try.
    pub(crate) fn lend_room(&mut self, request: &mut Request, end: &End, was_empty: bool) -> Outcome {
        let (queue, count) = (&end.queue, request.written);
        let is_worthwhile = queue.credit(true).is_earned() && count <= queue.capacity.get();
        if is_worthwhile
            && was_empty
            && !queue.is_empty()
            && !std::mem::replace(&mut request.has_yielded, true)
        {
            // A reader may be waiting, and will leave more room to lend.
            // Only a first hold is sure to be tried again.
            return Err(Stop::Hold);
        }
        let size = if end.is_alone() { 0 } else { queue.room().min(CHUNK) };
        Ok(self.lend(request, true, count.max(1)..=size, done(count)?))
    }

    /// The caller has sent what it wrote under its loan, and goes on without waiting for the next.
    pub(crate) fn renew(&mut self, request: &mut Request) -> Outcome {
        let description = self.description(request)?;
        let output = description.output.borrow();
        let end = output.as_ref().or_errno(libc::EBADF)?;
        let was_empty = end.queue.is_empty();
        end.queue.take_back(true, request);
        self.lend_room(request, end, was_empty)
    }

    /// Its helper cannot answer while it is being copied. And what the command leaves behind must be heard
    /// from, or it is taken for idle.
    fn may_borrow(&self, pid: u32) -> bool {
        let is_unborn = |child: &Process| {
            child.parent == pid && matches!(child.stage, Stage::Announced | Stage::Starting)
        };
        self.is_alive(self.first) && !self.processes.values().any(is_unborn)
    }

    /// `useful` runs from the size of this call to that of the loan, and may be empty.
    fn lend(
        &mut self,
        request: &Request,
        writes: bool,
        useful: RangeInclusive<usize>,
        answer: Message,
    ) -> Message {
        let (pid, descriptor, size) = (request.pid, request.int(0), *useful.end());
        // Another thread may have put something else under this number.
        let is_same =
            |found: &Rc<Description>| request.held.as_ref().is_some_and(|held| Rc::ptr_eq(held, found));
        let Some(description) = self.any_description(pid, descriptor).ok().filter(is_same) else {
            return answer;
        };
        let Node::Pipe(queue) = &description.inode.node else { return answer };
        let (credit, goes_both_ways) = (queue.credit(writes), description.reads() && description.writes());
        credit.calls.update(|calls| calls.saturating_add(1));
        if goes_both_ways || useful.is_empty() || !credit.is_earned() || !self.may_borrow(pid) {
            return answer;
        }
        let mut hints = 0;
        self.has_helper(pid, &mut hints);
        let Helper::Ready(holder) = &self.process(pid).helper else { return answer.hinting(hints) };
        let term = TERM * size.div_ceil(PIPE_SIZE) as u32;
        let (serial, due) = (LATEST.fetch_add(1, Relaxed) + 1, Instant::now() + term);
        let (holder, call_size) = (holder.clone(), *useful.start());
        credit.loan.replace(Some(Outstanding {
            serial,
            holder,
            descriptor,
            size,
            call_size,
            due,
            is_idle: false,
        }));
        let bytes = if writes { Vec::new() } else { queue.peek(size) };
        Loan { serial, count: size, bytes: &bytes }.put_in(answer)
    }
}
