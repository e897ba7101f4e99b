//! The forms of `$name` and `${…}`.

use super::Cursor;
use super::word::{self, Parsed, Part, Quoting};
use crate::text;

#[derive(Clone, Debug)]
pub struct Parameter {
    pub name: String,
    pub subscript: Option<Subscript>,
    /// `${!name}`; with `[@]`, the array's keys.
    pub indirect: bool,
    pub operator: Operator,
}

#[derive(Clone, Debug)]
pub enum Subscript {
    All { joined: bool },
    One(Vec<Part>),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Anchor {
    First,
    Every,
    Start,
    End,
}

#[derive(Clone, Debug)]
pub enum Operator {
    Value,
    Length,
    /// One of `-`, `=`, `?` and `+`. After a colon, an empty value counts as missing.
    IfMissing {
        action: char,
        colon: bool,
        word: Vec<Part>,
    },
    Trim {
        from_end: bool,
        longest: bool,
        pattern: Vec<Part>,
    },
    Replace {
        anchor: Anchor,
        pattern: Vec<Part>,
        replacement: Vec<Part>,
    },
    Slice {
        offset: Vec<Part>,
        length: Option<Vec<Part>>,
    },
    ChangeCase {
        upper: bool,
        all: bool,
    },
    /// Holds the text as written.
    Unsupported(String),
}

impl Parameter {
    /// Every word within, for the analysis.
    pub fn words(&self) -> Vec<&[Part]> {
        let mut words: Vec<&[Part]> = match &self.operator {
            Operator::IfMissing { word, .. } | Operator::Trim { pattern: word, .. } => vec![word],
            Operator::Replace { pattern, replacement, .. } => vec![pattern, replacement],
            Operator::Slice { offset, length } => vec![offset, length.as_deref().unwrap_or_default()],
            _ => vec![],
        };
        if let Some(Subscript::One(index)) = &self.subscript {
            words.push(index);
        }
        words
    }
}

/// Reads what follows a `$`.
pub(super) fn parse(cursor: &mut Cursor, quoting: Quoting) -> Parsed<Parameter> {
    let start = cursor.at;
    if !cursor.eat("{") {
        let name = name(cursor, false);
        return Ok(Parameter { name, subscript: None, indirect: false, operator: Operator::Value });
    }
    let mut prefix = |sign: &str| {
        let names_something = |c: &char| text::is_name_char(*c) || "@*#".contains(*c);
        cursor.chars.get(cursor.at + 1).is_some_and(names_something) && cursor.eat(sign)
    };
    let (length, indirect) = (prefix("#"), prefix("!"));
    let name = name(cursor, true);
    let subscript = subscript(cursor)?;
    let mut operator = if length { Operator::Length } else { operator(cursor, quoting)? };
    if name.is_empty() || !cursor.eat("}") {
        word::parts(cursor, Quoting::None, &mut |c| c == '}')?;
        cursor.expect("}", "`${`")?;
        operator = Operator::Unsupported(format!("`${}`", cursor.since(start)));
    }
    Ok(Parameter { name, subscript, indirect, operator })
}

fn name(cursor: &mut Cursor, braced: bool) -> String {
    match cursor.peek() {
        Some('0'..='9') if braced => cursor.take_while(|c| c.is_ascii_digit()),
        Some('0'..='9' | '@' | '*' | '#' | '?' | '-' | '$' | '!') => cursor.next().into_iter().collect(),
        _ => cursor.take_while(text::is_name_char),
    }
}

fn subscript(cursor: &mut Cursor) -> Parsed<Option<Subscript>> {
    Ok(if cursor.eat("[@]") {
        Some(Subscript::All { joined: false })
    } else if cursor.eat("[*]") {
        Some(Subscript::All { joined: true })
    } else if cursor.eat("[") {
        let index = word::parts(cursor, Quoting::None, &mut word::outside('[', ']', "]"))?;
        cursor.expect("]", "subscript")?;
        Some(Subscript::One(index))
    } else {
        None
    })
}

fn operator(cursor: &mut Cursor, quoting: Quoting) -> Parsed<Operator> {
    const SIGNS: [&str; 21] = [
        ":-", ":=", ":?", ":+", "-", "=", "?", "+", "##", "#", "%%", "%", "//", "/#", "/%", "/", ":", "^^",
        "^", ",,", ",",
    ];
    let Some(sign) = SIGNS.into_iter().find(|sign| cursor.eat(sign)) else { return Ok(Operator::Value) };
    let until =
        |cursor: &mut Cursor, ends: &str| word::parts(cursor, Quoting::None, &mut |c| ends.contains(c));
    Ok(match sign {
        "##" | "#" | "%%" | "%" => Operator::Trim {
            from_end: sign.starts_with('%'),
            longest: sign.len() == 2,
            pattern: until(cursor, "}")?,
        },
        "//" | "/#" | "/%" | "/" => {
            let anchor = match sign {
                "//" => Anchor::Every,
                "/#" => Anchor::Start,
                "/%" => Anchor::End,
                _ => Anchor::First,
            };
            let mut pattern = vec![];
            if anchor == Anchor::Every && cursor.eat("/") {
                pattern.push(Part::Quoted("/".into()));
            }
            pattern.extend(until(cursor, "/}")?);
            cursor.eat("/");
            Operator::Replace { anchor, pattern, replacement: until(cursor, "}")? }
        }
        ":" => {
            let offset = word::parts(cursor, Quoting::None, &mut word::outside('(', ')', ":}"))?;
            Operator::Slice { offset, length: cursor.eat(":").then(|| until(cursor, "}")).transpose()? }
        }
        "^^" | "^" | ",," | "," => {
            Operator::ChangeCase { upper: sign.starts_with('^'), all: sign.len() == 2 }
        }
        _ => {
            let inner = if quoting == Quoting::None { Quoting::None } else { Quoting::DefaultInDouble };
            let word = word::parts(cursor, inner, &mut |c| c == '}')?;
            Operator::IfMissing { action: sign.chars().last().unwrap_or('-'), colon: sign.len() == 2, word }
        }
    })
}
