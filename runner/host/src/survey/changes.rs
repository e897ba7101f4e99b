//! Has Linux tell the caller of later changes in a survey's folders, if the user can write to any.

use std::os::fd::RawFd;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use nix::unistd::{AccessFlags, access, geteuid};
use serde::Deserialize;

pub struct Changes {
    watch: Option<Watch>,
    is_writable: AtomicBool,
    is_unwatched: AtomicBool,
}

impl Changes {
    pub fn new(root: &Path, watch: Option<Watch>) -> Self {
        // Its owner can make a folder writable.
        let is_own = root.metadata().is_ok_and(|folder| folder.uid() == geteuid().as_raw());
        Self { watch, is_writable: is_own.into(), is_unwatched: false.into() }
    }

    /// Call this before listing the folder, so that no change falls between the two.
    pub fn look_out_for(&self, folder: &Path, device: u64) {
        // A read-only folder in a writable one is probably the user's too.
        let may_change = || self.is_writable.load(Relaxed) || access(folder, AccessFlags::W_OK).is_ok();
        if !self.is_unwatched.load(Relaxed) && may_change() {
            self.is_writable.store(true, Relaxed);
            let is_watched = self.watch.as_ref().is_some_and(|watch| watch.add(folder, device));
            self.is_unwatched.fetch_or(!is_watched, Relaxed);
        }
    }

    pub fn exposure(&self) -> &'static str {
        match [&self.is_writable, &self.is_unwatched].map(|flag| flag.load(Relaxed)) {
            [false, _] => "read-only",
            [true, false] => "watched",
            [true, true] => "unwatched",
        }
    }
}

#[derive(Deserialize)]
pub struct Watch {
    /// An inotify instance that the caller keeps.
    descriptor: RawFd,
    /// The user's other programs need watches too.
    most_folders: i32,
    /// The last that was found to be this machine's own. Linux gives no device the number 0.
    #[serde(skip)]
    local_device: AtomicU64,
}

impl Watch {
    #[cfg(target_os = "linux")]
    fn add(&self, folder: &Path, device: u64) -> bool {
        use nix::NixPath;
        use nix::libc::*;
        use nix::sys::statfs::{self, statfs};

        // Linux does not hear what another machine does to a network file system.
        let local = [
            statfs::EXT4_SUPER_MAGIC,
            statfs::XFS_SUPER_MAGIC,
            statfs::BTRFS_SUPER_MAGIC,
            statfs::TMPFS_MAGIC,
            statfs::OVERLAYFS_SUPER_MAGIC,
        ];

        // A write through a mapping shows only when the file is closed.
        const OF_FILES: u32 = IN_MODIFY | IN_CLOSE_WRITE | IN_ATTRIB;
        const CHANGES: u32 = OF_FILES | IN_CREATE | IN_DELETE | IN_MOVE | IN_DELETE_SELF | IN_MOVE_SELF;
        // SAFETY: the path ends with a zero, and outlives the call.
        let add =
            |path: &std::ffi::CStr| unsafe { inotify_add_watch(self.descriptor, path.as_ptr(), CHANGES) };
        if self.local_device.load(Relaxed) != device {
            if !statfs(folder).is_ok_and(|found| local.contains(&found.filesystem_type())) {
                return false;
            }
            self.local_device.store(device, Relaxed);
        }
        // Linux numbers an instance's watches from 1.
        folder.with_nix_path(add).is_ok_and(|number| (1..=self.most_folders).contains(&number))
    }

    #[cfg(not(target_os = "linux"))]
    fn add(&self, _: &Path, _: u64) -> bool {
        _ = (self.descriptor, self.most_folders, &self.local_device);
        false
    }
}
