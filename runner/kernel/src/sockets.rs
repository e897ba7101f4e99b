//! Unix sockets, and TCP between the job's own processes. Nothing reaches the host's network.

use std::collections::VecDeque;
use std::rc::Rc;

use libc::*;

use crate::Kernel;
use crate::description::{Description, State};
use crate::inode::{Inode, Node};
use crate::paths::At;
use crate::queue::{Queue, Rights, SOCKET_SIZE};
use crate::request::{OrErrno, Outcome, Request, Stop, done, packed, pair, refuse, require};

const FLAGS: i32 = SOCK_NONBLOCK | SOCK_CLOEXEC;
const LOOPBACK: [u8; 4] = [127, 0, 0, 1];
const FIRST_FREE_PORT: u16 = 32_768;
const CONTROL_HEADER: usize = 16;

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Address {
    Inode(u64),
    Abstract(Vec<u8>),
    Port(u16),
}

#[derive(Default)]
pub struct Socket {
    family: i32,
    kind: i32,
    /// Each is a `sockaddr`.
    name: Option<Vec<u8>>,
    peer: Option<Vec<u8>>,
    /// The connections that wait to be accepted, if it listens.
    pub backlog: Option<VecDeque<Rc<Description>>>,
    pub arrivals: u64,
}

impl Socket {
    fn name(&self) -> Vec<u8> {
        self.name.clone().unwrap_or(if self.family == AF_INET {
            internet([0; 4], 0)
        } else {
            vec![AF_UNIX as u8, 0]
        })
    }

    fn open(self, flags: i32) -> Rc<Description> {
        Description::nameless(
            Inode::new(Node::Socket, 0o777),
            "socket",
            flags & FLAGS | O_RDWR,
            State::Socket(self),
        )
    }
}

fn internet(host: [u8; 4], port: u16) -> Vec<u8> {
    [&[AF_INET as u8, 0][..], &port.to_be_bytes(), &host, &[0; 8]].concat()
}

fn host_and_port(address: &[u8]) -> Outcome<([u8; 4], u16)> {
    let &[_, _, high, low, a, b, c, d, ..] = address else { return refuse(EINVAL) };
    Ok(([a, b, c, d], u16::from_be_bytes([high, low])))
}

/// The path in a Unix socket's address, unless that is abstract.
fn path_in(address: &[u8]) -> Option<&[u8]> {
    address.get(2..)?.split(|&byte| byte == 0).next().filter(|path| !path.is_empty())
}

fn join(one: &Description, other: &Description, kind: i32) {
    for (from, to) in [(one, other), (other, one)] {
        let queue = Queue::socket(kind != SOCK_STREAM);
        from.output.replace(Some(queue.end(true)));
        to.input.replace(Some(queue.end(false)));
    }
}

impl Description {
    fn socket<T>(&self, work: impl FnOnce(&mut Socket) -> Outcome<T>) -> Outcome<T> {
        if let State::Socket(socket) = &mut *self.state.borrow_mut() {
            work(socket)
        } else {
            refuse(ENOTSOCK)
        }
    }

    pub fn is_unconnected(&self) -> bool {
        self.socket(|socket| Ok(socket.peer.is_none())).unwrap_or(false)
    }
}

fn new_socket(request: &Request) -> Outcome<Socket> {
    let (family, kind) = (request.int(0), request.int(1) & !FLAGS);
    let is_known = matches!(
        (family, kind),
        (AF_UNIX, SOCK_STREAM | SOCK_DGRAM | SOCK_SEQPACKET) | (AF_INET, SOCK_STREAM)
    );
    require(is_known, EAFNOSUPPORT).map(|()| Socket { family, kind, ..Socket::default() })
}

impl Kernel {
    pub(crate) fn open_socket(&mut self, request: &Request) -> Outcome {
        done(self.install(request.pid, new_socket(request)?.open(request.int(1)), request.int(1))?)
    }

    pub(crate) fn open_socket_pair(&mut self, request: &Request) -> Outcome {
        require(request.int(0) == AF_UNIX, EOPNOTSUPP)?;
        let end = || {
            new_socket(request)
                .map(|socket| Socket { peer: Some(socket.name()), ..socket }.open(request.int(1)))
        };
        let ends = [end()?, end()?];
        join(&ends[0], &ends[1], request.int(1) & !FLAGS);
        Ok(done(0)?.with(3, self.install_pair(request.pid, ends, request.int(1))?))
    }

    fn bound(&self, address: &Address) -> Option<Rc<Description>> {
        self.listeners.get(address)?.upgrade()
    }

    fn bind_to(&mut self, pid: u32, description: &Rc<Description>, given: &[u8]) -> Outcome {
        let (family, kind) = description
            .socket(|socket| require(socket.name.is_none(), EINVAL).map(|()| (socket.family, socket.kind)))?;
        require(kind != SOCK_DGRAM, EOPNOTSUPP)?;
        let (address, name) = match path_in(given) {
            _ if family == AF_INET => {
                let (host, port) = host_and_port(given)?;
                require(matches!(host, [0, 0, 0, 0] | [127, ..]), EADDRNOTAVAIL)?;
                let mut free =
                    (FIRST_FREE_PORT..=u16::MAX).filter(|&port| self.bound(&Address::Port(port)).is_none());
                let port = if port == 0 { free.next().or_errno(EADDRINUSE)? } else { port };
                (Address::Port(port), internet(host, port))
            }
            Some(path) => {
                let place = self.locate(At { pid, folder: AT_FDCWD, path }, false)?;
                require(place.inode.is_none(), EADDRINUSE)?;
                let inode = self.create_at(&place, Inode::new(Node::Socket, self.masked(pid, 0o777)))?;
                (Address::Inode(inode.number), [&given[..2], path, &[0]].concat())
            }
            None => (Address::Abstract(given.into()), given.into()),
        };
        require(self.bound(&address).is_none(), EADDRINUSE)?;
        self.listeners.insert(address, Rc::downgrade(description));
        description.socket(|socket| Ok(socket.name.replace(name))).and(done(0))
    }

    pub(crate) fn bind(&mut self, request: &mut Request) -> Outcome {
        let description = self.description(request)?;
        self.bind_to(request.pid, &description, request.blob(1))
    }

    fn ensure_port(&mut self, pid: u32, description: &Rc<Description>) -> Outcome<()> {
        if description.socket(|socket| Ok(socket.family == AF_INET && socket.name.is_none()))? {
            self.bind_to(pid, description, &internet(LOOPBACK, 0))?;
        }
        Ok(())
    }

    pub(crate) fn listen(&mut self, request: &mut Request) -> Outcome {
        let description = self.description(request)?;
        self.ensure_port(request.pid, &description)?;
        description.socket(|socket| {
            require(socket.name.is_some() && socket.peer.is_none(), EINVAL)?;
            socket.backlog.get_or_insert_default();
            done(0)
        })
    }

    pub(crate) fn connect(&mut self, request: &mut Request) -> Outcome {
        let (description, pid) = (self.description(request)?, request.pid);
        let (family, kind) = description.socket(|socket| {
            require(socket.peer.is_none(), EISCONN).map(|()| (socket.family, socket.kind))
        })?;
        let given = request.blob(1);
        let address = match path_in(given) {
            _ if family == AF_INET => match host_and_port(given)? {
                ([0, 0, 0, 0] | [127, ..], port) => Address::Port(port),
                _ => return refuse(ENETUNREACH),
            },
            Some(path) => Address::Inode(self.find(At { pid, folder: AT_FDCWD, path }, 0)?.number),
            None => Address::Abstract(given.into()),
        };
        let listener = self.bound(&address).or_errno(ECONNREFUSED)?;
        self.ensure_port(pid, &description)?;
        let own_name = description.socket(|socket| Ok(socket.name()))?;
        let name = listener.socket(|listener| {
            let name =
                if let Address::Port(port) = address { internet(LOOPBACK, port) } else { listener.name() };
            let accepted =
                Socket { family, kind, name: Some(name.clone()), peer: Some(own_name), ..Socket::default() }
                    .open(0);
            listener.backlog.as_mut().or_errno(ECONNREFUSED)?.push_back(accepted.clone());
            listener.arrivals += 1;
            join(&description, &accepted, kind);
            Ok(name)
        })?;
        description.socket(|socket| Ok(socket.peer.replace(name))).and(done(0))
    }

    pub(crate) fn accept(&mut self, request: &mut Request, flags: i32) -> Outcome {
        let listener = self.description(request)?;
        let next = listener.socket(|socket| Ok(socket.backlog.as_mut().or_errno(EINVAL)?.pop_front()))?;
        let accepted = next.ok_or(if listener.has(O_NONBLOCK) { Stop::Errno(EAGAIN) } else { Stop::Wait })?;
        accepted.flags.update(|own| own | flags & O_NONBLOCK);
        let peer = accepted.socket(|socket| socket.peer.clone().or_errno(ENOTCONN))?;
        Ok(done(self.install(request.pid, accepted, flags)?)?.with(1, peer))
    }

    pub(crate) fn socket_name(&mut self, request: &mut Request, of_peer: bool) -> Outcome {
        let name = |socket: &mut Socket| {
            if of_peer { socket.peer.clone().or_errno(ENOTCONN) } else { Ok(socket.name()) }
        };
        Ok(done(0)?.with(1, self.description(request)?.socket(name)?))
    }

    pub(crate) fn shut_down(&mut self, request: &mut Request) -> Outcome {
        let (description, how) = (self.description(request)?, request.int(1));
        description
            .socket(|socket| require(socket.backlog.take().is_some() || socket.peer.is_some(), ENOTCONN))?;
        if how != SHUT_WR {
            description.input.take();
        }
        if how != SHUT_RD {
            description.output.take();
        }
        done(0)
    }

    /// Options can be set, and have no effect.
    pub(crate) fn socket_option(&mut self, request: &mut Request) -> Outcome<Vec<u8>> {
        let own = [request.pid, self.account.uid, self.account.gid];
        self.description(request)?.socket(|socket| {
            let value = match (request.int(1), request.int(2)) {
                (SOL_SOCKET, SO_PEERCRED) => return Ok(own.map(u32::to_le_bytes).concat()),
                (SOL_SOCKET, SO_TYPE) => socket.kind,
                (SOL_SOCKET, SO_DOMAIN) => socket.family,
                (SOL_SOCKET, SO_ACCEPTCONN) => socket.backlog.is_some().into(),
                (SOL_SOCKET, SO_SNDBUF | SO_RCVBUF) => SOCKET_SIZE as i32,
                _ => 0,
            };
            Ok(value.to_le_bytes().into())
        })
    }

    /// The descriptors that `sendmsg` passes.
    pub(crate) fn offered_rights(&self, request: &Request) -> Outcome<Rights> {
        let (mut control, mut rights) = (request.blob(1), Rights::new());
        while let Some((length, rest)) = control.split_first_chunk() {
            let length = u64::from_le_bytes(*length) as usize;
            let numbers = control.get(CONTROL_HEADER..length).or_errno(EINVAL)?;
            if rest.starts_with(&pair(SOL_SOCKET as u32, SCM_RIGHTS as u32).to_le_bytes()) {
                for &number in numbers.as_chunks().0 {
                    rights.push(self.any_description(request.pid, i32::from_le_bytes(number))?);
                }
            }
            control = control.get(length.next_multiple_of(8)..).unwrap_or_default();
        }
        Ok(rights)
    }

    /// The control data and the flags that `recvmsg` gets.
    pub(crate) fn accept_rights(&mut self, request: &Request, rights: Rights) -> (Vec<u8>, i32) {
        let (sent, room) = (rights.len(), (request.word(4) as usize).saturating_sub(CONTROL_HEADER) / 4);
        let flags = if request.int(3) & MSG_CMSG_CLOEXEC != 0 { O_CLOEXEC } else { 0 };
        let installed =
            rights.into_iter().take(room).map_while(|right| self.install(request.pid, right, flags).ok());
        let numbers: Vec<u8> = installed.flat_map(i32::to_le_bytes).collect();
        let header = [(CONTROL_HEADER + numbers.len()) as u64, pair(SOL_SOCKET as u32, SCM_RIGHTS as u32)];
        let flags = if numbers.len() / 4 < sent { MSG_CTRUNC } else { 0 };
        (if numbers.is_empty() { numbers } else { [packed(&header), numbers].concat() }, flags)
    }
}
