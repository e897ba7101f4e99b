//! Threads that read in order, work side by side, and write in order.

use std::sync::{Condvar, Mutex};
use std::thread;

use crate::Result;

const NO_PANIC: &str = "no stage panics";

struct Turn<F> {
    stage: F,
    number: u64,
    stopped: bool,
}

/// Each thread owns one `T`, so memory does not grow with the stream. `read` returns false at the end.
/// Nothing is written past a failure, and the earliest failure is the one returned.
pub(crate) fn run<T: Default>(
    threads: usize,
    read: impl FnMut(&mut T) -> Result<bool> + Send,
    work: impl Fn(&mut T) -> Result<()> + Sync,
    write: impl FnMut(&T) -> Result<()> + Send,
) -> Result<()> {
    let reader = Mutex::new(Turn { stage: read, number: 0, stopped: false });
    let writer = Mutex::new(Turn { stage: write, number: 0, stopped: false });
    let turn_passed = Condvar::new();

    let worker = || -> Result<()> {
        let mut item = T::default();
        loop {
            let mut input = reader.lock().expect(NO_PANIC);
            if input.stopped {
                return Ok(());
            }
            let (number, more) = (input.number, (input.stage)(&mut item));
            input.number += 1;
            input.stopped = !matches!(more, Ok(true));
            drop(input);

            let worked = match more {
                Ok(false) => return Ok(()),
                more => more.and_then(|_| work(&mut item)),
            };

            let output = writer.lock().expect(NO_PANIC);
            let mut output = turn_passed
                .wait_while(output, |turn| turn.number != number && !turn.stopped)
                .expect(NO_PANIC);
            if output.stopped {
                return Ok(());
            }
            let written = worked.and_then(|()| (output.stage)(&item));
            output.number += 1;
            output.stopped = written.is_err();
            drop(output);
            turn_passed.notify_all();
            written?;
        }
    };

    thread::scope(|scope| {
        let others: Vec<_> = (1..threads).map(|_| scope.spawn(worker)).collect();
        others.into_iter().fold(worker(), |result, other| result.and(other.join().expect(NO_PANIC)))
    })
}
