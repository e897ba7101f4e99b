//! Under Occlum, copies an input into a tool's own pipe.
//!
//! Bash gives one input to many commands, and most of them never read it. So the tool is only shown the
//! bytes, and afterwards the shell looks whether they are all still in the pipe. If they are, the next
//! command finds the input untouched. If not, bash's position would depend on how the tool buffers and
//! seeks, so any further reader is refused.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use crate::error::{OrFail, Run};
use crate::io::{Input, PIPE_BLOCK, PipeEnd, Task};

/// No pipe holds this much, so a tool that was sent more is certainly reading.
const MAX_SHOWN: usize = 4 << 20;

pub struct Feed {
    input: Rc<Input>,
    pipe: RefCell<Option<PipeEnd>>,
    /// The shell's copy of the reading end. Without one, the tool counts as a reader from the start.
    witness: Option<PipeEnd>,
    /// The input's position, as far as this feed has moved it.
    position: Cell<u64>,
    /// Bytes in the pipe that lie beyond that position.
    shown: Cell<usize>,
    /// This feed has taken the input for good.
    owns_input: Cell<bool>,
}

impl Feed {
    pub fn new(input: Rc<Input>, pipe: PipeEnd, witness: Option<PipeEnd>) -> Self {
        let position = Cell::new(input.position());
        Self {
            input,
            pipe: RefCell::new(Some(pipe)),
            witness,
            position,
            shown: 0.into(),
            owns_input: false.into(),
        }
    }

    fn is_disturbed(&self) -> bool {
        self.input.position() != self.position.get() || self.input.has_lost_place() && !self.owns_input.get()
    }

    pub fn run(&self) -> Task<'_, ()> {
        Box::pin(async move {
            let Some(pipe) = self.pipe.take() else { return Ok(()) };
            loop {
                if !self.is_disturbed() && (self.witness.is_none() || self.shown.get() > MAX_SHOWN) {
                    self.input.lose_place();
                    self.owns_input.set(true);
                }
                if self.owns_input.get() {
                    self.input.consume(self.shown.take());
                    self.position.set(self.input.position());
                }
                let next = |bytes: &[u8]| bytes[..bytes.len().min(PIPE_BLOCK)].to_vec();
                let mut block = vec![];
                if !self.is_disturbed() {
                    block = self.input.peek(self.shown.get(), next).await?;
                }
                let disturbed = self.is_disturbed();
                if disturbed {
                    block = b"\n".into(); // only to learn whether the tool reads; `settle` refuses if so
                } else if block.is_empty() {
                    return Ok(());
                }
                match pipe.write_some(&block).await.or_fail("write a tool's input")? {
                    Some(count) => self.shown.set(self.shown.get() + count),
                    None => return Ok(()),
                }
                if disturbed {
                    return Ok(());
                }
            }
        })
    }

    /// Call this once the tool has ended and `run` has been dropped.
    pub fn settle(self, line: usize) -> Run<()> {
        drop(self.pipe.take());
        let all_there = |witness: &PipeEnd| witness.drain().is_ok_and(|left| left == self.shown.get());
        if !self.owns_input.get() && self.witness.as_ref().is_some_and(all_there) {
            return Ok(());
        }
        if self.is_disturbed() {
            return Err(Input::second_reader(line).into());
        }
        self.input.lose_place();
        Ok(())
    }
}
