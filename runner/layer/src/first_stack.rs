//! What Gramine puts on the stack of a new program: arguments, environment and auxiliary vector.

use libc::*;

use crate::image::Image;
use crate::memory::Address;

/// The stack pointer that the process began with.
#[derive(Clone, Copy)]
pub struct FirstStack(pub u64);

impl FirstStack {
    fn place(self, index: usize) -> Address {
        Address(self.0).plus(8 * index)
    }

    fn word(self, index: usize) -> u64 {
        self.place(index).read().unwrap_or(0)
    }

    fn strings(self, first: usize) -> impl Iterator<Item = &'static [u8]> {
        (first..).map_while(move |index| Address(self.word(index)).text().ok())
    }

    pub fn arguments(self) -> impl Iterator<Item = &'static [u8]> {
        self.strings(1)
    }

    pub fn environment(self) -> impl Iterator<Item = &'static [u8]> {
        self.strings(self.arguments().count() + 2)
    }

    /// The index of each pair of the auxiliary vector.
    fn pairs(self) -> impl Iterator<Item = usize> {
        let first = self.arguments().count() + self.environment().count() + 3;
        (first..).step_by(2).take_while(move |&index| self.word(index) != AT_NULL)
    }

    pub fn facts(self) -> impl Iterator<Item = [u64; 2]> {
        self.pairs().map(move |index| [self.word(index), self.word(index + 1)])
    }

    /// Makes the auxiliary vector tell of this program, and not of the layer.
    pub fn describe(self, main: &Image, entry: u64, interpreter: Option<&Image>) {
        for index in self.pairs() {
            self.place(index + 1).write(match self.word(index) {
                AT_PHDR => main.segments_address(),
                AT_PHNUM => main.program.segments.len() as u64,
                AT_ENTRY => entry,
                AT_BASE => interpreter.map_or(0, |interpreter| interpreter.bias),
                _ => continue,
            });
        }
    }
}
