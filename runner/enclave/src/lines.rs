//! Lines that may hold keys. The standard library's buffers would keep copies of them.

use std::io::{self, Read};
use std::mem;

use tee_format::SecretBuffer;

const CHUNK: usize = 8 << 10;

/// The next line with its newline, or without one what came before the end or the limit.
/// `ahead` holds what was read past it, for the next call.
pub fn read_line(mut source: impl Read, ahead: &mut SecretBuffer, limit: usize) -> io::Result<SecretBuffer> {
    let (mut line, mut searched) = (mem::take(ahead), 0);
    loop {
        if let Some(at) = line.expose()[searched..].iter().position(|&byte| byte == b'\n') {
            let end = searched + at + 1;
            *ahead = line.expose()[end..].to_vec().into();
            line.resize(end);
            return Ok(line);
        }
        searched = line.expose().len();
        if searched >= limit {
            return Ok(line);
        }
        line.resize(limit.min(searched + CHUNK));
        let read = source.read(&mut line.expose_mut()[searched..]);
        line.resize(searched + read.as_ref().unwrap_or(&0));
        match read {
            Ok(0) => return Ok(line),
            Err(error) if error.kind() != io::ErrorKind::Interrupted => return Err(error),
            _ => {}
        }
    }
}
