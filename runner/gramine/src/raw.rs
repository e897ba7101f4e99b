//! The ciphertext as the host has it now.
//!
//! Gramine remembers each name that a process has found, with its type, mode and size, although other
//! processes change the files. Opening a name does reach the host, and listing its folder makes Gramine
//! forget names that have gone. Everything here is built on those two.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::FileExt;
use std::path::Path;

pub enum Entry {
    File(File),
    Folder,
}

pub fn find(path: &Path, writes: bool) -> io::Result<Entry> {
    let remembered_as_folder = match fs::metadata(path) {
        Err(error) if error.kind() == ErrorKind::NotADirectory => {
            // Gramine says so from memory; the file in the way may have gone since.
            path.parent().map(|parent| find(parent, false)).transpose()?;
            return Err(error);
        }
        found => found?.is_dir(),
    };
    let opened = File::options().read(true).write(writes && !remembered_as_folder).open(path);
    match opened.and_then(|file| {
        if remembered_as_folder { Ok(file) } else { file.read_at(&mut [0], 0).map(|_| file) }
    }) {
        Ok(_) if remembered_as_folder => Ok(Entry::Folder),
        Ok(file) => Ok(Entry::File(file)),
        Err(error) if error.kind() == ErrorKind::NotFound => {
            forget(path);
            Err(error)
        }
        Err(error) if matches!(error.kind(), ErrorKind::IsADirectory | ErrorKind::NotADirectory) => {
            Err(io::Error::other("a file and a folder have had this name in turn; give them different names"))
        }
        Err(error) => Err(error),
    }
}

/// Lists the nearest folder above that still exists.
fn forget(path: &Path) {
    path.ancestors().skip(1).find(|folder| names(folder).is_ok());
}

pub fn names(folder: &Path) -> io::Result<Vec<OsString>> {
    fs::read_dir(folder)?.map(|entry| Ok(entry?.file_name())).collect()
}

/// Call this only after `find` has said that the name is free.
pub fn create(path: &Path) -> io::Result<File> {
    File::options().read(true).write(true).create_new(true).open(path)
}
