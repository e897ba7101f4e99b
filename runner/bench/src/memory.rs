//! Access to a working set of a chosen size.

use std::hint::black_box;
use std::io;

use crate::cpu::{below, mix};
use crate::timing::{self, Timer};

const WORDS_PER_MIB: usize = (1 << 20) / size_of::<u64>();

pub struct WorkingSet(Vec<u64>);

impl WorkingSet {
    pub fn new(mebibytes: usize) -> Self {
        Self((0..(mebibytes * WORDS_PER_MIB) as u64).collect())
    }

    /// One read at a random place. The next place depends on it, so reads cannot overlap.
    pub fn hop(&self, state: u64) -> u64 {
        mix(state.wrapping_add(self.0[below(state, self.0.len())]))
    }
}

pub fn measure(timer: Timer, mebibytes: usize) -> io::Result<()> {
    let set = timing::once("touch", mebibytes, || Ok(black_box(WorkingSet::new(mebibytes))))?;
    let mut pieces = set.0.chunks(WORDS_PER_MIB).cycle();
    timer.measure("scan", || {
        black_box(pieces.next().map(|piece| piece.iter().fold(0, |result, word| result ^ word)));
        Ok(())
    })?;
    let mut state = 1;
    timer.measure("hop", || {
        state = black_box(set.hop(state));
        Ok(())
    })
}
