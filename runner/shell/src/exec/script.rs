//! Shell command lines and script files. These run inside this process: a second shell would cost a
//! second enclave.

use std::rc::Rc;

use crate::error::{Refusal, Run};
use crate::files::OpenMode;
use crate::io::{Descriptors, Stream, Task, task};
use crate::state::{Options, Shell};
use crate::text;
use crate::variables::Variables;

pub fn is_shell(program: &str) -> bool {
    matches!(text::base_name(program), "sh" | "bash" | "dash")
}

/// The arguments of `sh` or `bash`.
pub struct CommandLine<'a> {
    pub options: Options,
    /// `-c` was given, so the first operand is the script itself.
    pub inline: bool,
    pub from_stdin: bool,
    pub operands: &'a [String],
}

impl<'a> CommandLine<'a> {
    pub fn parse(argv: &'a [String], line: usize) -> Result<Self, Refusal> {
        let as_sh = argv.first().is_some_and(|name| matches!(text::base_name(name), "sh" | "dash"));
        let mut options = Options { as_sh, inherit_errexit: as_sh, ..Options::default() };
        let mut arguments = argv.get(1..).unwrap_or_default();
        while arguments.first().is_some_and(|first| first == "--norc" || first == "--noprofile") {
            arguments = &arguments[1..];
        }
        let (operands, others) = options.apply(arguments, "cs", line)?;
        let inline = others.contains('c');
        Ok(Self {
            options,
            inline,
            from_stdin: !inline && (others.contains('s') || operands.is_empty()),
            operands,
        })
    }
}

impl Shell {
    /// Runs a command line in a new shell that knows only what a child process would.
    #[inline(never)]
    pub fn run_nested(
        &self,
        argv: Vec<String>,
        descriptors: Descriptors,
        is_last: bool,
    ) -> Run<Task<'static>> {
        let variables = Variables::from_environment(self.variables.environment());
        let mut nested = Shell::new(Rc::clone(&self.shared), variables, self.cwd.clone(), descriptors);
        (nested.line, nested.call_depth, nested.depth) = (self.line, self.call_depth, self.depth);
        nested.is_process = self.is_process && is_last;
        nested.descend()?;
        Ok(nested.run_as(argv[0].clone(), argv))
    }

    pub fn run_command_line(mut self, argv: Vec<String>) -> Task<'static> {
        task(move || async move {
            let CommandLine { options, inline, from_stdin, operands } = CommandLine::parse(&argv, self.line)?;
            self.options = options;
            self.name = argv.first().cloned().unwrap_or_default();
            let (script, arguments) = match operands {
                _ if from_stdin => {
                    let script = self.read_script("/dev/stdin").await?;
                    // Bash would let the script's commands read its own later lines.
                    if let Some(Stream::In(input)) = self.descriptors.get(&0) {
                        input.lose_place();
                    }
                    (script, operands)
                }
                [] => return self.complain("-c needs an argument").await.map(|_| 2),
                [script] if inline => (Some(script.clone()), &[][..]),
                [script, name, arguments @ ..] if inline => {
                    self.name = name.clone();
                    (Some(script.clone()), arguments)
                }
                [file, arguments @ ..] => {
                    self.name = file.clone();
                    self.variables.set("BASH_SOURCE", file.clone());
                    (self.read_script(file).await?, arguments)
                }
            };
            self.arguments = arguments.to_vec();
            match script {
                Some(script) => self.run_to_exit(script, 1).await,
                None => Ok(127),
            }
        })
    }

    pub async fn read_script(&self, name: &str) -> Run<Option<String>> {
        Ok(match self.attempt(self.open(name, OpenMode::Read).await, "open", name).await? {
            Some(Stream::In(input)) => Some(text::from_bytes(&input.read_to_end(self.line).await?)),
            other => other.map(|_| String::new()),
        })
    }

    /// The start of the command line that runs this file, if it is a shell script.
    pub async fn shell_for(&self, program: &str) -> Run<Option<Vec<String>>> {
        let Some(Stream::In(input)) =
            self.attempt(self.open(program, OpenMode::Read).await, "open", program).await?
        else {
            return Ok(None);
        };
        let start = input.peek(0, |bytes| text::from_bytes(&bytes[..bytes.len().min(256)])).await?;
        let first_line = start.split('\n').next().unwrap_or_default();
        let Some(interpreter) = first_line.strip_prefix("#!") else {
            return Ok((!start.contains('\0')).then(|| vec!["bash".into()]));
        };
        let mut words: Vec<_> =
            interpreter.split([' ', '\t']).filter(|w| !w.is_empty()).map(String::from).collect();
        if words.len() == 2 && text::base_name(&words[0]) == "env" {
            words.remove(0);
        }
        Ok((matches!(words.len(), 1 | 2) && is_shell(&words[0])).then_some(words))
    }
}
