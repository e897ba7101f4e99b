//! An open sealed file, which the shell's descriptors share and which tools may open meanwhile.

use std::cell::RefCell;
use std::fs::File;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use tee_format::{Identity, Key, RawHeader, SealedFile};
use tee_shell::OpenFile;

/// Small writes are gathered up to this size, because each one encrypts whole blocks.
const BUFFER_SIZE: usize = 256 * 1024;

pub struct Sealed {
    codec: SealedFile,
    file: File,
    key: Key,
    bound: PathBuf,
    /// Node 0 as we last read or wrote it. Any other one is the work of a tool.
    pub identity: Identity,
    buffer: Vec<u8>,
    buffer_offset: u64,
    dirty: bool,
    /// We have written since the last moment at which no tool ran.
    written_beside_tools: bool,
}

pub fn open_bound(file: File, key: &Key, raw: &RawHeader, bound: &Path) -> io::Result<SealedFile> {
    let codec = SealedFile::open_with(file, key, raw)?;
    if codec.header().path() != bound.as_os_str().as_bytes() {
        return Err(io::Error::other("it was sealed under another name, so it has been moved or swapped"));
    }
    Ok(codec)
}

impl Sealed {
    pub fn open(file: File, key: &Key, raw: &RawHeader, bound: &Path) -> io::Result<Self> {
        let codec = open_bound(file.try_clone()?, key, raw, bound)?;
        let (key, bound, identity) = (key.clone(), bound.into(), raw.identity());
        Ok(Self {
            codec,
            file,
            key,
            bound,
            identity,
            buffer: vec![],
            buffer_offset: 0,
            dirty: false,
            written_beside_tools: false,
        })
    }

    /// The empty file is complete on the host at once, so that a tool can open it.
    pub fn create(file: File, key: &Key, bound: &Path) -> io::Result<Self> {
        SealedFile::create(file.try_clone()?, key, bound.as_os_str().as_bytes())?.flush()?;
        let raw = RawHeader::read(&file)?;
        Self::open(file, key, &raw, bound)
    }

    pub fn size(&self) -> u64 {
        let buffer_end =
            if self.buffer.is_empty() { 0 } else { self.buffer_offset + self.buffer.len() as u64 };
        self.codec.size().max(buffer_end)
    }

    pub fn truncate(&mut self) -> io::Result<()> {
        self.buffer.clear();
        self.codec.set_len(0)?;
        self.dirty = true;
        self.flush()
    }

    fn write(&mut self, data: &[u8], offset: u64) -> io::Result<()> {
        (self.dirty, self.written_beside_tools) = (true, true);
        if offset != self.buffer_offset + self.buffer.len() as u64 {
            self.drain()?;
            self.buffer_offset = offset;
        }
        if self.buffer.is_empty() && data.len() >= BUFFER_SIZE {
            return Ok(self.codec.write_at(data, offset)?);
        }
        self.buffer.extend_from_slice(data);
        if self.buffer.len() >= BUFFER_SIZE { self.drain() } else { Ok(()) }
    }

    fn drain(&mut self) -> io::Result<()> {
        self.codec.write_at(&self.buffer, self.buffer_offset)?;
        self.buffer_offset += self.buffer.len() as u64;
        self.buffer.clear();
        Ok(())
    }

    /// Takes up what a tool has written, then writes out what we have.
    pub fn flush(&mut self) -> io::Result<()> {
        let raw = RawHeader::read(&self.file)?;
        if raw.identity() != self.identity {
            if self.dirty || self.written_beside_tools {
                return Err(io::Error::other(format!(
                    "a tool and a redirection both wrote {}; give each its own file",
                    self.bound.display()
                )));
            }
            *self = Self::open(self.file.try_clone()?, &self.key, &raw, &self.bound)?;
        }
        if self.dirty {
            self.drain()?;
            self.codec.flush()?;
            (self.identity, self.dirty) = (RawHeader::read(&self.file)?.identity(), false);
        }
        Ok(())
    }

    pub fn synchronize(&mut self, tools_may_hold_it: bool) -> io::Result<()> {
        self.flush()?;
        self.written_beside_tools &= tools_may_hold_it;
        Ok(())
    }
}

pub struct Handle {
    pub sealed: Rc<RefCell<Sealed>>,
    pub writes: bool,
}

impl OpenFile for Handle {
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        let mut sealed = self.sealed.borrow_mut();
        sealed.drain()?;
        Ok(sealed.codec.read_at(buffer, offset)?)
    }

    fn write_at(&self, data: &[u8], offset: u64) -> io::Result<()> {
        self.sealed.borrow_mut().write(data, offset)
    }

    fn size(&self) -> io::Result<u64> {
        Ok(self.sealed.borrow().size())
    }

    fn close(self: Box<Self>) -> io::Result<()> {
        if self.writes { self.sealed.borrow_mut().flush() } else { Ok(()) }
    }
}
