#[cfg(feature = "std")]
use std::io;

pub type Result<T> = core::result::Result<T, Error>;

/// Why a sealed file could not be used. No variant carries plaintext or keys.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("it is not a sealed file")]
    NotSealed,
    #[error("it is a sealed file whose first bytes are damaged")]
    DamagedStart,
    #[error("its format version is {0}, and only versions 1 and 2 can be read")]
    UnsupportedVersion(u8),
    #[error("it is marked as interrupted in the middle of a write")]
    Interrupted,
    #[error("the key is wrong, or its header is damaged")]
    WrongKey,
    #[error("it is truncated: it has {actual} bytes where {expected} are needed")]
    Truncated { expected: u64, actual: u64 },
    #[error("the block at byte {offset} of the sealed file is damaged")]
    DamagedBlock { offset: u64 },
    #[error("it is not the version that was last written: it was rolled back or replaced")]
    Stale,
    #[error("its path has {0} bytes, and the format holds at most {max}", max = crate::MAX_PATH_BYTES)]
    PathTooLong(usize),
    #[error("an earlier write to it failed")]
    Broken,
    /// An `errno`, for a [`Storage`](crate::Storage) that has no `io::Error`.
    #[error("system error {0}")]
    Os(i32),
    #[cfg(feature = "std")]
    #[error(transparent)]
    Io(#[from] io::Error),
}

impl Error {
    #[cfg(feature = "std")]
    pub(crate) fn nul_in_path() -> Self {
        io::Error::new(io::ErrorKind::InvalidInput, "a path cannot hold a NUL byte").into()
    }

    #[cfg(not(feature = "std"))]
    pub(crate) fn nul_in_path() -> Self {
        const EINVAL: i32 = 22;
        Self::Os(EINVAL)
    }
}

#[cfg(feature = "std")]
impl From<Error> for io::Error {
    fn from(error: Error) -> Self {
        match error {
            Error::Io(error) => error,
            Error::Os(errno) => io::Error::from_raw_os_error(errno),
            other => io::Error::new(io::ErrorKind::InvalidData, other),
        }
    }
}
