//! Patterns with `*`, `?` and `[…]`, and the regular expressions of `[[ =~ ]]`.

use std::mem::MaybeUninit;

use super::Unit;
use crate::error::Run;
use crate::state::Shell;
use crate::syntax::regex;
use crate::text;

enum Token {
    Char(char),
    Star,
    /// Which bytes match.
    Set(Box<[bool; 256]>),
}

pub struct Pattern(Vec<Token>);

impl Pattern {
    pub fn new(units: &[Unit]) -> Self {
        let units: Vec<_> = units.iter().copied().filter(|unit| *unit != Unit::Quotes).collect();
        let (mut rest, mut tokens) = (units.as_slice(), vec![]);
        let mut visited = vec![false; units.len() + 1];
        while let [unit, after @ ..] = rest {
            let token;
            (token, rest) = match (unit.active(), after) {
                (Some('*'), _) => (Token::Star, after),
                (Some('?'), _) => (Token::Set(Box::new([true; 256])), after),
                (Some('['), _) => bracket(after, &mut visited).unwrap_or((Token::Char('['), after)),
                (Some('\\'), [escaped, after @ ..]) => (Token::Char(escaped.char().unwrap_or(' ')), after),
                _ => (Token::Char(unit.char().unwrap_or(' ')), after),
            };
            tokens.push(token);
        }
        Self(tokens)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn has_wildcards(&self) -> bool {
        self.0.iter().any(|token| !matches!(token, Token::Char(_)))
    }

    pub fn matches(&self, value: &str) -> bool {
        let chars: Vec<_> = value.chars().collect();
        self.prefix_lengths(&chars).last() == Some(&chars.len())
    }

    /// The lengths of all the prefixes that match, shortest first.
    pub fn prefix_lengths(&self, chars: &[char]) -> Vec<usize> {
        lengths(self.0.iter(), chars)
    }

    pub fn trim(&self, value: &str, from_end: bool, longest: bool) -> String {
        let chars: Vec<_> = value.chars().collect();
        let found = match from_end {
            true => lengths(self.0.iter().rev(), &value.chars().rev().collect::<Vec<_>>()),
            false => self.prefix_lengths(&chars),
        };
        let length = *if longest { found.last() } else { found.first() }.unwrap_or(&0);
        if from_end { &chars[..chars.len() - length] } else { &chars[length..] }.iter().collect()
    }
}

fn lengths<'a>(tokens: impl Iterator<Item = &'a Token>, chars: &[char]) -> Vec<usize> {
    let mut reached = vec![0];
    for token in tokens {
        let accepts = |c: &char| match token {
            Token::Char(wanted) => c == wanted,
            Token::Set(set) => set[*c as usize & 255],
            Token::Star => true,
        };
        reached = match (token, reached.first()) {
            (Token::Star, Some(&shortest)) => (shortest..=chars.len()).collect(),
            _ => reached
                .into_iter()
                .filter(|&at| chars.get(at).is_some_and(accepts))
                .map(|at| at + 1)
                .collect(),
        };
    }
    reached
}

/// Reads what follows a `[`, if it is closed. A place that an earlier `[` has `visited` leads to no end.
fn bracket<'a>(units: &'a [Unit], visited: &mut [bool]) -> Option<(Token, &'a [Unit])> {
    let negated = matches!(units.first()?.active(), Some('!' | '^'));
    let mut rest = &units[usize::from(negated)..];
    let (length, mut set) = (rest.len(), Box::new([negated; 256]));
    loop {
        if std::mem::replace(&mut visited[rest.len()], true) {
            return None;
        }
        let mut include = |test: &dyn Fn(u8) -> bool| {
            (0..=255).filter(|&b| test(b)).for_each(|b| set[b as usize] = !negated)
        };
        let byte = |unit: &Unit| unit.char().unwrap_or(' ') as u8;
        let is = |unit: &Unit, c| unit.active() == Some(c);
        rest = match rest {
            [] => return None,
            [close, after @ ..] if is(close, ']') && rest.len() < length => {
                return Some((Token::Set(set), after));
            }
            [open, colon, after @ ..] if is(open, '[') && is(colon, ':') => {
                let end = after.windows(2).position(|pair| is(&pair[0], ':') && is(&pair[1], ']'))?;
                let name = super::join(&after[..end]);
                include(&|b| in_class(&name, b));
                &after[end + 2..]
            }
            [from, dash, to, after @ ..] if is(dash, '-') && !is(to, ']') => {
                include(&|b| (byte(from)..=byte(to)).contains(&b));
                after
            }
            [backslash, only, after @ ..] if is(backslash, '\\') => {
                include(&|b| b == byte(only));
                after
            }
            [only, after @ ..] => {
                include(&|b| b == byte(only));
                after
            }
        };
    }
}

fn in_class(name: &str, byte: u8) -> bool {
    match name {
        "alnum" => byte.is_ascii_alphanumeric(),
        "alpha" => byte.is_ascii_alphabetic(),
        "ascii" => byte.is_ascii(),
        "blank" => matches!(byte, b' ' | b'\t'),
        "cntrl" => byte.is_ascii_control(),
        "digit" => byte.is_ascii_digit(),
        "graph" => byte.is_ascii_graphic(),
        "lower" => byte.is_ascii_lowercase(),
        "print" => byte.is_ascii_graphic() || byte == b' ',
        "punct" => byte.is_ascii_punctuation(),
        "space" => matches!(byte, b' ' | 9..=13),
        "upper" => byte.is_ascii_uppercase(),
        "word" => byte.is_ascii_alphanumeric() || byte == b'_',
        "xdigit" => byte.is_ascii_hexdigit(),
        _ => false,
    }
}

impl Shell {
    /// Refuses if the pattern counts characters and `subject` has some that are longer than a byte.
    pub fn compile(&self, units: &[Unit], subject: &str) -> Run<Pattern> {
        let pattern = Pattern::new(units);
        if pattern.0.iter().any(|token| matches!(token, Token::Set(_))) {
            self.characters(subject)?;
        }
        Ok(pattern)
    }

    pub fn matches(&self, units: &[Unit], value: &str) -> Run<bool> {
        Ok(self.compile(units, value)?.matches(value))
    }

    /// Matches with the C library, as bash does, and sets `BASH_REMATCH`.
    pub fn matches_regex(&mut self, units: &[Unit], value: &str) -> Run<bool> {
        let (mut expression, mut in_bracket) = (String::new(), false);
        for unit in units {
            match *unit {
                Unit::Quoted(c) if !in_bracket && "\\.[()*+?{|^$".contains(c) => expression.push('\\'),
                _ if unit.active() == Some('[') => in_bracket = true,
                _ if unit.active() == Some(']') || unit.active() == Some('\\') => in_bracket = false,
                _ => {}
            }
            expression.extend(unit.char());
        }
        let chars = self.characters(value)?;
        let group_count = regex::measure(&expression, self.line)?;
        let mut regex = MaybeUninit::<libc::regex_t>::zeroed();
        // SAFETY: `regex` is compiled before it is used and freed once. `groups` has the stated length.
        let groups = unsafe {
            if libc::regcomp(regex.as_mut_ptr(), text::to_c(&expression).as_ptr(), libc::REG_EXTENDED) != 0 {
                return self.refuse(format!("the regular expression `{expression}`"), "correct it");
            }
            let mut groups = vec![libc::regmatch_t { rm_so: -1, rm_eo: -1 }; 1 + group_count];
            let missed = libc::regexec(
                regex.as_ptr(),
                text::to_c(value).as_ptr(),
                groups.len(),
                groups.as_mut_ptr(),
                0,
            );
            libc::regfree(regex.as_mut_ptr());
            if missed == 0 { groups } else { vec![] }
        };
        let text = |group: &libc::regmatch_t| {
            chars[group.rm_so.max(0) as usize..group.rm_eo.max(0) as usize].iter().collect()
        };
        self.variables.set_array("BASH_REMATCH", groups.iter().map(text));
        Ok(!groups.is_empty())
    }
}
