//! Starts the runner, in Gramine's first process.
//!
//! Gramine would hash the runner and its libraries three or four times, without the processor's instructions
//! for that. So the manifest pins them in its environment, as `NAME=SHA256 PATH`, and they are checked here.

#![allow(non_upper_case_globals)]

use alloc::vec::Vec;
use core::arch::global_asm;
use core::sync::atomic::{AtomicU64, Ordering::Relaxed};

use libc::*;

use crate::checked::{CheckedFile, Table};
use crate::first_stack::FirstStack;
use crate::memory::Address;
use crate::processes::abort;
use crate::store::HOST;
use crate::sync::Lock;
use crate::sys::{self, Descriptor, Errno, GRAMINE, PAGE, Result, gramine_call};
use crate::threads::Thread;
use crate::{copying, elf, entry, image};

/// The manifest's `argv[0]`, which the host cannot change.
pub const FIRST_PROCESS: &str = "snakemake-tee-runner";
const LOADER: &[u8] = b"ld-linux-x86-64.so.2";
/// The manifest's `LD_LIBRARY_PATH`. Gramine has no such folder, so nothing can load from it unchecked.
const LIBRARIES: &[u8] = b"/.tee/lib/";
/// Gramine's descriptors never get this far.
const LIBRARY: u64 = 1 << 20;

static RUNNERS_ENTRY: AtomicU64 = AtomicU64::new(0);
static PINS: Lock<Vec<&[u8]>> = Lock::new(Vec::new());
/// The C library's loader has one library open at a time.
static OPEN: Lock<Option<Pinned>> = Lock::new(None);

// The loader jumps here when it is done, and the runner gets a thread that is not hooked.
global_asm!(
    ".globl tee_enter_runner; .hidden tee_enter_runner",
    "tee_enter_runner:",
    "    mov r11, [rip + {gramine}]; mov gs:24, r11; mov qword ptr gs:120, 0",
    "    jmp [rip + {entry}]",
    gramine = sym GRAMINE,
    entry = sym RUNNERS_ENTRY,
);

unsafe extern "C" {
    fn tee_enter_runner();
}

pub fn start_runner(stack: FirstStack) -> ! {
    copying::make_file();
    copying::use_blanks();
    copying::keep_own_image();
    PINS.with(|pins| pins.extend(stack.environment()));
    let [runner, loader] = [FIRST_PROCESS.as_bytes(), LOADER].map(|name| {
        let mut file = Pinned::open(name).unwrap_or_else(|| abort());
        image::load(|bytes, offset, _| Some(file.read_at(bytes, offset))).unwrap_or_else(|| abort())
    });
    RUNNERS_ENTRY.store(runner.entry(), Relaxed);
    stack.describe(&runner, tee_enter_runner as *const () as u64, Some(&loader));

    let thread = Thread::take(entry::Registers::initial()).unwrap_or_else(|_| abort());
    (thread.registers.frame.rsp, thread.registers.frame.rip) = (stack.0, loader.entry());
    entry::hook(thread);
    entry::resume(thread)
}

pub fn is_under_way() -> bool {
    RUNNERS_ENTRY.load(Relaxed) != 0
}

/// For the loader, which must get every byte of a library from here.
pub fn answer(number: i64, arguments: [u64; 6]) -> Result {
    let [first, second, third, fourth, fifth, sixth] = arguments;
    OPEN.with(|open| match (number, open.as_mut()) {
        (SYS_open | SYS_openat, _) => {
            let path = Address(if number == SYS_open { first } else { second }).text()?;
            *open = path.strip_prefix(LIBRARIES).and_then(Pinned::open);
            open.as_ref().map(|_| LIBRARY).ok_or(Errno(ENOENT))
        }
        (SYS_read, Some(file)) if first == LIBRARY => {
            let count = file.read_at(Address(second).room(third as usize)?, file.position) as u64;
            file.position += count;
            Ok(count)
        }
        (SYS_pread64, Some(file)) if first == LIBRARY => {
            Ok(file.read_at(Address(second).room(third as usize)?, fourth) as u64)
        }
        (SYS_fstat, Some(file)) if first == LIBRARY => file.status(Address(second)),
        (SYS_newfstatat, Some(file)) if first == LIBRARY => file.status(Address(third)),
        (SYS_mmap, Some(file)) if fifth == LIBRARY => file.map(first, second, third, fourth, sixth),
        (SYS_close, _) if first == LIBRARY => open.take().map(|_| 0).ok_or(Errno(EBADF)),
        // SAFETY: these are the loader's own arguments, and it has no descriptor of Gramine's files.
        _ => unsafe { sys::call(number, &arguments) },
    })
}

struct Pinned {
    path: &'static [u8],
    content: CheckedFile<Descriptor>,
    position: u64,
}

impl Pinned {
    /// None if the manifest does not pin that name.
    fn open(name: &[u8]) -> Option<Self> {
        let pin = PINS.with(|pins| pins.iter().find_map(|pin| pin.strip_prefix(name)?.strip_prefix(b"=")))?;
        let (digits, path) = pin.split_at_checked(64)?;
        let (path, mut sha256) = (path.strip_prefix(b" ")?, [0; 32]);
        hex::decode_to_slice(digits, &mut sha256).ok()?;
        let file = Descriptor::open(&[HOST.as_bytes(), path].concat(), O_RDONLY);
        let file = file.unwrap_or_else(|_| refuse(path, "cannot be opened"));
        let table = Table::derive(&file, &sha256).unwrap_or_else(|_| refuse(path, "has changed"));
        Some(Self { path, content: CheckedFile::new(file, table), position: 0 })
    }

    fn read_at(&mut self, bytes: &mut [u8], offset: u64) -> usize {
        self.content.read_at(bytes, offset).unwrap_or_else(|_| refuse(self.path, "has changed"))
    }

    /// The loader tells libraries apart by their inodes.
    fn status(&self, place: Address) -> Result {
        // SAFETY: it holds only numbers.
        let mut status: stat = unsafe { core::mem::zeroed() };
        (status.st_ino, status.st_size) = (self.path.as_ptr() as u64, self.content.size() as i64);
        place.write(status);
        Ok(0)
    }

    fn map(&mut self, address: u64, length: u64, protection: u64, flags: u64, offset: u64) -> Result {
        let (fixed, writable) = (flags as i32 & MAP_FIXED, PROT_READ | PROT_WRITE);
        let private = fixed | MAP_PRIVATE | MAP_ANONYMOUS | copying::placeholder_flag();
        // SAFETY: the loader asked for this change to its own memory.
        let start = unsafe { gramine_call!(SYS_mmap, address, length, writable, private, -1i64) }?;
        let mut used = length.next_multiple_of(PAGE);
        if fixed == 0 {
            used = used
                .min(elf::used_of_library(|bytes, offset| Some(self.read_at(bytes, offset))).unwrap_or(used));
        }
        // SAFETY: the pages are new.
        unsafe { copying::make_blank(start..start + used) };
        self.read_at(Address(start).room(used as usize)?, offset);
        // SAFETY: as above.
        unsafe { gramine_call!(SYS_mprotect, start, length, protection) }.map(|_| start)
    }
}

/// In the words that `manifests/gramine-symptoms.toml` knows.
fn refuse(path: &[u8], reason: &str) -> ! {
    let line = [b"The pinned file '", path, b"' ", reason.as_bytes(), b"\n"].concat();
    // SAFETY: the line outlives the call.
    _ = unsafe { gramine_call!(SYS_write, STDERR_FILENO, line.as_ptr(), line.len()) };
    abort()
}
