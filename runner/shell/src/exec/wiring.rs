//! Decides what a tool gets as each descriptor. On Linux that is the shell's own. Under Occlum no pipe end or
//! open file may reach two tools, so a tool gets an end that nothing else holds, or a pipe made for it alone.

use std::collections::BTreeMap;
use std::os::fd::OwnedFd;
use std::rc::Rc;

use super::descriptor_named;
use super::feed::Feed;
use super::spawn::Slot;
use crate::error::{OrFail, Run};
use crate::expand::SUBSTITUTION_DESCRIPTORS;
use crate::io::{Descriptors, Input, Output, PipeEnd, Sink, Source, Stream, os_pipe};
use crate::state::Shell;
use crate::text;

#[derive(Default)]
pub struct Wiring {
    /// The tool's descriptor numbers, grouped by what they refer to.
    pub slots: Vec<(Vec<i32>, Slot)>,
    pub feeds: Vec<Feed>,
    pub copies: Vec<(PipeEnd, Rc<Output>)>,
    /// Pairs of copies whose order in the result would be unknown if both carried bytes.
    pub rivals: Vec<(usize, usize)>,
}

impl Wiring {
    pub fn plan(
        shell: &Shell,
        argv: &[String],
        environment: &BTreeMap<String, String>,
        descriptors: Descriptors,
    ) -> Run<Self> {
        let is_named = |number: i32| match number {
            0..=2 => {
                argv.iter().any(|a| a.find("/dev/").and_then(|at| descriptor_named(&a[at..])) == Some(number))
            }
            _ => argv
                .iter()
                .chain(environment.values())
                .any(|text| text.contains(&format!("/dev/fd/{number}"))),
        };
        let mut groups: Vec<(Vec<i32>, Stream)> = vec![];
        for (number, stream) in descriptors {
            match groups.iter_mut().find(|(_, other)| same_destination(&stream, other)) {
                _ if !shell.is_on_linux()
                    && SUBSTITUTION_DESCRIPTORS.contains(&number)
                    && !is_named(number) => {}
                Some((numbers, _)) => numbers.push(number),
                None => groups.push((vec![number], stream)),
            }
        }
        let mut wiring = Self::default();
        for (numbers, stream) in groups {
            let named = numbers.iter().any(|&number| is_named(number));
            if let Stream::In(input) = &stream {
                input.settle().or_fail("read an input")?;
            }
            if let Some(direct) = stream.direct() {
                wiring
                    .slots
                    .push((numbers, Slot::Descriptor(direct.duplicate().or_fail("copy a descriptor")?)));
                continue;
            }
            let slot = match stream {
                Stream::Null => Slot::Open("/dev/null".into(), libc::O_RDWR),
                Stream::In(input) => wiring.input(shell, argv, input, named)?,
                Stream::Out(output) => wiring.output(shell, output, named)?,
            };
            wiring.slots.push((numbers, slot));
        }
        Ok(wiring)
    }

    fn input(&mut self, shell: &Shell, argv: &[String], input: Rc<Input>, named: bool) -> Run<Slot> {
        let alone = Rc::strong_count(&input) == 1;
        let untouched = input.position() == 0 && !input.has_lost_place();
        if let Source::File(_, path, spawned) = &input.source {
            // The tool can open the file itself, unless another may have put something else at its path.
            let is_current = *spawned == shell.shared.spawned.get();
            // `wc` pads its columns by the size of a file, but not of a pipe.
            let pads = text::base_name(&argv[0]) == "wc" && !matches!(argv, [_, flag] if flag.len() == 2);
            if is_current && (named || untouched && (alone || pads)) {
                if !named {
                    input.lose_place();
                }
                return Ok(Slot::Open(path.clone(), libc::O_RDONLY));
            }
            if pads || named && !untouched {
                let construct = format!("`{}` on an input file that it shares with other commands", argv[0]);
                return shell.refuse(construct, "give it the file's name");
            }
        }
        if let (Source::Pipe(end), true) = (&input.source, alone && untouched)
            && let Some(fd) = end.hand_over()
        {
            return Ok(Slot::Descriptor(fd));
        }
        let (reader, writer) = os_pipe()?;
        let own = |fd| PipeEnd::own(fd, &shell.shared.scheduler);
        let witness = (!alone).then(|| reader.try_clone()).transpose().or_fail("copy a descriptor")?;
        self.feeds.push(Feed::new(input, own(writer), witness.map(own)));
        Ok(Slot::Descriptor(reader))
    }

    fn output(&mut self, shell: &Shell, output: Rc<Output>, named: bool) -> Run<Slot> {
        let alone = Rc::strong_count(&output) == 1;
        if named && let Some((path, appends)) = output.file() {
            // On Linux the tool would open the file afresh, and empty it or write over other output.
            let size = shell.shared.files.metadata(path).or_fail("look up an open file")?.size;
            if size > 0 || !alone && !appends {
                let construct = "/dev/stdout or /dev/stderr as a name for a file that other commands write";
                return shell.refuse(construct, "let the tool write to `-`, or put `| cat` after it");
            }
        }
        if let (Sink::Pipe(end), true) = (&output.sink, alone)
            && !end.inherited
            && let Some(fd) = end.hand_over()
        {
            return Ok(Slot::Descriptor(fd));
        }
        let (reader, writer) = os_pipe()?;
        self.copy(shell, reader, output);
        Ok(Slot::Descriptor(writer))
    }

    fn copy(&mut self, shell: &Shell, from: OwnedFd, to: Rc<Output>) {
        for (i, (_, other)) in self.copies.iter().enumerate() {
            let same_file = to.file().zip(other.file()).is_some_and(|(a, b)| a.0 == b.0);
            if same_file || Rc::ptr_eq(&to, other) && !matches!(to.sink, Sink::Console(_)) {
                self.rivals.push((i, self.copies.len()));
            }
        }
        self.copies.push((PipeEnd::own(from, &shell.shared.scheduler), to));
    }
}

/// Such descriptors share one pipe, so that `2>&1` and `>> log 2>> log` keep the order of their bytes.
fn same_destination(a: &Stream, b: &Stream) -> bool {
    match (a, b) {
        (Stream::In(a), Stream::In(b)) => Rc::ptr_eq(a, b),
        (Stream::Out(a), Stream::Out(b)) => {
            Rc::ptr_eq(a, b) || a.file().is_some_and(|(_, appends)| appends) && a.file() == b.file()
        }
        _ => false,
    }
}
