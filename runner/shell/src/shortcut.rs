//! Another command line to start in a tool's place, such as Bowtie2's aligner without its Perl wrapper.

use std::ffi::OsString;

use serde::Deserialize;

/// `docs/tools.md` defines the fields.
#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Shortcut {
    program: String,
    prepend: Vec<String>,
    move_last: Vec<String>,
    plain_arguments: bool,
    unless_prefixes: Vec<String>,
    unless_suffixes: Vec<String>,
    requires_file: Option<RequiredFile>,
}

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
struct RequiredFile {
    option: String,
    suffix: String,
}

/// The argv of the first shortcut that applies to `arguments`, which leave out argv[0].
pub fn shortened(
    shortcuts: &[Shortcut],
    arguments: &[OsString],
    is_file: impl Fn(&str) -> bool,
) -> Option<Vec<String>> {
    let arguments: Vec<&str> = arguments.iter().map(|word| word.to_str()).collect::<Option<_>>()?;
    let mut applicable = shortcuts.iter().filter(|shortcut| {
        arguments.iter().all(|word| shortcut.admits(word))
            && shortcut.requires_file.as_ref().is_none_or(|file| {
                let given = arguments.windows(2).find(|pair| pair[0] == file.option);
                given.is_some_and(|pair| is_file(&format!("{}{}", pair[1], file.suffix)))
            })
    });
    applicable.find_map(|shortcut| {
        let start = [&shortcut.program].into_iter().chain(&shortcut.prepend).cloned();
        Some(start.chain(shortcut.reordered(&arguments)?.into_iter().map(String::from)).collect())
    })
}

impl Shortcut {
    fn moves(&self, word: &str) -> bool {
        self.move_last.iter().any(|option| option == word)
    }

    fn admits(&self, word: &str) -> bool {
        // These mean the same after a wrapper has passed them through a shell.
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "_@%+=:,./-".contains(c);
        self.moves(word)
            || !(self.unless_prefixes.iter().any(|prefix| word.starts_with(prefix))
                || self.unless_suffixes.iter().any(|suffix| word.ends_with(suffix))
                || self.plain_arguments && (word.is_empty() || !word.chars().all(is_plain)))
    }

    /// `None` if an option that moves is repeated, or has not exactly one value.
    fn reordered<'a>(&self, mut rest: &[&'a str]) -> Option<Vec<&'a str>> {
        let is_option = |word: &str| word.starts_with('-') && word != "-";
        let (mut kept, mut moved) = (Vec::new(), Vec::<[&str; 2]>::new());
        while let [word, after @ ..] = rest {
            rest = after;
            if self.moves(word) {
                let [value, after @ ..] = rest else { return None };
                let repeated = moved.iter().any(|[option, _]| option == word);
                if repeated || is_option(value) || after.first().is_some_and(|next| !is_option(next)) {
                    return None;
                }
                moved.push([word, value]);
                rest = after;
            } else {
                kept.push(*word);
            }
        }
        moved.sort_by_key(|[option, _]| self.move_last.iter().position(|known| known == option));
        kept.extend(moved.into_iter().flatten());
        Some(kept)
    }
}
