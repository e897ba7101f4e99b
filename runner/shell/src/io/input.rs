//! A readable stream, which the shell's builtins and several tools may take turns at.

use std::cell::{Cell, RefCell};
use std::path::PathBuf;

use super::{Direct, FILE_BLOCK, PIPE_BLOCK, PipeEnd};
use crate::error::{Error, OrFail, Refusal, Run};
use crate::files::OpenFile;

pub enum Source {
    /// With the number of tools that had been started when it was opened.
    File(Box<dyn OpenFile>, PathBuf, usize),
    Pipe(PipeEnd),
    Direct(Direct),
    Bytes(Vec<u8>),
}

pub struct Input {
    pub source: Source,
    /// How many bytes have been consumed.
    position: Cell<u64>,
    /// Bytes that were fetched ahead, and the position of the first.
    window: RefCell<(u64, Vec<u8>)>,
    /// A tool has read from here, and nobody knows where bash's position would be.
    lost_place: Cell<bool>,
}

impl Input {
    pub fn new(mut source: Source) -> Self {
        let known = if let Source::Bytes(bytes) = &mut source { std::mem::take(bytes) } else { vec![] };
        Self {
            source,
            position: Cell::new(0),
            window: RefCell::new((0, known)),
            lost_place: Cell::new(false),
        }
    }

    pub fn file(&self) -> Option<&PathBuf> {
        if let Source::File(_, path, _) = &self.source { Some(path) } else { None }
    }

    pub fn position(&self) -> u64 {
        self.position.get()
    }

    pub fn consume(&self, count: usize) {
        self.position.set(self.position.get() + count as u64);
    }

    pub fn has_lost_place(&self) -> bool {
        self.lost_place.get()
    }

    pub fn lose_place(&self) {
        self.lost_place.set(true);
    }

    pub fn second_reader(line: usize) -> Refusal {
        let rewrite = "give each command its own input, or `< /dev/null` to the one that should read nothing";
        Refusal::new("a second reader of an input that a tool has read from", line, rewrite)
    }

    /// Shows `look` what lies `ahead` bytes past the position, without consuming it. Empty is the end.
    pub async fn peek<T>(&self, ahead: usize, look: impl FnOnce(&[u8]) -> T) -> Run<T> {
        loop {
            {
                let (start, bytes) = &*self.window.borrow();
                let offset = (self.position.get() - start) as usize + ahead;
                if offset < bytes.len() {
                    return Ok(look(&bytes[offset..]));
                }
            }
            if !self.fetch().await? {
                return Ok(look(&[]));
            }
        }
    }

    /// Takes what has been consumed out of a direct input, and forgets the rest, which a tool may read.
    pub fn settle(&self) -> std::io::Result<()> {
        let Source::Direct(direct) = &self.source else { return Ok(()) };
        let (start, _) = self.window.replace((self.position.get(), Vec::new()));
        direct.skip((self.position.get() - start) as usize)
    }

    /// Gives false at the end of the input.
    async fn fetch(&self) -> Run<bool> {
        let block = match &self.source {
            Source::Bytes(_) => vec![],
            Source::Direct(direct) => {
                match self.settle().and_then(|()| direct.look()).or_fail("read an input")? {
                    Some(block) => block,
                    None => {
                        direct.wait(libc::POLLIN).await;
                        return Ok(true);
                    }
                }
            }
            Source::Pipe(pipe) => match pipe.try_read().await.or_fail("read a pipe")? {
                Some(block) => block,
                None => return Ok(true),
            },
            Source::File(file, path, _) => {
                let end = self.window.borrow().0 + self.window.borrow().1.len() as u64;
                let mut block = vec![0; if end == 0 { PIPE_BLOCK } else { FILE_BLOCK }];
                let count = file.read_at(&mut block, end).or_fail(format_args!("read {}", path.display()))?;
                block.truncate(count);
                block
            }
        };
        let more = !block.is_empty();
        let (start, bytes) = &mut *self.window.borrow_mut();
        bytes.drain(..(self.position.get() - *start) as usize);
        *start = self.position.get();
        if bytes.is_empty() {
            *bytes = block;
        } else {
            bytes.extend(block);
        }
        Ok(more)
    }

    /// Consumes the next bytes, as many as `measure` asks for of those at hand. Empty is the end.
    pub async fn read(&self, line: usize, measure: impl FnOnce(&[u8]) -> usize) -> Run<Vec<u8>> {
        if self.has_lost_place() {
            return Err(Self::second_reader(line).into());
        }
        let block = self.peek(0, |bytes| bytes[..measure(bytes)].to_vec()).await?;
        self.consume(block.len());
        Ok(block)
    }

    pub async fn read_to_end(&self, line: usize) -> Run<Vec<u8>> {
        let mut all = vec![];
        loop {
            match self.read(line, <[u8]>::len).await? {
                block if block.is_empty() => return Ok(all),
                block => all.extend(block),
            }
        }
    }
}

impl Drop for Input {
    /// Whatever was fetched from an inherited input and not used belongs to the parent's next reader.
    fn drop(&mut self) {
        if let (Source::Direct(direct), Err(error)) = (&self.source, self.settle()) {
            direct.scheduler.fail(Error::io("read an input", error));
        }
        let Source::Pipe(pipe) = &self.source else { return };
        let (start, bytes) = &*self.window.borrow();
        let unused = (start + bytes.len() as u64 - self.position.get()) as usize;
        if pipe.inherited && unused > 0 && !self.has_lost_place() && pipe.step_back(unused).is_err() {
            let construct = "a nested shell that leaves part of its standard input unread";
            let rewrite = "start it with /dev/null as standard input";
            pipe.scheduler().fail(Error::Refused(Refusal::new(construct, 1, rewrite)));
        }
    }
}
