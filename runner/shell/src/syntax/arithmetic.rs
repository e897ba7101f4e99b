//! Arithmetic expressions, after their expansions. A chain of operators is a list, so only nesting is deep.

use super::word::Parsed;
use crate::error::Refusal;
use crate::{limits, text};

pub enum Expression<'a> {
    Number(i64),
    Variable(Target<'a>),
    /// One of `+`, `-`, `!` and `~`.
    Unary(char, Box<Self>),
    /// Operators and their right sides, which apply from left to right.
    Chain(Box<Self>, Vec<(&'static str, Self)>),
    Choice(Box<[Self; 3]>),
    /// With the operator that comes before the `=`, if any.
    Assignment(Target<'a>, Option<&'static str>, Box<Self>),
    /// `++` or `--`.
    Step {
        target: Target<'a>,
        by: i64,
        gives_old: bool,
    },
}

/// A subscript stays text, since only the run knows whether it is a key or a number.
pub struct Target<'a> {
    pub name: &'a str,
    pub subscript: Option<&'a str>,
}

/// With how tightly each binds. Longer operators come first.
#[rustfmt::skip]
const BINARY: [(&str, u8); 19] = [
    ("||", 1), ("&&", 2), ("==", 6), ("!=", 6), ("<=", 7), (">=", 7), ("<<", 8), (">>", 8), ("**", 11),
    ("|", 3), ("^", 4), ("&", 5), ("<", 7), (">", 7), ("+", 9), ("-", 9), ("*", 10), ("/", 10), ("%", 10),
];
const ASSIGNING: [&str; 10] = ["*", "/", "%", "+", "-", "<<", ">>", "&", "^", "|"];

pub fn parse(source: &str, line: usize) -> Parsed<Expression<'_>> {
    let mut parser = Parser { source, rest: source.trim_ascii(), line, depth: 0 };
    let expression = parser.sequence()?;
    if parser.rest.is_empty() { Ok(expression) } else { Err(parser.malformed()) }
}

struct Parser<'a> {
    source: &'a str,
    /// Never starts with a blank.
    rest: &'a str,
    line: usize,
    depth: usize,
}

impl<'a> Parser<'a> {
    fn sequence(&mut self) -> Parsed<Expression<'a>> {
        let (first, mut links) = (self.assignment()?, vec![]);
        while self.eat(",") {
            links.push((",", self.assignment()?));
        }
        Ok(chain(first, links))
    }

    fn assignment(&mut self) -> Parsed<Expression<'a>> {
        match (self.choice()?, self.assigning()) {
            (Expression::Variable(target), Some(operator)) => {
                self.skip(operator.len() + 1);
                let value = self.nested(Self::assignment)?;
                Ok(Expression::Assignment(target, Some(operator).filter(|o| !o.is_empty()), value.into()))
            }
            (other, _) => Ok(other),
        }
    }

    /// If an assignment's sign comes next, what it has before its `=`.
    fn assigning(&self) -> Option<&'static str> {
        let is_next = |operator: &&str| {
            self.rest
                .strip_prefix(operator)
                .is_some_and(|rest| rest.starts_with('=') && !rest.starts_with("=="))
        };
        ASSIGNING.into_iter().chain([""]).find(is_next)
    }

    fn choice(&mut self) -> Parsed<Expression<'a>> {
        let test = self.binary(0)?;
        if !self.eat("?") {
            return Ok(test);
        }
        let then = self.nested(Self::sequence)?;
        self.expect(":")?;
        Ok(Expression::Choice([test, then, self.nested(Self::choice)?].into()))
    }

    /// Reads the operators that bind more tightly than `outer`.
    fn binary(&mut self, outer: u8) -> Parsed<Expression<'a>> {
        let (first, mut links) = (self.operand()?, vec![]);
        while let Some((operator, binding)) = BINARY.into_iter().find(|(sign, _)| self.rest.starts_with(sign))
            && binding > outer
            && self.assigning().is_none()
        {
            if self.step_before_name().is_some() {
                return Err(self.malformed());
            }
            self.skip(operator.len());
            // `**` alone groups from the right.
            let inner = binding - u8::from(operator == "**");
            links.push((operator, self.nested(|parser| parser.binary(inner))?));
        }
        Ok(chain(first, links))
    }

    fn operand(&mut self) -> Parsed<Expression<'a>> {
        if let Some(by) = self.step_before_name() {
            self.skip(2);
            let step = Expression::Step { target: self.target()?, by, gives_old: false };
            return if self.step().is_none() { Ok(step) } else { Err(self.malformed()) };
        }
        match self.rest.chars().next() {
            Some(sign @ ('+' | '-' | '!' | '~')) => {
                self.skip(1);
                Ok(Expression::Unary(sign, self.nested(Self::operand)?.into()))
            }
            Some('(') => {
                self.skip(1);
                let inner = self.nested(Self::sequence)?;
                self.expect(")")?;
                // In parentheses, a variable can no longer be assigned to.
                Ok(Expression::Chain(inner.into(), vec![]))
            }
            Some('0'..='9') => self.number(),
            _ => {
                let target = self.target()?;
                let Some(by) = self.step() else { return Ok(Expression::Variable(target)) };
                self.skip(2);
                Ok(Expression::Step { target, by, gives_old: true })
            }
        }
    }

    fn step(&self) -> Option<i64> {
        [("++", 1), ("--", -1)].into_iter().find(|(sign, _)| self.rest.starts_with(sign)).map(|(_, by)| by)
    }

    fn step_before_name(&self) -> Option<i64> {
        let starts_name = |c: char| c.is_ascii_alphabetic() || c == '_';
        self.step().filter(|_| self.rest[2..].trim_ascii_start().starts_with(starts_name))
    }

    fn number(&mut self) -> Parsed<Expression<'a>> {
        let written = self.leading(|c| text::is_name_char(c) || c == '#');
        let (radix, digits) = match (written.split_once('#'), written.as_bytes()) {
            (Some((radix, digits)), [b'1'..=b'9', ..]) => (radix.parse().unwrap_or(0), digits),
            (_, [b'0', b'x' | b'X', ..]) => (16, &written[2..]),
            (_, [b'0', ..]) => (8, written),
            _ => (10, written),
        };
        let number = (2..=36).contains(&radix).then(|| i64::from_str_radix(digits, radix).ok()).flatten();
        self.skip(written.len());
        number.map(Expression::Number).ok_or_else(|| self.malformed())
    }

    fn target(&mut self) -> Parsed<Target<'a>> {
        let name = self.leading(text::is_name_char);
        if !text::is_name(name) {
            return Err(self.malformed());
        }
        let Some(inside) = self.rest[name.len()..].strip_prefix('[') else {
            self.skip(name.len());
            return Ok(Target { name, subscript: None });
        };
        let mut depth = limits::deeper(self.depth, self.line)?;
        for (at, c) in inside.char_indices() {
            match c {
                '[' => depth = limits::deeper(depth, self.line)?,
                ']' if depth > self.depth + 1 => depth -= 1,
                ']' if at > 0 => {
                    self.skip(name.len() + at + 2);
                    return Ok(Target { name, subscript: Some(&inside[..at]) });
                }
                ']' => break,
                _ => {}
            }
        }
        Err(self.malformed())
    }

    fn nested<T>(&mut self, read: impl FnOnce(&mut Self) -> Parsed<T>) -> Parsed<T> {
        self.depth = limits::deeper(self.depth, self.line)?;
        let inner = read(self);
        self.depth -= 1;
        inner
    }

    fn leading(&self, wanted: impl Fn(char) -> bool) -> &'a str {
        &self.rest[..self.rest.find(|c| !wanted(c)).unwrap_or(self.rest.len())]
    }

    fn skip(&mut self, length: usize) {
        self.rest = self.rest[length..].trim_ascii_start();
    }

    fn eat(&mut self, sign: &str) -> bool {
        self.rest.starts_with(sign).then(|| self.skip(sign.len())).is_some()
    }

    fn expect(&mut self, sign: &str) -> Parsed<()> {
        if self.eat(sign) { Ok(()) } else { Err(self.malformed()) }
    }

    fn malformed(&self) -> Refusal {
        let construct = format!("the arithmetic `{}`", self.source);
        Refusal::new(construct, self.line, "use integers, and `10#` before leading zeros")
    }
}

fn chain<'a>(first: Expression<'a>, links: Vec<(&'static str, Expression<'a>)>) -> Expression<'a> {
    if links.is_empty() { first } else { Expression::Chain(first.into(), links) }
}
