//! Assignments to variables and arrays.

use brush_parser::ast::{Assignment, AssignmentName, AssignmentValue};

use crate::error::{Refusal, Run};
use crate::state::Shell;
use crate::text;
use crate::variables::{Key, Shape};

/// Assigning to these changes how bash itself behaves.
const STEERING_VARIABLES: [&str; 6] =
    ["RANDOM", "SECONDS", "GLOBIGNORE", "CDPATH", "POSIXLY_CORRECT", "BASH_ENV"];

pub fn unsupported_assignment(name: &str, line: usize) -> Option<Refusal> {
    let refusal = || Refusal::new(format!("an assignment to `{name}`"), line, "use another variable");
    STEERING_VARIABLES.contains(&name).then(refusal)
}

/// An assignment whose words have been expanded.
pub struct Expanded {
    pub name: String,
    pub appends: bool,
    pub value: Value,
}

pub enum Value {
    /// With the subscript, if there is one.
    One(Option<String>, String),
    List(Vec<(Option<String>, String)>),
}

impl Shell {
    pub async fn expand_assignment(&mut self, assignment: &Assignment) -> Run<Expanded> {
        let (name, subscript) = match &assignment.name {
            AssignmentName::VariableName(name) => (name, None),
            AssignmentName::ArrayElementName(name, index) => (name, Some(self.expand_string(index).await?)),
        };
        let value = match &assignment.value {
            AssignmentValue::Scalar(word) => Value::One(subscript, self.expand_assigned(&word.value).await?),
            AssignmentValue::Array(words) => {
                let mut list = vec![];
                for (key, word) in words {
                    if let Some(key) = key {
                        let key = self.expand_string(&key.value).await?;
                        list.push((Some(key), self.expand_assigned(&word.value).await?));
                    } else {
                        list.extend(
                            self.expand_fields(&word.value).await?.into_iter().map(|field| (None, field)),
                        );
                    }
                }
                Value::List(list)
            }
        };
        Ok(Expanded { name: name.clone(), appends: assignment.append, value })
    }

    pub fn assign(&mut self, Expanded { name, appends, value }: Expanded) -> Run<()> {
        let list = match value {
            Value::One(subscript, value) => {
                let key = subscript.map(|subscript| self.key(&name, &subscript)).transpose()?;
                return self.store(&name, key, value, appends);
            }
            Value::List(list) => list,
        };
        self.check_assignable(&name)?;
        let array = self.variables.entry(&name);
        if !appends {
            array.elements.clear();
        }
        if array.shape == Shape::Scalar {
            array.shape = Shape::Indexed;
        }
        let (mut next, associative) = (array.next_index(), array.shape == Shape::Associative);
        for (subscript, value) in list {
            let key = match subscript {
                Some(subscript) => self.key(&name, &subscript)?,
                None if associative => return self.refuse("a list without keys", "write `[key]=value`"),
                None => Key::Index(next),
            };
            if let Key::Index(index) = key {
                next = index + 1;
            }
            self.store(&name, Some(key), value, false)?;
        }
        Ok(())
    }

    pub fn key(&mut self, name: &str, subscript: &str) -> Run<Key> {
        if self.variables.get(name).is_some_and(|array| array.shape == Shape::Associative) {
            return Ok(Key::Name(subscript.into()));
        }
        let index = self.arithmetic(subscript)?;
        self.index_key(name, index)
    }

    pub fn index_key(&self, name: &str, index: i64) -> Run<Key> {
        let length = self.variables.get(name).map_or(0, |array| array.next_index());
        match if index < 0 { length + index } else { index } {
            ..0 => self.refuse(format!("a subscript before the start of `{name}`"), "test its length first"),
            index => Ok(Key::Index(index)),
        }
    }

    /// Splits `name[subscript]`, as `unset` and `read` take it.
    pub fn place<'a>(&mut self, written: &'a str) -> Run<(&'a str, Option<Key>)> {
        match written.strip_suffix(']').and_then(|rest| rest.split_once('[')) {
            Some((name, subscript)) if !subscript.contains(['$', '`', '"', '\'']) => {
                Ok((name, Some(self.key(name, subscript)?)))
            }
            None if text::is_name(written) => Ok((written, None)),
            _ => self.refuse(format!("`{written}` as a variable's name"), "give a plain name or subscript"),
        }
    }

    pub fn store(&mut self, name: &str, key: Option<Key>, mut value: String, appends: bool) -> Run<()> {
        self.check_assignable(name)?;
        let exports = self.options.allexport;
        let variable = self.variables.entry(name);
        variable.exported |= exports;
        if key.is_some() && variable.shape == Shape::Scalar {
            variable.shape = Shape::Indexed;
        }
        let key = key.unwrap_or_else(|| variable.first_key());
        let old =
            if appends { variable.elements.get(&key).cloned().unwrap_or_default() } else { String::new() };
        value = match variable.integer {
            true => self.arithmetic(&old)?.wrapping_add(self.arithmetic(&value)?).to_string(),
            false => old + &value,
        };
        self.variables.entry(name).elements.insert(key, value);
        Ok(())
    }

    pub fn check_assignable(&self, name: &str) -> Run<()> {
        if let Some(refusal) = unsupported_assignment(name, self.line) {
            return Err(refusal.into());
        }
        if self.variables.get(name).is_some_and(|variable| variable.readonly) {
            return self.refuse(format!("a change to the read-only `{name}`"), "use another variable");
        }
        Ok(())
    }
}
