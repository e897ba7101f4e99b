//! The tool's memory, as its system calls name it.
//!
//! A null pointer gives `EFAULT`. Any other bad one ends the process, which fails the job.

use alloc::vec::Vec;
use core::ffi::CStr;
use core::slice;

use libc::EFAULT;

use crate::sys::{Errno, Result};

/// An address that a tool passed, and so vouched for during that call.
#[derive(Clone, Copy)]
pub struct Address(pub u64);

impl Address {
    fn pointer<T>(self) -> Result<*mut T> {
        if self.0 == 0 { Err(Errno(EFAULT)) } else { Ok(self.0 as *mut T) }
    }

    pub fn bytes<'call>(self, length: usize) -> Result<&'call [u8]> {
        // SAFETY: the tool's promise.
        Ok(if length == 0 { &[] } else { unsafe { slice::from_raw_parts(self.pointer()?, length) } })
    }

    pub fn room<'call>(self, length: usize) -> Result<&'call mut [u8]> {
        // SAFETY: the tool's promise.
        Ok(if length == 0 { &mut [] } else { unsafe { slice::from_raw_parts_mut(self.pointer()?, length) } })
    }

    pub fn text<'call>(self) -> Result<&'call [u8]> {
        // SAFETY: the tool's promise.
        Ok(unsafe { CStr::from_ptr(self.pointer()?) }.to_bytes())
    }

    pub fn read<T: Copy>(self) -> Result<T> {
        // SAFETY: the tool's promise.
        Ok(unsafe { self.pointer::<T>()?.read_unaligned() })
    }

    pub fn optional<T: Copy>(self) -> Option<T> {
        self.read().ok()
    }

    /// Does nothing at a null pointer, by which a tool declines a result.
    pub fn write<T>(self, value: T) {
        if let Ok(pointer) = self.pointer::<T>() {
            // SAFETY: the tool's promise.
            unsafe { pointer.write_unaligned(value) };
        }
    }

    pub fn put(self, bytes: &[u8]) -> Result<()> {
        self.room(bytes.len()).map(|room| room.copy_from_slice(bytes))
    }

    pub fn plus(self, offset: usize) -> Self {
        Self(self.0 + offset as u64)
    }

    /// A list such as `argv`, as strings that each end in a NUL.
    pub fn strings(mut self) -> Result<Vec<u8>> {
        let mut all = Vec::new();
        while let Some(string @ 1..) = self.optional::<u64>() {
            all.extend_from_slice(Self(string).text()?);
            all.push(0);
            self = self.plus(8);
        }
        Ok(all)
    }
}
