//! Redirections, which change only the shell's own table of descriptors.

use std::io;
use std::os::unix::fs::FileTypeExt;
use std::path::PathBuf;

use brush_parser::ast::{self, IoFileRedirectKind as Kind, IoFileRedirectTarget as Target, IoRedirect};

use crate::error::{OrFail, Refusal, Run, Unwind};
use crate::files::OpenMode;
use crate::io::{Direct, Job, Scheduler, Sink, Source, Stream, task};
use crate::state::Shell;
use crate::text;

/// What each redirected descriptor was before.
pub type Saved = Vec<(i32, Option<Stream>)>;

/// The descriptor that a path such as `/dev/stdin` stands for.
pub fn descriptor_named(path: &str) -> Option<i32> {
    match path {
        "/dev/stdin" => Some(0),
        "/dev/stdout" => Some(1),
        "/dev/stderr" => Some(2),
        _ => path.strip_prefix("/dev/fd/").or(path.strip_prefix("/proc/self/fd/"))?.parse().ok(),
    }
}

pub fn unsupported_redirect(kind: &Kind, target: &str, line: usize) -> Option<Refusal> {
    if matches!(kind, Kind::ReadAndWrite) {
        return Some(Refusal::new("the redirection `<>`", line, "read one file and write another"));
    }
    (target.starts_with("/dev/tcp/") || target.starts_with("/dev/udp/"))
        .then(|| Refusal::new(format!("the connection `{target}`"), line, "fetch the data in a public rule"))
}

impl Shell {
    /// Gives false after an ordinary failure, such as a missing file.
    pub async fn redirect_all(&mut self, redirects: &[&IoRedirect], saved: &mut Saved) -> Run<bool> {
        for redirect in redirects {
            let Some(changes) = task(|| self.changes_of(redirect)).await? else { return Ok(false) };
            for (number, stream) in changes {
                saved.push((number, self.replace_descriptor(number, stream)));
            }
        }
        Ok(true)
    }

    /// Undoes a command's redirections and closes its process substitutions. Waiting for those that read
    /// is one of the orders that bash allows, and the only one that is safe for the next command.
    pub async fn restore(&mut self, saved: Saved, substitutions: Vec<(i32, Option<Job>)>, ended: Run) -> Run {
        for (number, stream) in saved.into_iter().rev() {
            self.replace_descriptor(number, stream);
        }
        for (number, _) in &substitutions {
            self.descriptors.remove(number);
        }
        if !matches!(ended, Err(Unwind::Fatal(_))) {
            for job in substitutions.iter().filter_map(|(_, job)| job.as_ref()) {
                Scheduler::wait(job).await;
            }
        }
        ended
    }

    fn replace_descriptor(&mut self, number: i32, stream: Option<Stream>) -> Option<Stream> {
        match stream {
            Some(stream) => self.descriptors.insert(number, stream),
            None => self.descriptors.remove(&number),
        }
    }

    async fn changes_of(&mut self, redirect: &IoRedirect) -> Run<Option<Saved>> {
        let (is_on_linux, scheduler) = (self.is_on_linux(), self.shared.scheduler.clone());
        let from_text = |number: &Option<i32>, text: &str| {
            let source = match is_on_linux {
                true => {
                    Source::Direct(Direct::holding(&text::to_bytes(text), &scheduler).or_fail("hold a text")?)
                }
                false => Source::Bytes(text::to_bytes(text)),
            };
            Ok(Some(vec![(number.unwrap_or(0), Some(Stream::reading(source)))]))
        };
        match redirect {
            IoRedirect::HereString(number, word) => {
                from_text(number, &(self.expand_string(&word.value).await? + "\n"))
            }
            IoRedirect::HereDocument(number, here) if here.requires_expansion => {
                from_text(number, &self.expand_here_document(&here.doc.value).await?)
            }
            IoRedirect::HereDocument(number, here) => from_text(number, &here.doc.value),
            IoRedirect::OutputAndError(word, appends) => {
                self.require_bash("`&>`")?;
                let Some(name) = self.target(word).await? else { return Ok(None) };
                self.open_for(&[1, 2], if *appends { &Kind::Append } else { &Kind::Write }, &name).await
            }
            IoRedirect::File(written_number, kind, target) => {
                let reads = matches!(kind, Kind::Read | Kind::ReadAndWrite | Kind::DuplicateInput);
                let number = written_number.unwrap_or(i32::from(!reads));
                let name = match target {
                    Target::Filename(word) | Target::Duplicate(word) => self.target(word).await?,
                    Target::Fd(source) => Some(source.to_string()),
                    Target::ProcessSubstitution(..) => unreachable!("the lexer keeps these inside words"),
                };
                let Some(name) = name else { return Ok(None) };
                match kind {
                    Kind::DuplicateInput | Kind::DuplicateOutput => self.duplicate(number, &name).await,
                    _ => self.open_for(&[number], kind, &name).await,
                }
            }
        }
    }

    async fn target(&mut self, word: &ast::Word) -> Run<Option<String>> {
        self.line = crate::syntax::line_of(word).unwrap_or(self.line);
        let mut fields = self.expand_fields(&word.value).await?;
        if fields.len() != 1 {
            return self.complain(format!("{}: ambiguous redirect", word.value)).await.map(|_| None);
        }
        Ok(fields.pop())
    }

    async fn duplicate(&mut self, number: i32, name: &str) -> Run<Option<Saved>> {
        if name == "-" {
            return Ok(Some(vec![(number, None)]));
        }
        match name.strip_suffix('-').unwrap_or(name).parse::<i32>() {
            Ok(source) if self.descriptors.contains_key(&source) => {
                let copy = (number, self.descriptors.get(&source).cloned());
                Ok(Some(if name.ends_with('-') { vec![(source, None), copy] } else { vec![copy] }))
            }
            Err(_) if number == 1 => self.open_for(&[1, 2], &Kind::Write, name).await,
            _ => self.complain(format!("{name}: bad file descriptor")).await.map(|_| None),
        }
    }

    async fn open_for(&mut self, numbers: &[i32], kind: &Kind, name: &str) -> Run<Option<Saved>> {
        if let Some(refusal) = unsupported_redirect(kind, name, self.line) {
            return Err(refusal.into());
        }
        let mode = match kind {
            Kind::Read => OpenMode::Read,
            Kind::Append => OpenMode::Extend,
            _ => OpenMode::Replace,
        };
        let protected = self.options.noclobber && matches!(kind, Kind::Write) && !name.starts_with("/dev/");
        let opened = if protected && self.metadata(name)?.is_some() {
            Err(io::ErrorKind::AlreadyExists.into())
        } else {
            self.open(name, mode).await
        };
        let stream = self.attempt(opened, "open", name).await?;
        Ok(stream.map(|stream| numbers.iter().map(|&number| (number, Some(stream.clone()))).collect()))
    }

    /// As on Linux, the name of a descriptor opens a file afresh, but shares a pipe.
    pub async fn open(&self, name: &str, mode: OpenMode) -> io::Result<Stream> {
        if self.is_on_linux() {
            return self.open_direct(name, mode).await;
        }
        let path = match descriptor_named(name).map(|number| self.descriptors.get(&number)) {
            None if name == "/dev/null" => return Ok(Stream::Null),
            None if !name.is_empty() => self.path(name),
            None | Some(None) => return Err(io::ErrorKind::NotFound.into()),
            Some(Some(stream)) => match stream.path() {
                Some(path) => path.clone(),
                None => return Ok(stream.clone()),
            },
        };
        let file = self.shared.files.open(&path, mode)?;
        Ok(match mode {
            OpenMode::Read => Stream::reading(Source::File(file, path, self.shared.spawned.get())),
            _ => {
                let sink = Sink::File { file: Some(file), path, appends: mode == OpenMode::Extend };
                Stream::writing(sink, &self.shared.scheduler)
            }
        })
    }

    /// Where the system finds this name. The shell's numbers for its descriptors are not the process's.
    pub fn real_path(&self, name: &str) -> Option<PathBuf> {
        match descriptor_named(name).map(|number| (number, self.descriptors.get(&number))) {
            Some((_, Some(stream))) => Some(stream.direct().map_or("/dev/null".into(), Direct::path)),
            Some((..10, None)) => None,
            _ => (!name.is_empty()).then(|| self.path(name)),
        }
    }

    async fn open_direct(&self, name: &str, mode: OpenMode) -> io::Result<Stream> {
        let path = self.real_path(name).ok_or(io::ErrorKind::NotFound)?;
        let kind = std::fs::metadata(&path).map(|found| found.file_type()).ok();
        match descriptor_named(name).and_then(|number| self.descriptors.get(&number)) {
            Some(stream) if !kind.is_some_and(|kind| kind.is_file()) => return Ok(stream.clone()),
            None if name == "/dev/null" => return Ok(Stream::Null),
            _ if kind.is_some_and(|kind| kind.is_dir()) => return Err(io::ErrorKind::IsADirectory.into()),
            _ => {}
        }
        let (writes, scheduler) = (mode != OpenMode::Read, &self.shared.scheduler);
        let mut options = std::fs::File::options();
        options.read(!writes).write(writes).create(writes);
        options.append(mode == OpenMode::Extend).truncate(mode == OpenMode::Replace);
        let file = match kind.is_some_and(|kind| kind.is_fifo()) {
            // This waits for the other end, which one of the shell's own tasks may have yet to open.
            true => scheduler.beside(move || options.open(path)).await??,
            false => options.open(path)?,
        };
        let direct = Direct::new(file, scheduler);
        Ok(if writes {
            Stream::writing(Sink::Direct(direct), scheduler)
        } else {
            Stream::reading(Source::Direct(direct))
        })
    }
}
