//! The inside of a word: quotes, parameters and substitutions.

use super::{Cursor, Parameter, lexer, parameter};
use crate::error::Refusal;
use crate::text::{self, Escapes};

#[derive(Clone, Debug)]
pub enum Part {
    Bare(String),
    Quoted(String),
    DoubleQuoted(Vec<Part>),
    Parameter(Box<Parameter>),
    Arithmetic(Vec<Part>),
    Command { script: String, line: usize },
    Process { script: String, line: usize, writes: bool },
}

/// What quotes and backslashes mean at this place.
#[derive(Clone, Copy, PartialEq)]
pub enum Quoting {
    None,
    Double,
    /// The word of `${name:-word}` within double quotes.
    DefaultInDouble,
    HereDocument,
}

/// How often a text may be read again because `((` did not start arithmetic.
const MAX_REREADINGS: usize = 16;

pub type Parsed<T = Vec<Part>> = Result<T, Refusal>;

pub fn parse(text: &str, line: usize, quoting: Quoting) -> Parsed {
    parts(&mut Cursor::new(text, line), quoting, &mut |_| false)
}

/// The value of a word that needs nothing from the run.
pub fn literal(parts: &[Part]) -> Option<String> {
    let text = |part: &Part| match part {
        Part::Bare(text) | Part::Quoted(text) => Some(text.clone()),
        Part::DoubleQuoted(inner) => literal(inner),
        _ => None,
    };
    parts.iter().map(text).collect()
}

/// Passes over one word and gives its text.
pub(super) fn skip(cursor: &mut Cursor) -> Parsed<String> {
    let start = cursor.at;
    cursor.skimming(|cursor| parts(cursor, Quoting::None, &mut |c| " \t\n;&|()<>".contains(c)))?;
    let text = cursor.since(start);
    // The grammar must recognise `fi` or `x=` even where a continued line follows at once.
    Ok(if text.contains(['\'', '"', '(', '`']) || text.contains("\\\\") {
        text
    } else {
        text.replace("\\\n", "")
    })
}

/// Passes over the right side of `=~`, where parentheses and bars belong to the word.
pub(super) fn skip_regex(cursor: &mut Cursor) -> Parsed<String> {
    let start = cursor.at;
    cursor.skimming(|cursor| parts(cursor, Quoting::None, &mut outside('(', ')', " \t\n;&)")))?;
    if cursor.at == start { Err(cursor.unfinished("`=~`")) } else { Ok(cursor.since(start)) }
}

/// Passes over `((…))` and gives the text inside, or stays put if the parentheses close apart.
pub(super) fn skip_arithmetic(cursor: &mut Cursor) -> Parsed<Option<String>> {
    let before = (cursor.at, cursor.line);
    cursor.eat("((");
    let scanned = cursor.skimming(|cursor| parts(cursor, Quoting::None, &mut outside('(', ')', ")")));
    let text = cursor.since(before.0 + 2);
    match scanned {
        Ok(_) if cursor.eat("))") => return Ok(Some(text)),
        Err(refusal) if refusal.is_over_limit => return Err(refusal),
        _ => cursor.reread += cursor.at - before.0,
    }
    (cursor.at, cursor.line) = before;
    if cursor.reread > MAX_REREADINGS * cursor.chars.len() {
        let construct =
            format!("text that takes more than {MAX_REREADINGS} readings to tell `((` from `( (`");
        return Err(Refusal::over_limit(construct, cursor.line, "put a blank between two subshells' `(`"));
    }
    Ok(None)
}

/// A test for any of `ends` outside nested brackets.
pub(super) fn outside(open: char, close: char, ends: &'static str) -> impl FnMut(char) -> bool {
    let mut depth = 0;
    move |c| {
        let ends_here = depth == 0 && ends.contains(c);
        depth += i32::from(c == open) - i32::from(c == close);
        ends_here
    }
}

pub(super) fn parts(cursor: &mut Cursor, quoting: Quoting, ends: &mut dyn FnMut(char) -> bool) -> Parsed {
    let mut parts = vec![];
    while let Some(c) = cursor.peek() {
        if let Some(part) = special(cursor, quoting)? {
            parts.push(part);
        } else if cursor.eat("\\\n") {
        } else if ends(c) {
            break;
        } else {
            cursor.next();
            match parts.last_mut() {
                Some(Part::Bare(text)) => text.push(c),
                _ => parts.push(Part::Bare(c.into())),
            }
        }
    }
    Ok(parts)
}

/// Reads a part that is more than a plain character, if one starts here.
pub(super) fn special(cursor: &mut Cursor, quoting: Quoting) -> Parsed<Option<Part>> {
    let bare = quoting == Quoting::None;
    let (line, following) = (cursor.line, cursor.chars.get(cursor.at + 1).copied());
    let escapable = |c: char| match quoting {
        Quoting::None => c != '\n',
        Quoting::Double => "$`\\\"".contains(c),
        Quoting::DefaultInDouble => "$`\\\"}".contains(c),
        Quoting::HereDocument => "$`\\".contains(c),
    };
    let part = if following.is_some_and(escapable) && cursor.eat("\\") {
        Part::Quoted(cursor.next().into_iter().collect())
    } else if bare && cursor.eat("'") {
        let text = cursor.take_while(|c| c != '\'');
        cursor.expect("'", "quotation")?;
        Part::Quoted(text)
    } else if bare && cursor.eat("$'") {
        dollar_quoted(cursor)?
    } else if bare && cursor.eat("$\"") || (bare || quoting == Quoting::DefaultInDouble) && cursor.eat("\"") {
        let inner = cursor.nested(|cursor| parts(cursor, Quoting::Double, &mut |c| c == '"'))?;
        cursor.expect("\"", "quotation")?;
        Part::DoubleQuoted(inner)
    } else if cursor.eat("`") {
        Part::Command { script: backquoted(cursor, quoting)?, line }
    } else if bare && (cursor.sees("<(") || cursor.sees(">(")) {
        let writes = cursor.next() == Some('>');
        Part::Process { script: cursor.nested(parenthesised)?, line, writes }
    } else if cursor.sees("$(") {
        cursor.next();
        cursor.nested(substitution)?
    } else if cursor.eat("$[") {
        let inner =
            cursor.nested(|cursor| parts(cursor, Quoting::DefaultInDouble, &mut outside('[', ']', "]")))?;
        cursor.expect("]", "`$[`")?;
        Part::Arithmetic(inner)
    } else if following.is_some_and(|c| text::is_name_char(c) || "{@*#?-$!".contains(c)) && cursor.eat("$") {
        Part::Parameter(Box::new(cursor.nested(|cursor| parameter::parse(cursor, quoting))?))
    } else {
        return Ok(None);
    };
    Ok(Some(part))
}

/// Reads `((…))` or `(…)` after a `$`.
fn substitution(cursor: &mut Cursor) -> Parsed<Part> {
    let line = cursor.line;
    let arithmetic = if cursor.sees("((") { skip_arithmetic(cursor)? } else { None };
    Ok(match arithmetic {
        None => Part::Command { script: parenthesised(cursor)?, line },
        // Reading it a second time at every level would double the work with each.
        Some(_) if cursor.is_skimming => Part::Arithmetic(vec![]),
        Some(text) => {
            let mut inner = Cursor { depth: cursor.depth, ..Cursor::new(&text, line) };
            Part::Arithmetic(parts(&mut inner, Quoting::DefaultInDouble, &mut |_| false)?)
        }
    })
}

fn parenthesised(cursor: &mut Cursor) -> Parsed<String> {
    cursor.next();
    let start = cursor.at;
    lexer::tokens(cursor, true)?;
    let script = cursor.since(start);
    cursor.expect(")", "substitution")?;
    Ok(script)
}

fn backquoted(cursor: &mut Cursor, quoting: Quoting) -> Parsed<String> {
    let mut script = String::new();
    while !cursor.eat("`") {
        if ["\\`", "\\$", "\\\\"].iter().any(|escape| cursor.sees(escape))
            || quoting == Quoting::Double && cursor.sees("\\\"")
        {
            cursor.next();
        }
        script.push(cursor.next().ok_or_else(|| cursor.unfinished("backquote"))?);
    }
    Ok(script)
}

fn dollar_quoted(cursor: &mut Cursor) -> Parsed<Part> {
    let start = cursor.at;
    while cursor.peek().is_some_and(|c| c != '\'') {
        cursor.eat("\\");
        cursor.next();
    }
    let written = cursor.since(start);
    cursor.expect("'", "quotation")?;
    let unescaped = text::unescape(&written, Escapes::DollarQuote)
        .ok_or_else(|| Refusal::new(format!("`$'{written}'`"), cursor.line, "write the bytes as `\\xNN`"))?;
    Ok(Part::Quoted(unescaped.text.chars().take_while(|&c| c != '\0').collect()))
}
