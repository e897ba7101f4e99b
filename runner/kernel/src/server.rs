//! The kernels' loop: it takes requests from every connection, and keeps those that must wait.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::{AsRawFd, RawFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::time::{Duration, Instant};

use libc::{EINTR, EIO, EMFILE, ENFILE, ENOMEM, POLLIN, pollfd};
use tee_enclave::{Fault, Kind, Result};
use tee_layer::wire::{Message, SOCKET, SPARE_PID, Stream, call, role};

use crate::helpers::{Helper, Line};
use crate::processes::{Process, Stage};
use crate::request::{Outcome, Request, Stop};
use crate::{Ended, Kernel};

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
    /// The spawner, or the runner's shells.
    Common,
    /// A process that has been started ahead of need.
    Spare,
    Retired,
    Program {
        job: usize,
        pid: u32,
        image: u64,
    },
}

struct Client {
    connection: Connection,
    peer: Peer,
    /// The call that waits.
    parked: Option<Request>,
    /// Waiting calls are tried in this order.
    turn: u64,
}

/// The kernel of each job that is running, by its place in the unit.
#[derive(Default)]
struct Jobs {
    kernels: BTreeMap<usize, Kernel>,
    /// What all jobs rely on has failed, so later ones fail too.
    fault: Option<Fault>,
    are_more_to_come: bool,
    spare: Spare,
}

/// A process that is started ahead of need. There is none until a job has needed one.
#[derive(Default, PartialEq)]
enum Spare {
    #[default]
    Unwanted,
    Wanted,
    Ordered,
}

pub struct Server {
    listener: UnixListener,
    clients: Vec<Client>,
    turns: u64,
    jobs: Jobs,
}

impl Jobs {
    fn owner_of(&self, pid: u32) -> Option<usize> {
        self.kernels.iter().find(|(_, kernel)| kernel.processes.contains_key(&pid)).map(|(&job, _)| job)
    }

    /// Fails the job that a connection belongs to, or else all.
    fn stop(&mut self, peer: Peer, fault: Fault) {
        if let Peer::Program { job, .. } = peer {
            return self.kernels.get_mut(&job).into_iter().for_each(|kernel| kernel.stop(fault.clone()));
        }
        self.kernels.values_mut().for_each(|kernel| kernel.stop(fault.clone()));
        self.fault.get_or_insert(fault);
    }

    /// A process that is due to start.
    fn next_spawn(&mut self) -> Option<(Peer, Message)> {
        let mut running = self.kernels.iter_mut().filter(|(_, kernel)| kernel.fault.is_none());
        let (job, (pid, image)) = running.find_map(|(&job, kernel)| Some((job, kernel.next_spawn()?)))?;
        self.spare = Spare::Wanted;
        Some((Peer::Program { job, pid, image }, Message::new(0, &[pid.into(), 0, image])))
    }

    /// A spare is made only while no tool runs, and the next tool takes it, so it needs no memory of its own.
    fn order_for_spawner(&mut self) -> Option<Message> {
        if self.spare == Spare::Ordered {
            return None;
        }
        self.next_spawn().map(|(_, order)| order).or_else(|| {
            let is_idle = !self.kernels.values().any(Kernel::has_tools);
            (self.spare == Spare::Wanted && is_idle && self.are_more_to_come).then(|| {
                self.spare = Spare::Ordered;
                Message::new(0, &[SPARE_PID.into()])
            })
        })
    }

    /// Its process has ended, or has started another program.
    fn is_retired(&self, peer: Peer) -> bool {
        let Peer::Program { job, pid, image } = peer else { return matches!(peer, Peer::Retired) };
        self.kernels
            .get(&job)
            .is_none_or(|kernel| !kernel.is_alive(pid) || kernel.processes[&pid].image != image)
    }
}

impl Server {
    pub fn listen() -> io::Result<Self> {
        let listener = UnixListener::bind_addr(&SocketAddr::from_abstract_name(SOCKET)?)?;
        Ok(Self { listener, clients: Vec::new(), turns: 0, jobs: Jobs::default() })
    }

    /// For when only the spawner can call.
    pub fn greet_spawner(&mut self) -> Result<()> {
        while !self.clients.iter().any(|client| matches!(client.peer, Peer::Common)) {
            self.hear(None)?;
        }
        Ok(())
    }

    /// Call this before the job's shell starts.
    pub fn admit(&mut self, job: usize, mut kernel: Kernel, is_last: bool) {
        self.jobs.are_more_to_come = !is_last;
        kernel.fault = self.jobs.fault.clone();
        self.jobs.kernels.insert(job, kernel);
    }

    /// Fails a job, if it is still running after `grace`.
    pub fn stop(&mut self, job: usize, fault: Fault, grace: Duration) {
        if let Some(kernel) = self.jobs.kernels.get_mut(&job) {
            kernel.notice.get_or_insert((Instant::now() + grace, fault));
        }
    }

    /// Wipes the keys of the jobs that are still running, which will commit nothing.
    pub fn abandon_jobs(&mut self) {
        self.jobs.kernels.clear();
    }

    /// Nothing has been answered for so long.
    pub fn excuse(&mut self, pause: Duration) {
        self.jobs.kernels.values_mut().for_each(|kernel| kernel.excuse(pause));
    }

    /// A job that has failed, or whose processes have all ended. Nothing of it runs on.
    pub fn take_ended(&mut self) -> Option<(usize, Kernel, Ended)> {
        let job = *self.jobs.kernels.iter().find(|(_, kernel)| kernel.is_over())?.0;
        let mut kernel = self.jobs.kernels.remove(&job)?;
        let ended = kernel.wind_up();
        self.clients.retain(|client| !matches!(client.peer, Peer::Program { job: own, .. } if own == job));
        for request in self.clients.iter_mut().filter_map(|client| client.parked.as_mut()) {
            request.held.take_if(|_| kernel.processes.contains_key(&request.pid));
        }
        Some((job, kernel, ended))
    }

    /// Waits for requests, and tries each once. True if the descriptor `beside` can be read.
    pub fn hear(&mut self, beside: Option<RawFd>) -> Result<bool> {
        let ready = self.wait(beside)?;
        let (ready, others) = ready.split_at(self.clients.len());
        for index in (0..ready.len()).rev().filter(|&index| ready[index].revents != 0) {
            self.hear_client(index);
        }
        if others[0].revents != 0 {
            self.accept();
        }
        Ok(others[1].revents != 0)
    }

    /// Tries the calls that wait, until none gets further. Call this after every change.
    pub fn settle(&mut self) {
        while self.employ_spare() || self.retry() {}
        for kernel in self.jobs.kernels.values_mut() {
            self.clients
                .extend(kernel.retired.drain(..).map(|connection| Client::new(connection, Peer::Retired)));
            let parked = || self.clients.iter().filter_map(|client| client.parked.as_ref());
            if let Err(fault) = kernel.check_patience(|pid| parked().any(|request| request.pid == pid)) {
                kernel.stop(fault);
            }
        }
    }

    /// On SGX this fails if the caller ends during the handshake. Its other connections tell whether it may.
    fn accept(&mut self) {
        match self.listener.accept() {
            Ok((stream, _)) => self.clients.push(Client::new(Connection(stream), Peer::Unknown)),
            Err(error) if matches!(error.raw_os_error(), Some(EMFILE | ENFILE | ENOMEM)) => {
                let fault = Fault::new(Kind::NoRoom, "the job has too many processes and threads");
                self.jobs.stop(Peer::Unknown, fault);
            }
            Err(_) => {}
        }
    }

    /// One entry for each client, then the listener's, and that of `beside`.
    fn wait(&self, beside: Option<RawFd>) -> io::Result<Vec<pollfd>> {
        let descriptors = self.clients.iter().map(|client| client.connection.0.as_raw_fd());
        let entry = |fd| pollfd { fd, events: POLLIN, revents: 0 };
        let others = [self.listener.as_raw_fd(), beside.unwrap_or(-1)];
        let mut list: Vec<_> = descriptors.chain(others).map(entry).collect();
        let notices = self.jobs.kernels.values().filter_map(|kernel| Some(kernel.notice.as_ref()?.0));
        let deadline =
            self.clients.iter().filter_map(|client| client.parked.as_ref()?.deadline).chain(notices).min();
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

    fn hear_client(&mut self, index: usize) {
        let (client, jobs) = (&mut self.clients[index], &mut self.jobs);
        if jobs.is_retired(client.peer) {
            // Closing it first would end a thread's whole process, which may be starting another program.
            if client.connection.read_some(&mut [0; 1 << 14]) == 0 {
                self.clients.remove(index);
            }
            return;
        }
        let Ok(message) = Message::receive(&mut client.connection) else {
            match self.clients.remove(index).peer {
                // Whoever made it either was about to end, or has another connection whose end is noticed.
                Peer::Unknown => {}
                // It held nothing. Perhaps there was no room for it yet.
                Peer::Spare => jobs.spare = Spare::Unwanted,
                peer => jobs.stop(peer, lost_process()),
            }
            return;
        };
        match (message.call, client.peer) {
            (call::HELLO, Peer::Unknown) => self.greet(index, &message),
            (_, Peer::Unknown | Peer::Spare) => jobs.stop(Peer::Unknown, lost_process()),
            (call::CANCEL, _) => client.parked.iter_mut().for_each(|request| request.is_cancelled = true),
            _ => {
                if let Some(kernel) = client.job(message.pid, jobs).and_then(|job| jobs.kernels.get_mut(&job))
                {
                    kernel.last_heard = Instant::now();
                }
                self.turns += 1;
                client.turn = self.turns;
                client.attempt(Request::new(message), jobs);
            }
        }
    }

    fn greet(&mut self, index: usize, hello: &Message) {
        let (client, jobs) = (&mut self.clients[index], &mut self.jobs);
        let (pid, [image, role, ..]) = (hello.pid, hello.words);
        client.peer = match jobs.owner_of(pid) {
            _ if role == role::COMMON => Peer::Common,
            _ if pid == SPARE_PID => Peer::Spare,
            Some(job) => Peer::Program { job, pid, image },
            // Its job is over. The spawner must go on, and whichever process uses the connection must end.
            None => {
                _ = Message::answer(0).send(&mut self.clients.remove(index).connection);
                return;
            }
        };
        if jobs.is_retired(client.peer) {
            return;
        }
        client.reply(&Message::answer(0), jobs);
        let Peer::Program { job, .. } = client.peer else { return };
        let Some(process) = jobs.kernels.get_mut(&job).map(|kernel| kernel.process(pid)) else { return };
        if let Process { stage: stage @ Stage::Announced, .. } = process {
            *stage = Stage::Starting;
        }
        if role == role::HELPER {
            process.helper = Helper::Ready(Line::new(self.clients.remove(index).connection));
        }
    }

    /// True if it was given a program. From then on its end is that job's loss.
    fn employ_spare(&mut self) -> bool {
        let spare = self.clients.iter_mut().find(|client| matches!(client.peer, Peer::Spare));
        let Some(spare) = spare else { return false };
        let Some((peer, order)) = self.jobs.next_spawn() else { return false };
        spare.peer = peer;
        spare.reply(&order, &mut self.jobs);
        true
    }

    /// True if any waiting call got further.
    fn retry(&mut self) -> bool {
        self.clients.sort_by_key(|client| client.turn);
        let mut has_moved = false;
        for client in &mut self.clients {
            if let Some(request) = client.parked.take() {
                has_moved |= self.jobs.is_retired(client.peer) || client.attempt(request, &mut self.jobs);
            }
        }
        has_moved
    }
}

impl Client {
    fn new(connection: Connection, peer: Peer) -> Self {
        Self { connection, peer, parked: None, turn: 0 }
    }

    /// Whose call it is. A program can reach no job but its own.
    fn job(&self, pid: u32, jobs: &Jobs) -> Option<usize> {
        if let Peer::Program { job, .. } = self.peer { Some(job) } else { jobs.owner_of(pid) }
    }

    fn reply(&mut self, answer: &Message, jobs: &mut Jobs) {
        if answer.send(&mut self.connection).is_err() {
            jobs.stop(self.peer, lost_process());
        }
    }

    /// True if the call got further.
    fn attempt(&mut self, mut request: Request, jobs: &mut Jobs) -> bool {
        let (written, was_holding) = (request.written, request.held.is_some());
        let outcome = match self.job(request.pid, jobs).and_then(|job| jobs.kernels.get_mut(&job)) {
            Some(kernel) => self.put_to(kernel, &mut request),
            None if request.message.call == call::NEXT_SPAWN => jobs.order_for_spawner().ok_or(Stop::Hold),
            // Its job is over. This makes a shell give up, so that its thread can serve another.
            None => Err(Stop::Errno(EIO)),
        };
        let is_interrupted = request.is_cancelled && matches!(outcome, Err(Stop::Wait));
        let answer = match if is_interrupted { Err(Stop::Errno(EINTR)) } else { outcome } {
            Ok(answer) => answer,
            Err(Stop::Errno(_)) if request.written > 0 => Message::answer(request.written as i64),
            Err(Stop::Errno(errno)) => Message::answer(-i64::from(errno)),
            Err(stop) => {
                let has_moved = request.written != written || request.held.is_some() != was_holding;
                // A time limit that has passed must not keep the server awake.
                request.deadline.take_if(|_| !matches!(stop, Stop::Wait));
                self.parked = Some(request);
                return has_moved;
            }
        };
        match request.message.call {
            call::EXIT => _ = answer.send(&mut self.connection),
            _ if jobs.is_retired(self.peer) => {}
            _ => self.reply(&answer, jobs),
        }
        true
    }

    /// What a failed job or a killed shell asks is held until the job has been taken away.
    fn put_to(&mut self, kernel: &mut Kernel, request: &mut Request) -> Outcome {
        if kernel.fault.is_some() || !kernel.is_alive(request.pid) {
            request.held = None;
            return Err(Stop::Hold);
        }
        let outcome = kernel.answer(request);
        if matches!(outcome, Err(Stop::Wait)) && !std::mem::replace(&mut request.has_waited, true) {
            kernel.processes[&request.pid].note_waiting();
        }
        if let (call::EXEC, Peer::Program { pid, image, .. }) = (request.message.call, &mut self.peer) {
            // This connection outlives the program.
            *image = kernel.processes[pid].image;
        }
        if let Err(Stop::Fault(fault)) = &outcome {
            kernel.stop(fault.clone());
        }
        outcome
    }
}
