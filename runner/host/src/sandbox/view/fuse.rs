//! Answers the kernel's requests from the tree, on one thread and so in order.

use std::cell::RefCell;
use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, SystemTime};

use fuser::*;
use nix::sys::stat::SFlag;
use nix::sys::statvfs::statvfs;
use nix::unistd::{AccessFlags as Access, access, getegid, geteuid};

use super::store::Source;
use super::tree::{Answer, Body, Tree};

const TRANSFER_SIZE: u32 = 256 << 10;

type Listing = Vec<(OsString, u64, FileType)>;

thread_local! {
    static BUFFER: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) };
    /// Each open folder keeps the listing that it began with, so deleting while reading skips nothing.
    static LISTINGS: RefCell<(u64, HashMap<u64, Listing>)> = RefCell::default();
}

pub struct Adapter {
    pub tree: Arc<Mutex<Tree>>,
    /// The folder whose free space is reported.
    pub space: PathBuf,
    /// How long the kernel may remember a name or its attributes.
    pub cached_for: Duration,
}

fn attributes(tree: &mut Tree, inode: u64) -> Answer<FileAttr> {
    let node = tree.node(inode)?;
    Ok(FileAttr {
        ino: INodeNo(inode),
        size: node.size,
        blocks: node.size.div_ceil(512),
        atime: node.modified,
        mtime: node.modified,
        ctime: node.modified,
        crtime: node.modified,
        kind: node.kind(),
        perm: (node.mode & 0o7777) as u16,
        nlink: node.names,
        uid: geteuid().as_raw(),
        gid: getegid().as_raw(),
        rdev: 0,
        blksize: TRANSFER_SIZE,
        flags: 0,
    })
}

/// Counts the reference that the kernel takes with each entry.
fn entry(tree: &mut Tree, inode: u64) -> Answer<FileAttr> {
    tree.node(inode)?.lookups += 1;
    attributes(tree, inode)
}

fn new_file(tree: &mut Tree, folder: INodeNo, name: &OsStr, mode: u32) -> Answer<u64> {
    let source = tree.store.create().map_err(|fault| tree.store.fail(fault))?;
    tree.create(folder.0, name, Body::File(source), mode)
}

fn listing(tree: &mut Tree, folder: u64) -> Answer<Listing> {
    let dots = [".", ".."].map(|name| (name.into(), folder));
    let entries = dots.into_iter().chain(tree.list(folder)?);
    entries.map(|(name, inode)| Ok((name, inode, tree.node(inode)?.kind()))).collect()
}

fn reply_empty(answer: Answer<()>, reply: ReplyEmpty) {
    match answer {
        Ok(()) => reply.ok(),
        Err(errno) => reply.error(errno),
    }
}

impl Adapter {
    fn tree(&self) -> MutexGuard<'_, Tree> {
        self.tree.lock().expect("a panic aborts")
    }

    fn reply_entry(&self, reply: ReplyEntry, find: impl FnOnce(&mut Tree) -> Answer<u64>) {
        let tree = &mut *self.tree();
        match find(tree).and_then(|inode| entry(tree, inode)) {
            Ok(attributes) => reply.entry(&self.cached_for, &attributes, Generation(0)),
            Err(errno) => reply.error(errno),
        }
    }

    fn reply_attributes(
        &self,
        inode: INodeNo,
        reply: ReplyAttr,
        change: impl FnOnce(&mut Tree) -> Answer<()>,
    ) {
        let tree = &mut *self.tree();
        match change(tree).and_then(|()| attributes(tree, inode.0)) {
            Ok(attributes) => reply.attr(&self.cached_for, &attributes),
            Err(errno) => reply.error(errno),
        }
    }
}

#[rustfmt::skip] // One line a parameter would triple this list of the kernel's signatures.
impl Filesystem for Adapter {
    fn init(&mut self, _: &Request, config: &mut KernelConfig) -> io::Result<()> {
        // The kernel then gathers small writes. An old one refuses, and is only slower.
        _ = config.add_capabilities(InitFlags::FUSE_WRITEBACK_CACHE);
        _ = config.set_max_write(TRANSFER_SIZE);
        // No request waits outside the queue, so the supervisor's last one follows every write.
        _ = config.set_max_background(u16::MAX);
        Ok(())
    }

    fn lookup(&self, _: &Request, folder: INodeNo, name: &OsStr, reply: ReplyEntry) {
        self.reply_entry(reply, |tree| tree.find(folder.0, name)?.ok_or(Errno::ENOENT));
    }

    fn forget(&self, _: &Request, inode: INodeNo, lookups: u64) {
        self.tree().forget(inode.0, lookups);
    }

    fn getattr(&self, _: &Request, inode: INodeNo, _: Option<FileHandle>, reply: ReplyAttr) {
        self.reply_attributes(inode, reply, |_| Ok(()));
    }

    fn setattr(
        &self, _: &Request, inode: INodeNo, mode: Option<u32>, _: Option<u32>, _: Option<u32>,
        size: Option<u64>, _: Option<TimeOrNow>, modified: Option<TimeOrNow>, _: Option<SystemTime>,
        _: Option<FileHandle>, _: Option<SystemTime>, _: Option<SystemTime>, _: Option<SystemTime>,
        _: Option<BsdFileFlags>, _: bool, reply: ReplyAttr,
    ) {
        self.reply_attributes(inode, reply, |tree| {
            if let Some(size) = size {
                tree.change(inode.0, size, |sealed| sealed.set_len(size))?;
            }
            let node = tree.changeable(inode.0)?;
            node.mode = mode.unwrap_or(node.mode);
            match modified {
                Some(TimeOrNow::SpecificTime(time)) => node.modified = time,
                Some(TimeOrNow::Now) => node.modified = SystemTime::now(),
                None => {}
            }
            Ok(())
        });
    }

    fn readlink(&self, _: &Request, inode: INodeNo, reply: ReplyData) {
        match self.tree().node(inode.0).map(|node| &node.body) {
            Ok(Body::Link(target)) => reply.data(target.as_os_str().as_bytes()),
            _ => reply.error(Errno::EINVAL),
        }
    }

    fn mknod(
        &self, _: &Request, folder: INodeNo, name: &OsStr, mode: u32, _: u32, _: u32, _: Owner,
        reply: ReplyEntry,
    ) {
        self.reply_entry(reply, |tree| match SFlag::from_bits_truncate(mode) & SFlag::S_IFMT {
            SFlag::S_IFREG => new_file(tree, folder, name, mode),
            SFlag::S_IFIFO => tree.create(folder.0, name, Body::Special(FileType::NamedPipe), mode),
            SFlag::S_IFSOCK => tree.create(folder.0, name, Body::Special(FileType::Socket), mode),
            _ => Err(Errno::EPERM),
        });
    }

    fn mkdir(&self, _: &Request, folder: INodeNo, name: &OsStr, mode: u32, _: u32, _: Owner, reply: ReplyEntry) {
        self.reply_entry(reply, |tree| tree.create(folder.0, name, Body::folder(None), mode));
    }

    fn symlink(&self, _: &Request, folder: INodeNo, name: &OsStr, target: &Path, _: Owner, reply: ReplyEntry) {
        self.reply_entry(reply, |tree| tree.create(folder.0, name, Body::Link(target.into()), 0o777));
    }

    fn link(&self, _: &Request, inode: INodeNo, folder: INodeNo, name: &OsStr, reply: ReplyEntry) {
        self.reply_entry(reply, |tree| tree.link(inode.0, folder.0, name).map(|()| inode.0));
    }

    fn unlink(&self, _: &Request, folder: INodeNo, name: &OsStr, reply: ReplyEmpty) {
        reply_empty(self.tree().remove(folder.0, name), reply);
    }

    fn rmdir(&self, _: &Request, folder: INodeNo, name: &OsStr, reply: ReplyEmpty) {
        reply_empty(self.tree().remove(folder.0, name), reply);
    }

    fn rename(
        &self, _: &Request, folder: INodeNo, name: &OsStr, new_folder: INodeNo, new_name: &OsStr,
        flags: RenameFlags, _: Option<Owner>, reply: ReplyEmpty,
    ) {
        // The kernel has already enforced NOREPLACE.
        if !flags.difference(RenameFlags::RENAME_NOREPLACE).is_empty() {
            return reply.error(Errno::EINVAL);
        }
        reply_empty(self.tree().rename(folder.0, name, new_folder.0, new_name), reply);
    }

    fn create(
        &self, _: &Request, folder: INodeNo, name: &OsStr, mode: u32, _: u32, _: i32, _: bool, _: Owner,
        reply: ReplyCreate,
    ) {
        let tree = &mut *self.tree();
        match new_file(tree, folder, name, mode).and_then(|inode| entry(tree, inode)) {
            Ok(new) => {
                reply.created(&self.cached_for, &new, Generation(0), FileHandle(0), FopenFlags::FOPEN_KEEP_CACHE)
            }
            Err(errno) => reply.error(errno),
        }
    }

    fn open(&self, _: &Request, inode: INodeNo, flags: OpenFlags, _: bool, reply: ReplyOpen) {
        let writes = flags.acc_mode() != OpenAccMode::O_RDONLY;
        if writes && let Err(errno) = self.tree().changeable(inode.0) {
            return reply.error(errno);
        }
        // What the host would not let this user open is an ordinary error, which a tool may handle.
        if let Ok(Body::File(Source::Host(path))) = self.tree().node(inode.0).map(|node| &node.body) {
            let wanted = if writes { Access::W_OK } else { Access::R_OK };
            if let Err(errno) = access(path, wanted) {
                return reply.error(Errno::from_i32(errno as i32));
            }
        }
        reply.opened(FileHandle(0), FopenFlags::FOPEN_KEEP_CACHE);
    }

    fn read(
        &self, _: &Request, inode: INodeNo, _: FileHandle, offset: u64, size: u32, _: OpenFlags,
        _: Option<LockOwner>, reply: ReplyData,
    ) {
        BUFFER.with_borrow_mut(|buffer| {
            buffer.resize(buffer.len().max(size as usize), 0);
            let read = self.tree().read(inode.0, &mut buffer[..size as usize], offset);
            match read {
                Ok(count) => reply.data(&buffer[..count]),
                Err(errno) => reply.error(errno),
            }
        });
    }

    fn write(
        &self, _: &Request, inode: INodeNo, _: FileHandle, offset: u64, bytes: &[u8], _: WriteFlags,
        _: OpenFlags, _: Option<LockOwner>, reply: ReplyWrite,
    ) {
        let written = self.tree().change(inode.0, u64::MAX, |sealed| sealed.write_at(bytes, offset));
        match written {
            Ok(()) => reply.written(bytes.len() as u32),
            Err(errno) => reply.error(errno),
        }
    }

    fn opendir(&self, _: &Request, _: INodeNo, _: OpenFlags, reply: ReplyOpen) {
        LISTINGS.with_borrow_mut(|(last_handle, _)| {
            *last_handle += 1;
            reply.opened(FileHandle(*last_handle), FopenFlags::empty());
        });
    }

    fn readdir(&self, _: &Request, folder: INodeNo, handle: FileHandle, offset: u64, mut reply: ReplyDirectory) {
        LISTINGS.with_borrow_mut(|(_, listings)| {
            let entries = listings.entry(handle.0).or_default();
            if offset == 0 {
                match listing(&mut self.tree(), folder.0) {
                    Ok(current) => *entries = current,
                    Err(errno) => return reply.error(errno),
                }
            }
            for (next, (name, inode, kind)) in (1..).zip(&*entries).skip(offset as usize) {
                if reply.add(INodeNo(*inode), next, *kind, name) {
                    break;
                }
            }
            reply.ok();
        });
    }

    fn releasedir(&self, _: &Request, _: INodeNo, handle: FileHandle, _: OpenFlags, reply: ReplyEmpty) {
        LISTINGS.with_borrow_mut(|(_, listings)| listings.remove(&handle.0));
        reply.ok();
    }

    fn statfs(&self, _: &Request, _: INodeNo, reply: ReplyStatfs) {
        match statvfs(&self.space) {
            Ok(disk) => reply.statfs(
                disk.blocks(), disk.blocks_free(), disk.blocks_available(), disk.files(), disk.files_free(),
                disk.block_size() as u32, disk.name_max() as u32, disk.fragment_size() as u32,
            ),
            Err(errno) => reply.error(Errno::from_i32(errno as i32)),
        }
    }
}
