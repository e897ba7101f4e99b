//! How a job ends: when its last process has, or when it fails.

use std::time::{Duration, Instant};

use tee_enclave::{Fault, Kind, Result};

use crate::Kernel;
use crate::mappings::SHARED_MEMORY;
use crate::processes::{Process, Stage};
use crate::server::lost_process;

/// After the command has ended, how long what it left behind may all wait, and how long it may be silent.
const IDLE_STRAGGLERS: Duration = Duration::from_secs(5);
const BUSY_STRAGGLERS: Duration = Duration::from_secs(300);
/// How long a forked child that lacks its shared memory has to start a program.
const UNSHARED_CHILD: Duration = Duration::from_secs(10);

pub struct Ended {
    /// As a shell gives it.
    pub status: Option<i32>,
    pub fault: Option<Fault>,
    pub enclaves: usize,
}

impl Kernel {
    /// The first fault counts.
    pub(crate) fn stop(&mut self, fault: Fault) {
        self.fault.get_or_insert(fault);
    }

    pub(crate) fn is_over(&self) -> bool {
        self.fault.is_some() || !self.processes.keys().any(|&pid| self.is_alive(pid))
    }

    /// Kills the processes that are left. One that is still starting ends when its connection does.
    pub(crate) fn wind_up(&mut self) -> Ended {
        // What a failed job has written to its logs is still worth having.
        while self.recall(|_| true).is_err() {}
        for process in self.processes.values_mut() {
            process.recall_loans();
            process.descriptors.clear();
            if let Stage::Running(real) = process.stage {
                // SAFETY: it takes no pointer.
                unsafe { libc::kill(real, libc::SIGKILL) };
            }
        }
        let status = self.processes[&self.first].status();
        let status = status
            .map(|status| if libc::WIFEXITED(status) { libc::WEXITSTATUS(status) } else { 128 + status });
        let fault = self.fault.take().or(self.doubt.take().filter(|_| status == Some(0)));
        Ended { status, fault, enclaves: self.enclaves }
    }

    /// The runner has been busy with another job for so long, which is no delay of this one's.
    pub(crate) fn excuse(&mut self, pause: Duration) {
        let unshared = self.processes.values_mut().filter_map(|process| process.unshared_since.as_mut());
        for since in unshared.chain([&mut self.last_heard]) {
            *since = Instant::now().min(*since + pause);
        }
    }

    /// `waits` tells whether a process is waiting for an answer.
    pub(crate) fn check_patience(&self, waits: impl Fn(u32) -> bool) -> Result<()> {
        if self.processes.values().any(Process::is_cut_off) {
            return Err(lost_process());
        }
        let mut unshared =
            self.processes.values().filter(|process| matches!(process.stage, Stage::Running(_)));
        if unshared
            .any(|process| process.unshared_since.is_some_and(|since| since.elapsed() > UNSHARED_CHILD))
        {
            return Err(Fault::new(Kind::Unsupported, SHARED_MEMORY));
        }
        if let Some((_, fault)) =
            self.notice.as_ref().filter(|notice| notice.0 <= Instant::now() && !self.is_over())
        {
            return Err(fault.clone());
        }
        if self.is_alive(self.first) || self.is_over() {
            return Ok(());
        }
        let all_wait = self.processes.keys().all(|&pid| !self.is_alive(pid) || waits(pid));
        let patience = if all_wait { IDLE_STRAGGLERS } else { BUSY_STRAGGLERS };
        if self.last_heard.elapsed() > patience {
            let detail =
                format!("the command left a process behind, which was idle for {} s", patience.as_secs());
            return Err(Fault::new(Kind::Stragglers, detail));
        }
        Ok(())
    }
}
