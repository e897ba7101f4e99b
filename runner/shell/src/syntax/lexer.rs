//! Splits a script into the tokens that the grammar expects. Words keep their exact text.

use std::sync::Arc;

use brush_parser::{SourcePosition, Token, TokenLocation};

use super::{Cursor, word};
use crate::error::Refusal;

/// Longer operators come first.
const OPERATORS: [&str; 24] = [
    "<<<", "<<-", "&>>", ";;&", "<<", ">>", "<&", ">&", "<>", ">|", "&>", "&&", "||", "|&", ";;", ";&", "<",
    ">", "&", "|", ";", "(", ")", "\n",
];
const BEFORE_COMMANDS: [&str; 10] = ["if", "then", "elif", "else", "while", "until", "do", "{", "!", "time"];

struct Lexer<'a> {
    cursor: &'a mut Cursor,
    tokens: Vec<Token>,
    /// Where the bodies of this line's here-documents belong among the tokens.
    pending_bodies: Vec<usize>,
    /// The open parentheses and `case` commands.
    open: Vec<&'static str>,
    at_command: bool,
    in_test: bool,
}

/// With `in_parentheses`, stops before the `)` that closes a substitution.
pub fn tokens(cursor: &mut Cursor, in_parentheses: bool) -> Result<Vec<Token>, Refusal> {
    let mut lexer = Lexer {
        cursor,
        tokens: vec![],
        pending_bodies: vec![],
        open: vec![],
        at_command: true,
        in_test: false,
    };
    loop {
        while lexer.cursor.eat(" ") || lexer.cursor.eat("\t") || lexer.cursor.eat("\\\n") {}
        match lexer.cursor.peek() {
            None => break,
            Some(')') if in_parentheses && lexer.open.is_empty() => break,
            Some('#') => drop(lexer.cursor.take_while(|c| c != '\n')),
            Some(_) => lexer.token()?,
        }
    }
    if !lexer.pending_bodies.is_empty() {
        return Err(lexer.cursor.unfinished("here-document"));
    }
    Ok(lexer.tokens)
}

impl Lexer<'_> {
    fn token(&mut self) -> Result<(), Refusal> {
        let (start, line) = (self.cursor.at, self.cursor.line);
        if self.in_test && self.previous(1) == "=~" {
            let text = word::skip_regex(self.cursor)?;
            self.push(Token::Word, &text, start, line);
            return Ok(());
        }
        if !self.in_test && self.cursor.sees("((") && self.arithmetic()? {
            return Ok(());
        }
        let substitutes = self.cursor.sees("<(") || self.cursor.sees(">(");
        match OPERATORS.into_iter().find(|operator| !substitutes && self.cursor.eat(operator)) {
            Some(operator) => self.operator(operator, start, line),
            None => self.word(start, line),
        }
    }

    fn operator(&mut self, operator: &'static str, start: usize, line: usize) -> Result<(), Refusal> {
        self.push(Token::Operator, operator, start, line);
        self.at_command = !operator.contains(['<', '>']);
        match operator {
            "(" => self.open.push("("),
            ")" if self.open.last() == Some(&"(") => drop(self.open.pop()),
            "\n" => {
                for index in std::mem::take(&mut self.pending_bodies) {
                    self.here_document(index)?;
                }
            }
            _ => {}
        }
        Ok(())
    }

    fn word(&mut self, start: usize, line: usize) -> Result<(), Refusal> {
        let text = word::skip(self.cursor)?;
        let next = self.cursor.peek();
        if next == Some('(') && text.ends_with(['?', '*', '+', '@', '!']) && !(text == "!" && self.at_command)
        {
            return Err(Refusal::new(format!("the extended glob `{text}(…)`"), line, "use plain patterns"));
        }
        let braced = text.strip_prefix('{').and_then(|rest| rest.strip_suffix('}'));
        if matches!(next, Some('<' | '>')) && braced.is_some_and(crate::text::is_name) {
            return Err(Refusal::new(format!("the descriptor `{text}`"), line, "use a number from 3 to 9"));
        }
        if matches!(next, Some('<' | '>')) && text.len() > 3 && text.bytes().all(|c| c.is_ascii_digit()) {
            return Err(Refusal::new(format!("the descriptor {text}"), line, "put a blank after the number"));
        }
        match text.as_str() {
            "select" if self.at_command && self.cursor.sees(" ") && !self.in_test => {
                return Err(Refusal::new(
                    "`select`",
                    line,
                    "a job has no terminal; pass the choice as a param",
                ));
            }
            "case" if self.at_command => self.open.push("case"),
            "esac" if self.at_command && self.open.last() == Some(&"case") => drop(self.open.pop()),
            "[[" if self.at_command => self.in_test = true,
            "]]" => self.in_test = false,
            _ => {}
        }
        self.at_command = self.at_command && BEFORE_COMMANDS.contains(&text.as_str())
            || text == "{" && self.previous(2) == "function";
        let is_tag = matches!(self.previous(1), "<<" | "<<-");
        self.push(Token::Word, &text, start, line);
        if is_tag {
            self.pending_bodies.push(self.tokens.len());
            self.push(Token::Word, "", start, line);
            self.push(Token::Word, &text, start, line);
        }
        Ok(())
    }

    /// Reads `((…))` with each expression as one word, or reads nothing if these are subshells.
    fn arithmetic(&mut self) -> Result<bool, Refusal> {
        let (start, line) = (self.cursor.at, self.cursor.line);
        let Some(text) = word::skip_arithmetic(self.cursor)? else { return Ok(false) };
        self.push(Token::Operator, "((", start, line);
        for (i, expression) in text.split(';').enumerate() {
            if i > 0 {
                self.push(Token::Operator, ";", start, line);
            }
            self.push(Token::Word, expression, start, line);
        }
        self.push(Token::Operator, "))", start, line);
        Ok(true)
    }

    fn here_document(&mut self, index: usize) -> Result<(), Refusal> {
        let strips_tabs = self.tokens[index - 2].to_str() == "<<-";
        let written_tag = self.tokens[index - 1].to_str();
        let tag = brush_parser::unquote_str(written_tag);
        let joins_lines = tag == written_tag;
        let location = self.location(self.cursor.at, self.cursor.line);
        let mut body = String::new();
        loop {
            if self.cursor.peek().is_none() {
                let rewrite = "put the closing word alone at the start of a line";
                return Err(Refusal::new("an unfinished here-document", location.start.line - 1, rewrite));
            }
            self.cursor.take_while(|c| strips_tabs && c == '\t');
            let mut line = self.cursor.take_while(|c| c != '\n');
            while self.cursor.eat("\n")
                && joins_lines
                && line.chars().rev().take_while(|&c| c == '\\').count() % 2 == 1
            {
                line.pop();
                line += &self.cursor.take_while(|c| c != '\n');
            }
            if line == tag {
                self.tokens[index] = Token::Word(body, location);
                return Ok(());
            }
            body += &line;
            body.push('\n');
        }
    }

    fn previous(&self, distance: usize) -> &str {
        self.tokens.len().checked_sub(distance).map_or("", |index| self.tokens[index].to_str())
    }

    fn push(&mut self, kind: fn(String, TokenLocation) -> Token, text: &str, start: usize, line: usize) {
        self.tokens.push(kind(text.into(), self.location(start, line)));
    }

    fn location(&self, start: usize, line: usize) -> TokenLocation {
        let position = |index, line| Arc::new(SourcePosition { index, line, column: 0 });
        TokenLocation { start: position(start, line), end: position(self.cursor.at, self.cursor.line) }
    }
}
