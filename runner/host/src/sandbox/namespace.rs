//! The private mount namespace that holds a job's plaintext. It ends with this process.

use std::fs::{self, File};
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::Path;

use nix::mount::{MsFlags, mount};
use nix::sched::{CloneFlags, unshare};
use nix::sys::prctl;
use nix::sys::signal::Signal;
use nix::unistd::{getegid, geteuid};
use tee_enclave::Result;

use crate::During;

const NOTHING: Option<&str> = None;
const NO_PRIVILEGE: MsFlags = MsFlags::MS_NOSUID.union(MsFlags::MS_NODEV);

/// Must run before any thread starts. Without the privilege to mount, a user namespace gives it.
pub fn enter() -> Result<()> {
    if unshare(CloneFlags::CLONE_NEWNS).is_err() {
        let (user, group) = (geteuid(), getegid());
        unshare(CloneFlags::CLONE_NEWUSER | CloneFlags::CLONE_NEWNS).during("create a user namespace")?;
        fs::write("/proc/self/setgroups", "deny")
            .and_then(|()| fs::write("/proc/self/uid_map", format!("{user} {user} 1")))
            .and_then(|()| fs::write("/proc/self/gid_map", format!("{group} {group} 1")))
            .during("set up the user namespace")?;
        // The kernel may clear this when credentials change.
        prctl::set_pdeathsig(Signal::SIGKILL).during("follow the parent")?;
    }
    // Automounts still arrive from the host, but nothing mounted here reaches it.
    mount(NOTHING, "/", NOTHING, MsFlags::MS_REC | MsFlags::MS_SLAVE, NOTHING).during("make mounts private")
}

pub fn mount_fuse(at: &Path) -> Result<OwnedFd> {
    let device = File::options().read(true).write(true).open("/dev/fuse").during("open /dev/fuse")?;
    // A job has no privileges, so the kernel would hold root to modes that a plain run overrides.
    let checks = if geteuid().is_root() { "" } else { ",default_permissions" };
    let (descriptor, user, group) = (device.as_raw_fd(), geteuid(), getegid());
    let options = format!("fd={descriptor},rootmode=40000,user_id={user},group_id={group}{checks}");
    mount(Some("snakemake-tee"), at, Some("fuse"), NO_PRIVILEGE, Some(&*options)).during("mount FUSE")?;
    Ok(device.into())
}

pub fn mount_memory(at: &Path, bytes: u64) -> Result<()> {
    let options = format!("size={},mode=700", bytes.max(1));
    mount(Some("snakemake-tee"), at, Some("tmpfs"), NO_PRIVILEGE, Some(&*options))
        .during("mount private memory")
}
