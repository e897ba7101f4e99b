//! Memory for keys: wiped when dropped, and neither `Copy`, `Debug`, `Display` nor `Serialize`.

use alloc::boxed::Box;
use alloc::vec;
use alloc::vec::Vec;

use zeroize::{Zeroize, ZeroizeOnDrop, zeroize_stack};

/// The key of a sealed file, or of one of its nodes.
pub type Key = Secret<16>;

/// The bytes are on the heap, so moving a secret leaves no copy behind.
pub struct Secret<const N: usize>(Box<[u8; N]>);

impl<const N: usize> Secret<N> {
    /// Room to be filled through `expose_mut`.
    pub fn zeroed() -> Self {
        Self(Box::new([0; N]))
    }

    pub fn expose(&self) -> &[u8; N] {
        &self.0
    }

    pub fn expose_mut(&mut self) -> &mut [u8; N] {
        &mut self.0
    }
}

impl<const N: usize> From<&[u8; N]> for Secret<N> {
    fn from(bytes: &[u8; N]) -> Self {
        let mut secret = Self::zeroed();
        secret.0.copy_from_slice(bytes);
        secret
    }
}

impl<const N: usize> Clone for Secret<N> {
    fn clone(&self) -> Self {
        self.expose().into()
    }
}

impl<const N: usize> Drop for Secret<N> {
    fn drop(&mut self) {
        self.0[..].zeroize();
    }
}

impl<const N: usize> ZeroizeOnDrop for Secret<N> {}

/// Secret bytes of any length. Unlike a `Vec`, it wipes the room that it outgrows.
#[derive(Default)]
pub struct SecretBuffer {
    /// All zero from `length` on.
    room: Vec<u8>,
    length: usize,
}

impl SecretBuffer {
    pub fn zeroed(length: usize) -> Self {
        vec![0; length].into()
    }

    /// Any new bytes are zero.
    pub fn resize(&mut self, length: usize) {
        if length > self.room.len() {
            let mut larger = Self::zeroed(length.next_power_of_two());
            larger.room[..self.length].copy_from_slice(self.expose());
            *self = larger;
        } else if length < self.length {
            self.room[length..self.length].zeroize();
        }
        self.length = length;
    }

    pub fn expose(&self) -> &[u8] {
        &self.room[..self.length]
    }

    pub fn expose_mut(&mut self) -> &mut [u8] {
        &mut self.room[..self.length]
    }
}

/// Takes over the allocation, without a copy.
impl From<Vec<u8>> for SecretBuffer {
    fn from(mut room: Vec<u8>) -> Self {
        room.spare_capacity_mut().zeroize();
        Self { length: room.len(), room }
    }
}

impl Drop for SecretBuffer {
    fn drop(&mut self) {
        self.expose_mut().zeroize();
    }
}

/// Runs `work`, then overwrites the stack below, where `ring` leaves keys. This is a best effort.
pub fn wiping_stack<T>(work: impl FnOnce() -> T) -> T {
    wiping_stack_to::<{ 32 << 10 }, T>(work)
}

pub(crate) fn wiping_stack_to<const DEPTH: usize, T>(work: impl FnOnce() -> T) -> T {
    #[inline(never)]
    fn in_own_frame<T>(work: impl FnOnce() -> T) -> T {
        work()
    }
    let result = in_own_frame(work);
    zeroize_stack::<DEPTH>();
    result
}
