//! The sealed file that takes the command's standard output and error.

use std::cell::RefCell;
use std::io::{self, BufWriter, Write};
use std::rc::Rc;

use tee_format::SealedFile;

struct Appending(SealedFile);

impl Write for Appending {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write_at(bytes, self.0.size())?;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(self.0.flush()?)
    }
}

/// Shared with the shell. Nobody reads it before the job ends, so only `close` flushes.
#[derive(Clone)]
pub struct Console(Rc<RefCell<BufWriter<Appending>>>);

impl Console {
    pub fn new(file: SealedFile) -> Self {
        Self(Rc::new(RefCell::new(BufWriter::with_capacity(1 << 16, Appending(file)))))
    }

    pub fn close(self) -> io::Result<()> {
        self.0.borrow_mut().flush()
    }
}

impl Write for Console {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.borrow_mut().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
