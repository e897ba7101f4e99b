//! The kernel's way to a process's helper, the thread that gives back what the process was leased or lent.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use tee_enclave::Result;
use tee_layer::wire::{Message, hint};

use crate::Kernel;
use crate::processes::{Process, Stage};
use crate::server::{Connection, lost_process};

pub enum Helper {
    None,
    Asked,
    Ready(Rc<Line>),
}

pub struct Line {
    connection: RefCell<Connection>,
    is_cut: Cell<bool>,
}

impl Line {
    pub fn new(connection: Connection) -> Rc<Self> {
        Rc::new(Self { connection: connection.into(), is_cut: false.into() })
    }

    pub fn ask(&self, request: &Message) -> Result<Message> {
        if self.is_cut.get() {
            return Err(lost_process());
        }
        let connection = &mut *self.connection.borrow_mut();
        let answer = request.send(connection).and_then(|()| Message::receive(connection));
        answer.inspect_err(|_| self.cut()).map_err(|_| lost_process())
    }

    /// Something that the process had is lost, so its job can no longer succeed.
    pub fn cut(&self) {
        self.is_cut.set(true);
    }
}

impl Process {
    pub fn is_cut_off(&self) -> bool {
        matches!(&self.helper, Helper::Ready(line) if line.is_cut.get())
    }
}

impl Kernel {
    /// False until the process's helper has greeted the kernel. `hints` may ask for one.
    pub(crate) fn has_helper(&mut self, pid: u32, hints: &mut u64) -> bool {
        let process = self.process(pid);
        if let (Helper::None, Stage::Running(_)) = (&process.helper, &process.stage) {
            process.helper = Helper::Asked;
            *hints |= hint::START_HELPER;
        }
        matches!(process.helper, Helper::Ready(_))
    }

    pub(crate) fn ask_helper(&mut self, pid: u32, request: &Message) -> Result<Message> {
        let Helper::Ready(line) = &self.process(pid).helper else { return Err(lost_process()) };
        line.ask(request)
    }

    /// Fails unless every loan has come back.
    pub(crate) fn retire_helper(&mut self, pid: u32) -> Result<()> {
        if let Helper::Ready(line) = std::mem::replace(&mut self.process(pid).helper, Helper::None) {
            let line = Rc::into_inner(line).filter(|line| !line.is_cut.get()).ok_or_else(lost_process)?;
            self.retired.push(line.connection.into_inner());
        }
        Ok(())
    }
}
