//! Lends large sealed inputs to a LibOS, which insists on opening them for writing.
//!
//! They appear in a private mount that opens them so, and refuses every change. Only ciphertext passes.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::{Command, exit};
use std::thread;
use std::time::{Duration, UNIX_EPOCH};

use fuser::*;
use nix::unistd::{getegid, geteuid};

use super::namespace;
use crate::During;

const FOREVER: Duration = Duration::from_secs(1 << 30);
/// Inode 1 is the folder.
const FIRST_INODE: u64 = 2;

struct Lent(Vec<(OsString, File)>);

/// Takes a folder of links to the originals, and a command that sees the lent files in their place.
pub fn run(mut arguments: impl Iterator<Item = OsString>) -> tee_enclave::Result<()> {
    let folder = PathBuf::from(arguments.next().unwrap_or_default());
    let open = |entry: fs::DirEntry| Ok((entry.file_name(), File::open(entry.path())?));
    let files = fs::read_dir(&folder)?.map(|entry| open(entry?)).collect::<std::io::Result<_>>()?;
    namespace::enter()?;
    let device = namespace::mount_fuse(&folder)?;
    let session =
        Session::from_fd(Lent(files), device, SessionACL::Owner, Config::default()).during("serve FUSE")?;
    thread::spawn(|| session.run());
    let mut command = Command::new(arguments.next().unwrap_or_default());
    let status = command.args(arguments).status().during("start bubblewrap")?;
    exit(status.code().unwrap_or(128 + status.signal().unwrap_or(0)))
}

impl Lent {
    fn file(&self, inode: INodeNo) -> Option<&File> {
        Some(&self.0.get(inode.0.checked_sub(FIRST_INODE)? as usize)?.1)
    }

    fn attributes(&self, inode: INodeNo) -> FileAttr {
        let file = self.file(inode);
        let size = file.and_then(|file| file.metadata().ok()).map_or(0, |metadata| metadata.len());
        FileAttr {
            ino: inode,
            size,
            blocks: size.div_ceil(512),
            atime: UNIX_EPOCH,
            mtime: UNIX_EPOCH,
            ctime: UNIX_EPOCH,
            crtime: UNIX_EPOCH,
            kind: if file.is_some() { FileType::RegularFile } else { FileType::Directory },
            perm: if file.is_some() { 0o600 } else { 0o500 },
            nlink: 1,
            uid: geteuid().as_raw(),
            gid: getegid().as_raw(),
            rdev: 0,
            blksize: 4096,
            flags: 0,
        }
    }
}

/// What is not here, such as `write` and `setattr`, fails.
#[rustfmt::skip] // One line a parameter would triple the kernel's signatures.
impl Filesystem for Lent {
    fn lookup(&self, _: &Request, _: INodeNo, name: &OsStr, reply: ReplyEntry) {
        match self.0.iter().position(|(known, _)| known == name) {
            Some(index) => reply.entry(&FOREVER, &self.attributes(INodeNo(FIRST_INODE + index as u64)), Generation(0)),
            None => reply.error(Errno::ENOENT),
        }
    }

    fn getattr(&self, _: &Request, inode: INodeNo, _: Option<FileHandle>, reply: ReplyAttr) {
        reply.attr(&FOREVER, &self.attributes(inode));
    }

    fn open(&self, _: &Request, _: INodeNo, _: OpenFlags, _: bool, reply: ReplyOpen) {
        reply.opened(FileHandle(0), FopenFlags::FOPEN_KEEP_CACHE);
    }

    fn read(&self, _: &Request, inode: INodeNo, _: FileHandle, offset: u64, size: u32, _: OpenFlags, _: Option<LockOwner>, reply: ReplyData) {
        let mut bytes = vec![0; self.attributes(inode).size.saturating_sub(offset).min(size.into()) as usize];
        match self.file(inode).map(|file| file.read_exact_at(&mut bytes, offset)) {
            Some(Ok(())) => reply.data(&bytes),
            _ => reply.error(Errno::EIO),
        }
    }
}
