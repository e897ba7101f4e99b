//! Sealed files from a host that has no key, and from a writer that has the key but keeps no rule.
#![no_main]

use std::io::Write;
use std::sync::LazyLock;

use cmac::{Cmac, KeyInit, Mac};
use libfuzzer_sys::fuzz_target;
use ring::aead::{AES_128_GCM, Aad, LessSafeKey, Nonce, UnboundKey};
use tee_format::{Key, MAX_PATH_BYTES, NODE_SIZE, RawHeader, SealedFile, unseal_stream};

static KEY: LazyLock<Key> = LazyLock::new(|| Key::from(&[7; 16]));
const SIZE_AT: usize = 772;
const ROOT_AT: usize = 780;
const INLINE_AT: usize = 812;
const PART: usize = 3884;

fuzz_target!(|input: (u8, u64, u32, &[u8], &[u8])| {
    let (choices, size, offset, header, body) = input;
    let chosen = |bit: u8| choices >> bit & 1 == 1;
    if chosen(0) {
        forged(header, body, chosen(1));
    } else {
        // A size of few bits is one that the body can hold.
        let size = size >> (choices >> 3 << 1);
        authentic(1 + u8::from(chosen(1)), size, offset.into(), header, body, chosen(2));
    }
});

fn forged(header: &[u8], body: &[u8], well_formed: bool) {
    let bytes = match well_formed {
        true => [b"GRAFS_PF", &cycled(header, NODE_SIZE - 8)[..], body].concat(),
        false => [header, body].concat(),
    };
    let parsed = RawHeader::parse(&bytes);
    assert_eq!(parsed.is_ok(), bytes.starts_with(b"GRAFS_PF") && bytes.len() >= NODE_SIZE);
    assert!(parsed.and_then(|raw| raw.open(&KEY)).is_err());
    assert!(open(&bytes).is_err());
}

fn authentic(version: u8, size: u64, offset: u64, header: &[u8], body: &[u8], with_tree: bool) {
    let mut part = cycled(header, PART);
    part[SIZE_AT..ROOT_AT].copy_from_slice(&size.to_le_bytes());
    let mut body = cycled(body, body.len() * 64);
    if with_tree && body.len() >= 2 * NODE_SIZE {
        // The first data block and the root open. The root's other entries stay arbitrary.
        let (root, rest) = body.split_at_mut(NODE_SIZE);
        root[..32].copy_from_slice(&encrypt(&[1; 16], &mut rest[..NODE_SIZE]));
        part[ROOT_AT..INLINE_AT].copy_from_slice(&encrypt(&[2; 16], root));
    }
    let Ok(mut file) = open(&[node_zero(version, part.clone()), body].concat()) else { return };
    assert_eq!(file.size(), size);
    assert!(file.header().path().len() <= MAX_PATH_BYTES && part.starts_with(file.header().path()));

    let mut start = vec![0; PART - INLINE_AT];
    let count = file.read_at(&mut start, 0).expect("these bytes lie in the header");
    assert_eq!(start[..count], part[INLINE_AT..][..start.len().min(size as usize)]);

    let (mut whole, mut piece) = (Vec::new(), [0; 5000]);
    let offset = offset % (size + 2);
    let read = file.read_at(&mut piece, offset);
    if unseal_stream(&mut file, &mut whole, 1).is_ok() {
        assert_eq!(whole.len() as u64, size);
        let expected = whole.get(offset as usize..).unwrap_or_default();
        assert_eq!(piece[..read.expect("the whole file opened")], expected[..expected.len().min(5000)]);
    }
}

fn cycled(bytes: &[u8], length: usize) -> Vec<u8> {
    let pattern = if bytes.is_empty() { &[0] } else { bytes };
    let mut repeated = pattern.repeat(length.div_ceil(pattern.len()));
    repeated.truncate(length);
    repeated
}

fn open(bytes: &[u8]) -> tee_format::Result<SealedFile> {
    let mut file = tempfile::tempfile().unwrap();
    file.write_all(bytes).unwrap();
    SealedFile::open(file, &KEY)
}

/// Returns the node's entry: its key, then its tag.
fn encrypt(key: &[u8; 16], bytes: &mut [u8]) -> Vec<u8> {
    let cipher = LessSafeKey::new(UnboundKey::new(&AES_128_GCM, key).unwrap());
    let tag = cipher.seal_in_place_separate_tag(Nonce::assume_unique_for_key([0; 12]), Aad::empty(), bytes);
    [key, tag.unwrap().as_ref()].concat()
}

fn node_zero(version: u8, mut part: Vec<u8>) -> Vec<u8> {
    let nonce = [9; 32];
    let mut label = b"SGX-PROTECTED-FS-METADATA-KEY".to_vec();
    label.resize(64, 0);
    let mut mac = Cmac::<aes::Aes128>::new(KEY.expose().into());
    mac.update(&[&1u32.to_le_bytes()[..], &label, &nonce, &128u32.to_le_bytes()].concat());
    let entry = encrypt(&mac.finalize().into_bytes().into(), &mut part);
    let flags: &[u8] = if version == 2 { &[0] } else { &[] };
    let mut node = [&b"GRAFS_PF"[..], &[version, 0], &nonce, &entry[16..], flags, &part].concat();
    node.resize(NODE_SIZE, 0);
    // Were this encoding wrong, the target would test nothing.
    assert!(!matches!(RawHeader::parse(&node).unwrap().open(&KEY), Err(tee_format::Error::WrongKey)));
    node
}
