//! The options of a builtin.

use crate::error::Refusal;

pub struct Flags<'a> {
    found: Vec<(char, &'a str)>,
    pub operands: &'a [String],
}

impl<'a> Flags<'a> {
    /// `known` lists the letters, each followed by a colon if it takes a value.
    pub fn parse(argv: &'a [String], known: &str, line: usize) -> Result<Self, Refusal> {
        let mut flags = Self { found: vec![], operands: &argv[1..] };
        while let [word, rest @ ..] = flags.operands
            && word.len() > 1
            && word.starts_with('-')
        {
            flags.operands = rest;
            if word == "--" {
                break;
            }
            let refusal = || Refusal::new(format!("`{} {word}`", argv[0]), line, "leave that option out");
            for (at, letter) in word.char_indices().skip(1) {
                let position = known.find(letter).filter(|_| letter != ':').ok_or_else(refusal)?;
                if !known[position + 1..].starts_with(':') {
                    flags.found.push((letter, ""));
                    continue;
                }
                let mut value = &word[at + 1..];
                if value.is_empty() {
                    let (next, rest) = flags.operands.split_first().ok_or_else(refusal)?;
                    (value, flags.operands) = (next, rest);
                }
                flags.found.push((letter, value));
                break;
            }
        }
        Ok(flags)
    }

    pub fn has(&self, letter: char) -> bool {
        self.value(letter).is_some()
    }

    pub fn value(&self, letter: char) -> Option<&'a str> {
        self.found.iter().rfind(|(found, _)| *found == letter).map(|(_, value)| *value)
    }

    /// The options of a builtin, from the table that the analysis uses too.
    pub fn of(argv: &'a [String], line: usize) -> Result<Self, Refusal> {
        Self::parse(argv, super::support::options_of(&argv[0]).unwrap_or_default(), line)
    }
}
