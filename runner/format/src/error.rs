use std::io;

pub type Result<T> = std::result::Result<T, Error>;

/// Why a sealed file could not be used. No variant carries plaintext or keys.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("it is not a sealed file")]
    NotSealed,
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
    #[error("its path has {0} bytes, and the format holds at most {max}", max = crate::MAX_PATH_BYTES)]
    PathTooLong(usize),
    #[error("an earlier write to it failed")]
    Broken,
    #[error(transparent)]
    Io(#[from] io::Error),
}

impl From<Error> for io::Error {
    fn from(error: Error) -> Self {
        match error {
            Error::Io(error) => error,
            other => io::Error::new(io::ErrorKind::InvalidData, other),
        }
    }
}
