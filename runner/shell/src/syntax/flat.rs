//! Simple commands, redirections and single tests, which `brush-parser` reads. Its grammar recurses and
//! backtracks without a bound, so it is given nothing that nests.

use brush_parser::ast::{self, Command, CommandPrefixOrSuffixItem};
use brush_parser::{ParseError, ParserOptions, SourceInfo, Token};

use super::tokens::{Tokens, misplaced};
use super::word::Parsed;

pub fn redirects(token: &Token) -> bool {
    matches!(token, Token::Operator(operator, _) if operator.contains(['<', '>']))
}

fn is_word(token: &Token) -> bool {
    matches!(token, Token::Word(..))
}

impl Tokens<'_> {
    pub fn simple_command(&mut self) -> Parsed<Command> {
        let start = self.rest;
        while let Some(token) = self.rest.first().filter(|token| is_word(token) || redirects(token)) {
            self.rest = &self.rest[1..];
            if token.to_str().ends_with('=') && self.eat_operator("(") {
                while self.next_word().is_some() || self.eat_operator("\n") {}
                self.expect_operator(")")?;
            }
        }
        self.parse_since(start, &[], &[])
    }

    /// Those that follow a compound command.
    pub fn redirections(&mut self) -> Parsed<Option<ast::RedirectList>> {
        let start = self.rest;
        loop {
            let numbered = matches!(self.rest, [Token::Word(word, _), ..] if word.parse::<u32>().is_ok());
            let [operator, after @ ..] = &self.rest[usize::from(numbered)..] else { break };
            if !redirects(operator) {
                break;
            }
            // A here-document has its tag, its body and its closing tag.
            let words = if matches!(operator.to_str(), "<<" | "<<-") { 3 } else { 1 };
            self.rest = after;
            (0..words).try_for_each(|_| self.word().map(drop))?;
        }
        if self.rest.len() == start.len() {
            return Ok(None);
        }
        let Command::Simple(ast::SimpleCommand { suffix: Some(suffix), .. }) =
            self.parse_since(start, &[":"], &[])?
        else {
            return Err(misplaced(&start[0]));
        };
        let redirect = |item| match item {
            CommandPrefixOrSuffixItem::IoRedirect(redirect) => Ok(redirect),
            _ => Err(misplaced(&start[0])),
        };
        Ok(Some(ast::RedirectList(suffix.0.into_iter().map(redirect).collect::<Parsed<_>>()?)))
    }

    /// One operand of `&&` or `||` within `[[ ]]`.
    pub fn single_test(&mut self) -> Parsed<ast::ExtendedTestExpr> {
        let start = self.rest;
        while !self.sees_word("]]")
            && (self.next_word().is_some() || self.eat_operator("<") || self.eat_operator(">"))
        {}
        if self.rest.len() == start.len() {
            return Err(self.unexpected());
        }
        match self.parse_since(start, &["[["], &["]]"])? {
            Command::ExtendedTest(test) => Ok(test.expr),
            _ => Err(misplaced(&start[0])),
        }
    }

    /// Parses the tokens passed since `start` as one command, between the words `before` and `after`.
    fn parse_since(&self, start: &[Token], before: &[&str], after: &[&str]) -> Parsed<Command> {
        let location = start[0].location();
        let word = |text: &&str| Token::Word((*text).into(), location.clone());
        // As a pipeline's second stage, where `time` and `!` start nothing.
        let mut tokens = vec![word(&":"), Token::Operator("|".into(), location.clone())];
        tokens.extend(before.iter().map(word));
        tokens.extend_from_slice(&start[..start.len() - self.rest.len()]);
        tokens.extend(after.iter().map(word));
        match brush_parser::parse_tokens(&tokens, &ParserOptions::default(), &SourceInfo::default()) {
            Ok(program) => {
                let mut items = program.complete_commands.into_iter().flat_map(|list| list.0);
                items.next().and_then(|mut item| item.0.first.seq.pop()).ok_or_else(|| misplaced(&start[0]))
            }
            Err(ParseError::ParsingNearToken(token)) => Err(misplaced(&token)),
            Err(_) => Err(self.unexpected()),
        }
    }
}
