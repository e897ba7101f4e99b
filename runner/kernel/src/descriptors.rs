//! Each process's table of descriptors.

use std::rc::Rc;

use libc::*;

use crate::Kernel;
use crate::description::Description;
use crate::inode::Node;
use crate::request::{OrErrno, Outcome, Request, done, refuse, require};

#[derive(Clone)]
pub struct Entry {
    pub description: Rc<Description>,
    pub closes_on_exec: bool,
}

/// The half of Gramine's limit that the layer leaves to the tool.
fn limit() -> i32 {
    let mut limits = rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: there is room for the answer.
    unsafe { getrlimit(RLIMIT_NOFILE, &mut limits) };
    (limits.rlim_cur / 2) as i32
}

impl Kernel {
    pub(crate) fn any_description(&self, pid: u32, number: i32) -> Outcome<Rc<Description>> {
        Ok(self.processes[&pid].descriptors.get(&number).or_errno(EBADF)?.description.clone())
    }

    /// What the first argument refers to, unless it was opened only as a path.
    pub(crate) fn description(&self, request: &mut Request) -> Outcome<Rc<Description>> {
        if request.held.is_none() {
            request.held = Some(self.any_description(request.pid, request.int(0))?);
        }
        request.held.clone().filter(|description| !description.has(O_PATH)).or_errno(EBADF)
    }

    /// `flags` may hold `O_CLOEXEC`.
    pub(crate) fn install(&mut self, pid: u32, description: Rc<Description>, flags: i32) -> Outcome<i32> {
        self.install_from(0, pid, description, flags)
    }

    fn install_from(
        &mut self,
        least: i32,
        pid: u32,
        description: Rc<Description>,
        flags: i32,
    ) -> Outcome<i32> {
        let table = &mut self.process(pid).descriptors;
        let taken = table
            .range(least..)
            .zip(least..)
            .take_while(|((number, _), expected)| *number == expected)
            .count();
        let number = least + taken as i32;
        require(number < limit(), EMFILE)?;
        table.insert(number, Entry { description, closes_on_exec: flags & O_CLOEXEC != 0 });
        Ok(number)
    }

    pub(crate) fn close(&mut self, pid: u32, number: i32) -> Outcome {
        self.recall(|lease| lease.pid == pid && lease.number == number)?;
        self.process(pid).recall_loan(number);
        let entry = self.process(pid).descriptors.remove(&number).or_errno(EBADF)?;
        if !entry.description.has(O_PATH) {
            self.release_locks(pid, &entry.description.inode);
        }
        done(0)
    }

    pub(crate) fn close_all(&mut self, pid: u32, chosen: impl Fn(i32, &Entry) -> bool) -> Outcome {
        let table = &self.processes[&pid].descriptors;
        let numbers: Vec<_> =
            table.iter().filter(|(number, entry)| chosen(**number, entry)).map(|entry| *entry.0).collect();
        numbers.into_iter().try_for_each(|number| self.close(pid, number).map(drop)).and(done(0))
    }

    pub(crate) fn close_range(&mut self, request: &Request) -> Outcome {
        let range = request.word(0) as u32..=request.word(1) as u32;
        if request.word(2) as u32 & CLOSE_RANGE_CLOEXEC == 0 {
            return self.close_all(request.pid, |number, _| range.contains(&(number as u32)));
        }
        for (number, entry) in &mut self.process(request.pid).descriptors {
            entry.closes_on_exec |= range.contains(&(*number as u32));
        }
        done(0)
    }

    pub(crate) fn duplicate_to(&mut self, pid: u32, from: i32, to: i32, flags: i32) -> Outcome {
        let description = self.any_description(pid, from)?;
        require((0..limit()).contains(&to), EBADF)?;
        if from != to {
            self.close_all(pid, |number, _| number == to)?;
            self.install_from(to, pid, description, flags)?;
        }
        done(to)
    }

    fn set_closing(&mut self, request: &Request, closes_on_exec: bool) -> Outcome {
        self.process(request.pid).descriptors.get_mut(&request.int(0)).or_errno(EBADF)?.closes_on_exec =
            closes_on_exec;
        done(0)
    }

    fn set_flags(&mut self, description: &Rc<Description>, which: i32, flags: i32) -> Outcome {
        self.recall_offset(description)?;
        description.flags.update(|earlier| earlier & !which | flags & which);
        done(0)
    }

    pub(crate) fn control(&mut self, request: &mut Request) -> Outcome {
        const LARGE_FILE: i32 = 0o100000;
        let (pid, command, argument) = (request.pid, request.int(1), request.int(2));
        let description = self.any_description(pid, request.int(0))?;
        match (command, &description.inode.node) {
            (F_DUPFD | F_DUPFD_CLOEXEC, _) => {
                require((0..limit()).contains(&argument), EINVAL)?;
                done(self.install_from(
                    argument,
                    pid,
                    description,
                    if command == F_DUPFD { 0 } else { O_CLOEXEC },
                )?)
            }
            (F_GETFD, _) => done(i32::from(self.processes[&pid].descriptors[&request.int(0)].closes_on_exec)),
            (F_SETFD, _) => self.set_closing(request, argument & FD_CLOEXEC != 0),
            (F_GETFL, Node::File(_) | Node::Folder(_)) => done(description.flags.get() | LARGE_FILE),
            (F_GETFL, _) => done(description.flags.get()),
            (F_SETFL, _) => self.set_flags(&description, O_APPEND | O_NONBLOCK, argument),
            (F_GETLK | F_SETLK | F_SETLKW | F_OFD_GETLK..=F_OFD_SETLKW, _) => self.lock_range(request),
            (F_GETPIPE_SZ, Node::Pipe(queue)) => done(queue.capacity.get()),
            (F_SETPIPE_SZ, Node::Pipe(queue)) => {
                require((0..=1 << 20).contains(&argument), EPERM)?;
                queue.recall_both();
                queue.until_growth.set(None);
                queue.capacity.set((argument as usize).max(PIPE_BUF).next_power_of_two());
                done(queue.capacity.get())
            }
            (F_GETPIPE_SZ | F_SETPIPE_SZ, _) => refuse(EBADF),
            _ => refuse(EINVAL),
        }
    }

    pub(crate) fn device_control(&mut self, request: &mut Request) -> Outcome {
        let description = self.description(request)?;
        match u64::from(request.word(1) as u32) {
            command @ (FIOCLEX | FIONCLEX) => self.set_closing(request, command == FIOCLEX),
            FIONBIO => {
                self.set_flags(&description, O_NONBLOCK, if request.blob(2) == [0; 4] { 0 } else { !0 })
            }
            FIONREAD => {
                let waiting = match (description.inode.content(), &*description.input.borrow()) {
                    (Some(_), _) => {
                        self.recall_offset(&description)?;
                        self.size(&description.inode)?.saturating_sub(description.offset.get())
                    }
                    (_, Some(end)) => {
                        end.queue.recall_both();
                        end.queue.length.get() as u64
                    }
                    _ => return refuse(ENOTTY),
                };
                Ok(done(0)?.with(2, (waiting.min(i32::MAX as u64) as i32).to_le_bytes()))
            }
            _ => refuse(ENOTTY),
        }
    }
}
