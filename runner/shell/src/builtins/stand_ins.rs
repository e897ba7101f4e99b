//! Plain uses of tools that the shell does itself: `cat`, which saves a process, and under Occlum `head` for
//! its place in a shared file, and `touch`.

use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use super::Flags;
use crate::error::{Run, Unwind};
use crate::files::OpenMode;
use crate::io::{FILE_BLOCK, Input, Stream};
use crate::state::Shell;

impl Shell {
    /// Gives `None` if the real tool should run.
    pub async fn run_stand_in(&mut self, argv: &[String]) -> Run<Option<i32>> {
        let name = argv[0].strip_prefix("/usr/bin/").or(argv[0].strip_prefix("/bin/")).unwrap_or(&argv[0]);
        let is_option = |word: &String| word.len() > 1 && word.starts_with('-');
        let plain =
            Flags::parse(argv, "", self.line).ok().filter(|flags| !flags.operands.iter().any(is_option));
        let ended = match (name, plain) {
            ("cat", Some(flags)) if self.is_small(flags.operands) => self.cat(flags.operands).await.map(Some),
            _ if self.is_on_linux() => self.run_small_tool(name, argv).await,
            ("head", _) => self.head(argv).await,
            ("touch", _) => self.touch(argv).await.map(Some),
            _ => Ok(None),
        };
        // A broken pipe ends the tool that this stands in for, not the shell.
        if let Err(Unwind::Exit(status)) = ended { Ok(Some(status)) } else { ended }
    }

    /// On Linux a tool moves bulk data faster than the shell, and knows the odd cases.
    fn is_small(&self, names: &[String]) -> bool {
        const MOST: u64 = 64 << 20;
        let identity = |path: Option<PathBuf>| {
            let found = path?.metadata().ok().filter(|found| found.is_file())?;
            Some(((found.dev(), found.ino()), found.len()))
        };
        let size = |name: &String| {
            let (input, size) = identity(self.real_path(name).filter(|_| name != "-"))?;
            identity(self.real_path("/dev/stdout")).is_none_or(|(output, _)| output != input).then_some(size)
        };
        match names {
            _ if !self.is_on_linux() => true,
            [] => self.descriptors.get(&0).and_then(Stream::direct).is_some_and(|direct| direct.is_text),
            _ => names.iter().map(size).sum::<Option<u64>>().is_some_and(|total| total <= MOST),
        }
    }

    async fn cat(&self, names: &[String]) -> Run {
        let (mut status, standard_input) = (0, ["-".to_owned()]);
        for name in if names.is_empty() { &standard_input } else { names } {
            let stream = match name.as_str() {
                "-" => self.descriptors.get(&0).cloned().ok_or(io::ErrorKind::NotFound.into()),
                _ => self.open(name, OpenMode::Read).await,
            };
            status |= match self.attempt(stream, "read", name).await? {
                Some(Stream::In(input)) => self.copy_out(&input, <[u8]>::len).await?,
                Some(Stream::Null) => 0,
                _ => 1,
            };
        }
        Ok(status)
    }

    async fn copy_out(&self, input: &Input, mut measure: impl FnMut(&[u8]) -> usize) -> Run {
        let is_own_output =
            input.file().is_some() && input.file() == self.descriptors.get(&1).and_then(Stream::path);
        loop {
            let block = input.read(self.line, &mut measure).await?;
            if block.is_empty() {
                return Ok(0);
            }
            if is_own_output {
                return self.complain("input file is output file").await;
            }
            if self.write(1, &block).await? != 0 {
                return Ok(1);
            }
            if block.len() >= FILE_BLOCK {
                self.shared.scheduler.pause(0).await;
            }
        }
    }

    /// On a file, `head` leaves the position just after what it printed, and scripts rely on that.
    async fn head(&self, argv: &[String]) -> Run<Option<i32>> {
        let Some(Stream::In(input)) = self.descriptors.get(&0).filter(|stream| stream.path().is_some())
        else {
            return Ok(None);
        };
        let (in_bytes, count) = match &argv[1..] {
            [] => (false, "10"),
            [flag, count] if flag == "-n" || flag == "-c" => (flag == "-c", count.as_str()),
            [flag] if flag.starts_with("-n") || flag.starts_with("-c") => {
                (flag.starts_with("-c"), &flag[2..])
            }
            [flag] if flag.starts_with('-') => (false, &flag[1..]),
            _ => return Ok(None),
        };
        let Ok(mut left) = count.parse::<usize>() else { return Ok(None) };
        let measure = |bytes: &[u8]| {
            let wanted = |byte: &&u8| {
                left > 0 && {
                    left -= usize::from(in_bytes || **byte == b'\n');
                    true
                }
            };
            bytes.iter().take_while(wanted).count()
        };
        self.copy_out(input, measure).await.map(Some)
    }

    /// Only the creation of a file is done.
    async fn touch(&self, argv: &[String]) -> Run {
        let flags = Flags::parse(argv, "acm", self.line)?;
        let mut status = i32::from(flags.operands.is_empty());
        for name in flags.operands {
            if name.starts_with('-') {
                return self.refuse(format!("`touch {name}`"), "leave that option out");
            }
            if !flags.has('c') && self.metadata(name)?.is_none() {
                status |= i32::from(
                    self.attempt(self.open(name, OpenMode::Extend).await, "touch", name).await?.is_none(),
                );
            }
        }
        Ok(status)
    }
}
