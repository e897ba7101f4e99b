//! Lets the node ask what a unit's processes have used since it last asked. Each byte that it sends is a question.

use std::io::{Read, Write};
use std::os::fd::FromRawFd;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::thread;

use nix::fcntl::{FcntlArg, FdFlag, fcntl};
use tee_enclave::Result;

use crate::During;
use crate::sampling::Usage;

pub struct Laps(Arc<UnixStream>);

impl Laps {
    /// Call this once, before the LibOS starts, which must not inherit the socket.
    pub fn if_wanted() -> Result<Option<Self>> {
        let Ok(number) = std::env::var("SNAKEMAKE_TEE_LAPS") else { return Ok(None) };
        // SAFETY: the node passed this descriptor for this use alone.
        let socket = unsafe { UnixStream::from_raw_fd(number.parse().during("measure the unit's jobs")?) };
        fcntl(&socket, FcntlArg::F_SETFD(FdFlag::FD_CLOEXEC)).during("measure the unit's jobs")?;
        Ok(Some(Self(socket.into())))
    }

    pub fn on_question(&self, call: impl Fn() + Send + 'static) {
        let socket = self.0.clone();
        thread::spawn(move || {
            while (&*socket).read_exact(&mut [0]).is_ok() {
                call();
            }
        });
    }

    pub fn answer(&self, usage: Usage) {
        _ = (&*self.0).write_all(format!("{}\n", serde_json::json!(usage)).as_bytes());
    }
}
