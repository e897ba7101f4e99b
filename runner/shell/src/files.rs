//! How the shell looks at files, and opens those that it reads or writes for a tool.

use std::ffi::OsString;
use std::fs;
use std::io;
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::path::Path;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OpenMode {
    Read,
    /// Create the file, or empty it.
    Replace,
    /// Create the file, or keep what it holds.
    Extend,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    File,
    Folder,
    Other,
}

#[derive(Clone, Copy, Debug)]
pub struct Metadata {
    pub kind: Kind,
    pub size: u64,
    pub executable: bool,
}

/// Two opens of one path must see each other's writes.
pub trait OpenFile {
    /// Gives 0 only at the end of the file.
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize>;
    fn write_at(&self, data: &[u8], offset: u64) -> io::Result<()>;
    fn size(&self) -> io::Result<u64>;
    /// Reports whatever write error is still outstanding.
    fn close(self: Box<Self>) -> io::Result<()>;
}

/// Paths are absolute. An error about a name fails one command, as in bash. Any other ends the run.
pub trait Files {
    fn open(&self, path: &Path, mode: OpenMode) -> io::Result<Box<dyn OpenFile>>;
    fn metadata(&self, path: &Path) -> io::Result<Metadata>;
    fn list(&self, folder: &Path) -> io::Result<Vec<OsString>>;
}

/// The operating system's files as they are.
pub struct PlainFiles;

impl OpenFile for fs::File {
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        loop {
            match FileExt::read_at(self, buffer, offset) {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                result => return result,
            }
        }
    }

    fn write_at(&self, data: &[u8], offset: u64) -> io::Result<()> {
        self.write_all_at(data, offset)
    }

    fn size(&self) -> io::Result<u64> {
        Ok(self.metadata()?.len())
    }

    fn close(self: Box<Self>) -> io::Result<()> {
        // SAFETY: the descriptor is ours, and is closed only here.
        match unsafe { libc::close(std::os::fd::IntoRawFd::into_raw_fd(*self)) } {
            0 => Ok(()),
            _ => Err(io::Error::last_os_error()),
        }
    }
}

impl Files for PlainFiles {
    fn open(&self, path: &Path, mode: OpenMode) -> io::Result<Box<dyn OpenFile>> {
        let writes = mode != OpenMode::Read;
        let mut options = fs::File::options();
        options.read(!writes).write(writes).create(writes).truncate(mode == OpenMode::Replace);
        let file = options.open(path)?;
        if file.metadata()?.is_dir() {
            return Err(io::ErrorKind::IsADirectory.into());
        }
        Ok(Box::new(file))
    }

    fn metadata(&self, path: &Path) -> io::Result<Metadata> {
        let found = fs::metadata(path)?;
        let kind = match (found.is_file(), found.is_dir()) {
            (true, _) => Kind::File,
            (_, true) => Kind::Folder,
            _ => Kind::Other,
        };
        Ok(Metadata { kind, size: found.len(), executable: found.permissions().mode() & 0o111 != 0 })
    }

    fn list(&self, folder: &Path) -> io::Result<Vec<OsString>> {
        fs::read_dir(folder)?.map(|entry| Ok(entry?.file_name())).collect()
    }
}
