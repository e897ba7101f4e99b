use std::io::{self, BufRead, Read};

use tee_format::SecretBuffer;

use super::freed::Freed;
use crate::lines::read_line;

/// Gives at most `step` bytes at a time, and is interrupted before each.
struct Trickle<'a> {
    rest: &'a [u8],
    step: usize,
    interrupted: bool,
}

impl Read for Trickle<'_> {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        self.interrupted ^= true;
        if self.interrupted {
            return Err(io::ErrorKind::Interrupted.into());
        }
        (&mut self.rest).take(self.step as u64).read(bytes)
    }
}

#[test]
fn lines_are_those_of_the_standard_library() {
    let text = [0, 1, 99, 100, 8191, 8192, 0, 20_000, 5].map(|length| "x".repeat(length)).join("\n");
    for (step, limit) in [(7, 100), (usize::MAX, 100), (1000, 8192), (8192, 1 << 20), (333, 1 << 20)] {
        let mut reference = text.as_bytes();
        let mut source = Trickle { rest: reference, step, interrupted: false };
        let mut ahead = SecretBuffer::default();
        loop {
            let mut expected = Vec::new();
            (&mut reference).take(limit as u64).read_until(b'\n', &mut expected).unwrap();
            assert!(read_line(&mut source, &mut ahead, limit).unwrap().expose() == expected);
            if expected.is_empty() {
                break;
            }
        }
    }
}

#[test]
fn long_lines_and_what_follows_them_are_wiped() {
    let text = format!("first key{}\nsecond key\nthird key", " ".repeat(50_000));
    let freed = Freed::by(|| {
        let (mut source, mut ahead) = (text.as_bytes(), SecretBuffer::default());
        for _ in 0..3 {
            read_line(&mut source, &mut ahead, 1 << 20).unwrap();
        }
    });
    assert!(!freed.holds(" key"));
}
