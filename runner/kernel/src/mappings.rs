//! Shared mappings of files. Enclaves share no memory, so the kernel copies between a mapping and its file
//! whenever the file is read or written. That is exact as long as a writable part has one mapping.

use std::ops::Range;
use std::rc::Rc;

use libc::*;
use tee_layer::wire::{CHUNK, Message, call, hint};

use crate::Kernel;
use crate::helpers::Helper;
use crate::inode::{Inode, Node};
use crate::pseudo::Device;
use crate::request::{Outcome, Request, Stop, done, refuse, require, unsupported};

pub const SHARED_MEMORY: &str =
    "two processes, or two mappings, would share memory that one of them can write";

#[derive(Clone)]
pub struct Share {
    pid: u32,
    inode: Rc<Inode>,
    /// Where `range` of the file starts in the process.
    address: u64,
    range: Range<u64>,
    is_writable: bool,
}

fn common(one: &Range<u64>, other: &Range<u64>) -> Range<u64> {
    one.start.max(other.start)..one.end.min(other.end)
}

impl Share {
    fn part(&self, range: &Range<u64>) -> Option<Self> {
        let range = common(&self.range, range);
        let address = self.address + (range.start - self.range.start).min(self.range.end);
        (!range.is_empty()).then(|| Self { address, range, ..self.clone() })
    }

    /// The part at these addresses.
    fn part_at(&self, addresses: Range<u64>) -> Option<Self> {
        let offset = |address: u64| address.saturating_sub(self.address).saturating_add(self.range.start);
        self.part(&(offset(addresses.start)..offset(addresses.end)))
    }

    /// The address, offset and length of each piece that fits a message.
    fn pieces(&self) -> impl Iterator<Item = (u64, u64, usize)> {
        let piece = |offset| {
            (self.address + offset - self.range.start, offset, CHUNK.min((self.range.end - offset) as usize))
        };
        self.range.clone().step_by(CHUNK).map(piece)
    }
}

impl Kernel {
    pub(crate) fn map(&mut self, request: &mut Request) -> Outcome {
        let description = self.description(request)?;
        let (is_shared, is_writable) = (request.word(1) != 0, request.word(2) != 0);
        require(description.reads() && (description.writes() || !is_shared || !is_writable), EACCES)?;
        let content = match &description.inode.node {
            Node::File(content) => content,
            Node::Device(Device::Zero) => return Ok(done(0)?.hinting(hint::ZEROS)),
            _ => return refuse(ENODEV),
        };
        let mut hints = 0;
        if is_shared && !description.inode.is_fixed.get() {
            hints |= hint::SHARE;
            self.has_helper(request.pid, &mut hints);
        }
        let answer = done(0)?.hinting(hints);
        let is_as_given = !content.is_changed() && !self.is_shared(&description.inode, false);
        Ok(match is_as_given.then(|| self.shelf.source(content)).transpose()?.flatten() {
            Some(source) => source.put_in(answer),
            None => answer,
        })
    }

    pub(crate) fn share(&mut self, request: &mut Request) -> Outcome {
        let (pid, inode) = (request.pid, self.description(request)?.inode.clone());
        match self.process(pid).helper {
            Helper::Ready(_) => {}
            Helper::Asked => return Err(Stop::Hold),
            Helper::None => return refuse(ENODEV),
        }
        let [_, address, length, offset, is_writable, is_filled] = request.message.words;
        let range = offset..offset.saturating_add(length);
        let share = Share { pid, inode: inode.clone(), address, range, is_writable: is_writable != 0 };
        if self.parts(&inode, &share.range).iter().any(|other| other.is_writable || share.is_writable) {
            return Err(unsupported(SHARED_MEMORY));
        }
        self.recall_for(&inode, true)?;
        if is_filled == 0 || inode.content().is_some_and(|content| content.is_changed()) {
            let end = if is_filled == 0 { self.size(&inode)? } else { u64::MAX };
            share.part(&(0..end)).map_or(Ok(()), |part| self.copy_in(&part))?;
        }
        self.shares.push(share);
        done(0)
    }

    pub(crate) fn unshare(&mut self, pid: u32, addresses: Range<u64>) -> Outcome {
        let own: Vec<_> = self.shares.extract_if(.., |share| share.pid == pid).collect();
        for share in own {
            self.shares.extend(
                [0..addresses.start, addresses.end..u64::MAX]
                    .map(|rest| share.part_at(rest))
                    .into_iter()
                    .flatten(),
            );
            if let Some(part) = share.part_at(addresses.clone()).filter(|part| part.is_writable) {
                self.copy_out(&part)?;
            }
        }
        done(0)
    }

    /// Whether a mapping rules out reading the file, or `writing` it, behind the kernel's back.
    pub(crate) fn is_shared(&self, inode: &Rc<Inode>, writing: bool) -> bool {
        self.parts(inode, &(0..u64::MAX)).iter().any(|share| writing || share.is_writable)
    }

    /// True if the child would need to share writable memory.
    pub(crate) fn inherit_shares(&mut self, parent: u32, child: u32) -> bool {
        let own = self.shares.iter().filter(|share| share.pid == parent);
        let (writable, others): (Vec<_>, Vec<_>) =
            own.map(|share| Share { pid: child, ..share.clone() }).partition(|share| share.is_writable);
        self.shares.extend(others);
        !writable.is_empty()
    }

    fn parts(&self, inode: &Rc<Inode>, range: &Range<u64>) -> Vec<Share> {
        let of_file = self.shares.iter().filter(|share| Rc::ptr_eq(&share.inode, inode));
        of_file.filter_map(|share| share.part(range)).collect()
    }

    /// Brings this part of the file up to date with its mapping.
    pub(crate) fn pull(&mut self, inode: &Rc<Inode>, range: Range<u64>) -> Outcome<()> {
        self.parts(inode, &range)
            .iter()
            .filter(|part| part.is_writable)
            .try_for_each(|part| self.copy_out(part))
    }

    /// Brings the mappings of this part up to date with the file.
    pub(crate) fn push(&mut self, inode: &Rc<Inode>, range: Range<u64>) -> Outcome<()> {
        self.parts(inode, &range).iter().try_for_each(|part| self.copy_in(part))
    }

    fn copy_out(&mut self, share: &Share) -> Outcome<()> {
        let content = share.inode.content().expect("only a file is shared");
        for (address, offset, length) in share.pieces() {
            let stored = self.shelf.read(content, offset, length)?;
            if stored.is_empty() {
                break;
            }
            let mapped =
                self.ask_helper(share.pid, &Message::new(call::PULL, &[address, stored.len() as u64]))?;
            if mapped.blobs[0] != stored {
                self.shelf.write(content, offset, &mapped.blobs[0])?;
                share.inode.touch();
            }
        }
        Ok(())
    }

    fn copy_in(&mut self, share: &Share) -> Outcome<()> {
        if !matches!(self.process(share.pid).helper, Helper::Ready(_)) {
            return Err(unsupported("a file was changed while a forked process had it mapped"));
        }
        let content = share.inode.content().expect("only a file is shared");
        for (address, offset, length) in share.pieces() {
            let mut bytes = self.shelf.read(content, offset, length)?;
            bytes.resize(length, 0);
            self.ask_helper(share.pid, &Message::new(call::PUSH, &[address]).with(0, bytes))?;
        }
        Ok(())
    }
}
