//! Starting a program: finding what to load, and in which process.

use std::rc::Rc;

use libc::*;
use tee_layer::elf::is_program;
use tee_layer::wire::{Message, hint};

use crate::Kernel;
use crate::description::{Description, State};
use crate::paths::At;
use crate::processes::Stage;
use crate::request::{OrErrno, Outcome, Request, done, refuse, require};

/// Linux's limits.
const FIRST_LINE: usize = 256;
const MOST_INTERPRETERS: usize = 4;
const LONGEST_ARGUMENT: usize = 128 << 10;
const ALL_ARGUMENTS: usize = 2 << 20;

fn is_blank(byte: &u8) -> bool {
    matches!(byte, b' ' | b'\t')
}

/// The interpreter that a script's first line names, and perhaps one argument.
fn interpreter(start: &[u8]) -> Option<Vec<&[u8]>> {
    let line = start.strip_prefix(b"#!")?.split(|&byte| byte == b'\n' || byte == 0).next()?;
    let line = &line
        [line.iter().position(|byte| !is_blank(byte))?..=line.iter().rposition(|byte| !is_blank(byte))?];
    let (program, rest) = line.split_at(line.iter().position(is_blank).unwrap_or(line.len()));
    let argument = rest.iter().position(|byte| !is_blank(byte)).map(|start| &rest[start..]);
    Some([program].into_iter().chain(argument).collect())
}

impl Kernel {
    pub(crate) fn exec(&mut self, request: &Request) -> Outcome {
        let (pid, path, environment) = (request.pid, request.blob(0), request.blob(2));
        let mut argv = if request.blob(1).is_empty() { vec![0] } else { request.blob(1).to_vec() };
        let mut strings = argv.split(|&byte| byte == 0).chain(environment.split(|&byte| byte == 0));
        let pointers = strings.clone().count() * 8;
        require(argv.len() + environment.len() + pointers <= ALL_ARGUMENTS, E2BIG)?;
        require(strings.all(|string| string.len() < LONGEST_ARGUMENT), E2BIG)?;
        let program = self.program(At { pid, folder: request.int(0), path }, request.int(1), &mut argv, 0)?;
        self.check_search_paths(pid, path, environment)?;

        self.leave_memory(pid)?;
        self.close_all(pid, |_, entry| entry.closes_on_exec)?;
        let number = self.install(pid, program.clone(), 0)?;
        let start = Message::new(0, &[0, 0, request.word(2), request.word(3), number as u64]);
        let start =
            start.with(0, &argv[..]).with(1, environment).with(2, path).with(3, self.loader.as_bytes());
        let process = self.process(pid);
        (process.program, process.start, process.ignores_children) = (Some(program), Some(start), false);
        (process.image, process.arguments) = (process.image + 1, argv);
        (process.search, process.may_end_with_127) = Default::default();
        let is_borrowed = matches!(std::mem::replace(&mut process.stage, Stage::Starting), Stage::Borrowed);
        if is_borrowed {
            self.unspawned.push_back(pid);
            self.enclaves += 1;
        }
        Ok(done(0)?.hinting(if is_borrowed { hint::SPAWNED } else { 0 }))
    }

    /// Follows scripts to their interpreters, which it puts in front of `argv`.
    fn program(&mut self, at: At, flags: i32, argv: &mut Vec<u8>, depth: usize) -> Outcome<Rc<Description>> {
        let inode = self.find(at, flags)?;
        let content = inode.content().or_errno(EACCES)?;
        self.access(inode.clone(), X_OK)?;
        self.recall_for(&inode, false)?;
        let start = self.shelf.read(content, 0, FIRST_LINE)?;
        let path = match at.path {
            b"" => format!("/dev/fd/{}", at.folder).into(),
            _ => at.path.to_vec(),
        };
        if is_program(&start) {
            let real = self.locate(At { path: &path, ..at }, true)?.path();
            return Ok(Description::new(inode, real, O_RDONLY, State::Plain));
        }
        let Some(words) = interpreter(&start) else { return refuse(ENOEXEC) };
        require(depth < MOST_INTERPRETERS, ELOOP)?;
        let rest = argv.splitn(2, |&byte| byte == 0).nth(1).unwrap_or_default();
        *argv = [&words[..], &[&path, rest]].concat().join(&0);
        self.program(At { folder: AT_FDCWD, path: words[0], ..at }, 0, argv, depth + 1)
    }

    /// The number and the image of a process that is due to start.
    pub(crate) fn next_spawn(&mut self) -> Option<(u32, u64)> {
        let pid = self.unspawned.pop_front()?;
        Some((pid, self.processes[&pid].image))
    }

    pub(crate) fn has_tools(&self) -> bool {
        self.processes.values().any(|process| !matches!(process.stage, Stage::First | Stage::Ended(_)))
    }
}
