//! Reads a script without running it, to find what would be refused and which programs it names.

mod commands;

use std::collections::{HashMap, HashSet};

use brush_parser::ast::{self, CompoundCommand, ExtendedTestExpr, IoFileRedirectTarget, IoRedirect};
use serde::Serialize;

use crate::builtins::unsupported_test;
use crate::error::Refusal;
use crate::exec::unsupported_redirect;
use crate::expand::unsupported_parameter;
use crate::syntax::word::{self, Part, Quoting};
use crate::syntax::{self, line_of};
use crate::text;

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
    let mut checker = Checker::default();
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
}

impl Checker {
    fn refuse(&mut self, refusal: Option<Refusal>) {
        self.analysis.refusals.extend(refusal.filter(|new| !self.analysis.refusals.contains(new)));
    }

    fn script(&mut self, script: &str, line: usize) {
        let outer_line = std::mem::replace(&mut self.line, line);
        self.depth += 1;
        match syntax::parse(script, line) {
            Ok(_) if self.depth > 32 => {} // a variable that evaluates itself
            Ok(list) => self.list(&list),
            Err(refusal) => self.refuse(Some(refusal)),
        }
        self.depth -= 1;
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
        match command {
            CompoundCommand::BraceGroup(group) => self.list(&group.list),
            CompoundCommand::Subshell(subshell) => self.list(&subshell.list),
            CompoundCommand::Arithmetic(command) => {
                drop(self.text(&command.expr.value, Quoting::DefaultInDouble))
            }
            CompoundCommand::ArithmeticForClause(clause) => {
                for expression in
                    [&clause.initializer, &clause.condition, &clause.updater].into_iter().flatten()
                {
                    self.text(&expression.value, Quoting::DefaultInDouble);
                }
                self.list(&clause.body.list);
            }
            CompoundCommand::ForClause(clause) => {
                for word in clause.values.iter().flatten() {
                    let parts = self.word(word);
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
        redirects.iter().flat_map(|list| &list.0).for_each(|redirect| self.redirect(redirect));
    }

    fn test(&mut self, test: &ExtendedTestExpr) {
        let (operator, words) = match test {
            ExtendedTestExpr::And(a, b) | ExtendedTestExpr::Or(a, b) => {
                self.test(a);
                return self.test(b);
            }
            ExtendedTestExpr::Not(inner) | ExtendedTestExpr::Parenthesized(inner) => return self.test(inner),
            ExtendedTestExpr::UnaryTest(predicate, word) => (predicate.to_string(), vec![word]),
            ExtendedTestExpr::BinaryTest(predicate, left, right) => {
                (predicate.to_string(), vec![left, right])
            }
        };
        words.into_iter().for_each(|word| drop(self.word(word)));
        self.refuse(unsupported_test(&operator, self.line));
    }

    fn redirect(&mut self, redirect: &IoRedirect) {
        match redirect {
            IoRedirect::File(
                _,
                kind,
                IoFileRedirectTarget::Filename(word) | IoFileRedirectTarget::Duplicate(word),
            ) => {
                let target = word::literal(&self.word(word)).unwrap_or_default();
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
                Part::DoubleQuoted(inner) | Part::Arithmetic(inner) => self.parts(inner),
                Part::Command { script, line } | Part::Process { script, line, .. } => {
                    self.script(script, *line)
                }
                Part::Parameter(parameter) => {
                    self.refuse(unsupported_parameter(parameter, self.line));
                    parameter.words().into_iter().for_each(|word| self.parts(word));
                }
            }
        }
    }
}
