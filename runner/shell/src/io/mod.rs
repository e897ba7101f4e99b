//! Descriptors as the script sees them, and the loop that moves their bytes.

pub mod inherited;
mod input;
mod output;
mod pipe;
mod scheduler;

use std::collections::BTreeMap;
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::rc::Rc;

pub use input::{Input, Source};
pub use output::{Output, Sink};
pub use pipe::PipeEnd;
pub use scheduler::{Job, Scheduler, Task, join_all};

use crate::error::{OrFail, Run};

/// The size of reads from files.
pub const FILE_BLOCK: usize = 1 << 20;
/// The size of reads from pipes. Under SGX a read must take a whole TLS record of 16 KiB: `poll` cannot
/// see what is left of one, and Gramine cannot spawn while it is pending.
pub const PIPE_BLOCK: usize = 1 << 16;

/// What bash calls an open file description. Copies share their position, and the last one closes it.
#[derive(Clone)]
pub enum Stream {
    Null,
    In(Rc<Input>),
    Out(Rc<Output>),
}

pub type Descriptors = BTreeMap<i32, Stream>;

impl Stream {
    pub fn reading(source: Source) -> Self {
        Self::In(Rc::new(Input::new(source)))
    }

    pub fn writing(sink: Sink, scheduler: &Rc<Scheduler>) -> Self {
        Self::Out(Rc::new(Output::new(sink, scheduler.clone())))
    }

    /// The file behind this stream, if it is one.
    pub fn path(&self) -> Option<&PathBuf> {
        match self {
            Self::In(input) => input.file(),
            Self::Out(output) => output.file().map(|(path, _)| path),
            Self::Null => None,
        }
    }
}

/// Gives the reading end, then the writing end. Neither is inherited.
pub fn os_pipe() -> Run<(OwnedFd, OwnedFd)> {
    let (reader, writer) = std::io::pipe().or_fail("create a pipe")?;
    Ok((reader.into(), writer.into()))
}

/// Gives the reading end, then the writing end.
pub fn pipe(scheduler: &Rc<Scheduler>) -> Run<(Stream, Stream)> {
    let (reader, writer) = os_pipe()?;
    let (reader, mut writer) = (PipeEnd::own(reader, scheduler), PipeEnd::own(writer, scheduler));
    writer.overflowed = reader.overflowed.clone();
    Ok((Stream::reading(Source::Pipe(reader)), Stream::writing(Sink::Pipe(writer), scheduler)))
}
