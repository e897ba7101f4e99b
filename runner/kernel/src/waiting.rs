//! Waiting for a child to end.

use libc::*;

use crate::Kernel;
use crate::description::State;
use crate::request::{Outcome, Request, Stop, done, packed, pair, refuse, require};

impl Kernel {
    /// `which` is as for `waitpid`. The answer is the child and its status, unless the caller will not wait.
    fn reap(&mut self, pid: u32, which: i32, options: i32) -> Outcome<Option<(u32, i32)>> {
        let own_group = self.processes[&pid].group;
        let mut children =
            self.processes.iter().filter(|(_, child)| child.parent == pid).filter(|(number, child)| {
                match which {
                    -1 => true,
                    0 => child.group == own_group,
                    ..0 => child.group == which.unsigned_abs(),
                    _ => **number == which as u32,
                }
            });
        require(children.clone().next().is_some(), ECHILD)?;
        match children.find_map(|(&number, child)| Some((number, child.status()?))) {
            Some(ended) if options & WEXITED != 0 => {
                if options & WNOWAIT == 0 {
                    self.processes.remove(&ended.0);
                }
                Ok(Some(ended))
            }
            _ if options & WNOHANG != 0 => Ok(None),
            _ => Err(Stop::Wait),
        }
    }

    pub(crate) fn wait_for_pid(&mut self, request: &Request) -> Outcome {
        match self.reap(request.pid, request.int(0), request.int(2) | WEXITED)? {
            Some((child, status)) => {
                Ok(done(child)?.with(1, status.to_le_bytes()).with(3, [0; size_of::<rusage>()]))
            }
            None => done(0),
        }
    }

    pub(crate) fn wait_for_id(&mut self, request: &Request) -> Outcome {
        let id = request.int(1);
        let which = match request.word(0) as u32 {
            P_ALL => -1,
            P_PID if id > 0 => id,
            P_PGID if id >= 0 => -id,
            P_PIDFD => match *self.any_description(request.pid, id)?.state.borrow() {
                State::Process(pid) => pid as i32,
                _ => return refuse(EBADF),
            },
            _ => return refuse(EINVAL),
        };
        let information = self.reap(request.pid, which, request.int(3))?.map_or([0; 4], |(child, status)| {
            let (code, status) =
                if WIFEXITED(status) { (CLD_EXITED, WEXITSTATUS(status)) } else { (CLD_KILLED, status) };
            [SIGCHLD as u64, code as u64, pair(child, self.account.uid), status as u64]
        });
        Ok(done(0)?.with(2, packed(&information)).with(4, [0; size_of::<rusage>()]))
    }

    pub(crate) fn open_process(&mut self, request: &Request) -> Outcome {
        require(self.processes.contains_key(&(request.word(0) as u32)), ESRCH)?;
        self.open_nameless(request.pid, State::Process(request.word(0) as u32), O_CLOEXEC)
    }
}
