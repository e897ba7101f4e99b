//! Named pipes that lead into a job: from another job of its unit, or from the host.

use std::cell::Cell;
use std::path::PathBuf;
use std::rc::Rc;

use tee_enclave::{Fault, Kind, Stream};

use crate::Kernel;
use crate::inode::{Inode, Node};
use crate::queue::{End, Queue};
use crate::request::{Outcome, Stop};

/// All that the kernels of two jobs have in common.
#[derive(Clone)]
pub struct Pipe(Rc<Queue>);

impl Default for Pipe {
    fn default() -> Self {
        Self(Queue::named())
    }
}

impl Pipe {
    pub(crate) fn inode(&self) -> Rc<Inode> {
        Inode::new(Node::Pipe(self.0.clone()), 0o644)
    }

    /// The job at one end has ended. The other gets this fault if it waits in an open, now or later.
    pub fn forsake(&self, fault: Fault) {
        _ = self.0.forsaken.set(fault);
    }
}

/// One job's side of a stream.
#[derive(Clone)]
pub struct Side {
    pub stream: Stream,
    pub path: PathBuf,
    pub pipe: Pipe,
    pub writes: bool,
}

impl Side {
    fn misused(&self, how: &str) -> Fault {
        Fault::new(Kind::MisusedPipe, format!("it is a pipe(), and {how}")).at(&self.stream.path)
    }
}

/// Finds bytes that Linux would drop only because of when each job ran, which the host decides.
///
/// What a reader leaves because it stops early is no loss.
#[derive(Default)]
pub struct Losses {
    /// The reader has found the end, and has read nothing since.
    is_at_end: Cell<bool>,
    /// A reader has come since the pipe was last closed by all.
    has_reader: Cell<bool>,
    /// Bytes were dropped before a reader came.
    has_skipped: Cell<bool>,
    has_lost: Cell<bool>,
}

impl Losses {
    pub fn note_reader(&self) {
        self.has_reader.set(true);
        self.has_lost.update(|has_lost| has_lost || self.has_skipped.get());
    }

    pub fn note_read(&self) {
        self.is_at_end.set(false);
    }

    pub fn note_end(&self) {
        self.is_at_end.set(true);
    }

    /// The reader has left a writer, or bytes, behind.
    pub fn note_leaving(&self) {
        self.has_lost.update(|has_lost| has_lost || self.is_at_end.get());
    }

    pub fn note_last_close(&self, dropped: usize) {
        let had_reader = self.has_reader.take();
        if dropped > 0 {
            self.note_leaving();
            self.has_skipped.update(|has_skipped| has_skipped || !had_reader);
        }
    }
}

impl Kernel {
    /// Bytes flow one way only. The writer may be a public job, whose outputs are plain.
    pub(crate) fn check_direction(&self, queue: &Rc<Queue>, writes: bool) -> Outcome<()> {
        let how = if writes { "its reader opened it for writing" } else { "its writer tried to read it" };
        let wrong = self.streams.iter().find(|side| Rc::ptr_eq(&side.pipe.0, queue) && side.writes != writes);
        wrong.map_or(Ok(()), |side| Err(Stop::Fault(side.misused(how))))
    }

    /// For when the command has succeeded. After a failure, the jobs at their other ends are stopped instead.
    pub fn leave_streams(&self) -> tee_enclave::Result<()> {
        for side in &self.streams {
            let (own, found) = (&side.pipe.0, self.probe(self.absolute(&side.path)));
            let is_own =
                |inode: Rc<Inode>| matches!(&inode.node, Node::Pipe(queue) if Rc::ptr_eq(queue, own));
            if side.writes && !found.is_some_and(is_own) {
                return Err(side.stream.replaced());
            }
            let is_last = own.forsaken.get().is_some();
            if own.losses.has_lost.get() || is_last && own.losses.is_at_end.get() && !own.is_empty() {
                return Err(
                    side.misused("was written to before its reader came, or after it had found the end")
                );
            }
            side.pipe.forsake(side.stream.forsaken(!side.writes));
        }
        Ok(())
    }
}

/// Writes to a pipe for the host's writer, which may be some way ahead.
pub struct Inlet {
    pub pipe: Pipe,
    end: Option<End>,
    /// How many bytes have gone through `end`.
    poured: usize,
    /// The host's writer has closed its end.
    is_dry: bool,
    /// How many readers had come by the last end of the stream. These must find it before another writer comes.
    served: u64,
}

impl Inlet {
    pub fn new(pipe: Pipe) -> Self {
        Self { pipe, end: None, poured: 0, is_dry: false, served: 0 }
    }

    /// Closes its end, once the host's writer has and the reader has done. True if it did.
    pub fn close_if_done(&mut self) -> bool {
        let queue = &self.pipe.0;
        if self.is_dry {
            queue.recall(false);
        }
        let is_done = self.is_dry && (queue.is_empty() && !self.is_unmet() || self.is_left());
        if is_done {
            (self.end, self.poured, self.is_dry, self.served) = (None, 0, false, queue.count_ends(false).1);
        }
        is_done
    }

    /// In a plain run the writer would have been waiting for room when the reader left, and got `SIGPIPE`.
    pub fn is_broken(&self) -> bool {
        self.is_left() && self.poured >= self.pipe.0.capacity.get()
    }

    /// In a plain run the writer would still be waiting in its open.
    pub fn is_unmet(&self) -> bool {
        self.end.as_ref().is_some_and(|end| !end.has_met())
    }

    /// The reader has taken something, and closed its end.
    fn is_left(&self) -> bool {
        self.end.as_ref().is_some_and(|end| end.is_alone() && end.queue.length.get() < self.poured)
    }

    pub fn wants_more(&self) -> bool {
        let (open, ever) = self.pipe.0.count_ends(false);
        match self.end {
            Some(_) => !self.is_dry && self.pipe.0.room() > 0,
            None => open == 0 || ever > self.served,
        }
    }

    /// The host's writer has opened the pipe, and perhaps written these and closed it.
    pub fn pour(&mut self, bytes: &[u8], has_closed: bool) {
        let queue = &self.pipe.0;
        self.end.get_or_insert_with(|| queue.end(true));
        if !bytes.is_empty() {
            queue.push(bytes, Vec::new());
        }
        (self.poured, self.is_dry) = (self.poured + bytes.len(), has_closed);
    }
}
