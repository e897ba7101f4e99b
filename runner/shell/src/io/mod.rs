//! Descriptors as the script sees them, and the loop that moves their bytes.

mod direct;
pub mod inherited;
mod input;
mod output;
mod pipe;
mod scheduler;

use std::collections::BTreeMap;
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::rc::Rc;

pub use direct::Direct;
pub use input::{Input, Source};
pub use output::{Output, Sink};
pub use pipe::PipeEnd;
pub use scheduler::{Job, Scheduler, Task, join_all, task};

use crate::entry::System;
use crate::error::{OrFail, Run};
use crate::state::Shared;

/// The size of reads from files.
pub const FILE_BLOCK: usize = 1 << 20;
/// The size of reads from pipes.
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

    pub fn direct(&self) -> Option<&Direct> {
        match self {
            Self::In(input) => {
                if let Source::Direct(direct) = &input.source {
                    Some(direct)
                } else {
                    None
                }
            }
            Self::Out(output) => {
                if let Sink::Direct(direct) = &output.sink {
                    Some(direct)
                } else {
                    None
                }
            }
            Self::Null => None,
        }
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
pub fn pipe(Shared { scheduler, system, .. }: &Shared) -> Run<(Stream, Stream)> {
    let (reader, writer) = os_pipe()?;
    let (source, sink) = match system {
        System::Occlum => {
            (Source::Pipe(PipeEnd::own(reader, scheduler)), Sink::Pipe(PipeEnd::own(writer, scheduler)))
        }
        _ => (Source::Direct(Direct::new(reader, scheduler)), Sink::Direct(Direct::new(writer, scheduler))),
    };
    Ok((Stream::reading(source), Stream::writing(sink, scheduler)))
}
