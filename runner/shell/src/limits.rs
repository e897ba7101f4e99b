//! The bounds that keep every script within an enclave's small stack, and quick to read.
//! `docs/shell.md` states them.

use crate::error::Refusal;

/// Constructs within one another, in the text.
pub const NESTING: usize = 64;
/// Functions, sourced files and shells within one another.
pub const CALLS: usize = 64;
/// Everything that is running within something else, through all calls. In a release build a level takes
/// about 2 KiB, and checking a script at the deepest one 350 KiB more. Under Gramine it has 1.25 MiB.
pub const RUNNING_DEPTH: usize = 256;
pub const BACKGROUND_JOBS: usize = 10_000;
pub const BRACE_WORDS: u64 = 2_000_000;
pub const BRACE_MEBIBYTES: u64 = 64;
/// Both count a regular expression with its repetitions written out.
pub const REGEX_OPERATORS: u64 = 2_000;
pub const REGEX_CHARACTERS: u64 = 100_000;

/// The depth of a construct within one at `depth`.
pub fn deeper(depth: usize, line: usize) -> Result<usize, Refusal> {
    if depth < NESTING {
        return Ok(depth + 1);
    }
    let construct = format!("constructs nested more than {NESTING} deep");
    Err(Refusal::over_limit(construct, line, "move the inner ones into a function or a variable"))
}
