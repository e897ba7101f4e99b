//! Commands that the shell runs itself.

mod control;
mod declare;
mod flags;
mod folders;
mod options;
mod printf;
mod read;
mod small_tools;
mod stand_ins;
mod support;
mod test;

pub use flags::Flags;
pub use support::{is_builtin, unsupported};
pub use test::unsupported_test;

use crate::error::Run;
use crate::io::task;
use crate::state::Shell;

impl Shell {
    /// Gives `None` if the command is not a builtin.
    pub async fn run_builtin(&mut self, argv: &[String]) -> Run<Option<i32>> {
        let (name, arguments) = (argv[0].as_str(), &argv[1..]);
        let status = match name {
            ":" | "true" => Ok(0),
            "false" => Ok(1),
            "echo" => task(|| self.echo(arguments)).await,
            "printf" => task(|| self.printf(argv)).await,
            "read" => task(|| self.read(argv)).await,
            "mapfile" | "readarray" => task(|| self.mapfile(argv)).await,
            "test" | "[" => task(|| self.test(argv)).await,
            "cd" | "pushd" | "popd" => task(|| self.change_folder(argv)).await,
            "pwd" => task(|| self.print_folder(argv)).await,
            "declare" | "typeset" | "local" | "export" | "readonly" => {
                task(|| self.declare(argv, vec![])).await
            }
            "unset" => self.unset(argv),
            "let" => arguments.iter().try_fold(1, |_, text| Ok(i32::from(self.arithmetic(text)? == 0))),
            "getopts" => task(|| self.getopts(arguments)).await,
            "set" => self.set(arguments),
            "shopt" => self.options.shopt(argv, self.line).map(|()| 0).map_err(Into::into),
            "shift" => self.shift(arguments),
            "exit" | "return" | "break" | "continue" => self.leave(name, arguments),
            "trap" => self.trap(argv),
            "wait" => task(|| self.wait(arguments)).await,
            "eval" => task(|| self.eval(arguments)).await,
            "source" | "." => task(|| self.source(arguments)).await,
            "command" | "builtin" | "type" | "hash" => task(|| self.command(argv)).await,
            _ => return Ok(None),
        };
        status.map(Some)
    }
}
