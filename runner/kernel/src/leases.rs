//! Lets a process that moves much data use a file by itself, so that bulk data bypasses the kernel.
//!
//! A lease gives one descriptor the open file's offset, and the right to read the file, or the sole right to
//! write it. Before anything else may see or change those, the kernel takes the lease back.

use std::rc::Rc;

use libc::*;
use tee_enclave::Fault;
use tee_format::Error;
use tee_layer::wire::{CHUNK, Message, call};

use crate::Kernel;
use crate::description::Description;
use crate::inode::Inode;
use crate::request::{Outcome, Request};

/// What a call costs, in bytes that could have been moved in that time.
const CALL_COST: usize = 16 << 10;
const MOST_RECALLS: u32 = 8;

pub struct Lease {
    pub pid: u32,
    pub number: i32,
    description: Rc<Description>,
    writes: bool,
}

/// How much one process has lately moved through an open file, and how often a lease on it was cut short.
#[derive(Clone, Copy, Default)]
pub struct Usage {
    pid: u32,
    bytes: usize,
    recalls: u32,
}

impl Usage {
    pub fn after(self, pid: u32, count: usize) -> Self {
        let earlier = if self.pid == pid { self.bytes } else { 0 };
        Self { pid, bytes: earlier + count.max(CALL_COST), ..self }
    }

    fn earns_lease(self) -> bool {
        self.bytes >= CHUNK << self.recalls
    }

    fn set_back(self) -> Self {
        Self { bytes: 0, recalls: (self.recalls + 1).min(MOST_RECALLS), ..self }
    }
}

impl Kernel {
    /// Call this after a read or write, which has recalled whatever conflicts with reading. It gives hints.
    pub(crate) fn count_use(
        &mut self,
        request: &Request,
        description: &Rc<Description>,
        count: usize,
    ) -> Outcome<u64> {
        let (pid, number, inode) = (request.pid, request.int(0), &description.inode);
        description.usage.update(|usage| usage.after(pid, count));
        let mut hints = 0;
        let Some(content) = inode.content().filter(|_| description.usage.get().earns_lease()) else {
            return Ok(0);
        };
        let writes = description.writes() && content.is_own();
        let is_current = self.any_description(pid, number).is_ok_and(|found| Rc::ptr_eq(&found, description));
        let is_contested = self.long_calls.contains_key(&inode.number) || self.is_shared(inode, writes);
        if is_current && !is_contested && self.has_helper(pid, &mut hints) {
            self.recall_offset(description)?;
            self.recall_for(inode, writes)?;
            let flags = if writes { description.flags.get() } else { O_RDONLY };
            let grant = Message::new(call::GRANT, &[number as u64, description.offset.get(), flags as u64]);
            let grant = self.shelf.source(content)?.map(|source| source.put_in(grant));
            match grant.map(|grant| self.ask_helper(pid, &grant)).transpose()?.map(|answer| answer.result()) {
                Some(1) => self.leases.push(Lease { pid, number, description: description.clone(), writes }),
                _ => description.usage.update(Usage::set_back),
            }
        }
        Ok(hints)
    }

    pub(crate) fn recall(&mut self, chosen: impl Fn(&Lease) -> bool) -> Result<(), Fault> {
        while let Some(index) = self.leases.iter().position(&chosen) {
            let Lease { pid, number, description, .. } = self.leases.swap_remove(index);
            let answer = self.ask_helper(pid, &Message::new(call::RECALL, &[number as u64]))?;
            let content = description.inode.content().expect("only a file is leased");
            match -answer.result() as i32 {
                0 => description.offset.set(answer.words[2]),
                EBADMSG => return Err(content.fault(Error::Stale)),
                errno => return Err(content.fault(Error::Os(errno))),
            }
            description.usage.update(Usage::set_back);
            if let Ok(identity) = answer.blobs[0][..].try_into() {
                content.set_version(identity, answer.words[3]);
                description.inode.touch();
            }
        }
        Ok(())
    }

    pub(crate) fn recall_offset(&mut self, description: &Rc<Description>) -> Result<(), Fault> {
        self.recall(|lease| Rc::ptr_eq(&lease.description, description))
    }

    pub(crate) fn recall_for(&mut self, inode: &Rc<Inode>, writing: bool) -> Result<(), Fault> {
        self.recall(|lease| Rc::ptr_eq(&lease.description.inode, inode) && (writing || lease.writes))
    }
}
