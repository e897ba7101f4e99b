//! Reading, writing and seeking, for every kind of open file.

use std::rc::Rc;

use libc::*;
use tee_layer::wire::{CHUNK, CURRENT, hint};

use crate::Kernel;
use crate::description::{Description, State};
use crate::inode::{Inode, Node};
use crate::pseudo::Device;
use crate::request::{OrErrno, Outcome, Request, Stop, done, refuse, require};

/// Far more than any disk holds, and less than the sealed format's limit.
const LARGEST_FILE: u64 = 1 << 50;

fn may_block(description: &Description, request: &Request) -> bool {
    !description.has(O_NONBLOCK) && request.int(3) & MSG_DONTWAIT == 0
}

fn blocked(description: &Description, request: &Request) -> Stop {
    if may_block(description, request) { Stop::Wait } else { Stop::Errno(EAGAIN) }
}

impl Kernel {
    pub(crate) fn size(&mut self, inode: &Rc<Inode>) -> Outcome<u64> {
        self.recall_for(inode, false)?;
        Ok(inode.content().map(|content| self.shelf.size(content)).transpose()?.unwrap_or(0))
    }

    pub(crate) fn read(&mut self, request: &mut Request) -> Outcome {
        let description = self.description(request)?;
        require(description.reads(), EBADF)?;
        let (inode, count, offset) =
            (&description.inode, (request.word(1) as usize).min(CHUNK), request.word(2));
        let bytes = match &inode.node {
            Node::File(content) => {
                self.take_turn(request, inode)?;
                self.recall_offset(&description)?;
                self.recall_for(inode, false)?;
                let start = if offset == CURRENT { description.offset.get() } else { offset };
                self.pull(inode, start..start + count as u64)?;
                let bytes = self.shelf.read(content, start, count)?;
                if offset == CURRENT {
                    description.offset.set(start + bytes.len() as u64);
                }
                if bytes.len() == CHUNK && request.word(1) > CHUNK as u64 {
                    self.long_calls.insert(inode.number, (request.pid, request.word(5)));
                }
                let hints = self.count_use(request, &description, bytes.len())?;
                return Ok(done(bytes.len())?.hinting(hints | hint::FILE).with(0, bytes));
            }
            Node::Folder(_) => return refuse(EISDIR),
            Node::Device(Device::Null | Device::Console) => Vec::new(),
            Node::Device(device) => {
                let mut bytes = vec![0; count];
                if *device == Device::Random {
                    ring::rand::SecureRandom::fill(&ring::rand::SystemRandom::new(), &mut bytes)
                        .or(refuse(EIO))?;
                }
                return Ok(done(count)?.hinting(hint::FILE).with(0, bytes));
            }
            _ if offset != CURRENT => return refuse(ESPIPE),
            Node::Pipe(_) | Node::Socket => return self.receive(request, &description, count),
            _ => {
                let State::Counter { value, is_semaphore, changes } = &mut *description.state.borrow_mut()
                else {
                    return refuse(EINVAL);
                };
                require(count >= 8, EINVAL)?;
                let taken = if *is_semaphore { (*value).min(1) } else { *value };
                if taken == 0 {
                    return Err(blocked(&description, request));
                }
                (*value, *changes) = (*value - taken, *changes + 1);
                taken.to_le_bytes().into()
            }
        };
        Ok(done(bytes.len())?.with(0, bytes))
    }

    fn receive(&mut self, request: &mut Request, description: &Description, count: usize) -> Outcome {
        let input = description.input.borrow();
        let Some(end) = input.as_ref().filter(|_| count > 0) else {
            return if description.is_unconnected() { refuse(ENOTCONN) } else { done(0) };
        };
        self.check_direction(&end.queue, false)?;
        end.queue.take_back(false, request);
        end.queue.await_other_end(false, request, [1, count], may_block(description, request))?;
        if end.queue.is_empty() {
            return if end.finds_end() { done(0) } else { Err(blocked(description, request)) };
        }
        let bytes = end.queue.peek(count);
        let (rights, is_cut) =
            if request.int(3) & MSG_PEEK == 0 { end.queue.consume(bytes.len()) } else { Default::default() };
        let (control, flags) = self.accept_rights(request, rights);
        let mut answer = done(bytes.len())?.with(0, bytes).with(1, control);
        answer.words[2] = (flags | if is_cut { MSG_TRUNC } else { 0 }) as u64;
        Ok(self.lend_bytes(request, &end.queue, count, answer))
    }

    pub(crate) fn write(&mut self, request: &mut Request) -> Outcome {
        let description = self.description(request)?;
        require(description.writes(), EBADF)?;
        let bytes = request.blob(0);
        match &description.inode.node {
            Node::File(_) => return self.write_file(request, &description),
            Node::Device(Device::Full) => return refuse(ENOSPC),
            Node::Device(Device::Console) => self.log(bytes)?,
            Node::Device(_) => {}
            _ if request.word(2) != CURRENT => return refuse(ESPIPE),
            Node::Pipe(_) if !request.blob(1).is_empty() => return refuse(ENOTSOCK),
            Node::Pipe(_) | Node::Socket => return self.send(request, &description),
            _ => {
                let State::Counter { value, changes, .. } = &mut *description.state.borrow_mut() else {
                    return refuse(EINVAL);
                };
                let added = u64::from_le_bytes(*bytes.first_chunk().or_errno(EINVAL)?);
                *value = value.checked_add(added).ok_or_else(|| blocked(&description, request))?;
                *changes += 1;
                return done(8);
            }
        }
        done(bytes.len())
    }

    /// Adds to the job's console.
    pub fn log(&mut self, bytes: &[u8]) -> tee_enclave::Result<()> {
        let end = self.shelf.size(&self.console)?;
        self.shelf.write(&self.console, end, bytes)
    }

    /// A long read or write comes in parts, and no other thread's comes between them.
    fn take_turn(&mut self, request: &Request, inode: &Inode) -> Outcome<()> {
        if self.long_calls.get(&inode.number).is_some_and(|&caller| caller != (request.pid, request.word(5)))
        {
            return Err(Stop::Hold);
        }
        self.long_calls.remove(&inode.number);
        Ok(())
    }

    fn write_file(&mut self, request: &Request, description: &Rc<Description>) -> Outcome {
        let (inode, bytes, offset, pid) = (&description.inode, request.blob(0), request.word(2), request.pid);
        self.take_turn(request, inode)?;
        if bytes.is_empty() {
            return done(0);
        }
        self.recall_for(inode, true)?;
        let start = match offset {
            _ if description.has(O_APPEND) => self.size(inode)?,
            CURRENT => description.offset.get(),
            _ => offset,
        };
        let end = start + bytes.len() as u64;
        require(end <= LARGEST_FILE, EFBIG)?;
        self.shelf.write(inode.content().or_errno(EINVAL)?, start, bytes)?;
        self.push(inode, start..end)?;
        inode.touch();
        if offset == CURRENT {
            description.offset.set(end);
        }
        if request.word(1) > 0 {
            self.long_calls.insert(inode.number, (pid, request.word(5)));
            description.usage.update(|usage| usage.after(pid, bytes.len()));
            return done(bytes.len());
        }
        Ok(done(bytes.len())?.hinting(self.count_use(request, description, bytes.len())?))
    }

    fn send(&mut self, request: &mut Request, description: &Description) -> Outcome {
        let output = description.output.borrow();
        let total = request.blob(0).len();
        let Some(end) = output.as_ref().filter(|end| total == 0 || !end.is_alone()) else {
            require(!description.is_unconnected(), ENOTCONN)?;
            return refuse(EPIPE);
        };
        let queue = &end.queue;
        require(!queue.keeps_bounds || total <= queue.capacity.get(), EMSGSIZE)?;
        let (left, is_whole) = (total - request.written, total <= PIPE_BUF || queue.keeps_bounds);
        let was_empty = queue.is_empty();
        queue.take_back(true, request);
        let least = if is_whole { left } else { left.min(1) };
        queue.await_other_end(true, request, [least, left], may_block(description, request))?;
        let count = left.min(queue.room());
        if if is_whole { count == total && (total > 0 || queue.keeps_bounds) } else { count > 0 } {
            let rights = if request.written == 0 { self.offered_rights(request)? } else { Vec::new() };
            queue.push(&request.blob(0)[request.written..][..count], rights);
            request.written += count;
        }
        match blocked(description, request) {
            _ if request.written == total => self.lend_room(request, end, was_empty),
            Stop::Errno(_) if request.written > 0 => done(request.written),
            stop => Err(stop),
        }
    }

    /// `tee`, with which the shell looks into a pipe without taking anything out.
    pub(crate) fn copy_pipe(&mut self, request: &mut Request) -> Outcome {
        let (from, to) = (self.description(request)?, self.any_description(request.pid, request.int(1))?);
        let (Some(input), Some(output)) = (&*from.input.borrow(), &*to.output.borrow()) else {
            return refuse(EINVAL);
        };
        self.check_direction(&input.queue, false)?;
        [input, output].iter().for_each(|end| end.queue.recall_both());
        let bytes = input.queue.peek((request.word(2) as usize).min(output.queue.room()));
        if !bytes.is_empty() {
            output.queue.push(&bytes, Vec::new());
        } else if !input.finds_end() {
            return Err(if request.word(3) as u32 & SPLICE_F_NONBLOCK != 0 {
                Stop::Errno(EAGAIN)
            } else {
                Stop::Wait
            });
        }
        done(bytes.len())
    }

    pub(crate) fn seek(&mut self, request: &mut Request) -> Outcome {
        let (description, distance) = (self.description(request)?, request.word(1) as i64);
        match description.inode.kind() {
            S_IFREG | S_IFDIR => self.recall_offset(&description)?,
            S_IFCHR => return done(0),
            _ => return refuse(ESPIPE),
        }
        let target = match request.int(2) {
            SEEK_SET => Some(distance),
            SEEK_CUR => distance.checked_add(description.offset.get() as i64),
            SEEK_END => distance.checked_add(self.size(&description.inode)? as i64),
            whence @ (SEEK_DATA | SEEK_HOLE) => {
                let size = self.size(&description.inode)? as i64;
                require((0..size).contains(&distance), ENXIO)?;
                Some(if whence == SEEK_DATA { distance } else { size })
            }
            _ => None,
        };
        description.offset.set(target.filter(|&target| target >= 0).or_errno(EINVAL)? as u64);
        description.usage.update(|usage| usage.after(request.pid, 0));
        done(description.offset.get())
    }

    pub(crate) fn resize(&mut self, inode: &Rc<Inode>, size: u64) -> Outcome {
        require(size as i64 >= 0, EINVAL)?;
        require(!inode.is_folder(), EISDIR)?;
        let content = inode.content().or_errno(EINVAL)?;
        require(size <= LARGEST_FILE, EFBIG)?;
        self.recall_for(inode, true)?;
        self.shelf.set_len(content, size)?;
        self.push(inode, size..u64::MAX)?;
        inode.touch();
        done(0)
    }

    pub(crate) fn allocate(&mut self, request: &mut Request) -> Outcome {
        let description = self.description(request)?;
        let (offset, length) = (request.word(2) as i64, request.word(3) as i64);
        require(offset >= 0 && length > 0, EINVAL)?;
        require(matches!(request.int(1), 0 | FALLOC_FL_KEEP_SIZE), EOPNOTSUPP)?;
        require(description.writes(), EBADF)?;
        require(description.inode.content().is_some(), ESPIPE)?;
        let end = offset.checked_add(length).or_errno(EFBIG)? as u64;
        let grows = request.int(1) == 0 && end > self.size(&description.inode)?;
        if grows { self.resize(&description.inode, end) } else { done(0) }
    }

    pub(crate) fn read_folder(&mut self, request: &mut Request) -> Outcome {
        let description = self.description(request)?;
        let (inode, mut state) = (&description.inode, description.state.borrow_mut());
        let folder = inode.folder()?;
        require(inode.names.get() > 0, ENOENT)?;
        if description.offset.get() == 0 || !matches!(*state, State::Listing(_)) {
            let own = [(&b"."[..], inode.clone()), (b"..", inode.parent().unwrap_or(inode.clone()))];
            let inner = self.list(request.pid, inode, folder)?;
            let all = own.into_iter().map(|(name, inode)| (name.into(), inode)).chain(inner);
            *state = State::Listing(all.map(|(name, inode)| (name, inode.number, inode.kind())).collect());
        }
        let State::Listing(entries) = &*state else { unreachable!("it was just made") };
        let mut bytes = Vec::new();
        for (name, number, kind) in entries.iter().skip(description.offset.get() as usize) {
            let length = (20 + name.len()).next_multiple_of(8);
            let (end, next) = (bytes.len() + length, description.offset.get() + 1);
            if end > request.word(2) as u32 as usize {
                require(!bytes.is_empty(), EINVAL)?;
                break;
            }
            let lengths = [&(length as u16).to_le_bytes()[..], &[(kind >> 12) as u8]].concat();
            bytes.extend([&number.to_le_bytes()[..], &next.to_le_bytes(), &lengths, name].concat());
            bytes.resize(end, 0);
            description.offset.set(next);
        }
        Ok(done(bytes.len())?.with(1, bytes))
    }
}
