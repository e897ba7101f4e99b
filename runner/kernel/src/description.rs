//! An open file, as Linux means it: what `dup` and `fork` share.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use libc::*;

use crate::inode::{Inode, Name};
use crate::leases::Usage;
use crate::polling::Interest;
use crate::queue::End;
use crate::sockets::Socket;

#[derive(Default)]
pub enum State {
    #[default]
    Plain,
    /// A folder's entries as they were at the first read: name, number and kind.
    Listing(Vec<(Name, u64, u32)>),
    Socket(Socket),
    Counter {
        value: u64,
        is_semaphore: bool,
        changes: u64,
    },
    Epoll(Vec<Interest>),
    Process(u32),
}

pub struct Description {
    pub inode: Rc<Inode>,
    /// As it was when it was opened.
    pub path: Vec<u8>,
    pub flags: Cell<i32>,
    pub offset: Cell<u64>,
    /// Of a pipe or a connected socket.
    pub input: RefCell<Option<End>>,
    pub output: RefCell<Option<End>>,
    pub state: RefCell<State>,
    pub usage: Cell<Usage>,
}

impl Description {
    pub fn new(inode: Rc<Inode>, path: Vec<u8>, flags: i32, state: State) -> Rc<Self> {
        Rc::new(Self {
            inode,
            path,
            flags: (flags & (O_ACCMODE | O_APPEND | O_NONBLOCK | O_PATH | O_DIRECTORY | O_SYNC)).into(),
            offset: 0.into(),
            input: None.into(),
            output: None.into(),
            state: state.into(),
            usage: Cell::default(),
        })
    }

    /// `kind` is what `/proc/self/fd` shows.
    pub fn nameless(inode: Rc<Inode>, kind: &str, flags: i32, state: State) -> Rc<Self> {
        let path = format!("{kind}:[{}]", inode.number).into();
        Self::new(inode, path, flags, state)
    }

    pub fn has(&self, flag: i32) -> bool {
        self.flags.get() & flag != 0
    }

    pub fn reads(&self) -> bool {
        matches!(self.flags.get() & O_ACCMODE, O_RDONLY | O_RDWR)
    }

    pub fn writes(&self) -> bool {
        matches!(self.flags.get() & O_ACCMODE, O_WRONLY | O_RDWR)
    }
}
