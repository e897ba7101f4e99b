//! Each job's shell runs on a thread of the runner, to which the job's kernel answers as to any process.
//!
//! No thread ends, since Gramine crashes if a stack goes away while another thread forks. Each is used again.

use std::io;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{Arc, Mutex};
use std::thread;

use tee_layer::{ShellThread, between_copies, blank_stack};

/// A new process may be a copy of the runner at first, stacks included. The shell's limits fit in this.
const STACK: usize = 1280 << 10;
/// More than a new thread has used of that, with its thread-local storage.
const FIRST_FRAMES: usize = 32 << 10;

/// A process's number, and what it does.
type Order = (u32, Box<dyn FnOnce() -> u8 + Send>);

struct Shared {
    orders: Mutex<Receiver<Order>>,
    idle: AtomicUsize,
}

pub struct ShellThreads {
    orders: Sender<Order>,
    shared: Arc<Shared>,
}

impl ShellThreads {
    pub fn new() -> Self {
        let (orders, waiting) = channel();
        Self { orders, shared: Arc::new(Shared { orders: waiting.into(), idle: 0.into() }) }
    }

    /// `work` returns an exit status.
    pub fn start(&self, pid: u32, work: impl FnOnce() -> u8 + Send + 'static) -> io::Result<()> {
        if self.shared.idle.fetch_update(SeqCst, SeqCst, |idle| idle.checked_sub(1)).is_err() {
            between_copies(|| self.add_thread())?;
        }
        self.orders.send((pid, Box::new(work))).map_err(|_| io::ErrorKind::BrokenPipe.into())
    }

    /// Returns once the thread has all its memory.
    fn add_thread(&self) -> io::Result<()> {
        let (shared, (ready, readiness)) = (self.shared.clone(), channel::<()>());
        thread::Builder::new().stack_size(STACK).spawn(move || {
            // SAFETY: the thread has just begun, and the runner handles no signal.
            unsafe { blank_stack((STACK - FIRST_FRAMES) as u64) };
            let mut own = ShellThread::take();
            drop(ready);
            let next = || shared.orders.lock().expect("a panic aborts").recv();
            while let Ok((pid, work)) = next() {
                own.run(pid, || {
                    let status = work();
                    // Before the kernel hears of the end, so that the next job finds this thread.
                    shared.idle.fetch_add(1, SeqCst);
                    status
                });
            }
        })?;
        _ = readiness.recv();
        Ok(())
    }
}
