//! What a word may expand to, given the assignments seen so far.

use super::Checker;
use crate::syntax::Operator;
use crate::syntax::word::Part;

/// Stands for text that only the run will know. No shell value holds this character.
pub const UNKNOWN: &str = "\u{fffd}";
const MAX_READINGS: usize = 16;
/// Once the allowance for copies is spent, only this much of a value is known.
const SHORT_VALUE: usize = 128;

/// Continues the readings in each possible way. If there is no room for that, they take the ways in turn.
pub fn branch<T: Clone>(readings: &mut Vec<T>, endings: &[String], append: impl Fn(&mut T, &str)) {
    let ways = endings.len().min(MAX_READINGS / readings.len());
    if ways > 1 {
        *readings = readings.iter().flat_map(|reading| vec![reading.clone(); ways]).collect();
    }
    readings.iter_mut().zip(endings.iter().cycle()).for_each(|(reading, ending)| append(reading, ending));
}

impl Checker {
    pub(super) fn remember(&mut self, name: &str, parts: &[Part]) {
        let readings = self.readings(parts);
        let values = self.values.entry(name.into()).or_default();
        values.extend(readings);
        values.truncate(MAX_READINGS);
    }

    /// There is always at least one reading.
    pub(super) fn readings(&mut self, parts: &[Part]) -> Vec<String> {
        let mut readings = vec![String::new()];
        for part in parts {
            let mut endings = match part {
                Part::Bare(text) | Part::Quoted(text) => vec![text.clone()],
                Part::DoubleQuoted(inner) => self.readings(inner),
                Part::Parameter(parameter) => match &parameter.operator {
                    Operator::Value if !parameter.indirect => self.recall(&parameter.name),
                    Operator::IfMissing { action: '-' | '=', word, .. } => {
                        [self.recall(&parameter.name), self.readings(word)].concat()
                    }
                    _ => vec![],
                },
                _ => vec![],
            };
            if endings.is_empty() {
                endings.push(UNKNOWN.into());
            }
            branch(&mut readings, &endings, String::push_str);
        }
        readings
    }

    /// Each `x=$x$x` doubles a value, so copies are rationed.
    fn recall(&mut self, name: &str) -> Vec<String> {
        let copy = |value: &String| match self.bytes_to_copy.checked_sub(value.len()) {
            Some(left) => {
                self.bytes_to_copy = left;
                value.clone()
            }
            None if value.len() <= SHORT_VALUE => value.clone(),
            None => value.chars().take(SHORT_VALUE).chain(UNKNOWN.chars()).collect(),
        };
        self.values.get(name).into_iter().flatten().map(copy).collect()
    }
}
