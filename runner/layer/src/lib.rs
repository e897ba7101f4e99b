//! The part of each process that lies between a tool and Gramine. `docs/gramine.md` gives the design.
//!
//! Gramine's C library makes every system call by a jump through one word of per-thread memory. The layer
//! puts itself there, leaves memory, threads and clocks to Gramine, and sends all that concerns files,
//! pipes and processes to the job's kernel, in the runner. It runs beneath `malloc` and inside signal
//! handlers, so it uses neither `std` nor the C library.
#![no_std]

extern crate alloc;

mod boot;
mod calls;
pub mod checked;
mod copying;
pub mod elf;
mod entry;
mod faults;
mod first_stack;
mod forwarding;
mod heap;
mod helper;
mod image;
mod leases;
mod link;
mod loader;
mod loans;
mod mappings;
mod memory;
mod polling;
mod processes;
mod shells;
mod signals;
mod spawner;
mod stacks;
pub mod store;
mod stowing;
mod sync;
mod sys;
mod threads;
mod transfer;
pub mod traps;
pub mod wire;

pub use boot::FIRST_PROCESS;
pub use copying::use_blanks;
pub use heap::Heap;
pub use loader::start_program;
pub use processes::abort;
pub use shells::{ShellThread, between_copies};
pub use spawner::{await_spawners_process, start_spawner};
pub use stacks::blank_stack;
