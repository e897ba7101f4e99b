//! The two ways in which a run ends without an exit status. No script can catch either.

use std::{fmt, io};

use serde::Serialize;

use crate::text;

/// Something that the shell cannot run exactly as bash would.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Refusal {
    pub construct: String,
    pub line: usize,
    pub rewrite: String,
    /// It is too deep or too large, so no other reading of the text is tried.
    #[serde(skip)]
    pub(crate) is_over_limit: bool,
}

impl Refusal {
    pub(crate) fn new(construct: impl AsRef<str>, line: usize, rewrite: &str) -> Self {
        Self {
            construct: text::readable(construct.as_ref()),
            line,
            rewrite: rewrite.into(),
            is_over_limit: false,
        }
    }

    pub(crate) fn over_limit(construct: String, line: usize, rewrite: &str) -> Self {
        Self { is_over_limit: true, ..Self::new(construct, line, rewrite) }
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "line {}: cannot run {}; {}", self.line, self.construct, self.rewrite)
    }
}

/// Messages can quote values from the run, so they are as confidential as its log.
#[derive(Debug)]
pub enum Error {
    Refused(Refusal),
    Io { action: String, source: io::Error },
}

impl Error {
    pub(crate) fn io(action: impl Into<String>, source: io::Error) -> Self {
        Self::Io { action: action.into(), source }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Refused(refusal) => refusal.fmt(f),
            Self::Io { action, source } => write!(f, "cannot {action}: {source}"),
        }
    }
}

impl std::error::Error for Error {}

/// Why a command did not simply end with a status.
#[derive(Debug)]
pub(crate) enum Unwind {
    Exit(i32),
    Return(i32),
    Break(usize),
    Continue(usize),
    Fatal(Error),
}

pub(crate) type Run<T = i32> = Result<T, Unwind>;

impl From<Error> for Unwind {
    fn from(error: Error) -> Self {
        Self::Fatal(error)
    }
}

impl From<Refusal> for Unwind {
    fn from(refusal: Refusal) -> Self {
        Self::Fatal(Error::Refused(refusal))
    }
}

/// Turns an I/O error into the end of the run.
pub(crate) trait OrFail<T> {
    fn or_fail(self, action: impl fmt::Display) -> Run<T>;
}

impl<T> OrFail<T> for io::Result<T> {
    fn or_fail(self, action: impl fmt::Display) -> Run<T> {
        self.map_err(|source| Error::io(action.to_string(), source).into())
    }
}

/// Whether an error is about a name, so that a plain run would meet it too and the script may handle it.
pub(crate) fn is_about_a_name(error: &io::Error) -> bool {
    use io::ErrorKind::*;
    matches!(error.kind(), NotFound | NotADirectory | IsADirectory | AlreadyExists | DirectoryNotEmpty)
        || matches!(error.raw_os_error(), Some(libc::ENAMETOOLONG | libc::ELOOP | libc::EACCES))
}
