//! Groups, loops, conditionals and functions.

use std::rc::Rc;

use brush_parser::ast::{self, CompoundCommand};

use crate::error::{Run, Unwind};
use crate::io::{Task, task};
use crate::limits::CALLS;
use crate::state::Shell;
use crate::syntax::line_of;

impl Shell {
    pub fn run_command<'a>(&'a mut self, command: &'a ast::Command, last: bool) -> Task<'a> {
        match command {
            ast::Command::Simple(simple) => task(|| self.run_simple(simple, last)),
            ast::Command::Compound(compound, redirects) => self.run_redirected(compound, redirects, last),
            ast::Command::ExtendedTest(test) => task(move || async move {
                self.line = test.loc.start.line;
                Ok(i32::from(!self.extended_test(&test.expr).await?))
            }),
            ast::Command::Function(function) => {
                self.functions.insert(function.fname.value.clone(), Rc::new(function.body.clone()));
                Box::pin(async { Ok(0) })
            }
        }
    }

    pub async fn call(&mut self, function: &ast::FunctionBody, arguments: Vec<String>) -> Run {
        self.descend()?;
        let arguments = std::mem::replace(&mut self.arguments, arguments);
        let loop_depth = std::mem::take(&mut self.loop_depth);
        let hidden_trap = self.error_trap.take_if(|_| !self.options.errtrace);
        self.variables.push_scope(true);
        let ended = self.run_redirected(&function.0, &function.1, false).await;
        self.variables.pop_scope();
        self.error_trap = self.error_trap.take().or(hidden_trap);
        (self.arguments, self.loop_depth) = (arguments, loop_depth);
        self.call_depth -= 1;
        match ended {
            Err(Unwind::Return(status)) => Ok(status),
            ended => ended,
        }
    }

    pub fn descend(&mut self) -> Run<()> {
        self.call_depth += 1;
        if self.call_depth > CALLS {
            return self.refuse(format!("calls nested more than {CALLS} deep"), "use a loop");
        }
        Ok(())
    }

    fn run_redirected<'a>(
        &'a mut self,
        command: &'a CompoundCommand,
        redirects: &'a Option<ast::RedirectList>,
        last: bool,
    ) -> Task<'a> {
        task(move || async move {
            let outer_substitutions = std::mem::take(&mut self.substitutions);
            let stdin_redirected = self.stdin_redirected;
            let mut saved = vec![];
            let redirects = redirects.iter().flat_map(|list| &list.0).collect::<Vec<_>>();
            let applied = self.redirect_all(&redirects, &mut saved).await?;
            self.stdin_redirected |= saved.iter().any(|(number, _)| *number == 0);
            // A trap that is set inside this command runs after it, with the outer descriptors.
            let last = last && (saved.is_empty() || matches!(command, CompoundCommand::Subshell(_)));
            if last {
                saved.clear();
            }
            let substitutions = std::mem::replace(&mut self.substitutions, outer_substitutions);
            let ended = if applied { self.run_compound(command, last).await } else { Ok(1) };
            self.stdin_redirected = stdin_redirected;
            let status = self.restore(saved, substitutions, ended).await?;
            if !applied && !matches!(command, CompoundCommand::Subshell(_)) {
                self.after_command(status, true).await?;
            }
            Ok(status)
        })
    }

    async fn run_compound(&mut self, command: &CompoundCommand, last: bool) -> Run {
        match command {
            CompoundCommand::BraceGroup(group) => self.run_list(&group.list, last).await,
            CompoundCommand::Subshell(subshell) => task(|| self.run_subshell(&subshell.list, last)).await,
            CompoundCommand::Arithmetic(command) => {
                self.line = command.loc.start.line;
                Ok(i32::from(self.arithmetic_text(&command.expr.value).await? == 0))
            }
            CompoundCommand::IfClause(clause) => {
                let others =
                    clause.elses.iter().flatten().map(|other| (other.condition.as_ref(), &other.body));
                for (condition, body) in [(Some(&clause.condition), &clause.then)].into_iter().chain(others) {
                    let holds = match condition {
                        Some(condition) => self.run_condition(condition).await?,
                        None => true,
                    };
                    if holds {
                        return self.run_list(body, last).await;
                    }
                }
                Ok(0)
            }
            CompoundCommand::CaseClause(clause) => task(|| self.run_case(clause)).await,
            _ => {
                self.loop_depth += 1;
                let ended = task(|| self.run_loop(command)).await;
                self.loop_depth -= 1;
                ended
            }
        }
    }

    async fn run_subshell(&mut self, list: &ast::CompoundList, last: bool) -> Run {
        let mut child = self.subshell();
        if last {
            self.descriptors.clear();
        }
        let ended = child.run_list(list, true).await;
        task(|| child.exit(ended)).await
    }

    async fn run_loop(&mut self, command: &CompoundCommand) -> Run {
        let mut values = vec![].into_iter();
        if let CompoundCommand::ForClause(clause) = command {
            self.line = clause.loc.start.line;
            let mut fields = if clause.values.is_none() { self.arguments.clone() } else { vec![] };
            for word in clause.values.iter().flatten() {
                fields.extend(self.expand_fields(&word.value).await?);
            }
            values = fields.into_iter();
        }
        let mut status = 0;
        for turn in 0u64.. {
            if turn % 256 == 255 {
                self.shared.scheduler.pause(0).await;
            }
            status = match self.run_turn(command, turn == 0, values.next()).await {
                Ok(Some(status)) => status,
                Ok(None) => break,
                Err(Unwind::Continue(1)) => 0,
                Err(Unwind::Break(1)) => return Ok(0),
                Err(Unwind::Continue(levels)) => return Err(Unwind::Continue(levels - 1)),
                Err(Unwind::Break(levels)) => return Err(Unwind::Break(levels - 1)),
                Err(other) => return Err(other),
            };
        }
        Ok(status)
    }

    /// Gives `None` when the loop is over.
    async fn run_turn(
        &mut self,
        command: &CompoundCommand,
        first: bool,
        value: Option<String>,
    ) -> Run<Option<i32>> {
        let (goes_on, body) = match command {
            CompoundCommand::WhileClause(clause) => (self.run_condition(&clause.0).await?, &clause.1),
            CompoundCommand::UntilClause(clause) => (!self.run_condition(&clause.0).await?, &clause.1),
            CompoundCommand::ForClause(clause) => {
                let Some(value) = value else { return Ok(None) };
                self.store(&clause.variable_name, None, value, false)?;
                (true, &clause.body)
            }
            CompoundCommand::ArithmeticForClause(clause) => {
                if let Some(step) = if first { &clause.initializer } else { &clause.updater } {
                    self.arithmetic_text(&step.value).await?;
                }
                match clause.condition.as_ref().filter(|test| !test.value.trim_ascii().is_empty()) {
                    Some(test) => (self.arithmetic_text(&test.value).await? != 0, &clause.body),
                    None => (true, &clause.body),
                }
            }
            _ => unreachable!("only loops have turns"),
        };
        if goes_on { self.run_list(&body.list, false).await.map(Some) } else { Ok(None) }
    }

    async fn run_case(&mut self, clause: &ast::CaseClauseCommand) -> Run {
        self.line = line_of(&clause.value).unwrap_or(self.line);
        let value = self.expand_string(&clause.value.value).await?;
        let (mut status, mut falls_through) = (0, false);
        for case in &clause.cases {
            let mut chosen = falls_through;
            for pattern in &case.patterns {
                if !chosen {
                    let pattern = self.expand_pattern(&pattern.value).await?;
                    chosen = self.matches(&pattern, &value)?;
                }
            }
            if !chosen {
                continue;
            }
            status = match &case.cmd {
                Some(list) => self.run_list(list, false).await?,
                None => 0,
            };
            falls_through = match case.post_action {
                ast::CaseItemPostAction::ExitCase => break,
                ast::CaseItemPostAction::UnconditionallyExecuteNextCaseItem => true,
                ast::CaseItemPostAction::ContinueEvaluatingCases => false,
            };
        }
        Ok(status)
    }
}
