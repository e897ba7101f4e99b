//! What a process and the kernel say to each other.
//!
//! Each connection has one user at a time and carries whole messages, so on SGX no TLS session is shared,
//! and a connection that the host cuts is never taken for the end of a stream.

use alloc::vec;
use alloc::vec::Vec;

/// The kernel's abstract socket. Gramine keeps its name within one job.
pub const SOCKET: &[u8] = b"snakemake-tee";
/// The first job's shell. The kernel's numbers lie above Gramine's, so that a mix-up finds no process.
pub const FIRST_PID: u32 = 1_000_000;
/// Stands for the number of a process that is started before it has a program.
pub const SPARE_PID: u32 = 1;
/// The most data that one read or write moves through the kernel.
pub const CHUNK: usize = 256 << 10;
/// One TLS record. On SGX a longer write is cut short.
pub const RECORD: usize = 16_384;
/// The offset of a read or write that uses the descriptor's own.
pub const CURRENT: u64 = u64::MAX;
const HEADER: usize = 80;
const MAX_BLOBS: usize = 64 << 20;

/// Requests that are not Linux's. Any other number is that system call, with pointers' contents as blobs.
pub mod call {
    /// `image, role`. The first message of a connection.
    pub const HELLO: i64 = 900;
    /// A signal came. It gets no answer of its own.
    pub const CANCEL: i64 = 901;
    /// `Gramine's pid`. Answer: `image, _, mask, ignored, program's descriptor`; `argv, environment, path`.
    pub const BEGIN: i64 = 902;
    /// `copies memory, has shared memory`. Answer: the child's pid.
    pub const FORK: i64 = 903;
    /// `folder, flags, mask, ignored`; `path, argv, environment`.
    pub const EXEC: i64 = 904;
    /// `wait status`.
    pub const EXIT: i64 = 905;
    /// Answer: `pid, _, image`. A spare process is sent the same, unasked.
    pub const NEXT_SPAWN: i64 = 906;
    /// One of [`super::failure`]; `_, a line for the log`.
    pub const FAIL: i64 = 907;
    /// `descriptor, count, offset, flags, room for descriptors, thread`. Answer: `count, hints, flags`; `data, descriptors`.
    pub const READ: i64 = 908;
    /// `descriptor, more follows, offset, flags, _, thread`; `data, descriptors`.
    pub const WRITE: i64 = 909;
    /// `descriptor, shared, writable`. Answer: `size, hints`, and a source if the file cannot change.
    pub const MAP: i64 = 910;
    /// `descriptor, address, length, offset, writable`.
    pub const SHARE: i64 = 911;
    /// `address, length`.
    pub const UNSHARE: i64 = 912;
    /// `flags`; `text`. Answer: a descriptor that reads the text.
    pub const OPEN_TEXT: i64 = 913;
    /// `whether children are reaped at once`.
    pub const IGNORE_CHILDREN: i64 = 914;
    /// `signal, is a fault`. Only within a process: a fatal signal asks for its end.
    pub const DIE: i64 = 915;
    /// `command's name`, which is empty after status 127. Answer: 1 if a plain run lacks it too.
    pub const CONFIRM_ABSENCE: i64 = 916;
    /// `descriptor`, and a writer's loan. The answer is prompt, and may hold the next loan.
    pub const RENEW: i64 = 917;
    /// A handler of the process has been given a fault that the host may have caused.
    pub const DOUBTFUL_FAULT: i64 = 918;
    /// `name, flags, value`. Answer: the semaphore's number.
    pub const SEM_OPEN: i64 = 920;
    /// `name`.
    pub const SEM_UNLINK: i64 = 921;
    /// `semaphore, nanoseconds or -1`.
    pub const SEM_WAIT: i64 = 922;
    pub const SEM_POST: i64 = 923;
    pub const SEM_VALUE: i64 = 924;

    /// From the kernel to a helper: `descriptor, offset, open flags`, and a source. Answer: 1 if taken.
    pub const GRANT: i64 = 930;
    /// `descriptor`. Answer: `0 or an error, changed, offset, size`; `identity`.
    pub const RECALL: i64 = 931;
    /// `address, length`. Answer: those bytes of a shared mapping.
    pub const PULL: i64 = 932;
    /// `address`; `bytes`.
    pub const PUSH: i64 = 933;
    /// `descriptor, serial number`. Answer: the loan.
    pub const RECALL_LOAN: i64 = 934;
}

/// What a connection is for.
pub mod role {
    pub const CALLS: u64 = 0;
    pub const HELPER: u64 = 1;
    /// It is the runner's or the spawner's. It outlives jobs, and each call names its process.
    pub const COMMON: u64 = 2;
}

/// The bits of an answer's second word.
pub mod hint {
    /// A regular file, where a read is short only at the end.
    pub const FILE: u64 = 1;
    pub const START_HELPER: u64 = 2;
    /// The path names a file in `/proc/self` that only the process itself can read. Its name is blob 0.
    pub const OWN_PROC_FILE: u64 = 4;
    /// The mapping must be kept equal to its file.
    pub const SHARE: u64 = 8;
    /// The program starts in a new process.
    pub const SPAWNED: u64 = 16;
    /// The file is `/dev/zero`.
    pub const ZEROS: u64 = 32;
}

/// Why a process fails the job.
pub mod failure {
    pub const SHELL: u64 = 0;
    pub const NO_PROCESS: u64 = 1;
    pub const SHARED_MEMORY: u64 = 2;
    pub const BAD_PROGRAM: u64 = 3;
    pub const NO_THREAD: u64 = 4;
    pub const NO_MEMORY: u64 = 5;
    pub const CRASH: u64 = 6;
    pub const DISCARDED_PAGES: u64 = 7;
    pub const PROTECTION: u64 = 8;
}

/// The connection ended, or carried something that is no message.
#[derive(Debug, PartialEq)]
pub struct Broken;

pub trait Stream {
    /// The count may be short. It is 0 at the end and on an error.
    fn read_some(&mut self, bytes: &mut [u8]) -> usize;
    fn write_some(&mut self, bytes: &[u8]) -> usize;
}

/// A request, or an answer, whose first word is a result or a negated `errno`.
#[derive(Clone, Default)]
pub struct Message {
    pub call: i64,
    pub pid: u32,
    pub words: [u64; 6],
    pub blobs: [Vec<u8>; 6],
}

impl Message {
    pub fn new(call: i64, given: &[u64]) -> Self {
        let mut words = [0; 6];
        words[..given.len()].copy_from_slice(given);
        Self { call, words, ..Self::default() }
    }

    pub fn answer(result: i64) -> Self {
        Self::new(0, &[result as u64])
    }

    pub fn with(mut self, index: usize, blob: impl Into<Vec<u8>>) -> Self {
        self.blobs[index] = blob.into();
        self
    }

    pub fn hinting(mut self, hints: u64) -> Self {
        self.words[1] |= hints;
        self
    }

    pub fn result(&self) -> i64 {
        self.words[0] as i64
    }

    pub fn hints(&self, hint: u64) -> bool {
        self.words[1] & hint != 0
    }

    pub fn send(&self, stream: &mut impl Stream) -> Result<(), Broken> {
        let mut first =
            Vec::with_capacity(RECORD.min(HEADER + self.blobs.iter().map(Vec::len).sum::<usize>()));
        first.extend((self.call as u32).to_le_bytes());
        first.extend(self.pid.to_le_bytes());
        first.extend(self.words.iter().flat_map(|word| word.to_le_bytes()));
        first.extend(self.blobs.iter().flat_map(|blob| (blob.len() as u32).to_le_bytes()));
        let rests = self.blobs.each_ref().map(|blob| {
            let (fitting, rest) = blob.split_at(blob.len().min(RECORD - first.len()));
            first.extend_from_slice(fitting);
            rest
        });
        write_all(stream, &first)?;
        rests.iter().try_for_each(|rest| write_all(stream, rest))
    }

    pub fn receive(stream: &mut impl Stream) -> Result<Self, Broken> {
        let mut header = [0; HEADER];
        read_exact(stream, &mut header)?;
        let half = |index: usize| u32::from_le_bytes(header.as_chunks().0[index]);
        let lengths: [usize; 6] = core::array::from_fn(|index| half(14 + index) as usize);
        if lengths.iter().sum::<usize>() > MAX_BLOBS {
            return Err(Broken);
        }
        let mut blobs = lengths.map(|length| vec![0; length]);
        blobs.iter_mut().try_for_each(|blob| read_exact(stream, blob))?;
        let words = core::array::from_fn(|index| u64::from_le_bytes(header.as_chunks().0[1 + index]));
        Ok(Self { call: half(0).into(), pid: half(1), words, blobs })
    }
}

/// Part of a pipe, on its way to a process in the answer to a read or write, or on its way back.
pub struct Loan<'message> {
    pub serial: u64,
    /// How many bytes may be read or written, or how many were.
    pub count: usize,
    /// Those that may be read, or those that were written.
    pub bytes: &'message [u8],
}

impl<'message> Loan<'message> {
    pub fn put_in(&self, message: Message) -> Message {
        message.with(2, [&self.serial.to_le_bytes(), &self.count.to_le_bytes(), self.bytes].concat())
    }

    pub fn within(message: &'message Message) -> Option<Self> {
        let (serial, rest) = message.blobs[2].split_first_chunk()?;
        let (count, bytes) = rest.split_first_chunk()?;
        Some(Self { serial: u64::from_le_bytes(*serial), count: usize::from_le_bytes(*count), bytes })
    }
}

fn write_all(stream: &mut impl Stream, mut bytes: &[u8]) -> Result<(), Broken> {
    while !bytes.is_empty() {
        match stream.write_some(&bytes[..bytes.len().min(RECORD)]) {
            0 => return Err(Broken),
            count => bytes = &bytes[count..],
        }
    }
    Ok(())
}

fn read_exact(stream: &mut impl Stream, mut bytes: &mut [u8]) -> Result<(), Broken> {
    while !bytes.is_empty() {
        match stream.read_some(bytes) {
            0 => return Err(Broken),
            count => bytes = &mut bytes[count..],
        }
    }
    Ok(())
}
