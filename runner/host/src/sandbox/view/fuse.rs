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
use nix::fcntl::FallocateFlags;
use nix::sys::stat::SFlag;
use nix::sys::statvfs::statvfs;
use nix::unistd::AccessFlags as Access;

use super::node::Body;
use super::tree::{Answer, LONGEST_NAME, Tree, host_allows};

const TRANSFER_SIZE: u32 = 256 << 10;
const READING: FileHandle = FileHandle(0);
const WRITING: FileHandle = FileHandle(1);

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
    let node = tree.current(inode)?;
    Ok(FileAttr {
        ino: INodeNo(inode),
        size: node.size,
        blocks: node.blocks(),
        atime: node.accessed,
        mtime: node.modified,
        ctime: node.changed,
        crtime: node.modified,
        kind: node.kind(),
        perm: (node.mode & 0o7777) as u16,
        nlink: node.link_count(),
        uid: node.owner.0,
        gid: node.owner.1,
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

fn new_content(tree: &mut Tree) -> Answer<Body> {
    tree.store.create().map(Body::File).map_err(|fault| tree.store.fail(fault))
}

fn new_file(tree: &mut Tree, folder: INodeNo, name: &OsStr, mode: u32) -> Answer<u64> {
    let body = new_content(tree)?;
    tree.create(folder.0, name, body, mode)
}

fn writes(flags: OpenFlags) -> bool {
    flags.acc_mode() != OpenAccMode::O_RDONLY
}

/// What the host would not let this user open is an ordinary error, which a tool may handle.
fn open(tree: &mut Tree, inode: u64, flags: OpenFlags) -> Answer<FileHandle> {
    let node = if writes(flags) { tree.changeable(inode)? } else { tree.node(inode)? };
    if let Some(path) = node.host_path() {
        host_allows(path, if writes(flags) { Access::W_OK } else { Access::R_OK })?;
    }
    node.writers += u32::from(writes(flags));
    Ok(if writes(flags) { WRITING } else { READING })
}

fn moment(time: TimeOrNow) -> SystemTime {
    match time {
        TimeOrNow::SpecificTime(time) => time,
        TimeOrNow::Now => SystemTime::now(),
    }
}

fn listing(tree: &mut Tree, folder: u64) -> Answer<Listing> {
    let dots = [(".", folder), ("..", tree.node(folder)?.parent)];
    let dots = dots.map(|(name, inode)| Ok((name.into(), inode, FileType::Directory)));
    let entries = tree.list(folder)?.into_iter();
    dots.into_iter().chain(entries.map(|(name, inode)| Ok((name, inode, tree.node(inode)?.kind())))).collect()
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

    fn reply_created(&self, reply: ReplyCreate, flags: i32, create: impl FnOnce(&mut Tree) -> Answer<u64>) {
        let tree = &mut *self.tree();
        let opened =
            create(tree).and_then(|inode| Ok((open(tree, inode, OpenFlags(flags))?, entry(tree, inode)?)));
        match opened {
            Ok((handle, new)) => {
                reply.created(&self.cached_for, &new, Generation(0), handle, FopenFlags::FOPEN_KEEP_CACHE)
            }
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
        size: Option<u64>, accessed: Option<TimeOrNow>, modified: Option<TimeOrNow>, changed: Option<SystemTime>,
        _: Option<FileHandle>, _: Option<SystemTime>, _: Option<SystemTime>, _: Option<SystemTime>,
        _: Option<BsdFileFlags>, _: bool, reply: ReplyAttr,
    ) {
        self.reply_attributes(inode, reply, |tree| {
            if let Some(size) = size {
                tree.resize(inode.0, size)?;
            }
            let node = tree.changeable(inode.0)?;
            node.mode = mode.unwrap_or(node.mode);
            node.accessed = accessed.map_or(node.accessed, moment);
            node.modified = modified.map_or(node.modified, moment);
            node.changed = changed.unwrap_or_else(SystemTime::now);
            Ok(())
        });
    }

    fn access(&self, _: &Request, inode: INodeNo, wanted: AccessFlags, reply: ReplyEmpty) {
        reply_empty(self.tree().access(inode.0, Access::from_bits_truncate(wanted.bits())), reply);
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
        if flags == RenameFlags::RENAME_EXCHANGE {
            return reply_empty(self.tree().exchange(folder.0, name, new_folder.0, new_name), reply);
        }
        // The kernel has already enforced NOREPLACE.
        if !flags.difference(RenameFlags::RENAME_NOREPLACE).is_empty() {
            return reply.error(Errno::EINVAL);
        }
        reply_empty(self.tree().rename(folder.0, name, new_folder.0, new_name), reply);
    }

    fn create(
        &self, _: &Request, folder: INodeNo, name: &OsStr, mode: u32, _: u32, flags: i32, _: bool, _: Owner,
        reply: ReplyCreate,
    ) {
        self.reply_created(reply, flags, |tree| new_file(tree, folder, name, mode));
    }

    fn tmpfile(
        &self, _: &Request, folder: INodeNo, mode: u32, _: u32, flags: i32, _: bool, _: Owner, reply: ReplyCreate,
    ) {
        self.reply_created(reply, flags, |tree| {
            new_content(tree).and_then(|body| tree.create_nameless(folder.0, body, mode))
        });
    }

    fn open(&self, _: &Request, inode: INodeNo, flags: OpenFlags, _: bool, reply: ReplyOpen) {
        match open(&mut self.tree(), inode.0, flags) {
            Ok(handle) => reply.opened(handle, FopenFlags::FOPEN_KEEP_CACHE),
            Err(errno) => reply.error(errno),
        }
    }

    fn release(
        &self, _: &Request, inode: INodeNo, handle: FileHandle, _: OpenFlags, _: Option<LockOwner>, _: bool,
        reply: ReplyEmpty,
    ) {
        if let Ok(node) = self.tree().node(inode.0) {
            node.writers -= u32::from(handle == WRITING);
        }
        reply.ok();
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
        let written = self.tree().write(inode.0, bytes, offset);
        match written {
            Ok(()) => reply.written(bytes.len() as u32),
            Err(errno) => reply.error(errno),
        }
    }

    fn fallocate(
        &self, _: &Request, inode: INodeNo, _: FileHandle, offset: u64, length: u64, mode: i32, reply: ReplyEmpty,
    ) {
        let mode = FallocateFlags::from_bits_retain(mode);
        reply_empty(self.tree().allocate(inode.0, offset..offset + length, mode), reply);
    }

    fn lseek(&self, _: &Request, inode: INodeNo, _: FileHandle, offset: i64, whence: i32, reply: ReplyLseek) {
        match self.tree().seek(inode.0, offset, whence) {
            Ok(found) => reply.offset(found as i64),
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
                disk.block_size() as u32, LONGEST_NAME as u32, disk.fragment_size() as u32,
            ),
            Err(errno) => reply.error(Errno::from_i32(errno as i32)),
        }
    }
}
