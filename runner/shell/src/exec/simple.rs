//! A simple command: expand its words, redirect, then find what runs it.

use brush_parser::ast;

use super::{Expanded, Value};
use crate::builtins;
use crate::error::{Run, Unwind};
use crate::io::{Task, task};
use crate::state::Shell;
use crate::syntax::{self, Item, line_of};
use crate::text;

/// Builtins whose arguments are expanded like assignments.
pub const DECLARATIONS: [&str; 5] = ["declare", "typeset", "local", "export", "readonly"];

impl Shell {
    pub async fn run_simple(&mut self, command: &ast::SimpleCommand, last: bool) -> Run {
        let outer_substitutions = std::mem::take(&mut self.substitutions);
        self.substitution_status = None;
        let (mut argv, mut declared, mut assignments, mut redirects) = (vec![], vec![], vec![], vec![]);
        let declares = command.word_or_name.as_ref().is_some_and(|name| DECLARATIONS.contains(&&*name.value));
        for item in syntax::items(command) {
            if let (Item::Word(word, _) | Item::Assignment(_, word), true) = (&item, argv.is_empty()) {
                self.line = line_of(word).unwrap_or(self.line);
            }
            match item {
                Item::Redirect(redirect) => redirects.push(redirect),
                Item::Assignment(assignment, _) => assignments.push(assignment),
                Item::Word(_, Some(assignment)) if declares => {
                    declared.push(task(|| self.expand_assignment(assignment)).await?);
                }
                Item::Word(word, _) => argv.extend(self.expand_fields(&word.value).await?),
            }
        }
        let scoped = !argv.is_empty() && !assignments.is_empty();
        let mut for_command = vec![];
        if scoped {
            self.variables.push_scope(false);
        }
        for assignment in assignments {
            match task(|| self.expand_assignment(assignment)).await? {
                Expanded { name, appends, value: Value::One(None, value) } if scoped => {
                    let old = self.variables.scalar(&name).filter(|_| appends).unwrap_or_default().to_owned();
                    for_command.push((name.clone(), old.clone() + &value));
                    self.variables.set_for_command(&name, old + &value);
                }
                _ if scoped => return self.refuse("an array before a command", "assign it on its own line"),
                expanded => self.assign(expanded)?,
            }
        }
        if scoped {
            self.variables.pop_scope(); // redirections do not see these values
        }
        if self.options.xtrace && !argv.is_empty() {
            self.write(2, &text::to_bytes(&format!("+ {}\n", argv.join(" ")))).await?;
        }

        let mut saved = vec![];
        let applied = self.redirect_all(&redirects, &mut saved).await?;
        let mut substitutions = std::mem::replace(&mut self.substitutions, outer_substitutions);
        if scoped {
            self.variables.push_scope(false);
            for_command.into_iter().for_each(|(name, value)| self.variables.set_for_command(&name, value));
        }
        let ended = if !applied {
            Ok(1)
        } else if argv.is_empty() {
            Ok(self.substitution_status.unwrap_or(0))
        } else if argv == ["exec"] {
            saved.clear();
            substitutions.iter_mut().for_each(|(_, job)| *job = None);
            Ok(0)
        } else if declares {
            task(|| self.declare(&argv, declared)).await
        } else {
            let replaces_shell = argv[0] == "exec";
            let runs_script = matches!(&*argv[0], "eval" | "source" | "." | "command" | "builtin" | "trap")
                || self.functions.contains_key(&argv[0]);
            let last = last && !runs_script || replaces_shell;
            if last {
                saved.clear();
            }
            if replaces_shell {
                substitutions.iter_mut().for_each(|(_, job)| *job = None);
            }
            // Descriptors that this command opened are its own to give away.
            let own: Vec<_> = saved.iter().map(|s| s.0).chain(substitutions.iter().map(|s| s.0)).collect();
            let ended = self.dispatch(argv, true, if last { None } else { Some(own) }).await;
            if last {
                self.descriptors.clear();
            }
            ended
        };
        if scoped {
            self.variables.pop_scope();
        }
        self.restore(saved, substitutions, ended).await
    }

    /// `disposable` lists the descriptors that the shell will not need afterwards; `None` means all.
    pub fn dispatch(&mut self, argv: Vec<String>, functions: bool, disposable: Option<Vec<i32>>) -> Task<'_> {
        task(move || async move {
            self.enter()?;
            let ended = self.run_named(argv, functions, disposable).await;
            self.depth -= 1;
            ended
        })
    }

    async fn run_named(
        &mut self,
        mut argv: Vec<String>,
        functions: bool,
        disposable: Option<Vec<i32>>,
    ) -> Run {
        if let Some(function) = self.functions.get(&argv[0]).filter(|_| functions).cloned() {
            return task(|| self.call(&function, argv.split_off(1))).await;
        }
        if let Some(refusal) = builtins::unsupported(&argv, self.line) {
            return Err(refusal.into());
        }
        let replaces_shell = argv[0] == "exec";
        if replaces_shell {
            argv.remove(0);
            self.exit_trap = None;
        } else if let Some(status) = task(|| self.run_builtin(&argv)).await? {
            return Ok(status);
        }
        if argv.is_empty() {
            return self.refuse("`command exec`", "write `exec` alone");
        }
        let status = match task(|| self.run_stand_in(&argv)).await? {
            Some(status) => status,
            None => {
                let descriptors = self.descriptors.clone();
                self.descriptors
                    .retain(|number, _| disposable.as_ref().is_some_and(|own| !own.contains(number)));
                task(|| self.run_tool(argv, descriptors, disposable.is_none())).await?
            }
        };
        if replaces_shell { Err(Unwind::Exit(status)) } else { Ok(status) }
    }
}
