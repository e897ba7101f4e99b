//! A writable stream.

use std::cell::{Cell, RefCell};
use std::io::Write;
use std::path::PathBuf;
use std::rc::Rc;

use super::{Direct, PipeEnd, Scheduler};
use crate::error::{Error, OrFail, Run};
use crate::files::OpenFile;

pub enum Sink {
    /// The file is `None` only while it is being closed.
    File {
        file: Option<Box<dyn OpenFile>>,
        path: PathBuf,
        appends: bool,
    },
    Pipe(PipeEnd),
    Direct(Direct),
    Console(RefCell<Box<dyn Write>>),
}

pub struct Output {
    pub sink: Sink,
    offset: Cell<u64>,
    scheduler: Rc<Scheduler>,
}

impl Output {
    pub fn new(sink: Sink, scheduler: Rc<Scheduler>) -> Self {
        Self { sink, offset: Cell::new(0), scheduler }
    }

    /// The file's path, and whether every write goes to its end.
    pub fn file(&self) -> Option<(&PathBuf, bool)> {
        match &self.sink {
            Sink::File { path, appends, .. } => Some((path, *appends)),
            _ => None,
        }
    }

    /// Gives false if the reader of a pipe has gone. Every other error ends the run.
    pub async fn write(&self, mut data: &[u8]) -> Run<bool> {
        match &self.sink {
            Sink::File { file, path, appends } => {
                let file = file.as_ref().expect("the file is open");
                let offset = if *appends { file.size() } else { Ok(self.offset.get()) };
                let written = offset.and_then(|offset| file.write_at(data, offset));
                written.or_fail(format_args!("write {}", path.display()))?;
                self.offset.set(self.offset.get() + data.len() as u64);
            }
            Sink::Direct(direct) => return direct.write(data).await.or_fail("write an output"),
            Sink::Console(console) => console.borrow_mut().write_all(data).or_fail("write the job's log")?,
            Sink::Pipe(pipe) => {
                while !data.is_empty() {
                    match pipe.write_some(data).await.or_fail("write to a pipe")? {
                        Some(count) => data = &data[count..],
                        None => return Ok(false),
                    }
                }
            }
        }
        Ok(true)
    }
}

impl Drop for Output {
    fn drop(&mut self) {
        let (closed, what) = match &mut self.sink {
            Sink::File { file, path, .. } => {
                (file.take().map_or(Ok(()), OpenFile::close), path.display().to_string())
            }
            Sink::Console(console) => (console.get_mut().flush(), "the job's log".into()),
            Sink::Direct(_) => return,
            Sink::Pipe(pipe) => (pipe.finish_writing(), "an inherited file".into()),
        };
        if let Err(error) = closed {
            self.scheduler.fail(Error::io(format!("finish writing {what}"), error));
        }
    }
}
