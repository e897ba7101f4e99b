//! `mmap`. A mapped file is ordinary memory, filled at once. The kernel keeps a shared one equal to its file.

use alloc::vec::Vec;
use core::ops::Range;
use core::sync::atomic::Ordering::Relaxed;

use libc::*;

use crate::memory::Address;
use crate::store::{Source, Store};
use crate::sync::Lock;
use crate::sys::{self, Descriptor, Errno, PAGE, Result};
use crate::threads::Thread;
use crate::wire::{Message, call, failure, hint};
use crate::{elf, link, processes, stacks, stowing, transfer, traps};

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Copy,
    SharedFile { is_writable: bool },
    SharedMemory,
}

/// The ranges that are not the plain memory that Gramine takes them for.
static RANGES: Lock<Vec<(Range<u64>, Kind)>> = Lock::new(Vec::new());
/// The last file that was mapped. A library is mapped in several parts.
static RECENT: Lock<Option<Opened>> = Lock::new(None);

struct Opened {
    location: Vec<u8>,
    store: Store<Descriptor>,
    /// The process and the descriptor that named it, and `link::ANSWERS` just after the kernel had said so.
    named: (u32, u64, u64),
}

fn pages(address: u64, length: u64) -> Range<u64> {
    address..address.saturating_add(length).saturating_add(PAGE - 1) & !(PAGE - 1)
}

fn overlapping(range: &Range<u64>) -> Vec<(Range<u64>, Kind)> {
    let overlaps = |(other, _): &&(Range<u64>, Kind)| other.start < range.end && range.start < other.end;
    RANGES.with(|ranges| ranges.iter().filter(overlaps).cloned().collect())
}

pub fn has_shared_memory() -> bool {
    RANGES.with(|ranges| ranges.iter().any(|(_, kind)| *kind == Kind::SharedMemory))
}

pub fn is_shared(range: &Range<u64>) -> bool {
    overlapping(range).iter().any(|(_, kind)| *kind != Kind::Copy)
}

/// A hash of the memory that a forked child has only a copy of, where on Linux it would be its parent's.
pub fn shared_state() -> [u8; 32] {
    let is_writable = |kind| matches!(kind, Kind::SharedMemory | Kind::SharedFile { is_writable: true });
    let mut hasher = blake3::Hasher::new();
    for (Range { start, end }, kind) in overlapping(&(0..u64::MAX)) {
        if is_writable(kind) && sys::allows(start, end - start, false) {
            hasher.update(Address(start).bytes((end - start) as usize).unwrap_or_default());
        }
    }
    hasher.finalize().into()
}

pub fn note_copy(range: Range<u64>) {
    RANGES.with(|ranges| ranges.push((range, Kind::Copy)));
}

fn forget(thread: &Thread, range: Range<u64>) -> Result<()> {
    let overlapped = overlapping(&range);
    if overlapped.iter().any(|(_, kind)| matches!(kind, Kind::SharedFile { .. })) {
        link::ask(thread, Message::new(call::UNSHARE, &[range.start, range.end - range.start]))?;
    }
    if !overlapped.is_empty() {
        let around = |(other, kind): (Range<u64>, Kind)| {
            [(other.start..other.end.min(range.start), kind), (other.start.max(range.end)..other.end, kind)]
        };
        RANGES
            .with(|all| *all = all.drain(..).flat_map(around).filter(|(rest, _)| !rest.is_empty()).collect());
    }
    Ok(())
}

fn to_gramine(number: i64, arguments: &[u64]) -> Result {
    // SAFETY: the tool asked for this change to its own memory.
    unsafe { sys::call(number, arguments) }
}

/// A file that is being mapped.
pub struct Reader<'a> {
    thread: &'a Thread,
    descriptor: u64,
    answer: Message,
    /// Present if the file cannot have changed since the job began.
    opened: Option<Opened>,
}

impl<'a> Reader<'a> {
    pub fn new(thread: &'a Thread, descriptor: u64, is_shared: bool, is_writable: bool) -> Result<Self> {
        let named = (link::pid(thread), descriptor, link::ANSWERS.load(Relaxed) + 1);
        let mut answer =
            link::ask(thread, Message::new(call::MAP, &[descriptor, is_shared.into(), is_writable.into()]))?;
        let opened = Source::take_from(&mut answer).and_then(|Source { location, proof }| {
            let store = match RECENT.with(Option::take).filter(|recent| recent.location == location) {
                Some(recent) => recent.store,
                None => Store::open(Descriptor::open(&location, O_RDONLY).ok()?, proof).ok()?,
            };
            Some(Opened { location, store, named })
        });
        Ok(Self { thread, descriptor, answer, opened })
    }

    /// For a library's later segments, which the dynamic loader maps straight after its first.
    fn continued(thread: &'a Thread, descriptor: u64) -> Option<Self> {
        let named = (link::pid(thread), descriptor, link::ANSWERS.load(Relaxed));
        let opened = RECENT.with(|recent| recent.take_if(|recent| recent.named == named))?;
        Some(Self { thread, descriptor, answer: Message::answer(0), opened: Some(opened) })
    }

    /// The count is short only at the end. If the host's bytes are wrong, the kernel finds out and says why.
    pub fn read_at(&mut self, bytes: &mut [u8], offset: u64) -> Result<usize> {
        match self.opened.as_mut().map(|opened| opened.store.read_at(bytes, offset)) {
            Some(Ok(count)) => Ok(count),
            _ => transfer::read_at(self.thread, self.descriptor, bytes, offset).map(|count| count as usize),
        }
    }

    pub fn read_code(&mut self, code: &mut [u8], offset: u64) -> Result<usize> {
        let count = self.read_at(code, offset)?;
        let mut found = traps::find(&code[..count]);
        if !found.is_empty() {
            let sections = elf::code_sections(|bytes, offset| self.read_at(bytes, offset).ok());
            found.retain(|&at| {
                sections.as_ref().is_none_or(|all| all.iter().any(|one| one.contains(&(offset + at as u64))))
            });
        }
        found.into_iter().for_each(|at| code[at..at + 2].copy_from_slice(&traps::TRAP));
        Ok(count)
    }
}

impl Drop for Reader<'_> {
    fn drop(&mut self) {
        RECENT.with(|recent| *recent = self.opened.take());
    }
}

pub fn map(thread: &Thread) -> Result {
    let [_, length, _, flags, ..] = thread.arguments();
    place(thread).inspect(|&start| {
        stowing::note(pages(start, length), flags as i32);
        stacks::note(pages(start, length), flags as i32);
    })
}

fn place(thread: &Thread) -> Result {
    let arguments = thread.arguments();
    let [address, length, protection, flags, descriptor, offset] = arguments;
    let has = |flag: i32| flags as i32 & flag != 0;
    let is_writable = protection as i32 & PROT_WRITE != 0;
    // On Linux a private mapping too shows the file's changes, in each page that it has not written.
    let follows_file = has(MAP_SHARED) || protection as i32 == PROT_READ && !has(MAP_DENYWRITE);
    let file = match has(MAP_ANONYMOUS) {
        false if offset % PAGE != 0 => return Err(Errno(EINVAL)),
        false if !follows_file && has(MAP_DENYWRITE) => {
            let continued = Reader::continued(thread, descriptor);
            Some(continued.map_or_else(|| Reader::new(thread, descriptor, false, is_writable), Ok)?)
        }
        false => Some(Reader::new(thread, descriptor, follows_file, is_writable)?),
        true => None,
    };
    if has(MAP_FIXED) {
        forget(thread, pages(address, length))?;
    }
    let placing =
        (MAP_FIXED | MAP_FIXED_NOREPLACE | MAP_32BIT | MAP_NORESERVE | MAP_STACK | MAP_GROWSDOWN) as u64;
    let private = flags & placing | (MAP_PRIVATE | MAP_ANONYMOUS) as u64;
    let Some(mut file) = file.filter(|file| !file.answer.hints(hint::ZEROS)) else {
        let start = to_gramine(SYS_mmap, &[address, length, protection, private, !0, 0])?;
        if has(MAP_SHARED) {
            RANGES.with(|ranges| ranges.push((pages(start, length), Kind::SharedMemory)));
        }
        return Ok(start);
    };

    let start =
        match to_gramine(SYS_mmap, &[address, length, (PROT_READ | PROT_WRITE) as u64, private, !0, 0]) {
            Err(Errno(ENOMEM)) => processes::fail(thread, failure::NO_MEMORY),
            start => start?,
        };
    let range = pages(start, length);
    let mut used = range.end - start;
    if has(MAP_DENYWRITE) && !has(MAP_FIXED) && offset == 0 {
        used =
            used.min(elf::used_of_library(|bytes, offset| file.read_at(bytes, offset).ok()).unwrap_or(used));
    }
    let memory = Address(start).room(used as usize)?;
    let kind = if file.answer.hints(hint::SHARE) {
        let is_filled = file.opened.is_some() && file.read_at(memory, offset).is_ok();
        let words = [descriptor, start, used, offset, is_writable.into(), is_filled.into()];
        link::ask(thread, Message::new(call::SHARE, &words))?;
        Kind::SharedFile { is_writable }
    } else {
        match protection as i32 & PROT_EXEC {
            0 => file.read_at(memory, offset)?,
            _ => file.read_code(memory, offset)?,
        };
        to_gramine(SYS_mprotect, &[start, length, protection])?;
        Kind::Copy
    };
    RANGES.with(|ranges| ranges.push((range, kind)));
    Ok(start)
}

pub fn unmap(thread: &Thread) -> Result {
    let [address, length, ..] = thread.arguments();
    if address % PAGE == 0 {
        forget(thread, pages(address, length))?;
        stowing::forget(&pages(address, length));
        stacks::forget(&pages(address, length));
    }
    to_gramine(SYS_munmap, &[address, length])
}

/// A shared file stays readable and writable, for the helper.
pub fn protect(thread: &Thread) -> Result {
    let [address, length, protection, ..] = thread.arguments();
    let is_shared = |(_, kind): &(_, Kind)| matches!(kind, Kind::SharedFile { .. });
    let range = pages(address, length);
    match overlapping(&range).into_iter().find(is_shared) {
        None => to_gramine(SYS_mprotect, &[address, length, protection]),
        Some((shared, kind)) => {
            let adds_writing =
                protection as i32 & PROT_WRITE != 0 && kind != Kind::SharedFile { is_writable: true };
            if adds_writing || range.start < shared.start || range.end > shared.end {
                processes::fail(thread, failure::PROTECTION);
            }
            Ok(0)
        }
    }
}

/// Linux would read a file's discarded pages again, where Gramine would leave zeros.
pub fn advise(thread: &Thread) -> Result {
    let [address, length, advice, ..] = thread.arguments();
    let range = pages(address, length);
    let keeps_its_bytes = |(other, kind): &(Range<u64>, Kind)| {
        let is_inside = other.start <= range.start && range.end <= other.end;
        is_inside && (*kind != Kind::Copy || !sys::allows(address, 1, true))
    };
    match &overlapping(&range)[..] {
        [] if advice as i32 == MADV_DONTNEED && stacks::is_unused_part(thread, &range) => Ok(0),
        [] => to_gramine(SYS_madvise, &[address, length, advice]),
        _ if !matches!(advice as i32, MADV_DONTNEED | MADV_REMOVE) => Ok(0),
        [only] if advice as i32 == MADV_DONTNEED && keeps_its_bytes(only) => Ok(0),
        _ => processes::fail(thread, failure::DISCARDED_PAGES),
    }
}
