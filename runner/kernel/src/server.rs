//! The kernel's loop: it takes requests from every connection, and keeps those that must wait.

use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::AsRawFd;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::time::{Duration, Instant};

use libc::{EINTR, EMFILE, ENFILE, ENOMEM, POLLIN, pollfd};
use tee_enclave::{Fault, Kind, Result};
use tee_layer::wire::{FIRST_PID, Message, SOCKET, Stream, call, role};

use crate::Kernel;
use crate::leases::Helper;
use crate::mappings::SHARED_MEMORY;
use crate::processes::{Process, Stage};
use crate::request::{Request, Stop};

/// After the command has ended, how long what it left behind may all wait, and how long it may be silent.
const IDLE_STRAGGLERS: Duration = Duration::from_secs(5);
const BUSY_STRAGGLERS: Duration = Duration::from_secs(300);
/// How long a forked child that lacks its shared memory has to start a program.
const UNSHARED_CHILD: Duration = Duration::from_secs(10);
const TICK: Duration = Duration::from_secs(1);

pub struct Connection(UnixStream);

fn uninterrupted(mut transfer: impl FnMut() -> io::Result<usize>) -> usize {
    loop {
        match transfer() {
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            count => return count.unwrap_or(0),
        }
    }
}

impl Stream for Connection {
    fn read_some(&mut self, bytes: &mut [u8]) -> usize {
        uninterrupted(|| self.0.read(bytes))
    }

    fn write_some(&mut self, bytes: &[u8]) -> usize {
        uninterrupted(|| self.0.write(bytes))
    }
}

pub fn lost_process() -> Fault {
    Fault::new(Kind::LostProcess, "one of the job's processes ended, or was cut off, without the job's doing")
}

/// Who is at the other end of a connection.
#[derive(Clone, Copy)]
enum Peer {
    Unknown,
    Spawner,
    Retired,
    Program { pid: u32, image: u64 },
}

struct Client {
    connection: Connection,
    peer: Peer,
    /// The call that waits, and whether a signal may end it.
    parked: Option<(Request, bool)>,
    /// Waiting calls are tried in this order.
    turn: u64,
}

pub struct Ended {
    /// As a shell gives it.
    pub status: Option<i32>,
    pub fault: Option<Fault>,
    pub enclaves: usize,
}

pub struct Server {
    listener: UnixListener,
    clients: Vec<Client>,
    turns: u64,
    last_heard: Instant,
}

impl Server {
    pub fn listen() -> io::Result<Self> {
        let listener = UnixListener::bind_addr(&SocketAddr::from_abstract_name(SOCKET)?)?;
        Ok(Self { listener, clients: Vec::new(), turns: 0, last_heard: Instant::now() })
    }

    /// Returns when every process has ended, or the job has failed. Any that are left end with the runner.
    pub fn run(&mut self, kernel: &mut Kernel) -> Ended {
        let fault = self.serve(kernel).err();
        // What a failed job has written to its logs is still worth having.
        while kernel.recall(|_| true).is_err() {}
        let status = kernel.processes[&FIRST_PID].status();
        let status = status
            .map(|status| if libc::WIFEXITED(status) { libc::WEXITSTATUS(status) } else { 128 + status });
        let fault = fault.or(kernel.doubt.take().filter(|_| status == Some(0)));
        Ended { status, fault, enclaves: kernel.enclaves }
    }

    fn serve(&mut self, kernel: &mut Kernel) -> Result<()> {
        while kernel.processes.keys().any(|&pid| kernel.is_alive(pid)) {
            let ready = self.wait()?;
            for index in (0..self.clients.len()).rev().filter(|&index| ready[index].revents != 0) {
                self.hear(index, kernel)?;
            }
            if ready.last().is_some_and(|listener| listener.revents != 0) {
                self.accept()?;
            }
            while self.retry(kernel)? {}
            kernel.retired.drain(..).for_each(|connection| self.add(connection, Peer::Retired));
            self.check_patience(kernel)?;
        }
        Ok(())
    }

    fn add(&mut self, connection: Connection, peer: Peer) {
        self.clients.push(Client { connection, peer, parked: None, turn: 0 });
    }

    /// On SGX this fails if the caller ends during the handshake. Its other connections tell whether it may.
    fn accept(&mut self) -> Result<()> {
        match self.listener.accept() {
            Ok((stream, _)) => self.add(Connection(stream), Peer::Unknown),
            Err(error) if matches!(error.raw_os_error(), Some(EMFILE | ENFILE | ENOMEM)) => {
                return Err(Fault::new(Kind::NoRoom, "the job has too many processes and threads"));
            }
            Err(_) => {}
        }
        Ok(())
    }

    /// One entry for each client, and last the listener's.
    fn wait(&self) -> io::Result<Vec<pollfd>> {
        let descriptors = self.clients.iter().map(|client| client.connection.0.as_raw_fd());
        let entry = |fd| pollfd { fd, events: POLLIN, revents: 0 };
        let mut list: Vec<_> = descriptors.chain([self.listener.as_raw_fd()]).map(entry).collect();
        let deadline = self.clients.iter().filter_map(|client| client.parked.as_ref()?.0.deadline).min();
        let limit =
            deadline.map_or(TICK, |deadline| deadline.saturating_duration_since(Instant::now()).min(TICK));
        // SAFETY: the pointer and the length describe `list`.
        match unsafe {
            libc::poll(list.as_mut_ptr(), list.len() as _, limit.as_micros().div_ceil(1000) as i32)
        } {
            ..0 if io::Error::last_os_error().kind() != ErrorKind::Interrupted => {
                Err(io::Error::last_os_error())
            }
            _ => Ok(list),
        }
    }

    fn hear(&mut self, index: usize, kernel: &mut Kernel) -> Result<()> {
        let client = &mut self.clients[index];
        if client.is_retired(kernel) {
            // Closing it first would end a thread's whole process, which may be starting another program.
            if client.connection.read_some(&mut [0; 1 << 14]) == 0 {
                self.clients.remove(index);
            }
            return Ok(());
        }
        let message = match (Message::receive(&mut client.connection), client.peer) {
            (Ok(message), _) => message,
            // Whoever made it either was about to end, or has another connection whose end is noticed.
            (Err(_), Peer::Unknown) => {
                self.clients.remove(index);
                return Ok(());
            }
            (Err(_), _) => return Err(lost_process()),
        };
        self.last_heard = Instant::now();
        match (message.call, client.peer) {
            (call::HELLO, Peer::Unknown) => self.greet(index, &message, kernel),
            (_, Peer::Unknown) => Err(lost_process()),
            (call::CANCEL, _) => match client.parked.take_if(|(_, is_interruptible)| *is_interruptible) {
                Some((request, _)) if request.written > 0 => {
                    client.reply(&Message::answer(request.written as i64))
                }
                Some(_) => client.reply(&Message::answer(-i64::from(EINTR))),
                None => Ok(()),
            },
            _ => {
                self.turns += 1;
                client.turn = self.turns;
                client.attempt(Request::new(message), kernel).map(drop)
            }
        }
    }

    fn greet(&mut self, index: usize, hello: &Message, kernel: &mut Kernel) -> Result<()> {
        let (client, [image, role, ..]) = (&mut self.clients[index], hello.words);
        client.peer =
            if role == role::SPAWNER { Peer::Spawner } else { Peer::Program { pid: hello.pid, image } };
        if !client.is_retired(kernel) {
            client.reply(&Message::answer(0))?;
            if let Some(Process { stage: stage @ Stage::Announced, .. }) =
                kernel.processes.get_mut(&hello.pid)
            {
                *stage = Stage::Starting;
            }
            if role == role::HELPER {
                kernel.process(hello.pid).helper = Helper::Ready(self.clients.remove(index).connection);
            }
        }
        Ok(())
    }

    /// True if any waiting call got further.
    fn retry(&mut self, kernel: &mut Kernel) -> Result<bool> {
        self.clients.sort_by_key(|client| client.turn);
        let mut has_moved = false;
        for client in &mut self.clients {
            if let Some((request, _)) = client.parked.take() {
                has_moved |= client.is_retired(kernel) || client.attempt(request, kernel)?;
            }
        }
        Ok(has_moved)
    }

    fn check_patience(&self, kernel: &Kernel) -> Result<()> {
        let mut unshared =
            kernel.processes.values().filter(|process| matches!(process.stage, Stage::Running(_)));
        if unshared
            .any(|process| process.unshared_since.is_some_and(|since| since.elapsed() > UNSHARED_CHILD))
        {
            return Err(Fault::new(Kind::Unsupported, SHARED_MEMORY));
        }
        if kernel.is_alive(FIRST_PID) {
            return Ok(());
        }
        let waits = |pid| {
            self.clients.iter().any(|client| client.parked.as_ref().is_some_and(|parked| parked.0.pid == pid))
        };
        let all_wait = kernel.processes.keys().all(|&pid| !kernel.is_alive(pid) || waits(pid));
        let patience = if all_wait { IDLE_STRAGGLERS } else { BUSY_STRAGGLERS };
        if self.last_heard.elapsed() > patience {
            let detail =
                format!("the command left a process behind, which was idle for {} s", patience.as_secs());
            return Err(Fault::new(Kind::Stragglers, detail));
        }
        Ok(())
    }
}

impl Client {
    /// Its process has ended, or has started another program.
    fn is_retired(&self, kernel: &Kernel) -> bool {
        let Peer::Program { pid, image } = self.peer else { return matches!(self.peer, Peer::Retired) };
        !kernel.is_alive(pid) || kernel.processes[&pid].image != image
    }

    fn reply(&mut self, answer: &Message) -> Result<()> {
        answer.send(&mut self.connection).map_err(|_| lost_process())
    }

    /// True if the call got further.
    fn attempt(&mut self, mut request: Request, kernel: &mut Kernel) -> Result<bool> {
        let (written, was_holding) = (request.written, request.held.is_some());
        let answer = match kernel.answer(&mut request) {
            Ok(answer) => answer,
            Err(Stop::Errno(_)) if request.written > 0 => Message::answer(request.written as i64),
            Err(Stop::Errno(errno)) => Message::answer(-i64::from(errno)),
            Err(Stop::Fault(fault)) => return Err(fault),
            Err(stop) => {
                let has_moved = request.written != written || request.held.is_some() != was_holding;
                self.parked = Some((request, matches!(stop, Stop::Wait)));
                return Ok(has_moved);
            }
        };
        if let (call::EXEC, Peer::Program { pid, image }) = (request.message.call, &mut self.peer) {
            // This connection outlives the program.
            *image = kernel.processes[pid].image;
        }
        match request.message.call {
            call::EXIT => _ = self.reply(&answer),
            _ if self.is_retired(kernel) => {}
            _ => self.reply(&answer)?,
        }
        Ok(true)
    }
}
