//! The runner's whole life: evidence, keys, and each job of the unit when the host asks for it.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs;
use std::io;
use std::mem::ManuallyDrop;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use libc::{SIGPIPE, STDIN_FILENO};
use serde::Deserialize;
use tee_enclave::{Ended, Ending, Fault, Halt, JobFolder, Kind, Member, Result, Start, Transport, Unit};
use tee_kernel::{Account, Index, Kernel, Pipe, Server, Tables};

use crate::feeds::{Feeds, Piece};
use crate::job::Job;
use crate::measured::{self, Measured, RAW, Shared};
use crate::shell_threads::ShellThreads;

/// A job whose failure broke a pipe may end after the one at the other end. It gets this long to say why.
const LAST_WORDS: Duration = Duration::from_millis(300);

/// What the host may say once it has passed on the ticket.
#[derive(Deserialize)]
#[serde(untagged)]
enum Order {
    Start(Start),
    Piece(Piece),
    Halt(Halt),
}

struct Runner {
    unit: Unit,
    is_alone: bool,
    project: PathBuf,
    shared: Option<Shared>,
    /// Both are by the job's place in the unit.
    unstarted: BTreeMap<usize, (Index, Account)>,
    running: BTreeMap<usize, Job>,
    /// Closing its connections would end the spawner, and perhaps with it this process.
    server: ManuallyDrop<Server>,
    shells: ManuallyDrop<ShellThreads>,
    tables: Tables,
    /// By name, the streams of which only one end has started.
    pipes: BTreeMap<String, Pipe>,
    feeds: Feeds,
}

pub fn run(description: &OsStr, is_alone: bool) -> Result<()> {
    let mut server = ManuallyDrop::new(Server::listen()?);
    if !is_alone {
        // Now, so that the copy holds neither the description, which may be large, nor any key.
        tee_layer::start_spawner(true);
        server.greet_spawner()?;
        if !tee_layer::await_spawners_process() {
            return Err(Fault::new(Kind::NoRoom, "the process that starts the unit's tools could not start"));
        }
    }
    let (Measured { owner, project, indexes, shared, .. }, accounts) = measured::load(description)?;
    if is_alone != (indexes.len() == 1) {
        return Err(Fault::new(Kind::Message, "the manifest and job.json differ in their number of jobs"));
    }
    let unit = Unit::begin(&owner, quote)?;
    if [unit.waiting().count(), accounts.len()] != [indexes.len(); 2] {
        return Err(Fault::new(
            Kind::Message,
            "the ticket and the job folder differ in their number of jobs",
        ));
    }
    let mut runner = Runner {
        unit,
        is_alone,
        project,
        shared,
        unstarted: indexes.into_iter().zip(accounts).enumerate().collect(),
        running: BTreeMap::new(),
        server,
        shells: ManuallyDrop::new(ShellThreads::new()),
        tables: Tables::default(),
        pipes: BTreeMap::new(),
        feeds: Feeds::default(),
    };
    if is_alone {
        tee_layer::start_spawner(false);
    }
    runner.serve().inspect_err(|_| runner.server.abandon_jobs())
}

/// Under SGX a failed quote is an error; there is no carrying on without one.
fn quote(report_data: &[u8]) -> Result<Option<Vec<u8>>> {
    let quote = || -> io::Result<_> {
        match fs::read("/dev/attestation/attestation_type") {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            Ok(kind) if kind == b"none" => return Ok(None),
            kind => drop(kind?),
        }
        fs::write("/dev/attestation/user_report_data", report_data)?;
        fs::read("/dev/attestation/quote").map(Some)
    };
    quote().map_err(|error| Fault::new(Kind::Setup, format!("the enclave got no quote: {error}")))
}

impl Runner {
    fn serve(&mut self) -> Result<()> {
        if let Some(start) = self.unit.unasked_start() {
            self.start(start)?;
        }
        while !self.unit.is_over() {
            self.turn()?;
        }
        Ok(())
    }

    /// Does one thing, or waits for the next.
    fn turn(&mut self) -> Result<()> {
        self.server.settle();
        let began = Instant::now();
        if let Some((number, kernel, ended)) = self.server.take_ended() {
            self.end(number, kernel, ended)?;
            self.server.excuse(began.elapsed());
        } else if !self.feeds.attend()? && self.host_has_spoken()? {
            match Transport::receive()? {
                Order::Start(start) => self.start(start)?,
                Order::Piece(piece) => self.feeds.receive(piece)?,
                Order::Halt(Halt { halt }) => self.stop(halt, Duration::ZERO),
            }
        }
        Ok(())
    }

    /// Serves the jobs meanwhile.
    fn host_has_spoken(&mut self) -> Result<bool> {
        let listens = !self.is_alone || self.running.values().any(|job| !job.member.streams.is_empty());
        Ok(listens && Transport::has_read_ahead() || self.server.hear(listens.then_some(STDIN_FILENO))?)
    }

    fn start(&mut self, start: Start) -> Result<()> {
        let mut unrun = Vec::new();
        for member in self.unit.start(start)? {
            let (mut index, account) = self.unstarted.remove(&member.number).expect("a job starts only once");
            if let Some(shared) = &self.shared {
                shared.complete(member.number, &mut index)?;
            }
            let pipes = self.pipes_of(&member);
            let job = Job::new(member, &self.project, &index, pipes, JobFolder::new(RAW.into())?);
            match job.start(index, account, self.tables.clone(), &self.shells) {
                Ok(kernel) => {
                    self.server.admit(job.member.number, kernel, self.unstarted.is_empty());
                    self.running.insert(job.member.number, job);
                }
                Err(fault) if self.is_alone => return Err(fault),
                Err(fault) => unrun.push((job, fault)),
            }
        }
        for (job, fault) in unrun {
            self.close_feeds(&job.member)?;
            self.hand_back(job.unrun(fault), Duration::ZERO)?;
        }
        Ok(())
    }

    /// In the order of its streams.
    fn pipes_of(&mut self, member: &Member) -> Vec<Pipe> {
        let mut pipes = Vec::new();
        for stream in &member.streams {
            let pipe = self.pipes.remove(&stream.path).unwrap_or_default();
            match stream.writer {
                None => self.feeds.open(stream, pipe.clone()),
                Some(writer) if writer == member.number => {
                    _ = self.pipes.insert(stream.path.clone(), pipe.clone())
                }
                Some(_) => {}
            }
            pipes.push(pipe);
        }
        pipes
    }

    fn end(&mut self, number: usize, kernel: Kernel, mut ended: tee_kernel::Ended) -> Result<()> {
        let job = self.running.remove(&number).expect("it was started");
        let unread = self.close_feeds(&job.member)?;
        ended.fault = ended.fault.or(unread.filter(|_| ended.status == Some(0)));
        let grace = if ended.status == Some(128 + SIGPIPE) { LAST_WORDS } else { Duration::ZERO };
        self.hand_back(job.end(kernel, ended)?, grace)
    }

    fn close_feeds(&mut self, member: &Member) -> Result<Option<Fault>> {
        let mut feeds = member.streams.iter().filter(|stream| stream.writer.is_none());
        feeds.try_fold(None, |fault, feed| Ok(fault.or(self.feeds.close(&feed.path)?)))
    }

    fn hand_back(&mut self, ended: Ended, grace: Duration) -> Result<()> {
        for partner in self.unit.end(ended)? {
            self.stop(partner, grace);
        }
        Ok(())
    }

    fn stop(&mut self, bystander: usize, grace: Duration) {
        Ending::stopped().fault.into_iter().for_each(|fault| self.server.stop(bystander, fault, grace));
    }
}
