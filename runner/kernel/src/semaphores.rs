//! Named semaphores. The C library keeps them in shared memory, so the preloaded library asks here instead.

use std::collections::HashMap;

use libc::*;

use crate::request::{OrErrno, Outcome, Request, Stop, done, refuse, require};

#[derive(Default)]
pub struct Semaphores {
    values: Vec<u32>,
    names: HashMap<Vec<u8>, usize>,
}

impl Semaphores {
    pub fn open(&mut self, request: &Request) -> Outcome {
        let (name, flags) = (request.blob(0), request.int(1));
        if let Some(&number) = self.names.get(name) {
            return require(flags & (O_CREAT | O_EXCL) != O_CREAT | O_EXCL, EEXIST).and(done(number));
        }
        require(flags & O_CREAT != 0, ENOENT)?;
        require(request.int(2) >= 0, EINVAL)?;
        self.names.insert(name.into(), self.values.len());
        self.values.push(request.word(2) as u32);
        done(self.values.len() - 1)
    }

    pub fn unlink(&mut self, request: &Request) -> Outcome {
        self.names.remove(request.blob(0)).or_errno(ENOENT).and(done(0))
    }

    pub fn value(&mut self, request: &Request) -> Outcome<&mut u32> {
        self.values.get_mut(request.word(0) as usize).or_errno(EINVAL)
    }

    pub fn wait(&mut self, request: &mut Request) -> Outcome {
        let value = self.value(request)?;
        match value.checked_sub(1) {
            Some(less) => *value = less,
            None if request.time_left(request.word(1)).is_zero() => return refuse(ETIMEDOUT),
            None => return Err(Stop::Wait),
        }
        done(0)
    }

    pub fn post(&mut self, request: &Request) -> Outcome {
        let value = self.value(request)?;
        require(*value < i32::MAX as u32, EOVERFLOW)?;
        *value += 1;
        done(0)
    }
}
