//! The values of `$name` and `${…}`.

use std::hash::{BuildHasher, RandomState};

use super::pattern::Pattern;
use super::{Tildes, Unit, join};
use crate::error::{Refusal, Run};
use crate::state::Shell;
use crate::syntax::word::Part;
use crate::syntax::{Anchor, Operator, Parameter, Subscript};
use crate::text;
use crate::variables::{Key, Shape};

/// Bash sets these by itself, to values that would differ here.
const BASH_VARIABLES: [&str; 18] = [
    "BASH",
    "BASHOPTS",
    "BASHPID",
    "BASH_COMMAND",
    "BASH_LINENO",
    "BASH_SUBSHELL",
    "BASH_VERSINFO",
    "BASH_VERSION",
    "DIRSTACK",
    "EPOCHREALTIME",
    "EPOCHSECONDS",
    "FUNCNAME",
    "HOSTNAME",
    "HOSTTYPE",
    "MACHTYPE",
    "PPID",
    "SHELLOPTS",
    "_",
];

pub fn unsupported_parameter(parameter: &Parameter, line: usize) -> Option<Refusal> {
    match &parameter.operator {
        Operator::Unsupported(written) => {
            Some(Refusal::new(written, line, "use a simpler expansion, or a tool"))
        }
        _ if BASH_VARIABLES.contains(&parameter.name.as_str()) => Some(Refusal::new(
            format!("bash's own variable `${}`", parameter.name),
            line,
            "write the value out",
        )),
        _ => None,
    }
}

/// Whether this part gives one field for each element even within quotes, and so none for no elements.
pub(super) fn is_list(part: &Part) -> bool {
    matches!(part, Part::Parameter(parameter)
        if (parameter.name == "@" || matches!(parameter.subscript, Some(Subscript::All { joined: false })))
            && !matches!(parameter.operator, Operator::Length))
}

impl Shell {
    pub(super) async fn expand_parameter(&mut self, parameter: &Parameter, quoted: bool) -> Run<Vec<Unit>> {
        if let Some(refusal) = unsupported_parameter(parameter, self.line) {
            return Err(refusal.into());
        }
        let Parameter { name, subscript, operator, .. } = parameter;
        let joined = name == "*" || matches!(subscript, Some(Subscript::All { joined: true }));
        let is_list = joined || name == "@" || matches!(subscript, Some(Subscript::All { .. }));
        let key = match subscript {
            Some(Subscript::One(index)) => {
                let index = join(&self.expand_parts(index, true).await?);
                Some(self.key(name, &index)?)
            }
            _ => None,
        };
        let mut values =
            if is_list { self.elements(parameter)? } else { self.single(parameter, key.clone())? };
        if values.is_empty() && !is_list && !matches!(operator, Operator::IfMissing { .. }) {
            if self.options.nounset {
                return self.abort(format!("{name}: unbound variable")).await;
            }
            if !matches!(operator, Operator::Length) {
                return Ok(vec![]);
            }
        }
        match operator {
            Operator::Value | Operator::Unsupported(_) => {}
            Operator::Length
                if subscript.is_some() && self.options.nounset && self.variables.get(name).is_none() =>
            {
                return self.abort(format!("{name}: unbound variable")).await;
            }
            Operator::Length if is_list => values = vec![values.len().to_string()],
            Operator::Length => values = vec![self.characters(&values.concat())?.len().to_string()],
            Operator::IfMissing { action, colon, word } => {
                let missing = values.is_empty() || *colon && values == [""];
                if missing != (*action == '+') {
                    let word = if quoted {
                        word.clone()
                    } else {
                        self.expand_tildes(word.clone(), Tildes::AtStart)?
                    };
                    let mut units = self.expand_parts(&word, quoted).await?;
                    match action {
                        '?' => return self.abort(format!("{name}: {}", join(&units))).await,
                        '=' if !text::is_name(name) => {
                            return self.abort(format!("cannot assign ${name}")).await;
                        }
                        '=' => {
                            values = vec![join(&units)];
                            self.store(name, key, join(&units), false)?;
                        }
                        _ => {
                            units.extend(quoted.then_some(Unit::Quotes));
                            let splittable =
                                |unit| if let Unit::Bare(c) = unit { Unit::Expanded(c) } else { unit };
                            return Ok(units.into_iter().map(splittable).collect());
                        }
                    }
                }
            }
            Operator::Slice { offset, length } => {
                let offset = self.number(offset).await?;
                let length = match length {
                    Some(length) => Some(self.number(length).await?),
                    None => None,
                };
                values = self.slice(name, is_list, values, offset, length)?;
            }
            Operator::ChangeCase { upper, all } => {
                for value in &mut values {
                    self.characters(value)?;
                    let end = if *all { value.len() } else { value.chars().next().map_or(0, char::len_utf8) };
                    if *upper {
                        value[..end].make_ascii_uppercase()
                    } else {
                        value[..end].make_ascii_lowercase()
                    }
                }
            }
            Operator::Trim { from_end, longest, pattern } => {
                let pattern = self.expand_parts(pattern, false).await?;
                for value in &mut values {
                    *value = self.compile(&pattern, value)?.trim(value, *from_end, *longest);
                }
            }
            Operator::Replace { anchor, pattern, replacement } => {
                let pattern = self.expand_parts(pattern, false).await?;
                let replacement = self.expand_tildes(replacement.clone(), Tildes::AtStart)?;
                let replacement = self.expand_parts(&replacement, false).await?;
                if replacement.iter().any(|unit| unit.active() == Some('&')) {
                    return self.refuse("`&` in a replacement, where versions of bash differ", "quote it");
                }
                for value in &mut values {
                    *value = replace(&self.compile(&pattern, value)?, value, *anchor, &join(&replacement));
                }
            }
        }
        let separator: String = self.separators().chars().take(1).collect();
        if joined && (quoted || !separator.is_empty()) {
            values = vec![values.join(&separator)];
        }
        if !quoted
            && values.len() > 1
            && !" \t\n".contains(&separator)
            && values.iter().any(|value| value.is_empty() || value.ends_with(&separator))
        {
            return self
                .refuse("an unquoted list with empty fields under this IFS", "put it in double quotes");
        }
        let mut units = vec![];
        for (i, value) in values.iter().enumerate() {
            units.extend((i > 0).then_some(Unit::Boundary));
            units.extend(quoted.then_some(Unit::Quotes));
            units.extend(value.chars().map(if quoted { Unit::Quoted } else { Unit::Expanded }));
        }
        Ok(units)
    }

    async fn number(&mut self, parts: &[Part]) -> Run<i64> {
        let expression = join(&self.expand_parts(parts, true).await?);
        self.arithmetic(&expression)
    }

    fn elements(&self, parameter: &Parameter) -> Run<Vec<String>> {
        if parameter.subscript.is_none() {
            return Ok(self.arguments.clone());
        }
        let Some(array) = self.variables.get(&parameter.name) else { return Ok(vec![]) };
        let counts = matches!(parameter.operator, Operator::Length);
        if array.shape == Shape::Associative && array.elements.len() > 1 && !counts {
            let construct =
                format!("a list of the associative array `{}`, whose order is bash's own", parameter.name);
            return self.refuse(construct, "keep the keys in an indexed array");
        }
        let element = |(key, value): (&Key, &String)| match key {
            _ if !parameter.indirect => value.clone(),
            Key::Index(index) => index.to_string(),
            Key::Name(name) => name.clone(),
        };
        Ok(array.elements.iter().map(element).collect())
    }

    /// One value, or none if it is not set.
    fn single(&mut self, parameter: &Parameter, key: Option<Key>) -> Run<Vec<String>> {
        let mut value = self.lookup(&parameter.name, key);
        if parameter.indirect {
            let target = value.unwrap_or_default();
            let (name, key) =
                if target.parse::<usize>().is_ok() { (&*target, None) } else { self.place(&target)? };
            value = self.lookup(name, key);
        }
        Ok(value.into_iter().collect())
    }

    pub fn lookup(&self, name: &str, key: Option<Key>) -> Option<String> {
        if let Ok(position) = name.parse::<usize>() {
            return if position == 0 { Some(&self.name) } else { self.arguments.get(position - 1) }.cloned();
        }
        if let Some(variable) = self.variables.get(name) {
            return variable.elements.get(&key.unwrap_or_else(|| variable.first_key())).cloned();
        }
        Some(match name {
            "#" => self.arguments.len().to_string(),
            "?" => self.status.to_string(),
            "!" => self.last_job?.to_string(),
            "$" => std::process::id().to_string(),
            "-" => self.options.letters(),
            "LINENO" => self.line.to_string(),
            "OPTIND" => "1".into(),
            "OSTYPE" => "linux-gnu".into(),
            "RANDOM" => (RandomState::new().hash_one(0) % 32768).to_string(),
            "SECONDS" => self.shared.started.elapsed().as_secs().to_string(),
            // SAFETY: this call has no preconditions.
            "UID" | "EUID" => unsafe { libc::geteuid() }.to_string(),
            _ => return None,
        })
    }

    fn slice(
        &self,
        name: &str,
        is_list: bool,
        mut values: Vec<String>,
        offset: i64,
        length: Option<i64>,
    ) -> Run<Vec<String>> {
        if !is_list {
            values = self.characters(&values.concat())?.into_iter().map(String::from).collect();
        } else if !text::is_name(name) {
            values.insert(0, self.name.clone());
        } else if self.variables.get(name).is_some_and(|array| array.next_index() != values.len() as i64) {
            return self.refuse("a slice of an array with gaps", "copy the array first");
        }
        let count = values.len() as i64;
        let start = if offset < 0 { count + offset } else { offset };
        let end = length
            .map_or(count, |length| if length < 0 { count + length } else { start.saturating_add(length) });
        if !(0..=count).contains(&start) {
            values.clear();
        } else if end < start || is_list && length.is_some_and(i64::is_negative) {
            return self.refuse("a slice that ends before it starts", "test the length first");
        } else {
            values = values[start as usize..end.min(count) as usize].to_vec();
        }
        Ok(if is_list { values } else { vec![values.concat()] })
    }
}

fn replace(pattern: &Pattern, value: &str, anchor: Anchor, replacement: &str) -> String {
    let chars: Vec<char> = value.chars().collect();
    if pattern.is_empty() && matches!(anchor, Anchor::First | Anchor::Every) {
        return value.into();
    }
    let (mut result, mut at) = (String::new(), 0);
    loop {
        let longest = pattern.prefix_lengths(&chars[at..]).pop();
        match longest.filter(|length| anchor != Anchor::End || at + length == chars.len()) {
            Some(length) => {
                result += replacement;
                at += length;
                if anchor != Anchor::Every || at == chars.len() {
                    break;
                }
            }
            None if anchor == Anchor::Start || at == chars.len() => break,
            None => {
                result.push(chars[at]);
                at += 1;
            }
        }
    }
    result.extend(&chars[at..]);
    result
}
