//! Seals or unseals many files in one process. Each appears whole or not at all.

use std::fs::{self, File, FileTimes, Metadata, TryLockError};
use std::io::{self, Read, Write};
use std::mem;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::thread;
use std::time::{Duration, Instant, SystemTime};

use nix::libc::O_NOFOLLOW;
use serde::{Deserialize, Serialize};
use tee_enclave::{At, Fault, Result, Transport};
use tee_format::unseal_stream;

use crate::files::{Binding, Opening, Progress, seal_into, threads_for, unseal_into};

const MOST_THREADS: usize = 4;
const FEWEST_A_THREAD: usize = 64;

/// The inode, size, and times of modification and change: if they are the same, so is the content.
type State = [i128; 4];

#[derive(Deserialize)]
pub struct Destination {
    target: PathBuf,
    /// Where the file waits, locked, as in the Python package's `atomic.replacing`.
    partial: PathBuf,
    /// Whether it gets its source's modification time.
    keep_time: bool,
    /// It is small, and its time does not depend on when it is written.
    any_order: bool,
}

#[derive(Deserialize)]
pub struct Sealing {
    source: PathBuf,
    /// The source's, when it was checked.
    state: State,
    destination: Destination,
    binding: Binding,
    /// The present sealed file, which stays if it has the same content.
    old: Option<Opening>,
}

#[derive(Serialize)]
#[serde(rename_all = "snake_case")]
enum Outcome {
    /// The identity, the size of the plaintext, and the sealed file's state.
    Sealed(String, u64, State),
    Same(State),
    Unsealed(()),
    /// The source changed while it was read.
    Changed(()),
    /// Another command is writing the target.
    Busy(()),
    Fault(Fault),
}

impl<E: Into<Fault>> From<E> for Outcome {
    fn from(error: E) -> Self {
        Self::Fault(error.into())
    }
}

type Attempt<T = Outcome> = std::result::Result<T, Outcome>;

pub fn seal(files: Vec<Sealing>) -> Result<()> {
    answer_until_failure(attempts(&files, |file| file.destination.any_order, &seal_one))
}

pub fn unseal(files: Vec<(Opening, Destination)>) -> Result<()> {
    answer_until_failure(attempts(&files, |file| file.1.any_order, &|file| unseal_one(&file.0, &file.1)))
}

/// In the files' order. Those that allow it are worked on side by side.
fn attempts<'a, T: Sync>(
    files: &'a [T],
    any_order: fn(&T) -> bool,
    work: &'a (impl Fn(&T) -> Attempt + Sync),
) -> impl Iterator<Item = Attempt> + 'a {
    let threads = thread::available_parallelism().map_or(1, usize::from).min(MOST_THREADS);
    let until_failure = move |part: &[T]| {
        let mut done: Vec<Attempt> = Vec::new();
        for file in part {
            if done.last().is_none_or(Attempt::is_ok) {
                done.push(work(file));
            }
        }
        done
    };
    files.chunk_by(move |one, next| any_order(one) && any_order(next)).flat_map(move |run| {
        // Neighbours share a folder, which only one thread can change at a time.
        let mut parts = run.chunks(run.len().div_ceil(threads).max(FEWEST_A_THREAD));
        let own = parts.next().unwrap_or_default();
        thread::scope(|scope| {
            let others: Vec<_> = parts.map(|part| scope.spawn(move || until_failure(part))).collect();
            let mut done = until_failure(own);
            done.extend(others.into_iter().flat_map(|other| other.join().expect("a panic aborts")));
            done
        })
    })
}

/// Answers are sent in lots, since waking their reader costs as much as a small file does.
fn answer_until_failure(attempts: impl Iterator<Item = Attempt>) -> Result<()> {
    let (mut lot, mut sent) = (Vec::new(), Instant::now());
    for attempt in attempts {
        let failed = attempt.is_err();
        lot.push(attempt.unwrap_or_else(|failure| failure));
        if failed {
            break;
        }
        if sent.elapsed() > Duration::from_millis(100) {
            Transport::send(&mem::take(&mut lot))?;
            sent = Instant::now();
        }
    }
    Transport::send(&lot)
}

fn state(status: &Metadata) -> State {
    let nanoseconds = |seconds: i64, rest: i64| i128::from(seconds) * 1_000_000_000 + i128::from(rest);
    let modified = nanoseconds(status.mtime(), status.mtime_nsec());
    [status.ino().into(), status.len().into(), modified, nanoseconds(status.ctime(), status.ctime_nsec())]
}

fn seal_one(Sealing { source, state: checked, destination, binding, old }: &Sealing) -> Attempt {
    let open = || File::open(source).at(source);
    let unchanged = || -> Attempt<Metadata> {
        let status = fs::metadata(source).at(source)?;
        if state(&status) == *checked { Ok(status) } else { Err(Outcome::Changed(())) }
    };
    if let Some(old) = old
        && holds(old, open()?, checked[1] as u64)
    {
        unchanged()?;
        return Ok(Outcome::Same(state(&fs::metadata(&destination.target)?)));
    }
    let (file, (identity, size)) = destination.replace(0o666, |file| {
        let written = seal_into(file, Progress::on_output(open()?), checked[1] as u64, binding)?;
        destination.set_time(file, &unchanged()?)?;
        Ok(written)
    })?;
    Ok(Outcome::Sealed(hex::encode(identity), size, state(&file.metadata()?)))
}

/// False also for a sealed file that is damaged.
fn holds(old: &Opening, plain: File, size: u64) -> bool {
    struct Comparison(Progress, Vec<u8>);

    impl Write for Comparison {
        fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
            self.1.resize(bytes.len(), 0);
            self.0.read_exact(&mut self.1)?;
            if self.1 == bytes { Ok(bytes.len()) } else { Err(io::ErrorKind::InvalidData.into()) }
        }

        fn flush(&mut self) -> io::Result<()> {
            Ok(())
        }
    }

    let comparison = Comparison(Progress::on_output(plain), Vec::new());
    old.open().is_ok_and(|mut sealed| {
        sealed.size() == size && unseal_stream(&mut sealed, comparison, threads_for(size)).is_ok()
    })
}

fn unseal_one(source: &Opening, destination: &Destination) -> Attempt {
    let mut sealed = source.open().at(&source.path)?;
    let write = |file: &File| {
        let subject = |fault: Fault| match fault.kind {
            tee_enclave::Kind::DiskFull => fault.at(&destination.target),
            _ => fault.at(&source.path),
        };
        unseal_into(&mut sealed, Progress::on_output(file.try_clone()?)).map_err(subject)?;
        Ok(destination.set_time(file, &fs::metadata(&source.path)?)?)
    };
    destination.replace_unseen(write)?;
    Ok(Outcome::Unsealed(()))
}

impl Destination {
    fn folder(&self) -> &Path {
        self.target.parent().expect("a target is a file's real path")
    }

    fn in_folder(&self, open: impl Fn() -> io::Result<File>) -> io::Result<File> {
        match open() {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                fs::create_dir_all(self.folder()).and_then(|()| open())
            }
            other => other,
        }
    }

    fn set_time(&self, file: &File, source: &Metadata) -> io::Result<()> {
        if self.keep_time {
            file.set_times(FileTimes::new().set_modified(source.modified()?.min(SystemTime::now())))?;
        }
        Ok(())
    }

    fn replace<T>(&self, mode: u32, write: impl FnOnce(&File) -> Attempt<T>) -> Attempt<(File, T)> {
        let mut options = File::options();
        options.read(true).write(true).create(true).mode(mode).custom_flags(O_NOFOLLOW);
        let file = self.in_folder(|| options.open(&self.partial))?;
        match file.try_lock() {
            Err(TryLockError::WouldBlock) => return Err(Outcome::Busy(())),
            other => other.map_err(io::Error::from)?,
        }
        let status = file.metadata()?;
        if !fs::symlink_metadata(&self.partial).is_ok_and(|named| named.ino() == status.ino()) {
            return Err(Outcome::Busy(()));
        }
        let fill = || {
            if status.len() > 0 {
                file.set_len(0)?;
            }
            let made = write(&file)?;
            fs::rename(&self.partial, &self.target)?;
            Ok(made)
        };
        let made = fill().inspect_err(|_: &Outcome| _ = fs::remove_file(&self.partial))?;
        Ok((file, made))
    }

    /// For plaintext. Where it can, the file has no name until it is whole.
    fn replace_unseen(&self, write: impl FnOnce(&File) -> Attempt<()>) -> Attempt<()> {
        #[cfg(target_os = "linux")]
        if let Ok(file) = self.in_folder(|| {
            File::options().write(true).mode(0o600).custom_flags(nix::libc::O_TMPFILE).open(self.folder())
        }) {
            write(&file)?;
            return Ok(self.name(&file)?);
        }
        self.replace(0o600, write).map(drop)
    }

    #[cfg(target_os = "linux")]
    fn name(&self, file: &File) -> io::Result<()> {
        use std::os::fd::AsRawFd;

        use nix::fcntl::{AT_FDCWD, AtFlags};

        let unnamed = PathBuf::from(format!("/proc/self/fd/{}", file.as_raw_fd()));
        let link = |name| nix::unistd::linkat(AT_FDCWD, &unnamed, AT_FDCWD, name, AtFlags::AT_SYMLINK_FOLLOW);
        match link(&self.target) {
            Err(nix::Error::EEXIST) => {
                _ = (file.try_lock(), fs::remove_file(&self.partial));
                link(&self.partial)?;
                fs::rename(&self.partial, &self.target).inspect_err(|_| _ = fs::remove_file(&self.partial))
            }
            other => Ok(other?),
        }
    }
}
