//! Builtins that declare, remove and fill variables.

use super::Flags;
use crate::error::Run;
use crate::exec::{Expanded, Value};
use crate::state::Shell;
use crate::text;
use crate::variables::Shape;

impl Shell {
    /// `assignments` are the arguments that were written as assignments. `argv` holds the others.
    pub async fn declare(&mut self, argv: &[String], assignments: Vec<Expanded>) -> Run {
        let (builtin, flags) = (argv[0].as_str(), Flags::of(argv, self.line)?);
        let mut declared: Vec<_> =
            assignments.into_iter().map(|found| (found.name.clone(), Some(found))).collect();
        for operand in flags.operands {
            let (name, value) =
                operand.split_once('=').map_or((&**operand, None), |(name, value)| (name, Some(value)));
            if !text::is_name(name) || value.is_some_and(|value| value.starts_with('(')) {
                return self.refuse(format!("`{builtin} {operand}`"), "write `name` or `name=value`");
            }
            let assignment = |value: &str| Expanded {
                name: name.into(),
                appends: false,
                value: Value::One(None, value.into()),
            };
            declared.push((name.into(), value.map(assignment)));
        }
        if declared.is_empty() {
            return self.refuse(format!("`{builtin}` without a name"), "print the variables that you need");
        }
        for (name, assignment) in declared {
            let is_local = !matches!(builtin, "export" | "readonly") && !flags.has('g');
            if is_local && !self.variables.make_local(&name) && builtin == "local" {
                return self.complain("local: can only be used in a function").await;
            }
            let variable = self.variables.entry(&name);
            variable.integer |= flags.has('i');
            if flags.has('A') {
                variable.shape = Shape::Associative;
            } else if flags.has('a') {
                variable.shape = Shape::Indexed;
            }
            if let Some(assignment) = assignment {
                self.assign(assignment)?;
            }
            let variable = self.variables.entry(&name);
            variable.readonly |= builtin == "readonly" || flags.has('r');
            if builtin == "export" || flags.has('x') {
                variable.exported = !flags.has('n');
            }
        }
        Ok(0)
    }

    pub(super) fn unset(&mut self, argv: &[String]) -> Run {
        let flags = Flags::of(argv, self.line)?;
        for operand in flags.operands {
            if flags.has('f') || !flags.has('v') && self.variables.get(operand).is_none() {
                self.functions.remove(operand);
            }
            if flags.has('f') {
                continue;
            }
            let (name, key) = self.place(operand)?;
            if self.variables.get(name).is_some() {
                self.check_assignable(name)?;
                match key {
                    Some(key) => drop(self.variables.entry(name).elements.remove(&key)),
                    None => self.variables.unset(name),
                }
            }
        }
        Ok(0)
    }

    pub(super) async fn getopts(&mut self, arguments: &[String]) -> Run {
        let [known, name, words @ ..] = arguments else { return Ok(2) };
        let words = if words.is_empty() { self.arguments.clone() } else { words.to_vec() };
        let mut index =
            self.variables.scalar("OPTIND").and_then(|index| index.parse().ok()).unwrap_or(1usize).max(1);
        let offset = if self.option_place.0 == index { self.option_place.1 } else { 0 };
        let word: Vec<char> = words.get(index - 1).map(|word| word.chars().collect()).unwrap_or_default();
        let ends = word == ['-', '-'];
        self.variables.unset("OPTARG");
        self.option_place = (0, 0);
        let Some(&letter) = word.get(offset + 1).filter(|_| word[0] == '-' && !ends) else {
            self.variables.set("OPTIND", (index + usize::from(ends)).to_string());
            self.store(name, None, "?".into(), false)?;
            return Ok(1);
        };
        let rest: String = word[offset + 2..].iter().collect();
        let takes_value =
            known.find(letter).filter(|_| letter != ':').map(|at| known[at..].chars().nth(1) == Some(':'));
        if rest.is_empty() || takes_value == Some(true) {
            index += 1;
        } else {
            self.option_place = (index, offset + 1);
        }
        let (mut found, mut value) = match takes_value {
            Some(false) => (letter, None),
            Some(true) if !rest.is_empty() => (letter, Some(rest)),
            Some(true) if index <= words.len() => {
                index += 1;
                (letter, Some(words[index - 2].clone()))
            }
            Some(true) => (':', Some(letter.into())),
            None => ('?', Some(letter.into())),
        };
        if matches!(found, ':' | '?') && !known.starts_with(':') {
            self.complain(format!("illegal or incomplete option -- {letter}")).await?;
            (found, value) = ('?', None);
        }
        if let Some(value) = value {
            self.variables.set("OPTARG", value);
        }
        self.variables.set("OPTIND", index.to_string());
        self.store(name, None, found.into(), false).map(|()| 0)
    }
}
