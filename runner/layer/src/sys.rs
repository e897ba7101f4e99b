//! Calls to Gramine itself, which pass beneath the layer.

use alloc::vec::Vec;
use core::arch::asm;
use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use libc::*;
use tee_format::{Error, Storage};

use crate::copying;
use crate::sync::{Lock, gate};
use crate::wire::Stream;

#[derive(Clone, Copy, PartialEq)]
pub struct Errno(pub i32);
pub type Result<T = u64> = core::result::Result<T, Errno>;

pub const PAGE: u64 = 4096;

/// Gramine's entry point, read before any thread is hooked.
pub static GRAMINE: AtomicUsize = AtomicUsize::new(0);

pub fn gramine() -> usize {
    let mut entry = GRAMINE.load(Relaxed);
    if entry == 0 {
        // SAFETY: inside Gramine, this word of each thread's control block holds its entry point.
        unsafe { asm!("mov {}, gs:24", out(reg) entry, options(nostack, readonly)) };
        GRAMINE.store(entry, Relaxed);
    }
    entry
}

pub fn checked(result: i64) -> Result {
    if (-4095..0).contains(&result) { Err(Errno(-result as i32)) } else { Ok(result as u64) }
}

/// # Safety
/// The arguments must be valid for that system call.
pub unsafe fn call(number: i64, given: &[u64]) -> Result {
    let argument = |index| given.get(index).copied().unwrap_or(0);
    let result: i64;
    // SAFETY: this is how Gramine is called. It keeps all registers but these.
    unsafe {
        asm!(
            "lea rcx, [rip + 2f]", "jmp r11", "2:",
            inlateout("rax") number => result, inout("r11") gramine() => _, out("rcx") _,
            in("rdi") argument(0), in("rsi") argument(1), in("rdx") argument(2),
            in("r10") argument(3), in("r8") argument(4), in("r9") argument(5),
            clobber_abi("C"),
        );
    }
    checked(result)
}

/// Casts each argument to a word.
macro_rules! gramine_call {
    ($number:expr $(, $argument:expr)*) => {
        $crate::sys::call($number, &[$($argument as u64),*])
    };
}
pub(crate) use gramine_call;

/// Gramine cannot copy a process while another of its threads maps memory.
pub static MEMORY_MAP: Lock<()> = Lock::new(());

/// # Safety
/// As for `clone` without `CLONE_VM`. The child's thread is not hooked.
pub unsafe fn copy_process(clone: &[u64]) -> Result {
    // SAFETY: the caller's promise.
    let copy = || unsafe { call(SYS_clone, clone) };
    // The child's Gramine may lie at another address.
    let find_gramine = |&child: &u64| _ = (child == 0).then(|| GRAMINE.store(0, Relaxed));
    gate::alone(|| MEMORY_MAP.with(|()| copy().inspect(find_gramine)))
}

pub fn allocate(length: u64) -> Result {
    let start = allocate_with(length, copying::placeholder_flag())?;
    // SAFETY: the pages are new.
    unsafe { copying::make_blank(start..start + length.next_multiple_of(PAGE)) };
    Ok(start)
}

pub fn allocate_with(length: u64, flags: c_int) -> Result {
    let (protection, flags) = (PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | flags);
    // SAFETY: a new mapping disturbs nothing.
    MEMORY_MAP.with(|()| unsafe { gramine_call!(SYS_mmap, 0, length, protection, flags, -1i64) })
}

/// Whether this memory is mapped for reading, or for `writing`. Gramine checks that before the descriptor.
pub fn allows(address: u64, length: u64, writing: bool) -> bool {
    // SAFETY: there is no such descriptor, so the memory is not touched.
    unsafe {
        gramine_call!(if writing { SYS_read } else { SYS_write }, -1i64, address, length) == Err(Errno(EBADF))
    }
}

pub fn own_pid() -> u64 {
    // SAFETY: it takes no argument.
    unsafe { gramine_call!(SYS_getpid) }.unwrap_or(0)
}

pub fn own_tid() -> u64 {
    // SAFETY: it takes no argument.
    unsafe { gramine_call!(SYS_gettid) }.unwrap_or(0)
}

pub fn exit(status: i32) -> ! {
    loop {
        // SAFETY: it takes no pointer.
        _ = unsafe { gramine_call!(SYS_exit_group, status) };
    }
}

/// This thread, which is in the layer, does no more.
pub fn rest() -> ! {
    gate::leave();
    loop {
        // SAFETY: it takes no argument.
        _ = unsafe { gramine_call!(SYS_pause) };
    }
}

/// A tool's descriptors lie below this and the layer's from it on, so a raw system call reaches neither.
pub fn descriptor_limit() -> u64 {
    let mut limits = [0u64; 2];
    // SAFETY: there is room for both limits.
    _ = unsafe { gramine_call!(SYS_getrlimit, RLIMIT_NOFILE, limits.as_mut_ptr()) };
    limits[0] / 2
}

/// One of Gramine's descriptors. It is closed on `exec`.
pub struct Descriptor(pub u64);

impl Descriptor {
    pub fn raised(low: u64) -> Result<Self> {
        let low = Self(low);
        // SAFETY: it takes no pointer.
        unsafe { gramine_call!(SYS_fcntl, low.0, F_DUPFD_CLOEXEC, descriptor_limit()) }.map(Self)
    }

    pub fn open(path: &[u8], flags: i32) -> Result<Self> {
        let path = [path, b"\0"].concat();
        // SAFETY: the path ends in a NUL.
        Self::raised(unsafe { gramine_call!(SYS_open, path.as_ptr(), flags) }?)
    }

    pub fn keep_on_exec(&self, keep: bool) {
        // SAFETY: it takes no pointer.
        _ = unsafe { gramine_call!(SYS_fcntl, self.0, F_SETFD, if keep { 0 } else { FD_CLOEXEC }) };
    }

    pub fn read_to_end(&mut self) -> Vec<u8> {
        let (mut text, mut part) = (Vec::new(), [0; 4096]);
        while let count @ 1.. = self.read_some(&mut part) {
            text.extend_from_slice(&part[..count]);
        }
        text
    }

    /// # Safety
    /// `number` must read or write at most `length` bytes at `address`, and they must allow it.
    unsafe fn transfer(&self, number: i64, address: *const u8, length: usize, offset: u64) -> Result<usize> {
        loop {
            // SAFETY: the caller's promise.
            match unsafe { gramine_call!(number, self.0, address, length, offset) } {
                Err(Errno(EINTR)) => {}
                Ok(count) if count > length as u64 => return Err(Errno(EIO)),
                count => return count.map(|count| count as usize),
            }
        }
    }
}

impl Drop for Descriptor {
    fn drop(&mut self) {
        // SAFETY: the descriptor is this value's own.
        _ = unsafe { gramine_call!(SYS_close, self.0) };
    }
}

impl Stream for Descriptor {
    fn read_some(&mut self, bytes: &mut [u8]) -> usize {
        // SAFETY: the slice is writable.
        unsafe { self.transfer(SYS_read, bytes.as_mut_ptr(), bytes.len(), 0) }.unwrap_or(0)
    }

    fn write_some(&mut self, bytes: &[u8]) -> usize {
        // SAFETY: the slice is readable.
        unsafe { self.transfer(SYS_write, bytes.as_ptr(), bytes.len(), 0) }.unwrap_or(0)
    }
}

impl From<Errno> for Error {
    fn from(errno: Errno) -> Self {
        Self::Os(errno.0)
    }
}

impl Storage for Descriptor {
    fn read_at(&self, bytes: &mut [u8], offset: u64) -> tee_format::Result<usize> {
        // SAFETY: the slice is writable.
        Ok(unsafe { self.transfer(SYS_pread64, bytes.as_mut_ptr(), bytes.len(), offset) }?)
    }

    fn write_all_at(&self, mut bytes: &[u8], mut offset: u64) -> tee_format::Result<()> {
        while !bytes.is_empty() {
            // SAFETY: the slice is readable.
            match unsafe { self.transfer(SYS_pwrite64, bytes.as_ptr(), bytes.len(), offset) }? {
                0 => return Err(Error::Os(EIO)),
                count => (bytes, offset) = (&bytes[count..], offset + count as u64),
            }
        }
        Ok(())
    }

    fn set_len(&self, size: u64) -> tee_format::Result<()> {
        // SAFETY: it takes no pointer.
        Ok(unsafe { gramine_call!(SYS_ftruncate, self.0, size) }.map(drop)?)
    }

    /// On SGX, Gramine takes these from the processor.
    fn fill_random(&self, bytes: &mut [u8]) -> tee_format::Result<()> {
        // SAFETY: the slice is writable.
        let count = unsafe { gramine_call!(SYS_getrandom, bytes.as_mut_ptr(), bytes.len()) }?;
        if count == bytes.len() as u64 { Ok(()) } else { Err(Error::Os(EIO)) }
    }
}
