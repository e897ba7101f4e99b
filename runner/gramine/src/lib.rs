//! The shell's files under Gramine.
//!
//! Tools see Gramine's encrypted mounts. The shell reads and writes the same files with our own codec,
//! through a second, unmeasured mount of the ciphertext. Gramine's mount is slower, drops write errors at
//! `close`, and never forgets a size that it has once looked up.

mod files;
mod layout;
mod named_pipe;
mod raw;
mod sealed;

pub use files::{Created, GramineFiles};
pub use layout::{Area, Layout, SealedInput};
