//! Runs subshells, pipeline stages and copies as futures on one thread, around one `poll` call.

use std::cell::{Cell, RefCell};
use std::future::{Future, poll_fn};
use std::io;
use std::os::fd::RawFd;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, Waker};

use crate::error::{Error, Run, Unwind};

pub type Task<'a, T = i32> = Pin<Box<dyn Future<Output = Run<T>> + 'a>>;

/// Keeps a future out of its caller's stack frame, both while it is built and while it runs. That keeps
/// the frames small through which a script recurses.
#[inline(never)]
pub fn task<'a, T, F: Future<Output = Run<T>> + 'a>(build: impl FnOnce() -> F) -> Task<'a, T> {
    Box::pin(build())
}

/// The status of a background task, once it has one.
pub type Job = Rc<Cell<Option<i32>>>;

/// Every task is polled in every round, so there are no wakers: a waiting task only says what should
/// start the next round.
#[derive(Default)]
pub struct Scheduler {
    /// How many tasks have not ended.
    pub unfinished: Cell<usize>,
    started: RefCell<Vec<(Task<'static>, Job)>>,
    awaited: RefCell<Vec<libc::pollfd>>,
    ready: RefCell<Vec<libc::pollfd>>,
    timeout_ms: Cell<Option<i32>>,
    failure: RefCell<Option<Error>>,
}

impl Scheduler {
    pub fn start(&self, task: Task<'static>) -> Job {
        let job = Job::default();
        self.unfinished.update(|count| count + 1);
        self.started.borrow_mut().push((task, job.clone()));
        self.wake_within(0);
        job
    }

    /// Runs until every task has ended or one has failed.
    pub fn run(&self) -> Result<(), Error> {
        let mut tasks = vec![];
        let mut context = Context::from_waker(Waker::noop());
        loop {
            tasks.append(&mut self.started.borrow_mut());
            tasks.retain_mut(|(task, job): &mut (Task, Job)| {
                if self.failure.borrow().is_some() {
                    return true;
                }
                match task.as_mut().poll(&mut context) {
                    Poll::Pending => return true,
                    Poll::Ready(Ok(status)) => job.set(Some(status)),
                    Poll::Ready(Err(Unwind::Fatal(error))) => {
                        // This is the cause; whatever its unwinding has recorded is a consequence.
                        self.failure.replace(Some(error));
                    }
                    Poll::Ready(Err(other)) => unreachable!("{other:?} left its subshell"),
                }
                self.unfinished.update(|count| count - 1);
                self.wake_within(0);
                false
            });
            if let Some(error) = self.failure.take() {
                drop(self.started.take());
                return Err(error);
            }
            if tasks.is_empty() && self.started.borrow().is_empty() {
                return Ok(());
            }
            self.sleep().map_err(|error| Error::io("wait for a pipe", error))?;
        }
    }

    fn sleep(&self) -> io::Result<()> {
        let mut awaited = self.awaited.take();
        let timeout = self.timeout_ms.take().unwrap_or(-1);
        // Occlum rejects the dangling pointer of an empty vector.
        let first = if awaited.is_empty() { std::ptr::null_mut() } else { awaited.as_mut_ptr() };
        // SAFETY: the pointer and the length describe `awaited`.
        if unsafe { libc::poll(first, awaited.len() as libc::nfds_t, timeout) } < 0 {
            let error = io::Error::last_os_error();
            if error.kind() != io::ErrorKind::Interrupted {
                return Err(error);
            }
        }
        awaited.retain(|entry| entry.revents != 0);
        self.ready.replace(awaited);
        Ok(())
    }

    /// Ends the run from a place that cannot return an error, such as the closing of a file.
    pub fn fail(&self, error: Error) {
        self.failure.borrow_mut().get_or_insert(error);
    }

    pub fn check(&self) -> Run<()> {
        self.failure.take().map_or(Ok(()), |error| Err(error.into()))
    }

    fn wake_within(&self, milliseconds: i32) {
        self.timeout_ms.set(Some(self.timeout_ms.get().map_or(milliseconds, |set| set.min(milliseconds))));
    }

    /// Lets the other tasks run, for at most this long.
    pub async fn pause(&self, milliseconds: i32) {
        self.wake_within(milliseconds);
        next_round().await;
    }

    /// Makes a call that may block on a thread of its own, while the other tasks go on.
    pub async fn beside<T: Send + 'static>(
        &self,
        call: impl FnOnce() -> T + Send + 'static,
    ) -> io::Result<T> {
        let thread = std::thread::Builder::new().stack_size(64 << 10).spawn(call)?;
        while !thread.is_finished() {
            self.pause(2).await;
        }
        Ok(thread.join().expect("the call does not panic"))
    }

    /// Waits one round, and tells whether the descriptor is ready. Only one waiter is told so.
    pub async fn is_ready(&self, fd: RawFd, events: i16) -> bool {
        self.awaited.borrow_mut().push(libc::pollfd { fd, events, revents: 0 });
        next_round().await;
        let mut ready = self.ready.borrow_mut();
        let before = ready.len();
        ready.retain(|entry| (entry.fd, entry.events) != (fd, events));
        ready.len() < before
    }

    pub async fn wait(job: &Job) -> i32 {
        poll_fn(|_| job.get().map_or(Poll::Pending, Poll::Ready)).await
    }
}

async fn next_round() {
    let mut waited = false;
    poll_fn(|_| if std::mem::replace(&mut waited, true) { Poll::Ready(()) } else { Poll::Pending }).await;
}

/// Runs tasks side by side. Each is dropped as it ends, which closes its pipes.
pub async fn join_all<T>(tasks: Vec<Task<'_, T>>) -> Run<Vec<T>> {
    let mut slots: Vec<_> = tasks.into_iter().map(|task| (Some(task), None)).collect();
    poll_fn(|context| {
        for (task, result) in &mut slots {
            if let Some(Poll::Ready(ended)) = task.as_mut().map(|task| task.as_mut().poll(context)) {
                (*task, *result) = (None, Some(ended?));
            }
        }
        if slots.iter().any(|(task, _)| task.is_some()) {
            return Poll::Pending;
        }
        Poll::Ready(Ok(slots.drain(..).filter_map(|(_, result)| result).collect()))
    })
    .await
}
