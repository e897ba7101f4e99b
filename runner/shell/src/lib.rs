//! A shell for enclaves. It gives bash's bytes or refuses, and never lets two of the processes that it
//! starts use one pipe end or one open file. `docs/shell.md` says what it runs, and why.
//!
//! The shell assumes that its process has one thread: it changes the working folder before each spawn.

mod builtins;
mod check;
mod entry;
mod error;
mod exec;
mod expand;
mod files;
mod io;
mod shortcut;
mod state;
mod syntax;
mod text;
mod variables;

pub use check::{Analysis, check};
pub use entry::{Config, FAILED_STATUS, Launch, Outcome, Rewrite, Streams, main_as_sh, run};
pub use error::{Error, Refusal};
pub use files::{Files, Kind, Metadata, NamedPipe, OpenFile, OpenMode, PlainFiles};
pub use shortcut::{Shortcut, shortened};
