//! `set`, `shopt` and `shift`.

use super::Flags;
use crate::error::{Refusal, Run};
use crate::state::{Options, Shell};

impl Options {
    fn named(&mut self, name: &str) -> Option<&mut bool> {
        Some(match name {
            "a" | "allexport" => &mut self.allexport,
            "e" | "errexit" => &mut self.errexit,
            "f" | "noglob" => &mut self.noglob,
            "u" | "nounset" => &mut self.nounset,
            "x" | "xtrace" => &mut self.xtrace,
            "C" | "noclobber" => &mut self.noclobber,
            "E" | "errtrace" => &mut self.errtrace,
            "pipefail" => &mut self.pipefail,
            _ => return None,
        })
    }

    /// The value of `$-`.
    pub fn letters(&self) -> String {
        let mut options = self.clone();
        "aefhuxBCEc".chars().filter(|c| options.named(&c.to_string()).is_none_or(|on| *on)).collect()
    }

    /// Applies leading options such as `-euo pipefail`. Gives the operands, and which of `others` were seen.
    pub fn apply<'a>(
        &mut self,
        mut arguments: &'a [String],
        others: &str,
        line: usize,
    ) -> Result<(&'a [String], String), Refusal> {
        let mut seen = String::new();
        while let [word, rest @ ..] = arguments
            && word.starts_with(['-', '+'])
        {
            arguments = rest;
            if word == "--" || word == "-" {
                seen.push('-');
                break;
            }
            for letter in word.chars().skip(1) {
                let mut name = letter.to_string();
                if others.contains(letter) {
                    seen.push(letter);
                    continue;
                }
                if let ('o', [long, rest @ ..]) = (letter, arguments) {
                    (name, arguments) = (long.clone(), rest);
                }
                let refusal =
                    || Refusal::new(format!("the shell option `{name}` in `{word}`"), line, "leave it out");
                *self.named(&name).ok_or_else(refusal)? = word.starts_with('-');
            }
        }
        Ok((arguments, seen))
    }

    pub fn shopt(&mut self, argv: &[String], line: usize) -> Result<(), Refusal> {
        let flags = Flags::of(argv, line)?;
        let refusal = || Refusal::new(format!("`{}`", argv.join(" ")), line, "leave it out");
        if flags.has('s') == flags.has('u') {
            return Err(refusal());
        }
        for name in flags.operands {
            *match name.as_str() {
                "nullglob" => &mut self.nullglob,
                "failglob" => &mut self.failglob,
                "dotglob" => &mut self.dotglob,
                "inherit_errexit" => &mut self.inherit_errexit,
                _ => return Err(refusal()),
            } = flags.has('s');
        }
        Ok(())
    }
}

impl Shell {
    pub(super) fn set(&mut self, arguments: &[String]) -> Run {
        let (operands, seen) = self.options.apply(arguments, "", self.line)?;
        if !operands.is_empty() || !seen.is_empty() {
            self.arguments = operands.to_vec();
        }
        Ok(0)
    }

    pub(super) fn shift(&mut self, arguments: &[String]) -> Run {
        match arguments.first().map_or(Ok(1), |count| count.parse::<usize>()) {
            Ok(count) if count <= self.arguments.len() => drop(self.arguments.drain(..count)),
            _ => return Ok(1),
        }
        Ok(0)
    }
}
