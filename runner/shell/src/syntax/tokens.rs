//! A place among a script's tokens.

use brush_parser::{Token, TokenLocation, ast};

use super::word::Parsed;
use crate::error::Refusal;
use crate::limits;

pub struct Tokens<'a> {
    pub rest: &'a [Token],
    last_line: usize,
    depth: usize,
}

impl<'a> Tokens<'a> {
    pub fn new(rest: &'a [Token], last_line: usize) -> Self {
        Self { rest, last_line, depth: 0 }
    }

    /// Every recursion of the grammar goes through this.
    pub fn nested<T>(&mut self, read: impl FnOnce(&mut Self) -> Parsed<T>) -> Parsed<T> {
        self.depth = limits::deeper(self.depth, self.location()?.start.line)?;
        let inner = read(self);
        self.depth -= 1;
        inner
    }

    pub fn location(&self) -> Parsed<TokenLocation> {
        self.rest.first().map(|token| token.location().clone()).ok_or_else(|| self.unexpected())
    }

    pub fn sees_word(&self, text: &str) -> bool {
        matches!(self.rest, [Token::Word(word, _), ..] if word == text)
    }

    pub fn sees_operator(&self, text: &str) -> bool {
        matches!(self.rest, [Token::Operator(operator, _), ..] if operator == text)
    }

    pub fn eat_word(&mut self, text: &str) -> bool {
        self.sees_word(text) && self.rest.split_off_first().is_some()
    }

    pub fn eat_operator(&mut self, text: &str) -> bool {
        self.sees_operator(text) && self.rest.split_off_first().is_some()
    }

    pub fn expect_word(&mut self, text: &str) -> Parsed<()> {
        if self.eat_word(text) { Ok(()) } else { Err(self.unexpected()) }
    }

    pub fn expect_operator(&mut self, text: &str) -> Parsed<()> {
        if self.eat_operator(text) { Ok(()) } else { Err(self.unexpected()) }
    }

    pub fn skip_newlines(&mut self) {
        while self.eat_operator("\n") {}
    }

    pub fn next_word(&mut self) -> Option<ast::Word> {
        let [word @ Token::Word(..), rest @ ..] = self.rest else { return None };
        self.rest = rest;
        Some(word.into())
    }

    pub fn word(&mut self) -> Parsed<ast::Word> {
        self.next_word().ok_or_else(|| self.unexpected())
    }

    pub fn unexpected(&self) -> Refusal {
        self.rest
            .first()
            .map_or_else(|| Refusal::new("an unfinished command", self.last_line, "close it"), misplaced)
    }
}

pub fn misplaced(token: &Token) -> Refusal {
    let construct = format!("the syntax near `{}`", token.to_str().trim_ascii());
    Refusal::new(construct, token.location().start.line, "correct it, or write it more plainly")
}
