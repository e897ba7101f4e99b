//! Lists, pipelines, subshells, background jobs, `set -e` and traps.

use std::time::Instant;

use brush_parser::ast;

use crate::error::{Run, Unwind};
use crate::io::{self, Stream, Task, join_all, task};
use crate::limits::BACKGROUND_JOBS;
use crate::state::{BROKEN_PIPE, Shell};
use crate::syntax;

/// `$!` gives numbers from here on, above every real process id.
const FIRST_JOB_NUMBER: u32 = 1 << 23;

impl Shell {
    pub fn run_list<'a>(&'a mut self, list: &'a ast::CompoundList, last: bool) -> Task<'a> {
        task(move || async move {
            self.enter()?;
            let ended = self.run_items(&list.0, last).await;
            self.depth -= 1;
            ended
        })
    }

    async fn run_items(&mut self, items: &[ast::CompoundListItem], last: bool) -> Run {
        let mut status = 0;
        for (i, ast::CompoundListItem(chain, separator)) in items.iter().enumerate() {
            status = match separator {
                ast::SeparatorOperator::Async => self.start_background(chain)?,
                ast::SeparatorOperator::Sequence => {
                    self.run_chain(chain, last && i + 1 == items.len()).await?
                }
            };
            self.status = status;
        }
        Ok(status)
    }

    pub async fn run_text(&mut self, script: &str, line: usize, last: bool) -> Run {
        self.run_list(&syntax::parse(script, line)?, last).await
    }

    pub async fn run_condition(&mut self, list: &ast::CompoundList) -> Run<bool> {
        let outer = std::mem::replace(&mut self.in_condition, true);
        let status = self.run_list(list, false).await;
        self.in_condition = outer;
        Ok(status? == 0)
    }

    /// Runs a script as the whole life of this subshell.
    pub fn run_to_exit(mut self, script: String, line: usize) -> Task<'static> {
        task(move || async move {
            let ended = self.run_text(&script, line, true).await;
            task(|| self.exit(ended)).await
        })
    }

    /// Ends this subshell: runs its EXIT trap and closes its descriptors.
    pub async fn exit(mut self, ended: Run) -> Run {
        self.status = match ended {
            Ok(status) | Err(Unwind::Exit(status) | Unwind::Return(status)) => status,
            Err(Unwind::Break(_) | Unwind::Continue(_)) => 0,
            Err(fatal) => return Err(fatal),
        };
        let status = self.status;
        let Some(trap) = self.exit_trap.take() else { return Ok(status) };
        self.enter()?;
        (self.in_condition, self.status_before_trap) = (false, Some(status));
        match self.run_text(&trap, self.line, false).await {
            Err(Unwind::Exit(new)) if new != BROKEN_PIPE || status == 0 => Ok(new),
            Err(Unwind::Fatal(error)) => Err(error.into()),
            _ => Ok(status),
        }
    }

    pub fn start_job(&mut self, work: Task<'static>, is_awaited: bool) -> Run<io::Job> {
        if self.shared.scheduler.unfinished.get() > BACKGROUND_JOBS {
            let construct = format!("more than {BACKGROUND_JOBS} background jobs at once");
            return self.refuse(construct, "`wait` for some before starting more");
        }
        let job = self.shared.scheduler.start(work);
        let number = self.last_job.map_or(FIRST_JOB_NUMBER, |last| last + 1);
        self.last_job = Some(number);
        self.jobs.push((number, job.clone(), is_awaited));
        Ok(job)
    }

    #[inline(never)]
    fn start_background(&mut self, chain: &ast::AndOrList) -> Run {
        let (mut child, chain) = (self.subshell(), chain.clone());
        if !self.stdin_redirected {
            child.descriptors.insert(0, Stream::Null);
        }
        self.start_job(
            task(move || async move {
                let ended = child.run_chain(&chain, true).await;
                child.exit(ended).await
            }),
            true,
        )?;
        Ok(0)
    }

    async fn run_chain(&mut self, chain: &ast::AndOrList, last: bool) -> Run {
        let rest = chain.additional.iter().map(|link| match link {
            ast::AndOr::And(pipeline) => (Some(true), pipeline),
            ast::AndOr::Or(pipeline) => (Some(false), pipeline),
        });
        for (i, (needs_success, pipeline)) in [(None, &chain.first)].into_iter().chain(rest).enumerate() {
            if needs_success.is_some_and(|needed| needed != (self.status == 0)) {
                continue;
            }
            let is_final = i == chain.additional.len();
            let outer = self.in_condition;
            self.in_condition |= !is_final || pipeline.bang;
            let has_traps = self.exit_trap.is_some() || self.error_trap.is_some();
            let status = self
                .run_pipeline(
                    pipeline,
                    last && is_final && !has_traps && !pipeline.bang && pipeline.timed.is_none(),
                )
                .await;
            self.in_condition = outer;
            self.status = if pipeline.bang { i32::from(status? == 0) } else { status? };
        }
        Ok(self.status)
    }

    async fn run_pipeline(&mut self, pipeline: &ast::Pipeline, last: bool) -> Run {
        use ast::CompoundCommand::{Arithmetic, Subshell};
        let started = pipeline.timed.as_ref().map(|_| Instant::now());
        // Other compound commands have already answered for each command within them.
        let answers_for_itself = match pipeline.seq.as_slice() {
            [ast::Command::Compound(command, _)] => matches!(command, Subshell(_) | Arithmetic(_)),
            _ => true,
        };
        let had_error_trap = self.error_trap.is_some();
        let statuses = match pipeline.seq.as_slice() {
            [command] => vec![self.run_command(command, last).await?],
            stages => task(|| self.run_stages(stages, last)).await?,
        };
        self.shared.scheduler.check()?;
        if let Some(started) = started {
            let seconds = started.elapsed().as_secs_f64();
            let report = format!("\nreal\t{}m{:.3}s\n", seconds as u64 / 60, seconds % 60.0);
            self.write(2, report.as_bytes()).await?;
        }
        let deciding = statuses.iter().rfind(|&&status| status != 0 || !self.options.pipefail);
        let status = deciding.copied().unwrap_or(0);
        if answers_for_itself {
            self.variables.set_array("PIPESTATUS", statuses.iter().map(i32::to_string));
            task(|| self.after_command(status, had_error_trap)).await?;
        }
        Ok(status)
    }

    /// Applies the ERR trap and `set -e`.
    pub async fn after_command(&mut self, status: i32, had_error_trap: bool) -> Run<()> {
        if status == 0 || self.in_condition {
            return Ok(());
        }
        if let Some(trap) = self.error_trap.take_if(|_| had_error_trap) {
            self.status = status;
            let ended = self.run_text(&trap, self.line, false).await;
            self.error_trap.get_or_insert(trap);
            ended?;
        }
        if self.options.errexit { Err(Unwind::Exit(status)) } else { Ok(()) }
    }

    async fn run_stages(&mut self, stages: &[ast::Command], last: bool) -> Run<Vec<i32>> {
        let mut tasks: Vec<Task> = vec![];
        let mut upstream = None;
        for (i, stage) in stages.iter().enumerate() {
            let mut child = self.subshell();
            child.enter()?;
            if let Some(reader) = upstream.take() {
                child.descriptors.insert(0, reader);
                child.stdin_redirected = true;
            }
            if i + 1 < stages.len() {
                let (reader, writer) = io::pipe(&self.shared)?;
                child.descriptors.insert(1, writer);
                upstream = Some(reader);
            }
            tasks.push(task(move || async move {
                let ended = child.run_command(stage, true).await;
                child.exit(ended).await
            }));
        }
        if last {
            self.descriptors.clear();
        }
        join_all(tasks).await
    }
}
