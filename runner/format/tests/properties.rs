//! Seeded comparisons of a sealed file with a plain one, and of damage with its detection.

use std::fs::File;
use std::io::{self, Read, Seek};
use std::os::unix::fs::FileExt;
use std::sync::LazyLock;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use tee_format::{Error, Key, MAX_PATH_BYTES, NODE_SIZE, RawHeader, SealedFile, seal_stream, unseal_stream};

static KEY: LazyLock<Key> = LazyLock::new(|| Key::from(&[7; 16]));
const GROUP: u64 = 96 * 4096;

#[derive(Debug, Clone)]
enum Step {
    Write { offset: u64, length: usize, seed: u8 },
    Read { offset: u64, length: usize },
    Resize(u64),
    Reopen,
}

fn content(length: usize, seed: u8) -> Vec<u8> {
    let cycle: Vec<u8> = (0..=250u8).map(|byte| byte.wrapping_mul(seed | 1).wrapping_add(seed)).collect();
    let mut bytes = cycle.repeat(length / cycle.len() + 1);
    bytes.truncate(length);
    bytes
}

/// Mostly within a few bytes of the edge of node 0, a block or a group.
fn position(groups: u64) -> impl Strategy<Value = u64> {
    prop_oneof![
        0..8_000u64,
        0..groups * GROUP,
        (0..groups, prop_oneof![Just(0), 0..96u64], 0..5u64)
            .prop_map(|(group, block, near)| 3070 + group * GROUP + block * 4096 + near),
    ]
}

fn step(groups: u64) -> impl Strategy<Value = Step> {
    let length = || prop_oneof![0..10usize, 4090..4100usize, 0..900_000usize];
    prop_oneof![
        4 => (position(groups), length(), any::<u8>())
            .prop_map(|(offset, length, seed)| Step::Write { offset, length, seed }),
        3 => (position(groups), length()).prop_map(|(offset, length)| Step::Read { offset, length }),
        2 => position(groups).prop_map(Step::Resize),
        1 => Just(Step::Reopen),
    ]
}

fn create(backing: &File) -> SealedFile {
    SealedFile::create(backing.try_clone().unwrap(), &KEY, b"data/x").unwrap()
}

fn seal(plain: &[u8], threads: usize) -> File {
    let backing = tempfile::tempfile().unwrap();
    seal_stream(plain, &mut create(&backing), threads).unwrap();
    backing
}

fn unseal(backing: &File, threads: usize) -> Result<Vec<u8>, Error> {
    let mut plain = Vec::new();
    unseal_stream(&mut SealedFile::open(backing.try_clone()?, &KEY)?, &mut plain, threads)?;
    Ok(plain)
}

fn compare_with_plain_file(steps: Vec<Step>) {
    let (backing, mut plain) = (tempfile::tempfile().unwrap(), tempfile::tempfile().unwrap());
    let mut sealed = create(&backing);
    for step in steps {
        match step {
            Step::Write { offset, length, seed } => {
                sealed.write_at(&content(length, seed), offset).unwrap();
                plain.write_all_at(&content(length, seed), offset).unwrap();
            }
            Step::Read { offset, length } => {
                let (mut got, mut expected) = (vec![0; length], vec![0; length]);
                let count = sealed.read_at(&mut got, offset).unwrap();
                assert_eq!(count, plain.read_at(&mut expected, offset).unwrap());
                assert!(got == expected);
            }
            Step::Resize(size) => {
                sealed.set_len(size).unwrap();
                plain.set_len(size).unwrap();
            }
            Step::Reopen => {
                sealed.flush().unwrap();
                sealed = SealedFile::open(backing.try_clone().unwrap(), &KEY).unwrap();
            }
        }
        assert_eq!(sealed.size(), plain.metadata().unwrap().len());
    }
    sealed.flush().unwrap();
    let mut expected = Vec::new();
    plain.rewind().and_then(|()| plain.read_to_end(&mut expected)).unwrap();
    assert!(unseal(&backing, 2).unwrap() == expected);
}

fn seeded(cases: u32) -> ProptestConfig {
    ProptestConfig { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() }
}

proptest! {
    #![proptest_config(seeded(128))]

    #[test]
    fn behaves_like_a_plain_file(steps in prop::collection::vec(step(3), 1..30)) {
        compare_with_plain_file(steps);
    }

    #[test]
    fn streams_round_trip(length in position(5), sealers in 1..5usize, openers in 1..5usize) {
        let plain = content(length as usize, 3);
        prop_assert!(unseal(&seal(&plain, sealers), openers).unwrap() == plain);
    }

    #[test]
    fn a_flipped_bit_in_the_body_is_found(length in 3073..3 * GROUP, place: prop::sample::Index, bit in 0..8u32) {
        let backing = seal(&content(length as usize, 5), 1);
        let offset = (NODE_SIZE + place.index(backing.metadata().unwrap().len() as usize - NODE_SIZE)) as u64;
        let mut byte = [0];
        backing.read_exact_at(&mut byte, offset).unwrap();
        backing.write_all_at(&[byte[0] ^ (1u8 << bit)], offset).unwrap();
        let node = offset - offset % NODE_SIZE as u64;
        let found = matches!(unseal(&backing, 3), Err(Error::DamagedBlock { offset }) if offset == node);
        prop_assert!(found);
    }

    #[test]
    fn any_truncation_is_found(length in position(2), place: prop::sample::Index) {
        let backing = seal(&content(length as usize, 5), 1);
        backing.set_len(8 + place.index(backing.metadata().unwrap().len() as usize - 8) as u64).unwrap();
        let found = matches!(unseal(&backing, 1), Err(Error::Truncated { .. }));
        prop_assert!(found);
    }
}

proptest! {
    #![proptest_config(seeded(6))]

    /// 100 groups make three levels of tree, and more nodes than the cache holds.
    #[test]
    fn behaves_like_a_plain_file_when_large(steps in prop::collection::vec(step(100), 20..40)) {
        compare_with_plain_file(steps);
    }
}

#[test]
fn every_authenticated_byte_of_the_header_is_checked() {
    let raw = RawHeader::read(&seal(b"reads", 1)).unwrap();
    for offset in (10..58).chain(59..3943) {
        let mut damaged = RawHeader(raw.0);
        damaged.0[offset] ^= 1;
        assert!(matches!(damaged.open(&KEY), Err(Error::WrongKey)), "byte {offset}");
    }
}

#[test]
fn rewriting_the_same_bytes_uses_fresh_keys() {
    let plain = content(3072 + 4096, 9);
    let backing = seal(&plain, 1);
    let (mut before, mut after) = (vec![0; 3 * NODE_SIZE], vec![0; 3 * NODE_SIZE]);
    backing.read_exact_at(&mut before, 0).unwrap();
    let mut sealed = SealedFile::open(backing.try_clone().unwrap(), &KEY).unwrap();
    sealed.write_at(&plain, 0).and_then(|()| sealed.flush()).unwrap();
    backing.read_exact_at(&mut after, 0).unwrap();
    for (old, new) in before.chunks(NODE_SIZE).zip(after.chunks(NODE_SIZE)) {
        assert_ne!(old[100..132], new[100..132]);
    }
}

#[test]
fn a_failed_write_cannot_be_flushed_into_a_valid_file() {
    let full = File::options().read(true).write(true).open("/dev/full").unwrap();
    let mut sealed = create(&full);
    let error = sealed.write_at(&[1; 5000], 0).unwrap_err();
    assert!(matches!(error, Error::Io(error) if error.kind() == io::ErrorKind::StorageFull));
    assert!(matches!(sealed.flush(), Err(Error::Broken)));
}

#[test]
fn the_longest_path_fits_and_a_longer_one_is_refused() {
    let header = RawHeader::read(&seal(b"", 1)).unwrap().open(&KEY).unwrap();
    let longest = [b'a'; MAX_PATH_BYTES];
    let raw = header.clone().bound_to(&longest).unwrap().seal(&KEY).unwrap();
    assert_eq!(raw.open(&KEY).unwrap().path(), longest);
    assert!(matches!(header.bound_to(&[b'a'; MAX_PATH_BYTES + 1]), Err(Error::PathTooLong(772))));
}
