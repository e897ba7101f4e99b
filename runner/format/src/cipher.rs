//! The format's two primitives. Its IV is always zero, so no key may ever encrypt twice.

use cmac::digest::FixedOutput;
use cmac::{Cmac, KeyInit, Mac};
use ring::aead::{AES_128_GCM, Aad, LessSafeKey, Nonce, UnboundKey};

use crate::{Key, Secret};

pub(crate) const ENTRY_SIZE: usize = 32;
const KEY_SIZE: usize = 16;

/// What a parent stores about a node: its key, then its tag. It is only ever borrowed from a secret.
pub(crate) type Entry = [u8; ENTRY_SIZE];
pub(crate) type OwnedEntry = Secret<ENTRY_SIZE>;

fn gcm(entry: &Entry) -> (LessSafeKey, Nonce) {
    let key = UnboundKey::new(&AES_128_GCM, &entry[..KEY_SIZE]).expect("AES-128 takes 16 bytes");
    (LessSafeKey::new(key), Nonce::assume_unique_for_key([0; 12]))
}

pub(crate) fn tag(entry: &mut Entry) -> &mut [u8] {
    &mut entry[KEY_SIZE..]
}

/// Uses the entry's key, which must be fresh, and sets its tag.
pub(crate) fn encrypt(entry: &mut Entry, bytes: &mut [u8]) {
    let (key, iv) = gcm(entry);
    let tag = key.seal_in_place_separate_tag(iv, Aad::empty(), bytes).expect("a node fits GCM's limit");
    entry[KEY_SIZE..].copy_from_slice(tag.as_ref());
}

/// `None` unless the bytes are authentic.
pub(crate) fn decrypt(entry: &Entry, bytes: &mut [u8]) -> Option<()> {
    let (key, iv) = gcm(entry);
    let tag = entry[KEY_SIZE..].try_into().expect("GCM tags have 16 bytes");
    key.open_in_place_separate_tag(iv, Aad::empty(), tag, bytes, 0..).ok().map(drop)
}

/// Node 0's entry, without its tag. The key is by NIST SP 800-108 in counter mode, with Gramine's label.
pub(crate) fn header_entry(file_key: &Key, nonce: &[u8]) -> OwnedEntry {
    const LABEL: &[u8] = b"SGX-PROTECTED-FS-METADATA-KEY";
    let mut mac = Cmac::<aes::Aes128>::new(file_key.expose().into());
    for part in [&1u32.to_le_bytes(), LABEL, &[0; 64 - LABEL.len()], nonce, &128u32.to_le_bytes()] {
        mac.update(part);
    }
    let mut entry = OwnedEntry::zeroed();
    mac.finalize_into((&mut entry.expose_mut()[..KEY_SIZE]).try_into().expect("CMAC gives 16 bytes"));
    entry
}
