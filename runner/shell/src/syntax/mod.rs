//! From text to `brush-parser`'s syntax trees. Its grammar reads only [what cannot nest](flat). Tokens
//! and words are read here too, because its tokenizer changes meaning without an error: it drops blanks
//! inside `${…}`, reads `( (a) )` as arithmetic and splits `--in=<(a)` in two.

pub mod arithmetic;
mod braces;
mod condition;
mod flat;
mod grammar;
mod lexer;
mod parameter;
pub mod regex;
mod tokens;
pub mod word;

use brush_parser::ast;

use crate::error::Refusal;
pub use braces::Braces;
pub use parameter::{Anchor, Operator, Parameter, Subscript};

/// Parses a script whose first line has the number `line`.
pub fn parse(script: &str, line: usize) -> Result<ast::CompoundList, Refusal> {
    let mut cursor = Cursor::new(script, line);
    let tokens = lexer::tokens(&mut cursor, false)?;
    tokens::Tokens::new(&tokens, cursor.line).script()
}

pub fn line_of(word: &ast::Word) -> Option<usize> {
    word.loc.as_ref().map(|location| location.start.line)
}

/// The assignments, redirections and words of a simple command, in their order.
pub fn items(command: &ast::SimpleCommand) -> Vec<Item<'_>> {
    use ast::CommandPrefixOrSuffixItem as Raw;
    fn item(raw: &Raw, before_name: bool) -> Item<'_> {
        match raw {
            Raw::IoRedirect(redirect) => Item::Redirect(redirect),
            Raw::AssignmentWord(assignment, word) if before_name => Item::Assignment(assignment, word),
            Raw::AssignmentWord(assignment, word) => Item::Word(word, Some(assignment)),
            Raw::Word(word) => Item::Word(word, None),
            Raw::ProcessSubstitution(..) => unreachable!("the lexer keeps these inside words"),
        }
    }
    let prefix = command.prefix.iter().flat_map(|prefix| &prefix.0).map(|raw| item(raw, true));
    let suffix = command.suffix.iter().flat_map(|suffix| &suffix.0).map(|raw| item(raw, false));
    prefix.chain(command.word_or_name.iter().map(|word| Item::Word(word, None))).chain(suffix).collect()
}

pub enum Item<'a> {
    Assignment(&'a ast::Assignment, &'a ast::Word),
    Redirect(&'a ast::IoRedirect),
    /// A word, and its other reading if it looks like an assignment.
    Word(&'a ast::Word, Option<&'a ast::Assignment>),
}

struct Cursor {
    chars: Vec<char>,
    at: usize,
    line: usize,
    /// How many quotes and expansions are open.
    depth: usize,
    /// Only the end of what is being read matters, and not its parts.
    is_skimming: bool,
    /// How many characters were taken for arithmetic, and then read again as commands.
    reread: usize,
}

impl Cursor {
    fn new(text: &str, line: usize) -> Self {
        Self { chars: text.chars().collect(), at: 0, line, depth: 0, is_skimming: false, reread: 0 }
    }

    fn skimming<T>(&mut self, read: impl FnOnce(&mut Self) -> T) -> T {
        let outer = std::mem::replace(&mut self.is_skimming, true);
        let inner = read(self);
        self.is_skimming = outer;
        inner
    }

    /// Every recursion within a word goes through this.
    fn nested<T>(&mut self, read: impl FnOnce(&mut Self) -> Result<T, Refusal>) -> Result<T, Refusal> {
        self.depth = crate::limits::deeper(self.depth, self.line)?;
        let inner = read(self);
        self.depth -= 1;
        inner
    }

    fn peek(&self) -> Option<char> {
        self.chars.get(self.at).copied()
    }

    fn next(&mut self) -> Option<char> {
        let c = self.peek()?;
        self.at += 1;
        self.line += usize::from(c == '\n');
        Some(c)
    }

    fn sees(&self, text: &str) -> bool {
        text.chars().enumerate().all(|(i, c)| self.chars.get(self.at + i) == Some(&c))
    }

    fn eat(&mut self, text: &str) -> bool {
        self.sees(text) && text.chars().all(|_| self.next().is_some())
    }

    fn take_while(&mut self, wanted: impl Fn(char) -> bool) -> String {
        let start = self.at;
        while self.peek().is_some_and(&wanted) {
            self.next();
        }
        self.since(start)
    }

    fn since(&self, start: usize) -> String {
        self.chars[start..self.at].iter().collect()
    }

    fn expect(&mut self, text: &str, what: &str) -> Result<(), Refusal> {
        if self.eat(text) { Ok(()) } else { Err(self.unfinished(what)) }
    }

    fn unfinished(&self, what: &str) -> Refusal {
        Refusal::new(format!("an unfinished {what}"), self.line, "close it")
    }
}
