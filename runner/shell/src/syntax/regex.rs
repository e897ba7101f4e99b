//! How large a regular expression is. The C library compiles one by recursion, and copies what is repeated.

use super::word::Parsed;
use crate::error::Refusal;
use crate::limits::{self, REGEX_CHARACTERS, REGEX_OPERATORS};

#[derive(Clone, Copy, Default)]
struct Size {
    characters: u64,
    operators: u64,
}

/// Refuses an expression that is over the limits, and otherwise counts its groups.
pub fn measure(expression: &str, line: usize) -> Parsed<usize> {
    let (mut rest, mut groups) = (expression, 0);
    // The size so far, and what it was before each open group and before the last atom.
    let (mut size, mut open, mut before_atom) = (Size::default(), vec![], Size::default());
    while let Some(c) = rest.chars().next() {
        rest = &rest[c.len_utf8()..];
        let (copies, operators) = match c {
            '(' => {
                limits::deeper(open.len(), line)?;
                open.push(size);
                groups += 1;
                (1, 1)
            }
            ')' => {
                before_atom = open.pop().unwrap_or(size);
                (1, 1)
            }
            '|' | '*' | '?' | '^' | '$' => (1, 1),
            '+' => (2, 1),
            '{' => {
                let bounds;
                (bounds, rest) = rest.split_once('}').unwrap_or((rest, ""));
                let number = |text: &str| text.parse::<u32>().map_or(0, u64::from);
                let (least, most) = bounds.split_once(',').unwrap_or((bounds, bounds));
                let (least, most) =
                    (number(least), if most.is_empty() { number(least) + 1 } else { number(most) });
                (most.max(1), most.saturating_sub(least))
            }
            _ => {
                rest = match c {
                    '\\' => rest.strip_prefix(|_| true).unwrap_or(rest),
                    '[' => after_bracket(rest),
                    _ => rest,
                };
                before_atom = size;
                size.characters += 1;
                (1, 0)
            }
        };
        size.characters += (size.characters - before_atom.characters) * (copies - 1);
        size.operators += (size.operators - before_atom.operators) * (copies - 1) + operators;
        if size.characters > REGEX_CHARACTERS || size.operators > REGEX_OPERATORS {
            let construct = format!(
                "a regular expression with more than {REGEX_OPERATORS} operators or {REGEX_CHARACTERS} characters"
            );
            return Err(Refusal::over_limit(construct, line, "split it, or use `grep -E`"));
        }
    }
    Ok(groups)
}

/// What follows the bracket expression whose `[` has just been read.
fn after_bracket(inside: &str) -> &str {
    let inside = inside.strip_prefix('^').unwrap_or(inside);
    let mut rest = inside.strip_prefix(']').unwrap_or(inside);
    while let Some(at) = rest.find(['[', ']']) {
        let after = &rest[at + 1..];
        rest = match &rest.as_bytes()[at..] {
            [b']', ..] => return after,
            [_, mark @ (b':' | b'.' | b'='), ..] => {
                after[1..].split_once(&format!("{}]", char::from(*mark))).map_or("", |(_, rest)| rest)
            }
            _ => after,
        };
    }
    ""
}
