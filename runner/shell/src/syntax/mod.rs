//! From text to syntax trees. `brush-parser` supplies the grammars of commands and arithmetic. Tokens
//! and words are read here, because its tokenizer changes meaning without an error: it drops blanks
//! inside `${…}`, reads `( (a) )` as arithmetic and splits `--in=<(a)` in two.

pub mod braces;
mod lexer;
mod parameter;
pub mod word;

use brush_parser::{ParseError, ParserOptions, SourceInfo, ast};

use crate::error::Refusal;
pub use parameter::{Anchor, Operator, Parameter, Subscript};

/// Parses a script whose first line has the number `line`.
pub fn parse(script: &str, line: usize) -> Result<ast::CompoundList, Refusal> {
    let mut cursor = Cursor::new(script, line);
    let tokens = lexer::tokens(&mut cursor, false)?;
    match brush_parser::parse_tokens(&tokens, &ParserOptions::default(), &SourceInfo::default()) {
        Ok(program) => {
            Ok(ast::CompoundList(program.complete_commands.into_iter().flat_map(|list| list.0).collect()))
        }
        Err(ParseError::ParsingNearToken(token)) => Err(Refusal::new(
            format!("the syntax near `{}`", token.to_str().trim_ascii()),
            token.location().start.line,
            "correct it, or write it more plainly",
        )),
        Err(_) => Err(cursor.unfinished("command")),
    }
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
}

impl Cursor {
    fn new(text: &str, line: usize) -> Self {
        Self { chars: text.chars().collect(), at: 0, line }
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
