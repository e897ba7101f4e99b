//! Brace expansion, which works on a word's text before anything else.

use std::collections::HashMap;

use super::Cursor;
use super::word::{self, Parsed, Quoting};
use crate::error::Refusal;
use crate::limits::{self, BRACE_MEBIBYTES, BRACE_WORDS};

/// A word whose expansion is known to be within the limits.
pub struct Braces(Vec<Piece>);

enum Piece {
    Text(String),
    Choice(Vec<Braces>),
    Sequence(Sequence),
}

/// For each `{` that is closed: its place, and those of its own commas and of its partner.
type Groups = HashMap<usize, Vec<usize>>;

impl Braces {
    pub fn parse(word: &str, line: usize) -> Parsed<Self> {
        if !word.contains('{') {
            return Ok(Self(vec![Piece::Text(word.into())]));
        }
        let mut cursor = Cursor::new(word, line);
        let groups = groups(&mut cursor);
        let braces = Self::within(&cursor.chars, 0..cursor.chars.len(), &groups, 0, line)?;
        let (words, bytes) = braces.size();
        if words > BRACE_WORDS || words > 1 && bytes > BRACE_MEBIBYTES << 20 {
            let construct =
                format!("braces that make more than {BRACE_WORDS} words or {BRACE_MEBIBYTES} MiB");
            return Err(Refusal::over_limit(construct, line, "use `seq`, or a loop with a counter"));
        }
        Ok(braces)
    }

    fn within(
        chars: &[char],
        range: std::ops::Range<usize>,
        groups: &Groups,
        depth: usize,
        line: usize,
    ) -> Parsed<Self> {
        let (mut pieces, mut plain, mut at) = (vec![], String::new(), range.start);
        while at < range.end {
            let bounds = groups.get(&at).map_or(&[][..], Vec::as_slice);
            let piece = match bounds {
                [] => None,
                [open, close] => Sequence::parse(&chars[open + 1..*close]).map(Piece::Sequence),
                _ => {
                    let depth = limits::deeper(depth, line)?;
                    let member =
                        |pair: &[usize]| Self::within(chars, pair[0] + 1..pair[1], groups, depth, line);
                    Some(Piece::Choice(bounds.windows(2).map(member).collect::<Parsed<_>>()?))
                }
            };
            match piece {
                Some(piece) => {
                    pieces.extend([Piece::Text(std::mem::take(&mut plain)), piece]);
                    at = bounds[bounds.len() - 1];
                }
                None => plain.push(chars[at]),
            }
            at += 1;
        }
        pieces.push(Piece::Text(plain));
        Ok(Self(pieces))
    }

    /// How many words it makes, and at most how many bytes.
    fn size(&self) -> (u64, u64) {
        let size = |piece: &Piece| match piece {
            Piece::Text(text) => (1, text.len() as u64),
            Piece::Choice(members) => members
                .iter()
                .map(Self::size)
                .fold((0u64, 0u64), |sum, size| (sum.0.saturating_add(size.0), sum.1.saturating_add(size.1))),
            Piece::Sequence(sequence) => (sequence.count, sequence.count.saturating_mul(sequence.longest)),
        };
        self.0.iter().map(size).fold((1, 0), |(words, bytes), (endings, ending_bytes)| {
            let bytes = bytes.saturating_mul(endings).saturating_add(ending_bytes.saturating_mul(words));
            (words.saturating_mul(endings), bytes)
        })
    }

    pub fn expand(self) -> Vec<String> {
        let mut words = vec![String::new()];
        for piece in self.0 {
            let endings: Vec<_> = match piece {
                Piece::Text(text) => vec![text],
                Piece::Choice(members) => members.into_iter().flat_map(Self::expand).collect(),
                Piece::Sequence(sequence) => sequence.words().collect(),
            };
            if let [ending] = &endings[..] {
                words.iter_mut().for_each(|word| *word += ending);
            } else {
                words =
                    words.iter().flat_map(|word| endings.iter().map(move |end| word.clone() + end)).collect();
            }
        }
        words
    }
}

fn groups(cursor: &mut Cursor) -> Groups {
    let (mut open, mut groups) = (Vec::<Vec<usize>>::new(), Groups::new());
    while let Some(c) = cursor.peek() {
        if matches!(cursor.skimming(|cursor| word::special(cursor, Quoting::None)), Ok(Some(_))) {
            continue;
        }
        match (c, open.last_mut()) {
            ('{', _) => open.push(vec![cursor.at]),
            (',', Some(bounds)) => bounds.push(cursor.at),
            ('}', Some(bounds)) => {
                bounds.push(cursor.at);
                groups.extend(open.pop().map(|bounds| (bounds[0], bounds)));
            }
            _ => {}
        }
        cursor.next();
    }
    groups
}

struct Sequence {
    first: i64,
    step: i128,
    count: u64,
    /// The width that numbers are padded to, or `None` for letters.
    width: Option<usize>,
    longest: u64,
}

impl Sequence {
    fn parse(chars: &[char]) -> Option<Self> {
        let fits = |c: &char| c.is_ascii_alphanumeric() || "+-.".contains(*c);
        let text: String = chars.iter().map(|c| fits(c).then_some(c)).collect::<Option<_>>()?;
        let (first, last, step) = match text.split("..").collect::<Vec<_>>()[..] {
            [first, last] => (first, last, 1),
            [first, last, step] => (first, last, step.parse::<i64>().ok()?.unsigned_abs().max(1)),
            _ => return None,
        };
        let longest = first.len().max(last.len());
        let padded =
            |end: &str| end.strip_prefix('-').unwrap_or(end).strip_prefix('0').is_some_and(|s| !s.is_empty());
        let (from, to, width): (i64, i64, _) =
            match (first.parse(), last.parse(), first.as_bytes(), last.as_bytes()) {
                (Ok(from), Ok(to), ..) => {
                    (from, to, Some(if padded(first) || padded(last) { longest } else { 0 }))
                }
                (.., &[from], &[to]) if from.is_ascii_alphabetic() && to.is_ascii_alphabetic() => {
                    (from.into(), to.into(), None)
                }
                _ => return None,
            };
        let count = (from.abs_diff(to) / step).saturating_add(1);
        let step = if from <= to { i128::from(step) } else { -i128::from(step) };
        Some(Self { first: from, step, count, width, longest: longest as u64 })
    }

    fn words(&self) -> impl Iterator<Item = String> {
        (0..self.count).map(|i| i128::from(self.first) + i128::from(i) * self.step).map(|value| {
            let Some(width) = self.width else { return char::from(value as u8).into() };
            // `format!` cannot pad to every width.
            let (sign, digits) = (if value < 0 { "-" } else { "" }, value.abs().to_string());
            [sign, &"0".repeat(width.saturating_sub(sign.len() + digits.len())), &digits].concat()
        })
    }
}
