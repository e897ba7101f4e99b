//! `read` and `mapfile`.

use super::Flags;
use crate::error::Run;
use crate::expand::{Unit, join, split};
use crate::io::Stream;
use crate::state::Shell;
use crate::text;

impl Shell {
    pub(super) async fn read(&mut self, argv: &[String]) -> Run {
        let flags = Flags::of(argv, self.line)?;
        let delimiter = delimiter(&flags);
        let limit = self.count(&flags, 'n')?.unwrap_or(usize::MAX);
        let (mut units, mut escaped, mut complete) = (vec![], false, limit == 0);
        while !complete {
            let block = self.read_until(&flags, delimiter, limit - units.len()).await?;
            if block.is_empty() {
                break;
            }
            for c in block.into_iter().map(char::from) {
                match c {
                    '\n' if escaped => {}
                    _ if escaped => units.push(Unit::Quoted(c)),
                    _ if c == char::from(delimiter) => complete = true,
                    '\\' if !flags.has('r') => {}
                    '\0' => {}
                    _ => units.push(Unit::Expanded(c)),
                }
                escaped = !escaped && c == '\\' && !flags.has('r');
            }
            complete |= units.len() == limit;
        }
        if flags.has('n') {
            self.characters(&join(&units))?;
        }
        if let Some(array) = flags.value('a') {
            self.check_assignable(array)?;
            let fields = split(&units, self.separators(), usize::MAX);
            self.variables.set_array(array, fields.into_iter().map(join));
        } else if flags.operands.is_empty() {
            self.store("REPLY", None, join(&units), false)?;
        } else {
            let mut fields = split(&units, self.separators(), flags.operands.len()).into_iter();
            for operand in flags.operands {
                let (name, key) = self.place(operand)?;
                self.store(name, key, join(fields.next().unwrap_or_default()), false)?;
            }
        }
        Ok(i32::from(!complete))
    }

    pub(super) async fn mapfile(&mut self, argv: &[String]) -> Run {
        let flags = Flags::of(argv, self.line)?;
        let (delimiter, mut bytes) = (delimiter(&flags), vec![]);
        loop {
            match self.read_until(&flags, delimiter, usize::MAX).await? {
                block if block.is_empty() => break,
                block => bytes.extend(block),
            }
        }
        let lines = bytes.split_inclusive(|&byte| byte == delimiter).map(|line| {
            let line = line.strip_suffix(&[delimiter]).filter(|_| flags.has('t')).unwrap_or(line);
            text::from_bytes(line.split(|&byte| byte == 0).next().unwrap_or_default())
        });
        let array = flags.operands.first().map_or("MAPFILE", String::as_str);
        self.check_assignable(array)?;
        self.variables.set_array(array, lines);
        Ok(0)
    }

    /// Some bytes, never beyond the delimiter. Empty is the end.
    async fn read_until(&self, flags: &Flags<'_>, delimiter: u8, limit: usize) -> Run<Vec<u8>> {
        let number = self.count(flags, 'u')?.unwrap_or(0);
        let measure = |bytes: &[u8]| {
            bytes.iter().position(|&b| b == delimiter).map_or(bytes.len(), |at| at + 1).min(limit)
        };
        match self.descriptors.get(&(number as i32)) {
            Some(Stream::In(input)) => input.read(self.line, measure).await,
            Some(Stream::Null) => Ok(vec![]),
            _ => self.refuse(
                format!("reading descriptor {number}, which is not open for that"),
                "redirect it first",
            ),
        }
    }

    fn count(&self, flags: &Flags, letter: char) -> Run<Option<usize>> {
        let parse = |value: &str| {
            value.parse().or_else(|_| self.refuse(format!("`-{letter} {value}`"), "give a number"))
        };
        flags.value(letter).map(parse).transpose()
    }
}

fn delimiter(flags: &Flags) -> u8 {
    flags.value('d').map_or(b'\n', |given| given.chars().next().map_or(0, |c| c as u8))
}
