//! `flock`, and `fcntl`'s locks on ranges.

use std::ops::Range;
use std::rc::{Rc, Weak};

use libc::*;

use crate::Kernel;
use crate::description::Description;
use crate::inode::Inode;
use crate::request::{OrErrno, Outcome, Request, Stop, done, packed, refuse, require};

const END: u64 = i64::MAX as u64 + 1;

#[derive(Clone)]
enum Owner {
    Process(u32),
    /// Its locks end with it.
    Open(Weak<Description>),
}

#[derive(Clone)]
pub struct Lock {
    inode: u64,
    /// It was made by `flock`. The two kinds never meet.
    is_whole: bool,
    owner: Owner,
    range: Range<u64>,
    is_exclusive: bool,
}

impl Lock {
    fn is_beside(&self, other: &Self) -> bool {
        (self.inode, self.is_whole) == (other.inode, other.is_whole)
    }

    fn has_owner_of(&self, other: &Self) -> bool {
        match (&self.owner, &other.owner) {
            (Owner::Process(one), Owner::Process(other)) => one == other,
            (Owner::Open(one), Owner::Open(other)) => one.ptr_eq(other),
            _ => false,
        }
    }
}

impl Kernel {
    fn obstacle(&mut self, wanted: &Lock) -> Option<Lock> {
        self.locks.retain(|lock| !matches!(&lock.owner, Owner::Open(owner) if owner.strong_count() == 0));
        let overlaps =
            |lock: &&Lock| lock.range.start < wanted.range.end && wanted.range.start < lock.range.end;
        let mut others =
            self.locks.iter().filter(|lock| lock.is_beside(wanted) && !lock.has_owner_of(wanted));
        others.find(|lock| overlaps(lock) && (lock.is_exclusive || wanted.is_exclusive)).cloned()
    }

    fn unlock(&mut self, gone: &Lock) {
        let own: Vec<_> =
            self.locks.extract_if(.., |lock| lock.is_beside(gone) && lock.has_owner_of(gone)).collect();
        for lock in own {
            let Range { start, end } = lock.range;
            let rests = [start..end.min(gone.range.start), start.max(gone.range.end)..end];
            self.locks.extend(
                rests.into_iter().filter(|rest| !rest.is_empty()).map(|range| Lock { range, ..lock.clone() }),
            );
        }
    }

    fn lock(&mut self, wanted: Lock, waits: bool) -> Outcome {
        if self.obstacle(&wanted).is_some() {
            return if waits { Err(Stop::Wait) } else { refuse(EAGAIN) };
        }
        self.unlock(&wanted);
        self.locks.push(wanted);
        done(0)
    }

    pub(crate) fn release_locks(&mut self, pid: u32, inode: &Inode) {
        self.locks.retain(|lock| {
            lock.inode != inode.number || !matches!(lock.owner, Owner::Process(owner) if owner == pid)
        });
    }

    pub(crate) fn lock_whole(&mut self, request: &mut Request) -> Outcome {
        let description = self.description(request)?;
        let (operation, owner) = (request.int(1) & !LOCK_NB, Owner::Open(Rc::downgrade(&description)));
        require(matches!(operation, LOCK_SH | LOCK_EX | LOCK_UN), EINVAL)?;
        let is_exclusive = operation == LOCK_EX;
        let wanted =
            Lock { inode: description.inode.number, is_whole: true, owner, range: 0..END, is_exclusive };
        self.unlock(&wanted);
        if operation == LOCK_UN { done(0) } else { self.lock(wanted, request.int(1) & LOCK_NB == 0) }
    }

    pub(crate) fn lock_range(&mut self, request: &mut Request) -> Outcome {
        let (description, command) = (self.description(request)?, request.int(1));
        let &[head, start, length, _] = &request.fields(2)[..] else { return refuse(EFAULT) };
        let (kind, whence) = (i32::from(head as i16), i32::from((head >> 16) as i16));
        let base = match whence {
            SEEK_SET => 0,
            SEEK_CUR => self.recall_offset(&description).map(|()| description.offset.get())?,
            SEEK_END => self.size(&description.inode)?,
            _ => return refuse(EINVAL),
        };
        let start = i128::from(base) + i128::from(start);
        let other_end = if length == 0 { END.into() } else { start + i128::from(length) };
        let bound = |at: i128| u64::try_from(at).ok().or_errno(EINVAL);
        let range = bound(start.min(other_end))?..bound(start.max(other_end))?;
        require(range.end <= END, EOVERFLOW)?;
        let owner = match command {
            F_GETLK | F_SETLK | F_SETLKW => Owner::Process(request.pid),
            _ => Owner::Open(Rc::downgrade(&description)),
        };
        let wanted = Lock {
            inode: description.inode.number,
            is_whole: false,
            owner,
            range,
            is_exclusive: kind == F_WRLCK,
        };
        match (command, kind) {
            (F_GETLK | F_OFD_GETLK, F_RDLCK | F_WRLCK) => {
                let fields =
                    self.obstacle(&wanted).map_or(vec![head as u64 & !0xffff | F_UNLCK as u64], |lock| {
                        let length =
                            if lock.range.end == END { 0 } else { lock.range.end - lock.range.start };
                        let pid = if let Owner::Process(pid) = lock.owner { pid } else { !0 };
                        vec![
                            if lock.is_exclusive { F_WRLCK } else { F_RDLCK } as u64,
                            lock.range.start,
                            length,
                            pid.into(),
                        ]
                    });
                Ok(done(0)?.with(2, packed(&fields)))
            }
            (F_GETLK | F_OFD_GETLK, _) => refuse(EINVAL),
            (_, F_UNLCK) => {
                self.unlock(&wanted);
                done(0)
            }
            (_, F_RDLCK | F_WRLCK) => {
                require(if kind == F_RDLCK { description.reads() } else { description.writes() }, EBADF)?;
                self.lock(wanted, matches!(command, F_SETLKW | F_OFD_SETLKW))
            }
            _ => refuse(EINVAL),
        }
    }
}
