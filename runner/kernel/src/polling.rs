//! `poll` and `epoll`.

use std::rc::{Rc, Weak};

use libc::*;

use crate::Kernel;
use crate::description::{Description, State};
use crate::request::{OrErrno, Outcome, Request, Stop, done, refuse, require};

const READABLE: i16 = POLLIN | POLLRDNORM;
const WRITABLE: i16 = POLLOUT | POLLWRNORM;
/// Reported whether or not they were asked for.
const ALWAYS: i16 = POLLERR | POLLHUP | POLLNVAL;

pub struct Interest {
    number: i32,
    target: Weak<Description>,
    /// 0 after a one-shot event.
    events: u32,
    data: [u8; 8],
    /// How far the target had changed when it was last reported.
    reported: Option<u64>,
}

fn when(condition: bool, events: i16) -> i16 {
    if condition { events } else { 0 }
}

impl Kernel {
    /// What would not block, and a count that grows with each change.
    fn events(&self, description: &Description) -> (i16, u64) {
        let (input, output) = (description.input.borrow(), description.output.borrow());
        let ends = || input.iter().chain(&*output);
        ends().for_each(|end| end.queue.recall_both());
        let changes = ends().map(|end| end.queue.changes.get()).sum();
        match &*description.state.borrow() {
            State::Socket(socket) => match &socket.backlog {
                Some(backlog) => (when(!backlog.is_empty(), READABLE), socket.arrivals),
                None => {
                    let [is_read_out, is_unheard] =
                        [&input, &output].map(|end| end.as_ref().is_none_or(|end| end.is_alone()));
                    let flowing = ends().fold(0, |all, end| all | end.events()) & !ALWAYS;
                    let closed = when(is_read_out, READABLE | POLLRDHUP) | when(is_unheard, WRITABLE);
                    (flowing | closed | when(is_read_out && is_unheard, POLLHUP), changes)
                }
            },
            State::Counter { value, changes, .. } => (WRITABLE | when(*value > 0, READABLE), *changes),
            State::Process(pid) => (when(!self.is_alive(*pid), READABLE), 0),
            State::Epoll(interests) => {
                (when(interests.iter().any(|one| self.news(one).is_some()), READABLE), 0)
            }
            _ => (
                ends()
                    .map(|end| end.events())
                    .reduce(|one, other| one | other)
                    .unwrap_or(READABLE | WRITABLE),
                changes,
            ),
        }
    }

    fn news(&self, interest: &Interest) -> Option<(i16, u64)> {
        let (events, changes) = self.events(&*interest.target.upgrade()?);
        let is_old = interest.events & EPOLLET as u32 != 0 && interest.reported == Some(changes);
        Some((events & interest.events as i16, changes)).filter(|&(events, _)| events != 0 && !is_old)
    }

    pub(crate) fn poll(&mut self, request: &mut Request) -> Outcome {
        let (mut list, mut ready) = (request.blob(0).to_vec(), 0);
        for entry in list.as_chunks_mut::<8>().0 {
            let fields = u64::from_le_bytes(*entry);
            let events = match self.any_description(request.pid, fields as i32) {
                _ if (fields as i32) < 0 => 0,
                Ok(description) => self.events(&description).0 & ((fields >> 32) as i16 | ALWAYS),
                Err(_) => POLLNVAL,
            };
            entry[6..].copy_from_slice(&events.to_le_bytes());
            ready += usize::from(events != 0);
        }
        let left = request.time_left(request.word(0));
        if ready == 0 && !left.is_zero() {
            return Err(Stop::Wait);
        }
        let mut answer = done(ready)?.with(0, list);
        answer.words[2] = left.as_nanos() as u64;
        Ok(answer)
    }

    pub(crate) fn change_interest(&mut self, request: &mut Request) -> Outcome {
        let (set, number) = (self.description(request)?, request.int(2));
        let target = self.any_description(request.pid, number)?;
        require(!matches!(target.inode.kind(), S_IFREG | S_IFDIR | S_IFCHR), EPERM)?;
        require(!matches!(*target.state.borrow(), State::Epoll(_)), EINVAL)?;
        let State::Epoll(interests) = &mut *set.state.borrow_mut() else { return refuse(EINVAL) };
        let target = Rc::downgrade(&target);
        interests.retain(|one| one.target.strong_count() > 0);
        let known = interests.iter().position(|one| one.number == number && one.target.ptr_eq(&target));
        match request.int(1) {
            EPOLL_CTL_ADD => require(known.is_none(), EEXIST)?,
            EPOLL_CTL_MOD | EPOLL_CTL_DEL => drop(interests.remove(known.or_errno(ENOENT)?)),
            _ => return refuse(EINVAL),
        }
        if request.int(1) != EPOLL_CTL_DEL {
            let (events, data) = request.blob(3).split_first_chunk().or_errno(EFAULT)?;
            let (events, data) =
                (u32::from_le_bytes(*events) | ALWAYS as u32, data.try_into().or(refuse(EFAULT))?);
            interests.push(Interest { number, target, events, data, reported: None });
        }
        done(0)
    }

    pub(crate) fn wait_for_interest(&mut self, request: &mut Request) -> Outcome {
        let set = self.description(request)?;
        let State::Epoll(interests) = &mut *set.state.borrow_mut() else { return refuse(EINVAL) };
        require(request.int(1) > 0, EINVAL)?;
        let (mut list, mut count, mut seen) = (Vec::new(), 0, 0);
        for interest in interests.iter_mut() {
            if count == request.int(1) {
                break;
            }
            seen += 1;
            let Some((events, changes)) = self.news(interest) else { continue };
            list.extend([&(events as u32).to_le_bytes()[..], &interest.data].concat());
            count += 1;
            interest.reported = Some(changes);
            if interest.events & EPOLLONESHOT as u32 != 0 {
                interest.events = 0;
            }
        }
        interests.rotate_left(seen);
        if count == 0 && !request.time_left(request.word(2)).is_zero() {
            return Err(Stop::Wait);
        }
        Ok(done(count)?.with(1, list))
    }
}
