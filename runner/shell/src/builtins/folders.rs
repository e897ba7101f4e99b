//! `cd`, `pushd` and `popd`. Each subshell has its own working folder, which is only a string.

use super::Flags;
use crate::error::Run;
use crate::files::Kind;
use crate::state::Shell;
use crate::text;

impl Shell {
    pub(super) async fn change_folder(&mut self, argv: &[String]) -> Run {
        let flags = Flags::of(argv, self.line)?;
        let (builtin, operands) = (argv[0].as_str(), flags.operands);
        let goes_back = operands == ["-"];
        let target = match (builtin, operands) {
            ("cd", []) => self.variables.scalar("HOME").map(String::from),
            ("cd", _) if goes_back => self.variables.scalar("OLDPWD").map(String::from),
            ("cd" | "pushd", [folder]) if !folder.starts_with('+') => Some(folder.clone()),
            ("popd", []) => self.folder_stack.pop(),
            _ => return self.refuse(format!("`{}`", argv.join(" ")), "name one folder"),
        };
        let Some(target) = target else { return self.complain(format!("{builtin}: nowhere to go")).await };
        let folder = if flags.has('P') { self.physical(&target) } else { self.absolute(&target) };
        if !self.metadata(&folder)?.is_some_and(|found| found.kind == Kind::Folder) {
            return self.complain(format!("{builtin}: {target}: no such folder")).await;
        }
        let previous = std::mem::replace(&mut self.cwd, folder.clone());
        self.variables.set("PWD", folder);
        self.variables.set("OLDPWD", previous.clone()).exported = true;
        match builtin {
            "cd" if goes_back => return self.print(&format!("{}\n", self.cwd)).await,
            "cd" => return Ok(0),
            "pushd" => self.folder_stack.push(previous),
            _ => {}
        }
        let home = self.variables.scalar("HOME").filter(|home| home.len() > 1);
        let shorten = |folder: &String| match home.and_then(|home| folder.strip_prefix(home)) {
            Some(rest) if rest.is_empty() || rest.starts_with('/') => format!("~{rest}"),
            _ => folder.clone(),
        };
        let stack: Vec<_> =
            [&self.cwd].into_iter().chain(self.folder_stack.iter().rev()).map(shorten).collect();
        self.print(&(stack.join(" ") + "\n")).await
    }

    pub(super) async fn print_folder(&self, argv: &[String]) -> Run {
        let folder = if Flags::of(argv, self.line)?.has('P') { self.physical(".") } else { self.cwd.clone() };
        self.print(&(folder + "\n")).await
    }

    fn physical(&self, path: &str) -> String {
        self.path(path).canonicalize().map_or_else(|_| self.absolute(path), text::from_os)
    }

    fn absolute(&self, path: &str) -> String {
        let start = if path.starts_with('/') { "" } else { &self.cwd };
        let mut components = vec![];
        for component in start.split('/').chain(path.split('/')) {
            match component {
                "" | "." => {}
                ".." => drop(components.pop()),
                name => components.push(name),
            }
        }
        format!("/{}", components.join("/"))
    }
}
