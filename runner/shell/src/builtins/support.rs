//! Which builtins and options exist. The analysis and the run both ask here.

use super::Flags;
use crate::error::Refusal;
use crate::state::Options;

const BUILTINS: &str = "\
    : . [ break builtin cd command continue declare echo eval exec exit export false getopts hash let \
    local mapfile popd printf pushd pwd read readarray readonly return set shift shopt source test trap \
    true type typeset unset wait";

pub fn is_builtin(name: &str) -> bool {
    BUILTINS.split(' ').any(|builtin| builtin == name)
}

pub(super) fn options_of(name: &str) -> Option<&'static str> {
    Some(match name {
        "declare" | "typeset" | "local" => "aAgirx",
        "export" => "n",
        "readonly" => "aA",
        "unset" => "fv",
        "read" => "rsa:d:n:p:u:",
        "mapfile" | "readarray" => "td:u:",
        "printf" => "v:",
        "cd" | "pwd" => "LP",
        "command" => "v",
        "type" => "pP",
        "hash" => "r",
        "shopt" => "su",
        "touch" => "acm",
        "exec" | "wait" | "trap" | "pushd" | "popd" | "builtin" => "",
        _ => return None,
    })
}

pub fn unsupported(argv: &[String], line: usize) -> Option<Refusal> {
    let name = argv.first()?.as_str();
    let refuse = |rewrite| Some(Refusal::new(format!("`{name}`"), line, rewrite));
    let flags = match options_of(name).map(|known| Flags::parse(argv, known, line)).transpose() {
        Ok(flags) => flags,
        Err(refusal) => return Some(refusal),
    };
    let operands = flags.as_ref().map_or(&argv[1..], |flags| flags.operands);
    match name {
        "alias" | "unalias" => refuse("define a function"),
        "bg" | "fg" | "jobs" | "disown" | "suspend" | "kill" | "coproc" => {
            refuse("start jobs with `&`, and let `wait` see them end")
        }
        "ulimit" | "umask" | "times" => refuse("remove it; the enclave's settings come from the rule"),
        "bind" | "caller" | "compgen" | "complete" | "compopt" | "dirs" | "enable" | "fc" | "help"
        | "history" | "logout" => refuse("remove it"),
        "mkfifo" => refuse("use a pipe, `<(…)` or `>(…)`"),
        "set" if operands.is_empty() => refuse("print the variables that you need"),
        "set" => Options::default().apply(operands, "", line).err(),
        "shopt" => Options::default().shopt(argv, line).err(),
        "trap" if operands.is_empty() => refuse("name a command and a condition"),
        "trap" => {
            let condition = operands[1..].iter().find(|name| {
                matches!(
                    &*name.to_uppercase(),
                    "DEBUG" | "RETURN" | "CHLD" | "SIGCHLD" | "PIPE" | "SIGPIPE" | "13" | "17"
                )
            })?;
            Some(Refusal::new(format!("a trap on {condition}"), line, "trap EXIT or ERR"))
        }
        _ => None,
    }
}
