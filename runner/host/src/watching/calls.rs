//! The system calls that are watched, and what a held one is about to do.

use std::ffi::{CStr, CString, OsStr};
use std::fs::{self, File, Metadata};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use nix::fcntl::{self, OFlag, OpenHow, ResolveFlag};
use nix::libc::{self, seccomp_notif};
use nix::sys::stat::Mode;
use nix::sys::statvfs::{FsFlags, fstatvfs};
use nix::unistd::{getegid, geteuid};
use tee_format::{Error, RawHeader};

/// With any of these flags, an opening gives no earlier content of a file.
pub const NOT_READING: i32 = libc::O_WRONLY | libc::O_TRUNC | libc::O_DIRECTORY | libc::O_PATH;
const X86_64: u32 = 0xC000_003E;
const I386: u32 = 0x4000_0003;

#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    /// With the position of its flags among the arguments.
    Open {
        flags: u32,
    },
    /// `openat2`, whose flags are in memory.
    OpenHow,
    Start,
}

pub struct Call {
    pub architecture: u32,
    pub number: u32,
    pub purpose: Purpose,
    /// The position of the path. If it is second, a folder's descriptor comes first.
    path: usize,
}

const fn call(architecture: u32, number: u32, purpose: Purpose, path: usize) -> Call {
    Call { architecture, number, purpose, path }
}

/// `open`, `openat`, `openat2`, `execve` and `execveat`. Some old tools are still 32-bit programs.
pub const CALLS: [Call; 10] = [
    call(X86_64, 2, Purpose::Open { flags: 1 }, 0),
    call(X86_64, 257, Purpose::Open { flags: 2 }, 1),
    call(X86_64, 437, Purpose::OpenHow, 1),
    call(X86_64, 59, Purpose::Start, 0),
    call(X86_64, 322, Purpose::Start, 1),
    call(I386, 5, Purpose::Open { flags: 1 }, 0),
    call(I386, 295, Purpose::Open { flags: 2 }, 1),
    call(I386, 437, Purpose::OpenHow, 1),
    call(I386, 11, Purpose::Start, 0),
    call(I386, 358, Purpose::Start, 1),
];

pub enum Finding {
    Sealed(PathBuf),
    /// A program that would gain privileges, were the job not watched.
    Privileged(PathBuf),
    /// The name of a program whose memory is closed to us.
    Hidden(String),
}

pub fn examine(held: &seccomp_notif) -> Option<Finding> {
    let (data, process) = (&held.data, PathBuf::from(format!("/proc/{}", held.pid)));
    let call = CALLS.iter().find(|call| (call.architecture, call.number) == (data.arch, data.nr as u32))?;
    let Ok(memory) = File::open(process.join("mem")) else {
        let program = fs::read_to_string(process.join("comm")).unwrap_or("a program".into());
        return Some(Finding::Hidden(program.trim_end().into()));
    };
    if call.purpose == Purpose::OpenHow {
        let mut flags = [0; 4];
        memory.read_exact_at(&mut flags, data.args[2]).ok()?;
        if i32::from_le_bytes(flags) & NOT_READING != 0 {
            return None;
        }
    }
    let mut bytes = [0; libc::PATH_MAX as usize];
    let length = memory.read_at(&mut bytes, data.args[call.path]).ok()?;
    let path = OsStr::from_bytes(CStr::from_bytes_until_nul(&bytes[..length]).ok()?.to_bytes());
    let folder = match data.args[0] as i32 {
        descriptor if call.path == 1 && descriptor != libc::AT_FDCWD => format!("fd/{descriptor}"),
        _ => "cwd".into(),
    };

    let file = locate(&process, &folder, Path::new(path)).ok()?;
    let facts = file.metadata().ok().filter(Metadata::is_file)?;
    let link = format!("/proc/self/fd/{}", file.as_raw_fd());
    let name = || fs::read_link(&link).unwrap_or(path.into());
    match call.purpose {
        Purpose::Start => gives_privileges(&file, &link, &facts).then(|| Finding::Privileged(name())),
        // The files of /proc have no length, and reading some of them takes their content away.
        _ => (facts.len() > 0 && is_sealed(&link)).then(|| Finding::Sealed(name())),
    }
}

/// A handle that opens nothing, to the file that the process means. In a container it has another root.
fn locate(process: &Path, folder: &str, path: &Path) -> io::Result<File> {
    let handle = |path: &Path| fcntl::open(path, OFlag::O_PATH, Mode::empty());
    for (start, own) in [("/proc/self", ""), ("/proc/thread-self", ""), ("/dev/fd", "fd")] {
        if let Ok(rest) = path.strip_prefix(start) {
            return Ok(handle(&process.join(own).join(rest))?.into());
        }
    }
    let folder = process.join(folder);
    let (whole, through_proc) = match path.strip_prefix("/") {
        Ok(below_root) => (path.into(), process.join("root").join(below_root)),
        Err(_) if path.as_os_str().is_empty() => return Ok(handle(&folder)?.into()),
        Err(_) => (fs::read_link(&folder)?.join(path), folder.join(path)),
    };
    // Only `openat2` follows an absolute link from that root, but it cannot reach a deleted or hidden folder.
    let how = OpenHow::new().flags(OFlag::O_PATH).resolve(ResolveFlag::RESOLVE_IN_ROOT);
    let found =
        fcntl::openat2(handle(&process.join("root"))?, &whole, how).or_else(|_| handle(&through_proc));
    Ok(found?.into())
}

fn is_sealed(path: &str) -> bool {
    File::open(path).is_ok_and(|file| !matches!(RawHeader::read(&file), Err(Error::NotSealed | Error::Io(_))))
}

fn gives_privileges(file: &File, path: &str, facts: &Metadata) -> bool {
    let has = |bits| facts.mode() & bits == bits;
    let has_capabilities = CString::new(path).is_ok_and(|path| {
        // SAFETY: both names end with a zero, and with a length of 0 nothing is written.
        unsafe { libc::getxattr(path.as_ptr(), c"security.capability".as_ptr(), std::ptr::null_mut(), 0) > 0 }
    });
    let asks = has(libc::S_ISUID) && facts.uid() != geteuid().as_raw()
        || has(libc::S_ISGID | libc::S_IXGRP) && facts.gid() != getegid().as_raw()
        || has_capabilities;
    asks && fstatvfs(file).is_ok_and(|mount| !mount.flags().contains(FsFlags::ST_NOSUID))
}
