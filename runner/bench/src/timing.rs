//! Timing for places where reading the clock is itself expensive.

use std::io;
use std::time::{Duration, Instant};

/// How long each kernel runs, at least.
#[derive(Clone, Copy)]
pub struct Timer(pub Duration);

impl Timer {
    /// Repeats `operation` in growing batches, and reads the clock only between them.
    pub fn measure(self, name: &str, mut operation: impl FnMut() -> io::Result<()>) -> io::Result<()> {
        let (began, mut done) = (Instant::now(), 0);
        loop {
            let batch = done / 4 + 1;
            (0..batch).try_for_each(|_| operation())?;
            done += batch;
            let elapsed = began.elapsed();
            if elapsed >= self.0 {
                report(name, elapsed, done);
                return Ok(());
            }
        }
    }
}

/// Times work that can be done only once, and that consists of this many operations.
pub fn once<T>(name: &str, operations: usize, work: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
    let began = Instant::now();
    let result = work()?;
    report(name, began.elapsed(), operations);
    Ok(result)
}

pub fn report(name: &str, elapsed: Duration, operations: usize) {
    println!("{name} {}", elapsed.as_nanos() as f64 / operations as f64);
}
