//! Builtins that steer the run.

use super::{Flags, is_builtin};
use crate::error::{Run, Unwind};
use crate::exec::is_shell;
use crate::files::Kind;
use crate::io::Scheduler;
use crate::state::Shell;

impl Shell {
    pub(super) fn leave(&self, name: &str, arguments: &[String]) -> Run {
        let number = match arguments {
            [] => None,
            [number] if number.parse::<i64>().is_ok() => number.parse::<i64>().ok(),
            _ => return self.refuse(format!("`{name} {}`", arguments.join(" ")), "give it one number"),
        };
        let status = number.map_or(self.status, |number| (number & 255) as i32);
        let levels = (number.unwrap_or(1).max(0) as usize).min(self.loop_depth);
        Err(match name {
            "exit" => Unwind::Exit(if number.is_none() {
                self.status_before_trap.unwrap_or(status)
            } else {
                status
            }),
            "return" if self.call_depth > 0 => Unwind::Return(status),
            "break" if levels > 0 => Unwind::Break(levels),
            "continue" if levels > 0 => Unwind::Continue(levels),
            _ => {
                return self
                    .refuse(format!("`{name}` with nothing to leave"), "use `exit` to leave a subshell");
            }
        })
    }

    /// Traps on signals are accepted and never run: an enclave is sent no signals.
    pub(super) fn trap(&mut self, argv: &[String]) -> Run {
        let (action, conditions) = match Flags::of(argv, self.line)?.operands {
            [action, conditions @ ..] if !conditions.is_empty() => {
                (Some(action).filter(|a| *a != "-"), conditions)
            }
            conditions => (None, conditions),
        };
        for condition in conditions {
            match condition.to_uppercase().as_str() {
                "EXIT" | "0" => self.exit_trap = action.cloned(),
                "ERR" => self.error_trap = action.cloned(),
                _ => {}
            }
        }
        Ok(0)
    }

    pub(super) async fn wait(&mut self, numbers: &[String]) -> Run {
        if numbers.is_empty() {
            for (_, job, _) in self.jobs.extract_if(.., |(.., is_awaited)| *is_awaited) {
                Scheduler::wait(&job).await;
            }
        }
        let mut status = 0;
        for number in numbers {
            status = match self.jobs.iter().find(|(known, ..)| known.to_string() == *number) {
                Some((_, job, _)) => Scheduler::wait(job).await,
                None => {
                    return self
                        .refuse(format!("`wait {number}`"), "wait for a value of `$!`, or for all jobs");
                }
            };
        }
        Ok(status)
    }

    pub(super) async fn eval(&mut self, arguments: &[String]) -> Run {
        let arguments = arguments.strip_prefix(&["--".to_owned()]).unwrap_or(arguments);
        self.run_text(&arguments.join(" "), self.line, false).await
    }

    pub(super) async fn source(&mut self, arguments: &[String]) -> Run {
        let Some((name, arguments)) = arguments.split_first() else { return Ok(2) };
        let mut file = name.clone();
        for folder in
            self.variables.scalar("PATH").unwrap_or_default().split(':').filter(|_| !name.contains('/'))
        {
            if self.metadata(&format!("{folder}/{name}"))?.is_some_and(|found| found.kind == Kind::File) {
                file = format!("{folder}/{name}");
                break;
            }
        }
        let Some(script) = self.read_script(&file).await? else {
            return self.refuse(format!("`source {name}`, which was not found"), "make the file an input");
        };
        self.descend()?;
        let outer_arguments =
            (!arguments.is_empty()).then(|| std::mem::replace(&mut self.arguments, arguments.to_vec()));
        let outer_file = self.variables.scalar("BASH_SOURCE").map(String::from);
        self.variables.set("BASH_SOURCE", file);
        let ended = self.run_text(&script, 1, false).await;
        match outer_file {
            Some(outer) => drop(self.variables.set("BASH_SOURCE", outer)),
            None => self.variables.unset("BASH_SOURCE"),
        }
        if let Some(outer) = outer_arguments {
            self.arguments = outer;
        }
        self.call_depth -= 1;
        if let Err(Unwind::Return(status)) = ended { Ok(status) } else { ended }
    }

    /// `command`, `builtin`, `type` and `hash`.
    pub(super) async fn command(&mut self, argv: &[String]) -> Run {
        let flags = Flags::of(argv, self.line)?;
        if flags.operands.is_empty() {
            return Ok(0);
        }
        if matches!(&*argv[0], "command" | "builtin") && !flags.has('v') {
            return self.dispatch(flags.operands.to_vec(), false, Some(vec![])).await;
        }
        let mut missing = 0;
        for name in flags.operands {
            let is_function = self.functions.contains_key(name);
            let internal = (is_function || is_builtin(name)) && !flags.has('P');
            let path = match self.find_program(name)? {
                None if is_shell(name) => Some(format!("/bin/{name}")),
                found => found.map(|(path, _)| path),
            };
            let answer = match (&*argv[0], path) {
                (_, None) if !internal => {
                    missing += 1;
                    continue;
                }
                ("command", _) if internal => name.clone(),
                ("hash", _) => continue,
                _ if internal && flags.has('p') => continue,
                _ if internal => {
                    format!("{name} is a {}", if is_function { "function" } else { "shell builtin" })
                }
                ("type", Some(path)) if !flags.has('p') && !flags.has('P') => format!("{name} is {path}"),
                (_, path) => path.unwrap_or_default(),
            };
            self.print(&(answer + "\n")).await?;
        }
        Ok(i32::from(if argv[0] == "command" { missing == flags.operands.len() } else { missing > 0 }))
    }
}
