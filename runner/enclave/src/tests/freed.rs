//! An allocator that records what each block held when it was freed or outgrown.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::fs::File;
use std::mem::ManuallyDrop;
use std::os::unix::fs::FileExt;

struct Recording {
    memory: File,
    log: File,
    length: u64,
}

thread_local! {
    // Without a destructor, this can be used at any time and allocates nothing.
    static RECORDING: Cell<Option<ManuallyDrop<Recording>>> = const { Cell::new(None) };
}

struct Recorder;

#[global_allocator]
static ALLOCATOR: Recorder = Recorder;

// SAFETY: `System` does the work. The default `realloc` calls these two, so it always moves a block.
unsafe impl GlobalAlloc for Recorder {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promises are passed on. Zeroing keeps earlier contents out of the record.
        unsafe { System.alloc_zeroed(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        if let Some(mut recording) = RECORDING.take() {
            if recording.add(block.expose_provenance(), layout.size()).is_err() {
                std::process::abort();
            }
            RECORDING.set(Some(recording));
        }
        // SAFETY: the caller's promises are passed on.
        unsafe { System.dealloc(block, layout) }
    }
}

impl Recording {
    /// The kernel reads the block, because Rust may not read padding or other uninitialised bytes.
    fn add(&mut self, start: usize, size: usize) -> std::io::Result<()> {
        let mut piece = [0; 4096];
        for done in (0..size).step_by(4096) {
            let piece = &mut piece[..4096.min(size - done)];
            self.memory.read_exact_at(piece, (start + done) as u64)?;
            self.log.write_all_at(piece, self.length)?;
            self.length += piece.len() as u64;
        }
        Ok(())
    }
}

pub struct Freed(Vec<u8>);

impl Freed {
    /// All that this thread frees during `work`.
    pub fn by(work: impl FnOnce()) -> Self {
        let (memory, log) = (File::open("/proc/self/mem").unwrap(), tempfile::tempfile().unwrap());
        RECORDING.set(Some(ManuallyDrop::new(Recording { memory, log, length: 0 })));
        work();
        let recording = ManuallyDrop::into_inner(RECORDING.take().unwrap());
        let mut bytes = vec![0; recording.length as usize];
        recording.log.read_exact_at(&mut bytes, 0).unwrap();
        assert!(!bytes.is_empty(), "nothing was freed, so nothing is tested");
        Self(bytes)
    }

    pub fn holds(&self, secret: impl AsRef<[u8]>) -> bool {
        let secret = secret.as_ref();
        self.0.windows(secret.len()).any(|window| window == secret)
    }
}

#[test]
fn memory_that_is_not_wiped_is_seen() {
    let text = || std::hint::black_box(b"left behind".to_vec());
    assert!(Freed::by(|| drop(text())).holds("left behind"));
    let mut growing = text();
    assert!(Freed::by(|| growing.reserve(1000)).holds("left behind"));
}
