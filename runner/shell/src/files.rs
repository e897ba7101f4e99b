//! The shell's only way to files, so that a backend can put its own codec behind it.

use std::ffi::OsString;
use std::fs;
use std::io;
use std::os::fd::OwnedFd;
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
    /// `None` where the backend cannot tell.
    pub executable: Option<bool>,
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

/// A pipe that a tool can open as `/dev/fd/N`, on a system where ordinary pipes cannot be opened so.
pub struct NamedPipe {
    /// The shell's end of what the tool gets by opening the name.
    pub ours: OwnedFd,
    /// The tool's end, which it must inherit under its present number.
    pub theirs: OwnedFd,
    /// What the tool must have as descriptor N.
    pub descriptor: OwnedFd,
    /// Where the bytes arrive that the tool writes to descriptor N itself.
    pub beside: Option<OwnedFd>,
}

/// Paths are absolute. The kinds `NotFound`, `NotADirectory`, `IsADirectory`, `AlreadyExists` and
/// `DirectoryNotEmpty` fail one command, as in bash. Any other error ends the run.
pub trait Files {
    fn open(&self, path: &Path, mode: OpenMode) -> io::Result<Box<dyn OpenFile>>;
    fn metadata(&self, path: &Path) -> io::Result<Metadata>;
    fn list(&self, folder: &Path) -> io::Result<Vec<OsString>>;
    fn move_folder(&self, from: &Path, to: &Path) -> io::Result<()>;

    /// Whether the real `ln` cannot work here.
    fn lacks_links(&self) -> bool {
        false
    }

    /// Puts a copy where `ln` would put a link. The kind `Unsupported` says that a copy would not do.
    fn imitate_link(&self, _target: &Path, _link: &Path) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }

    /// Makes the shell's view of its open files and the tools' views agree. It is called before each
    /// spawn and after each exit, with the number of tools that run from then on.
    fn synchronize(&self, _running_tools: usize) -> io::Result<()> {
        Ok(())
    }

    /// `None` means that ordinary pipes can be opened by name.
    fn named_pipe(&self, _tool_writes: bool) -> Option<io::Result<NamedPipe>> {
        None
    }

    /// Whether pipes are really sockets, which must be emptied before they are closed.
    fn pipes_are_sockets(&self) -> bool {
        false
    }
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
        Ok(Metadata { kind, size: found.len(), executable: Some(found.permissions().mode() & 0o111 != 0) })
    }

    fn list(&self, folder: &Path) -> io::Result<Vec<OsString>> {
        fs::read_dir(folder)?.map(|entry| Ok(entry?.file_name())).collect()
    }

    fn move_folder(&self, from: &Path, to: &Path) -> io::Result<()> {
        fs::rename(from, to)
    }
}
