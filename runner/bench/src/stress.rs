//! Holds a load on many cores, and checks every result.

use std::hint::black_box;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use crate::cpu::{alignment, float, integer};
use crate::memory::WorkingSet;
use crate::timing::report;

const WINDOWS: u32 = 10;
const MIB_PER_THREAD: usize = 16;

fn unit_of_work(set: &WorkingSet) -> u64 {
    let seed = alignment(float(integer(black_box(1))));
    (0..1000).fold(seed, |state, _| set.hop(state))
}

/// Reports each tenth of the time as `stress`, and then how many results were `wrong`.
pub fn hold(duration: Duration, threads: usize) {
    let set = WorkingSet::new(MIB_PER_THREAD * threads);
    let expected = unit_of_work(&set);
    let (done, wrong, stop) = (AtomicUsize::new(0), AtomicUsize::new(0), AtomicBool::new(false));
    thread::scope(|scope| {
        for _ in 0..threads {
            scope.spawn(|| {
                while !stop.load(Relaxed) {
                    if unit_of_work(&set) != expected {
                        wrong.fetch_add(1, Relaxed);
                    }
                    done.fetch_add(1, Relaxed);
                }
            });
        }
        for _ in 0..WINDOWS {
            let began = Instant::now();
            thread::sleep(duration / WINDOWS);
            report("stress", began.elapsed(), done.swap(0, Relaxed).max(1));
        }
        stop.store(true, Relaxed);
    });
    println!("wrong {}", wrong.into_inner());
}
