//! The table of processes. Each is announced before it exists and reports its end, so none can vanish.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Instant;

use libc::*;
use tee_enclave::{Fault, Kind};
use tee_layer::wire::{FIRST_PID, Message, failure};

use crate::Kernel;
use crate::description::{Description, State};
use crate::descriptors::Entry;
use crate::helpers::Helper;
use crate::inode::{Inode, Node};
use crate::mappings::SHARED_MEMORY;
use crate::pseudo::Device;
use crate::request::{OrErrno, Outcome, Request, done, require, unsupported};
use crate::searches::Search;

/// The parent of orphans.
pub const NOBODY: u32 = 1;
const NOT_FOUND: i32 = 127 << 8;
const CRASH: &str = "a tool crashed, as on a bad memory access";

pub enum Stage {
    /// A child of `vfork`, which runs on its parent's thread.
    Borrowed,
    /// A child of `fork`, whose connection has not been made yet.
    Announced,
    /// It has no place in Gramine yet.
    Starting,
    /// With Gramine's number for it.
    Running(i32),
    /// The runner's own shell.
    First,
    /// With its wait status.
    Ended(i32),
}

pub struct Process {
    pub stage: Stage,
    pub parent: u32,
    pub group: u32,
    pub session: u32,
    /// How many programs it has started.
    pub image: u64,
    pub program: Option<Rc<Description>>,
    /// Each ends in a NUL.
    pub arguments: Vec<u8>,
    /// The answer to its next `BEGIN`.
    pub start: Option<Message>,
    pub descriptors: BTreeMap<i32, Entry>,
    pub cwd: Rc<Inode>,
    pub umask: u32,
    pub ignores_children: bool,
    /// Sent to it before it had a place in Gramine.
    pub early_signals: Vec<i32>,
    pub helper: Helper,
    /// Since when it has had a copy of memory that it should share with its parent.
    pub unshared_since: Option<Instant>,
    pub search: Search,
    /// It, or a child, has not found a command that a plain run lacks too.
    pub may_end_with_127: bool,
    /// Unless it recovers and succeeds, it has crashed.
    pub had_doubtful_fault: bool,
}

/// No two jobs of a unit have a number in common, so a call's number tells whose it is.
pub fn new_pid() -> u32 {
    static NEXT: AtomicU32 = AtomicU32::new(FIRST_PID);
    NEXT.fetch_add(1, Relaxed)
}

impl Process {
    pub fn first(pid: u32, cwd: Rc<Inode>) -> Self {
        let device = |device, path: &str, flags| Entry {
            description: Description::new(
                Inode::new(Node::Device(device), 0o666),
                path.into(),
                flags,
                State::Plain,
            ),
            closes_on_exec: false,
        };
        let console = device(Device::Console, "pipe:[1]", O_WRONLY);
        Self {
            stage: Stage::First,
            parent: NOBODY,
            group: pid,
            session: pid,
            image: 0,
            program: None,
            arguments: b"/bin/bash\0".into(),
            start: None,
            descriptors: [
                (0, device(Device::Null, "/dev/null", O_RDONLY)),
                (1, console.clone()),
                (2, console),
            ]
            .into(),
            cwd,
            umask: 0o022,
            ignores_children: false,
            early_signals: Vec::new(),
            helper: Helper::None,
            unshared_since: None,
            search: Search::default(),
            may_end_with_127: false,
            had_doubtful_fault: false,
        }
    }

    pub fn status(&self) -> Option<i32> {
        if let Stage::Ended(status) = self.stage { Some(status) } else { None }
    }
}

impl Kernel {
    /// The number under which the job's shell must call.
    pub fn first_pid(&self) -> u32 {
        self.first
    }

    pub(crate) fn process(&mut self, pid: u32) -> &mut Process {
        self.processes.get_mut(&pid).expect("only a living process makes calls")
    }

    pub(crate) fn is_alive(&self, pid: u32) -> bool {
        self.processes.get(&pid).is_some_and(|process| process.status().is_none())
    }

    pub(crate) fn fork(&mut self, request: &Request) -> Outcome {
        let (pid, copies_memory) = (new_pid(), request.word(0) != 0);
        let shares_memory = copies_memory && (self.inherit_shares(request.pid, pid) || request.word(1) != 0);
        let parent = &self.processes[&request.pid];
        parent.recall_loans();
        let child = Process {
            stage: if copies_memory { Stage::Announced } else { Stage::Borrowed },
            parent: request.pid,
            image: 0,
            program: parent.program.clone(),
            arguments: parent.arguments.clone(),
            start: None,
            descriptors: parent.descriptors.clone(),
            cwd: parent.cwd.clone(),
            early_signals: Vec::new(),
            helper: Helper::None,
            unshared_since: shares_memory.then(Instant::now),
            search: parent.search.clone(),
            may_end_with_127: false,
            had_doubtful_fault: false,
            ..*parent
        };
        self.enclaves += usize::from(copies_memory);
        self.processes.insert(pid, child);
        done(pid)
    }

    pub(crate) fn begin(&mut self, request: &Request) -> Outcome {
        let process = self.process(request.pid);
        process.stage = Stage::Running(request.int(0));
        process.unshared_since = process.unshared_since.map(|_| Instant::now());
        let mut answer = process.start.take().unwrap_or_default();
        answer.words[0] = process.image;
        let signals = std::mem::take(&mut process.early_signals);
        signals.into_iter().try_for_each(|signal| self.signal(request.pid, signal))?;
        Ok(answer)
    }

    /// A child of `vfork` may be the first to call after a fault in another of its parent's threads.
    pub(crate) fn note_doubtful_fault(&mut self, pid: u32) -> Outcome {
        let process = self.process(pid);
        process.had_doubtful_fault = true;
        if let Process { stage: Stage::Borrowed, parent, .. } = *process {
            self.process(parent).had_doubtful_fault = true;
        }
        done(0)
    }

    pub(crate) fn exit(&mut self, request: &Request) -> Outcome {
        if request.int(0) == NOT_FOUND {
            self.judge_status_127(request.pid);
        }
        self.end(request.pid, request.int(0)).and(done(0))
    }

    pub(crate) fn end(&mut self, pid: u32, status: i32) -> Outcome<()> {
        if self.processes[&pid].unshared_since.is_some() {
            return Err(unsupported(SHARED_MEMORY));
        }
        if status != 0 && self.processes[&pid].had_doubtful_fault {
            return Err(Fault::new(Kind::LostProcess, CRASH).into());
        }
        self.leave_memory(pid)?;
        if pid == self.first {
            self.processes.values().for_each(Process::recall_loans);
        }
        self.close_all(pid, |_, _| true)?;
        let process = self.process(pid);
        (process.stage, process.program, process.start) = (Stage::Ended(status), None, None);
        let parent = process.parent;
        self.processes
            .values_mut()
            .filter(|child| child.parent == pid)
            .for_each(|child| child.parent = NOBODY);
        let is_awaited = self.processes.get(&parent).is_some_and(|parent| !parent.ignores_children);
        self.processes.retain(|&other, process| {
            other == self.first
                || process.status().is_none()
                || process.parent != NOBODY && (other != pid || is_awaited)
        });
        self.signal(parent, SIGCHLD)
    }

    /// Takes back all that lies in a process's memory, which is about to go.
    pub(crate) fn leave_memory(&mut self, pid: u32) -> Outcome<()> {
        let is_unborn = |child: &Process| matches!(child.stage, Stage::Borrowed | Stage::Announced);
        if self.processes.values().any(|child| child.parent == pid && is_unborn(child)) {
            return Err(unsupported("a process was ended while it was starting another"));
        }
        self.recall(|lease| lease.pid == pid)?;
        self.unshare(pid, 0..u64::MAX)?;
        self.long_calls.retain(|_, caller| caller.0 != pid);
        let process = self.process(pid);
        process.unshared_since = None;
        process.recall_loans();
        Ok(self.retire_helper(pid)?)
    }

    pub(crate) fn fail(&mut self, request: &Request) -> Outcome {
        self.log(request.blob(1))?;
        let (kind, detail) = match request.word(0) {
            failure::SHELL => {
                (Kind::Shell, "a shell that a tool started stopped; the job's log has its reason")
            }
            failure::NO_PROCESS => (Kind::NoRoom, "Gramine could not start another process"),
            failure::NO_THREAD => (Kind::NoRoom, "a process could not start another thread"),
            failure::NO_MEMORY => (Kind::NoRoom, "a process had no room for a file that it mapped"),
            failure::CRASH => (Kind::LostProcess, CRASH),
            failure::DISCARDED_PAGES => (Kind::Unsupported, "a tool discarded pages of a mapped file"),
            failure::SHARED_MEMORY => (Kind::Unsupported, SHARED_MEMORY),
            failure::PROTECTION => (Kind::Unsupported, "a tool changed the protection of a shared mapping"),
            _ => (Kind::MissingTool, "a program could not be loaded"),
        };
        Err(Fault::new(kind, detail).into())
    }

    /// 0 stands for the caller.
    pub(crate) fn named(&self, request: &Request) -> Outcome<(u32, &Process)> {
        let pid = if request.int(0) == 0 { request.pid } else { request.int(0) as u32 };
        Ok((pid, self.processes.get(&pid).or_errno(ESRCH)?))
    }

    pub(crate) fn set_group(&mut self, request: &Request) -> Outcome {
        require(request.int(1) >= 0, EINVAL)?;
        let (pid, process) = self.named(request)?;
        let group = if request.int(1) == 0 { pid } else { request.int(1) as u32 };
        require(pid == request.pid || process.parent == request.pid, ESRCH)?;
        let exists =
            self.processes.values().any(|other| other.group == group && other.session == process.session);
        require(process.session != pid && (group == pid || exists), EPERM)?;
        self.process(pid).group = group;
        done(0)
    }

    pub(crate) fn new_session(&mut self, pid: u32) -> Outcome {
        require(self.processes.values().all(|other| other.group != pid), EPERM)?;
        let process = self.process(pid);
        (process.group, process.session) = (pid, pid);
        done(pid)
    }
}
