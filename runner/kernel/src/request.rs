//! A system call on its way through the kernel.

use std::rc::Rc;
use std::time::{Duration, Instant};

use tee_enclave::{Fault, Kind};
use tee_layer::wire::Message;

use crate::description::Description;
use crate::loans;

/// Why a call has no result.
pub enum Stop {
    Errno(i32),
    /// It is tried again after every change, until a signal ends it.
    Wait,
    /// Likewise, but so briefly that no signal may end it.
    Hold,
    /// The job fails, whatever the tool would have made of an error.
    Fault(Fault),
}

impl From<Fault> for Stop {
    fn from(fault: Fault) -> Self {
        Self::Fault(fault)
    }
}

pub type Outcome<T = Message> = Result<T, Stop>;

pub fn done(result: impl TryInto<i64>) -> Outcome {
    Ok(Message::answer(result.try_into().map_err(|_| Stop::Errno(libc::EOVERFLOW))?))
}

pub fn refuse<T>(errno: i32) -> Outcome<T> {
    Err(Stop::Errno(errno))
}

pub fn require(condition: bool, errno: i32) -> Outcome<()> {
    if condition { Ok(()) } else { refuse(errno) }
}

pub fn unsupported(what: &str) -> Stop {
    Fault::new(Kind::Unsupported, what).into()
}

pub trait OrErrno<T> {
    fn or_errno(self, errno: i32) -> Outcome<T>;
}

impl<T> OrErrno<T> for Option<T> {
    fn or_errno(self, errno: i32) -> Outcome<T> {
        self.ok_or(Stop::Errno(errno))
    }
}

pub struct Request {
    pub message: Message,
    pub pid: u32,
    /// How many bytes earlier tries have written.
    pub written: usize,
    /// What the call works on. It stays open while the call waits, even if another thread closes it.
    pub held: Option<Rc<Description>>,
    pub deadline: Option<Instant>,
    pub has_waited: bool,
    /// It has let the calls that were waiting go first.
    pub has_yielded: bool,
    /// A signal has come, so it must not wait.
    pub is_cancelled: bool,
    /// The serial number of the last loan that was made before it came.
    pub latest_loan: u64,
}

impl Request {
    pub fn new(message: Message) -> Self {
        let (pid, latest_loan) = (message.pid, loans::latest_serial());
        Self {
            pid,
            message,
            written: 0,
            held: None,
            deadline: None,
            has_waited: false,
            has_yielded: false,
            is_cancelled: false,
            latest_loan,
        }
    }

    pub fn word(&self, index: usize) -> u64 {
        self.message.words[index]
    }

    pub fn int(&self, index: usize) -> i32 {
        self.word(index) as i32
    }

    pub fn blob(&self, index: usize) -> &[u8] {
        &self.message.blobs[index]
    }

    /// The 64-bit fields of a structure.
    pub fn fields(&self, index: usize) -> Vec<i64> {
        self.blob(index).as_chunks().0.iter().map(|&field| i64::from_le_bytes(field)).collect()
    }

    /// What is left of a limit that runs from the first try. A limit of centuries is none.
    pub fn time_left(&mut self, nanoseconds: u64) -> Duration {
        if nanoseconds > i64::MAX as u64 {
            return Duration::MAX;
        }
        let now = Instant::now();
        self.deadline.get_or_insert(now + Duration::from_nanos(nanoseconds)).saturating_duration_since(now)
    }
}

/// A structure of 64-bit fields.
pub fn packed(fields: &[u64]) -> Vec<u8> {
    fields.iter().flat_map(|field| field.to_le_bytes()).collect()
}

/// Two 32-bit fields in the place of one.
pub fn pair(low: u32, high: u32) -> u64 {
    u64::from(low) | u64::from(high) << 32
}
