//! Runs commands.
//!
//! Many functions take `last`, which says that the subshell ends after this command. The subshell can
//! then give its descriptors away, and a tool that is their only user gets a pipe end directly.

mod assign;
mod compound;
mod feed;
mod list;
mod real_shell;
mod redirect;
mod script;
mod simple;
mod spawn;
mod tool;
mod wiring;

pub use assign::{Expanded, Value, unsupported_assignment};
pub use redirect::{descriptor_named, unsupported_redirect};
pub use script::{CommandLine, is_shell};
pub use simple::DECLARATIONS;
