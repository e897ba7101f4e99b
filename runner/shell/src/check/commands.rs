//! Which programs a simple command starts, as far as its text tells.

use brush_parser::ast::{self, AssignmentName, AssignmentValue};

use super::Checker;
use crate::builtins::{is_builtin, unsupported, unsupported_test};
use crate::exec::{CommandLine, is_shell, unsupported_assignment};
use crate::syntax::word::Part;
use crate::syntax::{self, Item, Operator, line_of};
use crate::text;

/// Stands for text that only the run will know. No shell value holds this character.
const UNKNOWN: &str = "\u{fffd}";
const MAX_READINGS: usize = 16;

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
                    let parts = self.word(word);
                    let splits = matches!(&parts[..], [Part::Parameter(p)] if p.subscript.is_none())
                        || word.value.contains("[@]");
                    let values = self.readings(&parts);
                    let extend = |argv: &Vec<String>, value: &String| match splits {
                        true => [argv.clone(), value.split_ascii_whitespace().map(String::from).collect()]
                            .concat(),
                        false => [argv.clone(), vec![value.clone()]].concat(),
                    };
                    let combined =
                        readings.iter().flat_map(|argv| values.iter().map(|value| extend(argv, value)));
                    readings = combined.take(MAX_READINGS).collect();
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
                    parts.extend(self.word(element));
                    parts.push(Part::Bare(" ".into()));
                }
            }
        }
        if !assignment.append {
            self.remember(name, &parts);
        }
    }

    pub(super) fn remember(&mut self, name: &str, parts: &[Part]) {
        let readings = self.readings(parts);
        self.values.entry(name.into()).or_default().extend(readings);
    }

    /// What a word may expand to, given the assignments seen so far. There is always at least one reading.
    fn readings(&self, parts: &[Part]) -> Vec<String> {
        let mut readings = vec![String::new()];
        for part in parts {
            let mut endings = match part {
                Part::Bare(text) | Part::Quoted(text) => vec![text.clone()],
                Part::DoubleQuoted(inner) => self.readings(inner),
                Part::Parameter(parameter) => {
                    let known = self.values.get(&parameter.name).cloned().unwrap_or_default();
                    match &parameter.operator {
                        Operator::Value if !parameter.indirect => known,
                        Operator::IfMissing { action: '-' | '=', word, .. } => {
                            [known, self.readings(word)].concat()
                        }
                        _ => vec![],
                    }
                }
                _ => vec![],
            };
            if endings.is_empty() {
                endings.push(UNKNOWN.into());
            }
            let combined =
                readings.iter().flat_map(|start| endings.iter().map(move |end| format!("{start}{end}")));
            readings = combined.take(MAX_READINGS).collect();
        }
        readings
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
                let starts = (0..arguments.len()).filter(|&i| matches!(&*arguments[i], "-exec" | "-execdir"));
                starts.for_each(|i| self.started_by_tool(&arguments[i + 1..]));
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
            argv if is_builtin(name) => self.command(argv),
            argv => self.started_by_tool(argv),
        }
    }

    /// Another tool cannot use builtins, so even `echo` is a program here.
    fn started_by_tool(&mut self, argv: &[String]) {
        match argv.first() {
            Some(name) if is_builtin(name) || self.functions.contains(name) => {
                add(&mut self.analysis.commands, name)
            }
            _ => self.command(argv),
        }
    }

    /// Text that will be run as a script. If parts are unknown, it can name programs but not be refused.
    fn code(&mut self, script: &str) {
        let refusals = self.analysis.refusals.len();
        self.script(script, self.line);
        if script.contains(UNKNOWN) {
            self.analysis.refusals.truncate(refusals);
        }
    }
}

fn is_declaration(name: &str) -> bool {
    crate::exec::DECLARATIONS.contains(&name)
}
