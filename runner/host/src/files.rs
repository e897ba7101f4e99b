//! The owner's operations on single sealed files.

use std::fs::File;
use std::io::{self, Read, Write};
use std::num::NonZero;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::thread;

use nix::fcntl::{FallocateFlags, fallocate};
use nix::sys::signal::{SigHandler, Signal, signal};
use serde::Deserialize;
use serde_json::json;
use tee_enclave::{At, Result, Transport};
use tee_format::{Key, KeyId, RawHeader, SealedFile, seal_stream, unseal_stream};

/// Reading and writing are serial, so more threads than this only wait.
const MAX_THREADS: usize = 4;
const PROGRESS_STEP: u64 = 32 << 20;

#[derive(Deserialize)]
pub struct Opening {
    path: PathBuf,
    key: Key,
}

#[derive(Deserialize)]
pub struct Binding {
    name: String,
    key: Key,
    #[serde(with = "hex")]
    key_id: KeyId,
}

fn threads() -> usize {
    thread::available_parallelism().map_or(1, NonZero::get).min(MAX_THREADS)
}

/// Writing into space that is already allocated is faster. Pipes and some file systems refuse, harmlessly.
fn reserve(file: &File, bytes: u64) {
    _ = fallocate(file, FallocateFlags::FALLOC_FL_KEEP_SIZE, 0, bytes as _);
}

fn open_to_change(path: &Path) -> io::Result<File> {
    File::options().read(true).write(true).open(path)
}

/// Seals `source` into the empty file `target`, and answers with what it wrote.
pub fn seal((source, target, binding): (PathBuf, PathBuf, Binding)) -> Result<()> {
    let file = open_to_change(&target)?;
    let mut sealed = SealedFile::create(file.try_clone()?, &binding.key, binding.name.as_bytes())?;
    let source = File::open(source)?;
    reserve(&file, source.metadata()?.len());
    seal_stream(Progress::new(source), &mut sealed, threads())?;
    let header = sealed.header().seal(&binding.key)?.stamped(&binding.key_id);
    header.write(&file)?;
    let (identity, key_id) = (hex::encode(header.identity()), hex::encode(binding.key_id));
    Transport::send(&json!({ "identity": identity, "key_id": key_id, "size": sealed.size() }))
}

/// Writes the plaintext to standard output.
pub fn unseal(source: Opening) -> Result<()> {
    // SAFETY: no handler is installed. A reader such as `head` may stop early, as with any filter.
    _ = unsafe { signal(Signal::SIGPIPE, SigHandler::SigDfl) };
    let mut sealed = SealedFile::open(File::open(source.path)?, &source.key)?;
    let unbuffered = File::from(io::stdout().as_fd().try_clone_to_owned()?);
    reserve(&unbuffered, sealed.size());
    Ok(unseal_stream(&mut sealed, Progress::new(unbuffered), threads())?)
}

/// Opens each header, and answers with what it holds or why it does not open.
pub fn inspect(files: Vec<Opening>) -> Result<()> {
    let describe = |opening: &Opening| -> Result<_> {
        let file = File::open(&opening.path)?;
        let raw = RawHeader::read(&file)?;
        let sealed = SealedFile::open_with(file, &opening.key, &raw)?;
        let name = String::from_utf8_lossy(sealed.header().path());
        Ok(json!({ "name": name, "size": sealed.size(), "identity": hex::encode(raw.identity()) }))
    };
    let answers = files.iter().map(|file| describe(file).unwrap_or_else(|fault| json!({ "fault": fault })));
    Transport::send(&answers.collect::<Vec<_>>())
}

/// Reads all of each file, and answers with why it is not whole, or null.
pub fn check(files: Vec<Opening>) -> Result<()> {
    let read = |opening: &Opening| -> Result<()> {
        let mut sealed = SealedFile::open(File::open(&opening.path)?, &opening.key)?;
        Ok(unseal_stream(&mut sealed, io::sink(), threads())?)
    };
    Transport::send(&files.iter().map(|file| read(file).err()).collect::<Vec<_>>())
}

/// Answers with each file's node 0 under another name and key. It changes no file.
pub fn rebind(files: Vec<(Opening, Binding)>) -> Result<()> {
    let header = |(source, binding): &(Opening, Binding)| -> Result<_> {
        let opened = RawHeader::read(&File::open(&source.path)?)?.open(&source.key)?;
        let bound = opened.bound_to(binding.name.as_bytes())?;
        Ok(hex::encode(bound.seal(&binding.key)?.stamped(&binding.key_id).0))
    };
    let headers = files.iter().map(|file| header(file).at(&file.0.path));
    Transport::send(&headers.collect::<Result<Vec<_>>>()?)
}

/// Reports the plaintext bytes that have passed on standard error, if `--progress` promises a reader.
struct Progress {
    file: File,
    bytes: u64,
    wanted: bool,
}

impl Progress {
    fn new(file: File) -> Self {
        Self { file, bytes: 0, wanted: std::env::args().any(|argument| argument == "--progress") }
    }

    fn advance(&mut self, count: usize) -> usize {
        let before = self.bytes / PROGRESS_STEP;
        self.bytes += count as u64;
        if self.wanted && self.bytes / PROGRESS_STEP > before {
            _ = io::stderr().write_all(format!("{}\n", json!({ "bytes": self.bytes })).as_bytes());
        }
        count
    }
}

impl Read for Progress {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        self.file.read(bytes).map(|count| self.advance(count))
    }
}

impl Write for Progress {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.file.write(bytes).map(|count| self.advance(count))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}
