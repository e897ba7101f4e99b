//! Brace expansion, which works on a word's text before anything else.

use super::Cursor;
use super::word::{self, Quoting};

pub fn expand(word: &str) -> Vec<String> {
    if !word.contains('{') {
        return vec![word.into()];
    }
    let mut cursor = Cursor::new(word, 0);
    let mut marks = vec![];
    while let Some(c) = cursor.peek() {
        if !matches!(word::special(&mut cursor, Quoting::None), Ok(Some(_))) {
            if "{,}".contains(c) {
                marks.push((cursor.at, c));
            }
            cursor.next();
        }
    }
    let text = |from: usize, to: usize| cursor.chars[from..to].iter().collect::<String>();
    for first in (0..marks.len()).filter(|&i| marks[i].1 == '{') {
        let Some(bounds) = group(&marks[first..]) else { continue };
        let members: Vec<_> = bounds.windows(2).map(|pair| text(pair[0] + 1, pair[1])).collect();
        let choices = match members.as_slice() {
            [only] => sequence(only),
            _ => Some(members.iter().flat_map(|member| expand(member)).collect()),
        };
        if let Some(choices) = choices {
            let before = text(0, bounds[0]);
            let endings = expand(&text(bounds[bounds.len() - 1] + 1, cursor.chars.len()));
            let complete =
                |choice| endings.iter().map(|end| format!("{before}{choice}{end}")).collect::<Vec<_>>();
            return choices.into_iter().flat_map(complete).collect();
        }
    }
    vec![word.into()]
}

/// The places of the first brace, of its own commas and of its partner.
fn group(marks: &[(usize, char)]) -> Option<Vec<usize>> {
    let (mut depth, mut bounds) = (0, vec![]);
    for &(at, mark) in marks {
        depth += i32::from(mark == '{');
        if depth == 1 {
            bounds.push(at);
        }
        depth -= i32::from(mark == '}');
        if depth == 0 {
            return Some(bounds);
        }
    }
    None
}

fn sequence(text: &str) -> Option<Vec<String>> {
    let (first, last, step) = match text.split("..").collect::<Vec<_>>()[..] {
        [first, last] => (first, last, 1),
        [first, last, step] => (first, last, step.parse::<i64>().ok()?.unsigned_abs().max(1)),
        _ => return None,
    };
    let range = |from: i64, to: i64| {
        (0..=from.abs_diff(to) / step).map(move |i| from + (i * step) as i64 * (to - from).signum())
    };
    if let (Ok(from), Ok(to)) = (first.parse(), last.parse()) {
        let padded =
            |end: &str| end.strip_prefix('-').unwrap_or(end).strip_prefix('0').is_some_and(|s| !s.is_empty());
        let width = if padded(first) || padded(last) { first.len().max(last.len()) } else { 0 };
        return Some(range(from, to).map(|number| format!("{number:0width$}")).collect());
    }
    match (first.as_bytes(), last.as_bytes()) {
        ([from], [to]) if from.is_ascii_alphabetic() && to.is_ascii_alphabetic() => {
            Some(range((*from).into(), (*to).into()).map(|code| char::from(code as u8).into()).collect())
        }
        _ => None,
    }
}
