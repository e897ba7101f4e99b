//! Reading and writing: by a lease or a loan if the process has one, else through the kernel.
#![allow(non_upper_case_globals)]

use alloc::vec::Vec;

use libc::*;

use crate::memory::Address;
use crate::sys::{Errno, Result};
use crate::threads::Thread;
use crate::wire::{CHUNK, CURRENT, Message, call, hint};
use crate::{forwarding, leases, link, loans, signals};

/// What all the ways to read or write come to.
struct Transfer {
    descriptor: u64,
    buffers: Vec<(Address, usize)>,
    offset: u64,
    flags: i32,
    /// The `msghdr` of `recvmsg` or `sendmsg`.
    header: Option<msghdr>,
}

impl Transfer {
    fn of(thread: &Thread, number: i64) -> Result<Self> {
        let [descriptor, second, third, fourth, ..] = thread.arguments();
        let mut transfer = Self { descriptor, buffers: Vec::new(), offset: CURRENT, flags: 0, header: None };
        match number {
            SYS_readv | SYS_writev | SYS_preadv | SYS_pwritev => transfer.list(second, third as usize)?,
            SYS_recvmsg | SYS_sendmsg => {
                let header: msghdr = Address(second).read()?;
                transfer.list(header.msg_iov as u64, header.msg_iovlen)?;
                (transfer.flags, transfer.header) = (third as i32, Some(header));
            }
            _ => transfer.buffers.push((Address(second), third as usize)),
        }
        match number {
            SYS_pread64 | SYS_pwrite64 | SYS_preadv | SYS_pwritev => {
                transfer.offset = i64::try_from(fourth).map_err(|_| Errno(EINVAL))? as u64;
            }
            SYS_recvfrom | SYS_sendto => transfer.flags = fourth as i32,
            _ => {}
        }
        transfer.buffers.retain(|&(_, length)| length > 0);
        transfer.buffers.reverse();
        Ok(transfer)
    }

    fn list(&mut self, address: u64, count: usize) -> Result<()> {
        if count > UIO_MAXIOV as usize {
            return Err(Errno(EINVAL));
        }
        for index in 0..count {
            let entry: iovec = Address(address).plus(index * size_of::<iovec>()).read()?;
            self.buffers.push((Address(entry.iov_base as u64), entry.iov_len));
        }
        Ok(())
    }

    fn left(&self) -> usize {
        self.buffers.iter().map(|&(_, length)| length).sum()
    }

    /// The next `count` bytes, as they lie in the buffers, which are kept last first.
    fn next(&self, mut count: usize) -> impl Iterator<Item = (Address, usize)> {
        self.buffers.iter().rev().map(move |&(address, length)| {
            let length = length.min(count);
            count -= length;
            (address, length)
        })
    }

    fn advance(&mut self, mut count: usize) {
        if self.offset != CURRENT {
            self.offset += count as u64;
        }
        while let Some((address, length)) = self.buffers.pop() {
            if count < length {
                return self.buffers.push((address.plus(count), length - count));
            }
            count -= length;
        }
    }

    fn request(&self, thread: &Thread, call: i64, second: usize) -> Message {
        let room = self.header.map_or(0, |header| header.msg_controllen);
        let (flags, thread) = (self.flags as u64, &raw const *thread as u64);
        Message::new(call, &[self.descriptor, second as u64, self.offset, flags, room as u64, thread])
    }

    /// A borrowed thread has its parent's memory, but not its descriptors.
    fn may_use_loan(&self, thread: &Thread) -> bool {
        self.offset == CURRENT && self.flags == 0 && self.header.is_none() && thread.borrowed.is_none()
    }

    fn ask(&self, thread: &Thread, request: Message) -> Result<Message> {
        if !self.may_use_loan(thread) {
            return link::ask(thread, request);
        }
        let writes = request.call == call::WRITE;
        link::ask(thread, loans::send_back(self.descriptor, request))
            .inspect(|answer| loans::accept(self.descriptor, writes, answer))
    }
}

/// What was moved before an error counts, and the error comes with the next call.
fn partly(done: usize, error: Errno) -> Result {
    if done > 0 { Ok(done as u64) } else { Err(error) }
}

pub fn read(thread: &Thread, number: i64) -> Result {
    let [_, header, _, _, sender, sender_length] = thread.arguments();
    if number == SYS_recvfrom && sender != 0 {
        Address(sender_length).write(0u32);
    }
    receive(thread, Transfer::of(thread, number)?, Address(header))
}

/// `pread`, for the layer's own use.
pub fn read_at(thread: &Thread, descriptor: u64, bytes: &mut [u8], offset: u64) -> Result {
    let buffers = [(Address(bytes.as_mut_ptr() as u64), bytes.len())].into();
    receive(thread, Transfer { descriptor, buffers, offset, flags: 0, header: None }, Address(0))
}

fn receive(thread: &Thread, mut transfer: Transfer, header_address: Address) -> Result {
    let (mut done, is_lendable) = (0, transfer.buffers.len() == 1 && transfer.may_use_loan(thread));
    loop {
        let (address, length) = transfer.buffers.last().copied().unwrap_or((Address(0), 0));
        let room = address.room(length)?;
        let leased = leases::using(thread, transfer.descriptor, |lease| lease.read(room, transfer.offset));
        let (count, goes_on) = match leased {
            Some(count) => (count, count == length),
            None if is_lendable && loans::read(transfer.descriptor, room) => (length, false),
            None => {
                let wanted = transfer.left().min(CHUNK);
                let answer = match transfer.ask(thread, transfer.request(thread, call::READ, transfer.left()))
                {
                    Ok(answer) => answer,
                    Err(error) => return partly(done, error),
                };
                let mut data = &answer.blobs[0][..];
                for (address, length) in transfer.next(data.len()) {
                    address.put(data.split_off(..length).unwrap_or_default())?;
                }
                if let Some(header) = transfer.header {
                    Address(header.msg_control as u64).put(&answer.blobs[1])?;
                    let (msg_controllen, msg_flags) = (answer.blobs[1].len(), answer.words[2] as i32);
                    header_address.write(msghdr { msg_namelen: 0, msg_controllen, msg_flags, ..header });
                }
                let count = answer.blobs[0].len();
                let waits_for_all = transfer.flags & (MSG_WAITALL | MSG_PEEK) == MSG_WAITALL;
                (count, answer.hints(hint::FILE) && count == wanted || waits_for_all && count > 0)
            }
        };
        done += count;
        transfer.advance(count);
        if !goes_on || transfer.buffers.is_empty() {
            return Ok(done as u64);
        }
    }
}

pub fn write(thread: &Thread, number: i64) -> Result {
    send(thread, Transfer::of(thread, number)?)
}

/// Writes to a file, for the layer's own use. It goes in pieces, so that a lease can take over.
pub fn write_all(thread: &Thread, descriptor: u64, bytes: &[u8]) -> Result<()> {
    bytes.chunks(2 * CHUNK).try_for_each(|piece| {
        let buffers = [(Address(piece.as_ptr() as u64), piece.len())].into();
        let count = send(thread, Transfer { descriptor, buffers, offset: CURRENT, flags: 0, header: None })?;
        if count == piece.len() as u64 { Ok(()) } else { Err(Errno(EIO)) }
    })
}

fn send(thread: &Thread, mut transfer: Transfer) -> Result {
    let parts = transfer.next(usize::MAX).map(|(address, length)| address.bytes(length));
    let parts: Vec<_> = parts.collect::<Result<_>>()?;
    if let Some(count) =
        leases::using(thread, transfer.descriptor, |lease| lease.write(&parts, transfer.offset))
    {
        return Ok(count as u64);
    }
    if transfer.may_use_loan(thread) && loans::write(transfer.descriptor, &parts) {
        return Ok(transfer.left() as u64);
    }
    let mut done = 0;
    loop {
        let length = transfer.left().min(CHUNK);
        let mut request = transfer.request(thread, call::WRITE, transfer.left() - length);
        for (address, length) in transfer.next(length) {
            request.blobs[0].extend_from_slice(address.bytes(length)?);
        }
        if let Some(header) = transfer.header.take() {
            request = request.with(1, Address(header.msg_control as u64).bytes(header.msg_controllen)?);
        }
        let count = match transfer.ask(thread, request) {
            Ok(answer) => answer.words[0] as usize,
            Err(error) => {
                if error == Errno(EPIPE) && transfer.flags & MSG_NOSIGNAL == 0 {
                    signals::raise(thread, SIGPIPE);
                }
                return partly(done, error);
            }
        };
        done += count;
        transfer.advance(count);
        if count < length || transfer.buffers.is_empty() {
            return Ok(done as u64);
        }
    }
}

pub fn seek(thread: &Thread) -> Result {
    let [descriptor, offset, whence, ..] = thread.arguments();
    leases::using(thread, descriptor, |lease| lease.seek(offset as i64, whence as i32))
        .map_or_else(|| forwarding::forward(thread, SYS_lseek), Ok)
}
