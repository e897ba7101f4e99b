//! The format's two primitives. Its IV is always zero, so no key may ever encrypt twice.

use std::io;

use cmac::{Cmac, KeyInit, Mac};
use ring::aead::{AES_128_GCM, Aad, LessSafeKey, Nonce, UnboundKey};
use ring::rand::{SecureRandom, SystemRandom};

pub type Key = [u8; 16];
pub(crate) type Tag = [u8; 16];

/// What a parent stores about a node: its key, then its tag.
pub(crate) type Entry = [[u8; 16]; 2];

pub(crate) fn fill_random(bytes: &mut [u8]) -> io::Result<()> {
    SystemRandom::new().fill(bytes).map_err(|_| io::Error::other("the system gave no random bytes"))
}

/// Fresh bytes from the system's generator.
pub fn random<const N: usize>() -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    fill_random(&mut bytes)?;
    Ok(bytes)
}

fn gcm(key: &Key) -> (LessSafeKey, Nonce) {
    let key = UnboundKey::new(&AES_128_GCM, key).expect("AES-128 takes 16 bytes");
    (LessSafeKey::new(key), Nonce::assume_unique_for_key([0; 12]))
}

pub(crate) fn encrypt(fresh_key: &Key, bytes: &mut [u8]) -> Tag {
    let (key, iv) = gcm(fresh_key);
    let tag = key.seal_in_place_separate_tag(iv, Aad::empty(), bytes).expect("a node fits GCM's limit");
    tag.as_ref().try_into().expect("GCM tags have 16 bytes")
}

/// `None` unless the bytes are authentic.
pub(crate) fn decrypt([key, tag]: &Entry, bytes: &mut [u8]) -> Option<()> {
    let (key, iv) = gcm(key);
    key.open_in_place_separate_tag(iv, Aad::empty(), (*tag).into(), bytes, 0..).ok().map(drop)
}

/// NIST SP 800-108 in counter mode, with Gramine's label.
pub(crate) fn header_key(file_key: &Key, nonce: &[u8]) -> Key {
    const LABEL: &[u8] = b"SGX-PROTECTED-FS-METADATA-KEY";
    let mut mac = Cmac::<aes::Aes128>::new(file_key.into());
    for part in [&1u32.to_le_bytes(), LABEL, &[0; 64 - LABEL.len()], nonce, &128u32.to_le_bytes()] {
        mac.update(part);
    }
    mac.finalize().into_bytes().into()
}
