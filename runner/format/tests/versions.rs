//! A host that keeps every version of a file, and shows any of them at any time.

use std::cell::{Cell, RefCell};
use std::sync::LazyLock;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use tee_format::{Error, Key, NODE_SIZE, RawHeader, Result, SealedFile, Storage};

static KEY: LazyLock<Key> = LazyLock::new(|| Key::from(&[7; 16]));
const GROUP: usize = 96 * NODE_SIZE;
const ENOSPC: i32 = 28;

#[derive(Default)]
struct Memory {
    bytes: RefCell<Vec<u8>>,
    full: Cell<bool>,
}

impl Storage for &Memory {
    fn read_at(&self, bytes: &mut [u8], offset: u64) -> Result<usize> {
        let stored = self.bytes.borrow();
        let rest = stored.get(offset as usize..).unwrap_or_default();
        // Reads are short on purpose.
        let count = rest.len().min(bytes.len()).min(3000);
        bytes[..count].copy_from_slice(&rest[..count]);
        Ok(count)
    }

    fn write_all_at(&self, bytes: &[u8], offset: u64) -> Result<()> {
        if self.full.get() {
            return Err(Error::Os(ENOSPC));
        }
        overwrite(&mut self.bytes.borrow_mut(), bytes, offset as usize);
        Ok(())
    }

    fn set_len(&self, size: u64) -> Result<()> {
        self.bytes.borrow_mut().resize(size as usize, 0);
        Ok(())
    }

    fn fill_random(&self, bytes: &mut [u8]) -> Result<()> {
        for chunk in bytes.chunks_mut(32) {
            chunk.copy_from_slice(&tee_format::random::<32>()?[..chunk.len()]);
        }
        Ok(())
    }
}

fn overwrite(target: &mut Vec<u8>, bytes: &[u8], offset: usize) {
    target.extend(vec![0; (offset + bytes.len()).saturating_sub(target.len())]);
    target[offset..][..bytes.len()].copy_from_slice(bytes);
}

fn written<'a>(memory: &'a Memory, bytes: &[u8]) -> SealedFile<&'a Memory> {
    let mut sealed = SealedFile::create(memory, &KEY, b"x").unwrap();
    sealed.write_at(bytes, 0).and_then(|()| sealed.flush()).unwrap();
    sealed
}

#[test]
fn only_the_named_version_opens() {
    let memory = Memory::default();
    let mut sealed = written(&memory, b"first");
    let (first, old_bytes) = (sealed.identity(), memory.bytes.borrow().clone());
    assert_eq!(first, RawHeader::read(&&memory).unwrap().identity());
    sealed.write_at(b"later", 0).and_then(|()| sealed.flush()).unwrap();
    let later = sealed.identity();
    assert_eq!(SealedFile::open_version(&memory, &KEY, &later).unwrap().identity(), later);
    assert!(matches!(SealedFile::open_version(&memory, &KEY, &first), Err(Error::Stale)));

    for shown in [old_bytes, Vec::new(), vec![0; NODE_SIZE]] {
        memory.bytes.replace(shown);
        assert_eq!(sealed.identity(), later);
        assert!(matches!(SealedFile::open_version(&memory, &KEY, &later), Err(Error::Stale)));
    }
}

#[test]
fn a_cut_file_says_how_much_is_left() {
    for length in [8, 4095, 4096, 4097, 12_345, 16_383] {
        let memory = Memory::default();
        let identity = written(&memory, &[1; 10_000]).identity();
        memory.bytes.borrow_mut().truncate(length);
        let opened = SealedFile::open_version(&memory, &KEY, &identity);
        assert!(matches!(opened, Err(Error::Truncated { actual, .. }) if actual == length as u64));
    }
}

#[test]
fn a_failed_flush_gives_its_errno_and_no_new_identity() {
    let memory = Memory::default();
    let mut sealed = written(&memory, b"first");
    let first = sealed.identity();
    memory.full.set(true);
    assert!(matches!(sealed.write_at(b"later", 0).and_then(|()| sealed.flush()), Err(Error::Os(ENOSPC))));
    assert_eq!(sealed.identity(), first);
}

#[derive(Debug, Clone)]
enum Step {
    Write {
        offset: usize,
        length: usize,
    },
    Resize(usize),
    Reopen,
    /// Puts back these nodes of an earlier state.
    Replay {
        state: prop::sample::Index,
        first: usize,
        count: usize,
    },
}

fn step() -> impl Strategy<Value = Step> {
    let position = || prop_oneof![Just(0), 0..20_000usize, 0..2 * GROUP];
    let (first, count) = (prop_oneof![0..3usize, 0..200usize], prop_oneof![1..3usize, Just(1000)]);
    prop_oneof![
        3 => (position(), 1..30_000usize).prop_map(|(offset, length)| Step::Write { offset, length }),
        3 => position().prop_map(Step::Resize),
        2 => Just(Step::Reopen),
        2 => (any::<prop::sample::Index>(), first, count)
            .prop_map(|(state, first, count)| Step::Replay { state, first, count }),
    ]
}

/// Panics on a wrong byte, and stops at the first error.
fn follow(steps: &[Step], replayed: &mut bool) -> Result<()> {
    let memory = Memory::default();
    let (mut sealed, mut plain, mut states) = (written(&memory, b""), Vec::new(), Vec::new());
    for (filling, step) in (1u8..).zip(steps) {
        states.push(memory.bytes.borrow().clone());
        match *step {
            Step::Write { offset, length } => {
                sealed.write_at(&vec![filling; length], offset as u64)?;
                overwrite(&mut plain, &vec![filling; length], offset);
            }
            Step::Resize(size) => {
                sealed.set_len(size as u64)?;
                plain.truncate(size);
                overwrite(&mut plain, &[], size);
            }
            Step::Reopen => {
                sealed.flush()?;
                sealed = SealedFile::open_version(&memory, &KEY, &sealed.identity())?;
            }
            Step::Replay { state, first, count } => {
                let nodes = state.get(&states).get(first * NODE_SIZE..).unwrap_or_default();
                let nodes = &nodes[..nodes.len().min(count * NODE_SIZE)];
                overwrite(&mut memory.bytes.borrow_mut(), nodes, first * NODE_SIZE);
                *replayed = true;
                continue;
            }
        }
        let mut got = vec![0; plain.len() + 1];
        let count = sealed.read_at(&mut got, 0)?;
        assert!(got[..count] == plain);
    }
    Ok(())
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 400, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default()
    })]

    #[test]
    fn old_nodes_never_pass_for_current_ones(steps in prop::collection::vec(step(), 1..20)) {
        let mut replayed = false;
        let outcome = follow(&steps, &mut replayed);
        prop_assert!(outcome.is_ok() || replayed);
    }
}
