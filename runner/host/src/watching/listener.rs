//! A seccomp filter that holds each opening of a file for reading until it has been let through.

use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};

use nix::errno::Errno;
use nix::libc::{self, seccomp_notif, seccomp_notif_resp, sock_filter, sock_fprog};
use nix::sys::prctl;

use super::calls::{CALLS, NOT_READING, Purpose};

// Offsets in `seccomp_data`.
const NUMBER: u32 = 0;
const ARCHITECTURE: u32 = 4;
const ARGUMENTS: u32 = 16;
const SYNCHRONOUS_WAKE_UP: libc::c_ulong = 1;

pub struct Listener(OwnedFd);

impl Listener {
    /// Binds this thread for good, even if it fails.
    ///
    /// Only root may filter a job that can gain privileges. For others, the start of programs is held too.
    pub fn install() -> io::Result<Self> {
        let listener = if prctl::get_no_new_privs()? {
            Self::with(&filter(false))?
        } else {
            Self::with(&filter(false))
                .or_else(|_| prctl::set_no_new_privs().and_then(|()| Self::with(&filter(true))))?
        };
        // Before Linux 5.5, a call could be held but not let through.
        if listener.answer(0) == Err(Errno::EINVAL) {
            return Err(io::Error::other("it is older than Linux 5.5"));
        }
        // SAFETY: the argument is a value. It only saves time, from Linux 6.6.
        unsafe {
            libc::ioctl(listener.0.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SET_FLAGS, SYNCHRONOUS_WAKE_UP)
        };
        Ok(listener)
    }

    fn with(filter: &[sock_filter]) -> nix::Result<Self> {
        let program = sock_fprog { len: filter.len() as u16, filter: filter.as_ptr().cast_mut() };
        let install = |flags: libc::c_ulong| {
            // Without `SPEC_ALLOW`, older kernels slow a filtered job down with Spectre mitigations.
            let flags = flags | libc::SECCOMP_FILTER_FLAG_NEW_LISTENER | libc::SECCOMP_FILTER_FLAG_SPEC_ALLOW;
            // SAFETY: the kernel only reads the program, which outlives the call.
            Errno::result(unsafe {
                libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, &program)
            })
        };
        let number = install(libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV).or_else(|_| install(0))?;
        // SAFETY: the descriptor is new.
        Ok(Self(unsafe { OwnedFd::from_raw_fd(number as i32) }))
    }

    pub fn receive(&self) -> nix::Result<seccomp_notif> {
        // SAFETY: it holds only integers, and the kernel demands zeros.
        let mut call = unsafe { std::mem::zeroed() };
        self.control(libc::SECCOMP_IOCTL_NOTIF_RECV, &mut call).map(|()| call)
    }

    /// If not, its process may have ended, and what was read under its id may be another's.
    pub fn is_waiting(&self, call: &seccomp_notif) -> bool {
        self.control(libc::SECCOMP_IOCTL_NOTIF_ID_VALID, &mut { call.id }) != Err(Errno::ENOENT)
    }

    pub fn let_through(&self, call: &seccomp_notif) {
        _ = self.answer(call.id);
    }

    fn answer(&self, id: u64) -> nix::Result<()> {
        let flags = libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32;
        self.control(libc::SECCOMP_IOCTL_NOTIF_SEND, &mut seccomp_notif_resp { id, val: 0, error: 0, flags })
    }

    fn control<T>(&self, request: libc::Ioctl, argument: &mut T) -> nix::Result<()> {
        // SAFETY: each caller above passes the type that its request names.
        Errno::result(unsafe { libc::ioctl(self.0.as_raw_fd(), request, argument as *mut T) }).map(drop)
    }
}

fn filter(with_starts: bool) -> Vec<sock_filter> {
    let step = |code: u32, k: u32, jt: u8, jf: u8| sock_filter { code: code as u16, jt, jf, k };
    let load = |offset| step(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, offset, 0, 0);
    let skip_unless = |value, steps| step(libc::BPF_JMP | libc::BPF_JEQ, value, 0, steps);
    let [hold, allow] = [libc::SECCOMP_RET_USER_NOTIF, libc::SECCOMP_RET_ALLOW]
        .map(|verdict| step(libc::BPF_RET, verdict, 0, 0));

    let mut program = Vec::new();
    for call in CALLS.iter().filter(|call| with_starts || call.purpose != Purpose::Start) {
        let verdict = match call.purpose {
            Purpose::Open { flags } => {
                let skip_unless_reading = step(libc::BPF_JMP | libc::BPF_JSET, NOT_READING as u32, 1, 0);
                vec![load(ARGUMENTS + 8 * flags), skip_unless_reading, hold, allow]
            }
            Purpose::OpenHow | Purpose::Start => vec![hold],
        };
        let steps = verdict.len() as u8;
        program.extend([load(ARCHITECTURE), skip_unless(call.architecture, steps + 2)]);
        program.extend([load(NUMBER), skip_unless(call.number, steps)]);
        program.extend(verdict);
    }
    program.push(allow);
    program
}
