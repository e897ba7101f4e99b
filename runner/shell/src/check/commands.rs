//! Which programs a simple command starts, as far as its text tells.

use brush_parser::ast::{self, AssignmentName, AssignmentValue};

use super::readings::{UNKNOWN, branch};
use super::{Checker, GROWTH};
use crate::builtins::{is_builtin, unsupported, unsupported_test};
use crate::error::Refusal;
use crate::exec::{CommandLine, is_shell, unsupported_assignment};
use crate::syntax::word::Part;
use crate::syntax::{self, Item, line_of};
use crate::text;

/// For a program that runs another: its options that take a value, and how many operands come first.
fn wrapper(name: &str) -> Option<(&'static str, usize)> {
    Some(match name {
        "command" | "builtin" | "exec" | "nohup" | "setsid" => ("", 0),
        "env" => ("-u -C --unset --chdir", 0),
        "nice" => ("-n --adjustment", 0),
        "stdbuf" => ("-i -o -e", 0),
        "time" => ("-f -o --format --output", 0),
        "timeout" => ("-k -s --kill-after --signal", 1),
        "xargs" => ("-a -d -E -I -L -n -P -s --arg-file --delimiter --max-args --max-procs", 0),
        _ => return None,
    })
}

fn add(list: &mut Vec<String>, name: &str) {
    if !name.is_empty() && !name.contains(UNKNOWN) && !list.contains(&text::readable(name)) {
        list.push(text::readable(name));
    }
}

impl Checker {
    pub(super) fn simple(&mut self, command: &ast::SimpleCommand) {
        let mut readings: Vec<Vec<String>> = vec![vec![]];
        for item in syntax::items(command) {
            match item {
                Item::Redirect(redirect) => self.redirect(redirect),
                Item::Assignment(assignment, word) => self.assignment(assignment, word),
                Item::Word(word, Some(assignment))
                    if readings[0].first().is_some_and(|name| is_declaration(name)) =>
                {
                    self.assignment(assignment, word);
                }
                Item::Word(word, _) => {
                    let parts = self.fields(word);
                    let splits = matches!(&parts[..], [Part::Parameter(p)] if p.subscript.is_none())
                        || word.value.contains("[@]");
                    branch(&mut readings, &self.readings(&parts), |argv, value| match splits {
                        true => argv.extend(value.split_ascii_whitespace().map(String::from)),
                        false => argv.push(value.into()),
                    });
                }
            }
        }
        self.line = command.word_or_name.as_ref().and_then(line_of).unwrap_or(self.line);
        readings.iter().for_each(|argv| self.command(argv));
    }

    fn assignment(&mut self, assignment: &ast::Assignment, word: &ast::Word) {
        self.line = line_of(word).unwrap_or(self.line);
        let (AssignmentName::VariableName(name) | AssignmentName::ArrayElementName(name, _)) =
            &assignment.name;
        self.refuse(unsupported_assignment(name, self.line));
        let mut parts = vec![];
        match &assignment.value {
            AssignmentValue::Scalar(value) => parts = self.word(value),
            AssignmentValue::Array(elements) => {
                for (_, element) in elements {
                    parts.extend(self.fields(element));
                    parts.push(Part::Bare(" ".into()));
                }
            }
        }
        if !assignment.append {
            self.remember(name, &parts);
        }
    }

    fn command(&mut self, argv: &[String]) {
        let Some((name, arguments)) = argv.split_first() else { return };
        if self.functions.contains(name) {
            return;
        }
        let known = argv.iter().take_while(|word| !word.contains(UNKNOWN)).count();
        let refusal = unsupported(argv, self.line)
            .filter(|_| known == argv.len() || !matches!(&**name, "set" | "shopt"));
        if let Some(refusal) = refusal.filter(|refusal| !refusal.construct.contains(UNKNOWN)) {
            return self.refuse(Some(refusal));
        }
        if !is_builtin(name) && !is_shell(name) {
            add(&mut self.analysis.commands, name);
        }
        let operands = || arguments.iter().filter(|word| !word.starts_with('-'));
        match text::base_name(name) {
            "command" if arguments.first().is_some_and(|flag| flag == "-v") => {
                operands().for_each(|name| add(&mut self.analysis.probed, name));
            }
            "type" | "hash" | "which" => operands().for_each(|name| add(&mut self.analysis.probed, name)),
            "test" | "[" if arguments.len() > 2 => {
                let operators =
                    arguments.iter().filter(|word| matches!(word.as_str(), "-nt" | "-ot" | "-ef"));
                operators.for_each(|operator| self.refuse(unsupported_test(operator, self.line)));
            }
            "source" | "." => arguments.iter().take(1).for_each(|file| add(&mut self.analysis.scripts, file)),
            "eval" => self.code(&arguments.join(" ")),
            "trap" if arguments.len() > 1 => operands().take(1).for_each(|action| self.code(action)),
            "find" => {
                let mut rest = arguments;
                while let Some(start) = rest.iter().position(|word| word == "-exec" || word == "-execdir") {
                    let ends = |&i: &usize| rest[i] == ";" || rest[i] == "+" && rest[i - 1] == "{}";
                    let end = (start + 1..rest.len()).find(ends).unwrap_or(rest.len());
                    self.started_by_tool(&rest[start + 1..end]);
                    rest = &rest[end..];
                }
            }
            _ if is_shell(name) => match CommandLine::parse(argv, self.line) {
                Ok(CommandLine { inline: true, operands: [script, ..], .. }) => self.code(script),
                Ok(CommandLine { from_stdin: false, operands: [file, ..], .. }) => {
                    add(&mut self.analysis.scripts, file)
                }
                parsed => self.refuse(parsed.err().filter(|_| known == argv.len())),
            },
            base => self.wrapped(base, arguments),
        }
    }

    fn wrapped(&mut self, name: &str, mut rest: &[String]) {
        let Some((valued, leading)) = wrapper(name) else { return };
        while let [word, after @ ..] = rest
            && (word.starts_with('-') || name == "env" && word.contains('='))
        {
            rest =
                after.get(usize::from(valued.split(' ').any(|option| option == word))..).unwrap_or_default();
        }
        match rest.get(leading..).unwrap_or_default() {
            [] if name == "xargs" => add(&mut self.analysis.commands, "echo"),
            argv if is_builtin(name) => self.nested(|checker| checker.command(argv)),
            argv => self.started_by_tool(argv),
        }
    }

    /// Another tool cannot use builtins, so even `echo` is a program here.
    fn started_by_tool(&mut self, argv: &[String]) {
        match argv.first() {
            Some(name) if is_builtin(name) || self.functions.contains(name) => {
                add(&mut self.analysis.commands, name)
            }
            _ => self.nested(|checker| checker.command(argv)),
        }
    }

    /// Text that will be run as a script. If parts are unknown, it can be refused only for its size.
    fn code(&mut self, script: &str) {
        if self.open_code.iter().any(|open| open == script) {
            return; // a variable that evaluates itself
        }
        let Some(left) = self.code_to_read.checked_sub(script.len()) else {
            let construct = format!("`eval` or `-c` on more than {GROWTH} times the script's own text");
            return self.refuse(Some(Refusal::over_limit(construct, self.line, "use functions")));
        };
        self.code_to_read = left;
        let refusals = self.analysis.refusals.len();
        self.open_code.push(script.into());
        self.nested(|checker| checker.script(script, checker.line));
        self.open_code.pop();
        if script.contains(UNKNOWN) {
            let found = self.analysis.refusals.split_off(refusals);
            self.analysis.refusals.extend(found.into_iter().filter(|refusal| refusal.is_over_limit));
        }
    }
}

fn is_declaration(name: &str) -> bool {
    crate::exec::DECLARATIONS.contains(&name)
}
