//! From words to fields: substitutions, splitting and quote removal.

mod arithmetic;
mod glob;
mod locale;
mod parameter;
mod pattern;

use std::ops::Range;

pub use parameter::unsupported_parameter;

use crate::error::Run;
use crate::files::OpenMode;
use crate::io::{self, Scheduler, Stream, Task, task};
use crate::state::Shell;
use crate::syntax::Braces;
use crate::syntax::word::{self, Part, Quoting};
use crate::text;

/// Process substitutions are numbered downwards from 63, as in bash.
pub const SUBSTITUTION_DESCRIPTORS: Range<i32> = 10..64;

/// One character of an expanded word, with where it came from, or a mark between characters.
#[derive(Clone, Copy, PartialEq, Debug)]
pub enum Unit {
    /// Written without quotes: it can be part of a pattern.
    Bare(char),
    /// From an expansion without quotes: it can also split fields.
    Expanded(char),
    Quoted(char),
    /// Quotes stood here, so the field exists even if it is empty.
    Quotes,
    /// Between the elements of `$@` or an array.
    Boundary,
}

impl Unit {
    pub fn char(self) -> Option<char> {
        match self {
            Self::Bare(c) | Self::Expanded(c) | Self::Quoted(c) => Some(c),
            Self::Boundary => Some(' '),
            Self::Quotes => None,
        }
    }

    /// The character, if it keeps a special meaning in patterns.
    pub fn active(self) -> Option<char> {
        if let Self::Bare(c) | Self::Expanded(c) = self { Some(c) } else { None }
    }
}

pub fn join(units: &[Unit]) -> String {
    units.iter().filter_map(|unit| unit.char()).collect()
}

/// Splits at the `separators` among expanded characters. The last of `limit` fields takes the rest.
pub fn split<'a>(units: &'a [Unit], separators: &str, limit: usize) -> Vec<&'a [Unit]> {
    let separates = |unit: &Unit| match unit {
        Unit::Expanded(c) => separators.contains(*c),
        other => *other == Unit::Boundary,
    };
    let is_blank = |unit: &Unit| separates(unit) && unit.char().is_some_and(|c| " \t\n".contains(c));
    let skip_blanks = |units: &'a [Unit]| &units[units.iter().take_while(|unit| is_blank(unit)).count()..];
    let (mut rest, mut fields) = (skip_blanks(units), vec![]);
    while !rest.is_empty() {
        let (field, after) = rest.split_at(rest.iter().position(separates).unwrap_or(rest.len()));
        let after = match skip_blanks(after) {
            [separator, more @ ..] if separates(separator) => skip_blanks(more),
            after => after,
        };
        if fields.len() + 1 == limit && !after.is_empty() {
            fields.push(&rest[..rest.len() - rest.iter().rev().take_while(|unit| is_blank(unit)).count()]);
            break;
        }
        fields.push(field);
        rest = after;
    }
    fields
}

impl Shell {
    pub fn separators(&self) -> &str {
        self.variables.scalar("IFS").unwrap_or(" \t\n")
    }

    /// Every expansion, as for a command's arguments.
    pub fn expand_fields<'a>(&'a mut self, written: &'a str) -> Task<'a, Vec<String>> {
        task(move || async move {
            let words = Braces::parse(written, self.line)?.expand();
            if words != [written] {
                self.require_bash("brace expansion")?;
            }
            let mut fields = vec![];
            for word in words {
                let looks_assigned = word.split_once('=').is_some_and(|(name, _)| text::is_name(name));
                let tildes =
                    if looks_assigned && !self.options.as_sh { Tildes::AfterName } else { Tildes::AtStart };
                let units = self.expand_word(&word, tildes).await?;
                for field in split(&units, self.separators(), usize::MAX) {
                    fields.extend(self.glob(field).await?);
                }
            }
            Ok(fields)
        })
    }

    /// No splitting and no globs.
    pub async fn expand_string(&mut self, written: &str) -> Run<String> {
        Ok(join(&self.expand_word(written, Tildes::AtStart).await?))
    }

    pub async fn expand_assigned(&mut self, written: &str) -> Run<String> {
        Ok(join(&self.expand_word(written, Tildes::InValue).await?))
    }

    pub async fn expand_pattern(&mut self, written: &str) -> Run<Vec<Unit>> {
        self.expand_word(written, Tildes::AtStart).await
    }

    pub async fn expand_here_document(&mut self, body: &str) -> Run<String> {
        let parts = word::parse(body, self.line, Quoting::HereDocument)?;
        Ok(join(&self.expand_parts(&parts, true).await?))
    }

    pub async fn arithmetic_text(&mut self, written: &str) -> Run<i64> {
        let parts = word::parse(written, self.line, Quoting::DefaultInDouble)?;
        let expression = join(&self.expand_parts(&parts, true).await?);
        self.arithmetic(&expression)
    }

    async fn expand_word(&mut self, written: &str, tildes: Tildes) -> Run<Vec<Unit>> {
        if written.starts_with("$'") {
            self.require_bash("`$'…'`")?;
        }
        let parts = self.expand_tildes(word::parse(written, self.line, Quoting::None)?, tildes)?;
        self.expand_parts(&parts, false).await
    }

    fn expand_tildes(&self, parts: Vec<Part>, tildes: Tildes) -> Run<Vec<Part>> {
        let (count, mut expanded) = (parts.len(), vec![]);
        for (i, part) in parts.into_iter().enumerate() {
            let (Part::Bare(bare), true) = (&part, matches!(&part, Part::Bare(bare) if bare.contains('~')))
            else {
                expanded.push(part);
                continue;
            };
            let value_start =
                if tildes == Tildes::AfterName { bare.find('=').map_or(0, |at| at + 1) } else { 0 };
            let mut done = 0;
            for (at, _) in bare.match_indices('~') {
                let starts =
                    i == 0 && at == value_start || tildes != Tildes::AtStart && bare[..at].ends_with(':');
                let end = bare[at..].find(['/', ':']).map(|length| at + length);
                let Some(end) = end.or((i + 1 == count).then_some(bare.len())).filter(|_| starts) else {
                    continue;
                };
                let variable = match &bare[at + 1..end] {
                    "" => "HOME",
                    "+" => "PWD",
                    user if text::is_name(user) || user == "-" => "",
                    _ => continue,
                };
                let Some(folder) = self.variables.scalar(variable) else {
                    return self
                        .refuse(format!("`{}`", &bare[at..end]), "write the folder's path, or quote it");
                };
                expanded.extend([Part::Bare(bare[done..at].into()), Part::Quoted(folder.into())]);
                done = end;
            }
            expanded.push(Part::Bare(bare[done..].into()));
        }
        Ok(expanded)
    }

    fn expand_parts<'a>(&'a mut self, parts: &'a [Part], quoted: bool) -> Task<'a, Vec<Unit>> {
        task(move || async move {
            let mut units = vec![];
            let from_expansion = if quoted { Unit::Quoted } else { Unit::Expanded };
            for part in parts {
                match part {
                    Part::Bare(text) => {
                        units.extend(text.chars().map(if quoted { Unit::Quoted } else { Unit::Bare }))
                    }
                    Part::Quoted(text) => {
                        units.extend([Unit::Quotes].into_iter().chain(text.chars().map(Unit::Quoted)))
                    }
                    Part::DoubleQuoted(inner) => {
                        // `"$@"` marks each of its elements itself, and vanishes if there are none.
                        if !inner.iter().any(parameter::is_list) {
                            units.push(Unit::Quotes);
                        }
                        units.extend(self.expand_parts(inner, true).await?);
                    }
                    Part::Parameter(parameter) => {
                        units.extend(task(|| self.expand_parameter(parameter, quoted)).await?)
                    }
                    Part::Arithmetic(inner) => {
                        let expression = join(&self.expand_parts(inner, true).await?);
                        units.extend(self.arithmetic(&expression)?.to_string().chars().map(from_expansion));
                    }
                    Part::Command { script, line } => {
                        units.extend(task(|| self.capture(script, *line)).await?.chars().map(from_expansion));
                    }
                    Part::Process { script, line, writes } => {
                        units.extend(
                            self.substitute_process(script, *line, *writes)?.chars().map(Unit::Quoted),
                        );
                    }
                }
            }
            Ok(units)
        })
    }

    async fn capture(&mut self, script: &str, line: usize) -> Run<String> {
        let only_a_file = script.trim_ascii().strip_prefix('<').map(str::trim_ascii).filter(|rest| {
            let parts = word::parse(rest, line, Quoting::None).unwrap_or_default();
            let is_syntax = |text: &str| text.contains([' ', '\t', '\n', ';', '|', '<', '(']);
            !parts.iter().any(|part| matches!(part, Part::Bare(text) if is_syntax(text)))
        });
        let (reader, status) = if let Some(written) = only_a_file {
            let name = self.expand_fields(written).await?.join(" ");
            let reader = self.attempt(self.open(&name, OpenMode::Read).await, "open", &name).await?;
            let status = io::Job::new(Some(i32::from(reader.is_none())).into());
            (reader, status)
        } else {
            let (reader, writer) = io::pipe(&self.shared)?;
            let mut child = self.subshell();
            child.options.errexit &= self.options.inherit_errexit;
            child.descriptors.insert(1, writer);
            (Some(reader), self.shared.scheduler.start(child.run_to_exit(script.into(), line)))
        };
        let mut bytes = match reader {
            Some(Stream::In(input)) => input.read_to_end(line).await?,
            _ => vec![],
        };
        self.status = Scheduler::wait(&status).await;
        self.substitution_status = Some(self.status);
        bytes.retain(|&byte| byte != 0);
        Ok(text::from_bytes(&bytes).trim_end_matches('\n').into())
    }

    fn substitute_process(&mut self, script: &str, line: usize, writes: bool) -> Run<String> {
        let Some(number) =
            SUBSTITUTION_DESCRIPTORS.rev().find(|number| !self.descriptors.contains_key(number))
        else {
            return self.refuse("so many process substitutions at once", "use temporary files");
        };
        let (reader, writer) = io::pipe(&self.shared)?;
        let (ours, theirs) = if writes { (writer, reader) } else { (reader, writer) };
        let mut child = self.subshell();
        child.descriptors.insert(i32::from(!writes), theirs);
        let job = self.start_job(child.run_to_exit(script.into(), line), false)?;
        self.descriptors.insert(number, ours);
        self.substitutions.push((number, writes.then_some(job)));
        Ok(format!("/dev/fd/{number}"))
    }
}

/// Where `~` stands for a folder.
#[derive(Clone, Copy, PartialEq)]
enum Tildes {
    AtStart,
    /// Also after each colon.
    InValue,
    /// As in a value, but that starts after the first `=`.
    AfterName,
}
