//! Reads a script without running it, to find what would be refused and which programs it names.

mod commands;
mod readings;

use std::collections::{HashMap, HashSet};

use brush_parser::ast::{self, CompoundCommand, ExtendedTestExpr, IoFileRedirectTarget, IoRedirect};
use serde::Serialize;

use crate::builtins::unsupported_test;
use crate::error::Refusal;
use crate::exec::unsupported_redirect;
use crate::expand::unsupported_parameter;
use crate::syntax::word::{self, Part, Quoting};
use crate::syntax::{self, Braces, arithmetic, line_of, regex};
use crate::{limits, text};

/// Following variables and `eval` may bring this many times the script's own text, and `MIN_ALLOWANCE` more.
const GROWTH: usize = 64;
const MIN_ALLOWANCE: usize = 256 << 10;

#[derive(Clone, Debug, Default, Serialize)]
pub struct Analysis {
    pub refusals: Vec<Refusal>,
    /// The programs that the script names, as it writes them.
    pub commands: Vec<String>,
    /// Programs that it only asks about, as with `command -v`. These need not exist.
    pub probed: Vec<String>,
    /// Files that it reads as shell code, with `source` or as the argument of `bash`.
    pub scripts: Vec<String>,
}

pub fn check(script: &str) -> Analysis {
    let allowance = GROWTH * script.len() + MIN_ALLOWANCE;
    let mut checker = Checker { bytes_to_copy: allowance, code_to_read: allowance, ..Checker::default() };
    checker.script(&text::from_bytes(script.as_bytes()), 1);
    let Checker { mut analysis, functions, .. } = checker;
    analysis.commands.retain(|command| !functions.contains(command));
    analysis
}

#[derive(Default)]
struct Checker {
    analysis: Analysis,
    functions: HashSet<String>,
    /// The values that each variable has been seen to get.
    values: HashMap<String, Vec<String>>,
    line: usize,
    depth: usize,
    /// The texts of the `eval`s and shells that are being read.
    open_code: Vec<String>,
    bytes_to_copy: usize,
    code_to_read: usize,
    /// After that, nothing nested is read any more.
    has_met_limit: bool,
}

impl Checker {
    fn refuse(&mut self, refusal: Option<Refusal>) {
        let Some(refusal) = refusal else { return };
        let repeats_limit = refusal.is_over_limit && std::mem::replace(&mut self.has_met_limit, true);
        if !repeats_limit && !self.analysis.refusals.contains(&refusal) {
            self.analysis.refusals.push(refusal);
        }
    }

    /// Every recursion that the parsers have not already bounded goes through this.
    fn nested(&mut self, read: impl FnOnce(&mut Self)) {
        match limits::deeper(self.depth, self.line) {
            _ if self.has_met_limit => {}
            Ok(depth) => {
                self.depth = depth;
                read(self);
                self.depth -= 1;
            }
            Err(refusal) => self.refuse(Some(refusal)),
        }
    }

    fn script(&mut self, script: &str, line: usize) {
        let outer_line = std::mem::replace(&mut self.line, line);
        match syntax::parse(script, line) {
            Ok(list) => self.list(&list),
            Err(refusal) => self.refuse(Some(refusal)),
        }
        self.line = outer_line;
    }

    fn list(&mut self, list: &ast::CompoundList) {
        for ast::CompoundListItem(chain, _) in &list.0 {
            let rest = chain.additional.iter().map(|(ast::AndOr::And(next) | ast::AndOr::Or(next))| next);
            for command in [&chain.first].into_iter().chain(rest).flat_map(|pipeline| &pipeline.seq) {
                match command {
                    ast::Command::Simple(simple) => self.simple(simple),
                    ast::Command::Compound(compound, redirects) => self.compound(compound, redirects),
                    ast::Command::ExtendedTest(test) => self.test(&test.expr),
                    ast::Command::Function(function) => {
                        self.functions.insert(function.fname.value.clone());
                        self.compound(&function.body.0, &function.body.1);
                    }
                }
            }
        }
    }

    fn compound(&mut self, command: &CompoundCommand, redirects: &Option<ast::RedirectList>) {
        self.nested(|checker| checker.inside(command));
        redirects.iter().flat_map(|list| &list.0).for_each(|redirect| self.redirect(redirect));
    }

    fn inside(&mut self, command: &CompoundCommand) {
        match command {
            CompoundCommand::BraceGroup(group) => self.list(&group.list),
            CompoundCommand::Subshell(subshell) => self.list(&subshell.list),
            CompoundCommand::Arithmetic(command) => self.expression(&command.expr.value),
            CompoundCommand::ArithmeticForClause(clause) => {
                for expression in
                    [&clause.initializer, &clause.condition, &clause.updater].into_iter().flatten()
                {
                    self.expression(&expression.value);
                }
                self.list(&clause.body.list);
            }
            CompoundCommand::ForClause(clause) => {
                for word in clause.values.iter().flatten() {
                    let parts = self.fields(word);
                    self.remember(&clause.variable_name, &parts);
                }
                self.list(&clause.body.list);
            }
            CompoundCommand::CaseClause(clause) => {
                self.word(&clause.value);
                for case in &clause.cases {
                    case.patterns.iter().for_each(|pattern| drop(self.word(pattern)));
                    case.cmd.iter().for_each(|list| self.list(list));
                }
            }
            CompoundCommand::IfClause(clause) => {
                let others = clause
                    .elses
                    .iter()
                    .flatten()
                    .flat_map(|other| other.condition.iter().chain([&other.body]));
                [&clause.condition, &clause.then].into_iter().chain(others).for_each(|list| self.list(list));
            }
            CompoundCommand::WhileClause(clause) | CompoundCommand::UntilClause(clause) => {
                self.list(&clause.0);
                self.list(&clause.1.list);
            }
        }
    }

    fn test(&mut self, test: &ExtendedTestExpr) {
        let mut unread = vec![test];
        while let Some(test) = unread.pop() {
            match test {
                ExtendedTestExpr::And(a, b) | ExtendedTestExpr::Or(a, b) => unread.extend([&**b, &**a]),
                ExtendedTestExpr::Not(inner) | ExtendedTestExpr::Parenthesized(inner) => unread.push(inner),
                ExtendedTestExpr::UnaryTest(predicate, word) => {
                    self.word(word);
                    self.refuse(unsupported_test(&predicate.to_string(), self.line));
                }
                ExtendedTestExpr::BinaryTest(predicate, left, right) => {
                    self.word(left);
                    let right = self.word(right);
                    self.refuse(unsupported_test(&predicate.to_string(), self.line));
                    if matches!(predicate, ast::BinaryPredicate::StringMatchesRegex) {
                        self.refuse(regex::measure(&outline(&right), self.line).err());
                    }
                }
            }
        }
    }

    fn expression(&mut self, written: &str) {
        let parts = self.text(written, Quoting::DefaultInDouble);
        self.measure_arithmetic(&parts);
    }

    /// Only the run can tell whether it is well formed.
    fn measure_arithmetic(&mut self, parts: &[Part]) {
        let refusal = arithmetic::parse(&outline(parts), self.line).err();
        self.refuse(refusal.filter(|refusal| refusal.is_over_limit));
    }

    fn redirect(&mut self, redirect: &IoRedirect) {
        match redirect {
            IoRedirect::File(
                _,
                kind,
                IoFileRedirectTarget::Filename(word) | IoFileRedirectTarget::Duplicate(word),
            ) => {
                let target = word::literal(&self.fields(word)).unwrap_or_default();
                self.refuse(unsupported_redirect(kind, &target, self.line));
            }
            IoRedirect::HereDocument(_, here) if here.requires_expansion => {
                self.line = line_of(&here.doc).unwrap_or(self.line);
                self.text(&here.doc.value, Quoting::HereDocument);
            }
            IoRedirect::HereString(_, word) | IoRedirect::OutputAndError(word, _) => drop(self.word(word)),
            _ => {}
        }
    }

    /// A word in which braces expand.
    fn fields(&mut self, word: &ast::Word) -> Vec<Part> {
        let parts = self.word(word);
        self.refuse(Braces::parse(&word.value, self.line).err());
        parts
    }

    fn word(&mut self, word: &ast::Word) -> Vec<Part> {
        self.line = line_of(word).unwrap_or(self.line);
        self.text(&word.value, Quoting::None)
    }

    fn text(&mut self, written: &str, quoting: Quoting) -> Vec<Part> {
        let parts = word::parse(written, self.line, quoting).unwrap_or_else(|refusal| {
            self.refuse(Some(refusal));
            vec![]
        });
        self.parts(&parts);
        parts
    }

    fn parts(&mut self, parts: &[Part]) {
        for part in parts {
            match part {
                Part::Bare(_) | Part::Quoted(_) => {}
                Part::DoubleQuoted(inner) => self.nested(|checker| checker.parts(inner)),
                Part::Arithmetic(inner) => {
                    self.nested(|checker| checker.parts(inner));
                    self.measure_arithmetic(inner);
                }
                Part::Command { script, line } | Part::Process { script, line, .. } => {
                    self.nested(|checker| checker.script(script, *line))
                }
                Part::Parameter(parameter) => {
                    self.refuse(unsupported_parameter(parameter, self.line));
                    parameter.words().into_iter().for_each(|word| self.nested(|checker| checker.parts(word)));
                }
            }
        }
    }
}

/// A word's bare text, with a digit in place of all that is quoted or expanded.
fn outline(parts: &[Part]) -> String {
    parts.iter().map(|part| if let Part::Bare(text) = part { text } else { "1" }).collect()
}
