//! What the analysis finds before a job starts, and what stops a run later.

mod common;

use std::path::Path;

use common::{ON_OCCLUM, numbers, run};
use tee_shell::{FAILED_STATUS, check};

/// Each must stop the run with a message that holds the second text, even under `|| true`.
fn assert_stops(cases: &[(&str, &str)]) {
    for (script, expected) in cases {
        let script = format!("{{ {script}\n}} || true; echo > survived");
        let (effects, messages) = run(ON_OCCLUM, &script, &[("input", numbers(1..=30000))]);
        assert_eq!(effects.status, FAILED_STATUS, "{script}");
        assert!(messages.contains(expected), "{script}: {messages}");
        assert!(!effects.files.contains_key(Path::new("survived")), "{script}");
    }
}

#[test]
fn unsupported_text_is_refused_in_advance_with_its_line() {
    let cases = [
        ("mkfifo p", "mkfifo"),
        ("kill %1", "kill"),
        ("ulimit -n 100", "ulimit"),
        ("coproc cat", "coproc"),
        ("select x in a; do :; done", "select"),
        ("cat <> input", "<>"),
        ("exec {log}> file", "{log}"),
        ("ls !(a)", "extended glob"),
        ("shopt -s globstar", "globstar"),
        ("set -o posix", "posix"),
        ("echo ${PATH@Q}", "${PATH@Q}"),
        ("echo $(echo $BASHPID)", "BASHPID"),
        ("declare -n other=x", "declare -n"),
        ("export -f helper", "export -f"),
        ("read -t 1 x", "read -t"),
        ("wait -n", "wait -n"),
        ("trap : DEBUG", "DEBUG"),
        ("[[ input -nt b ]]", "-nt"),
        ("[ input -ot b ]", "-ot"),
        ("touch -d yesterday x", "touch -d"),
        ("RANDOM=1", "RANDOM"),
        ("bash -c 'umask 077'", "umask"),
    ];
    for (script, construct) in cases {
        let refusals = check(&format!("true\n\n{script}")).refusals;
        assert!(
            matches!(&refusals[..], [one] if one.construct.contains(construct) && one.line == 3),
            "{script}: {refusals:?}"
        );
    }
    assert_stops(&cases);
}

#[test]
fn broken_syntax_is_refused() {
    for script in ["echo 'a", "echo $(a", "if true; then", "cat <<END\ntext\n  END", "a | | b", "echo ${a"] {
        assert_eq!(check(script).refusals.len(), 1, "{script}");
    }
}

#[test]
fn what_only_the_run_shows_stops_it() {
    assert_stops(&[
        ("{ sed 1q; cat; } < input", "second reader"),
        ("cat input | { head -n 1; sort; }", "second reader"),
        ("while read -r line; do wc -l; done < input", "second reader"),
        ("seq 900000 | { sed 800000q; wc -l; } > /dev/null", "second reader"),
        ("perl -e 'print 1; print STDERR 2' > log 2> log", "two ways"),
        ("{ echo header; tee /dev/stdout < input; } > out", "/dev/stdout"),
        ("echo data | \"$OURS\" -c 'seq 1; sleep 0.1; :' || exit", "unread"),
        ("no-such-tool", "not found"),
        ("x=$(env no-such-tool)", "did not load"),
        ("name=kill; $name -l", "kill"),
        ("echo $((1 / 0))", "division"),
        ("x=1; echo $((++x++ 2))", "the arithmetic"),
        ("sh -c 'echo \"a\\tb\"'", "dash and bash differ"),
        ("LC_ALL=xx_XX.UTF-8; touch a B; echo *", "locale"),
        ("LANG=C.UTF-8; x=é; echo ${#x}", "outside ASCII"),
        ("declare -A m=([a]=1 [b]=2); echo ${m[@]}", "associative"),
        ("printf %.25f 0.1", "printf"),
        ("f() { f; }; f", "nested"),
    ]);
}

#[test]
fn the_analysis_names_the_programs() {
    let cases = [
        ("a | b && (c; d) || { e & }; echo; cd x", "a b c d e"),
        ("x=$(a `b`); c <(d) > >(e) <<END\n${u:-$(f)}\nEND", "b a d e f c"),
        ("helper() { a; }; helper; trap 'b x' EXIT; eval \"c $1\"", "a b c"),
        ("sh -c 'a | b'; bash -euo pipefail -c \"c $x\"", "a b c"),
        ("env -u A B=1 nice -n 5 timeout -s KILL 10 a", "env nice timeout a"),
        ("time a; command b; exec /usr/bin/time -f %e c", "a b /usr/bin/time c"),
        ("xargs -n 1 -I {} sh -c 'a {}'; xargs printf; find . -exec b {} +", "xargs a printf find b"),
        (
            "X=a; $X; Y='b -v'; $Y; D=/opt; \"$D/c\"; Z=(d 1); \"${Z[@]}\"; ${T:-e}; $unknown",
            "a b /opt/c d e",
        ),
        ("if a; then T=b; else T=c; fi; $T; for t in d e; do $t; done", "a b c d e"),
    ];
    for (script, commands) in cases {
        let analysis = check(script);
        assert_eq!((analysis.commands.join(" "), analysis.refusals), (commands.into(), vec![]), "{script}");
    }
    let analysis = check("command -v pigz; . lib.sh; bash -e step.sh");
    assert_eq!((analysis.commands.len(), analysis.probed), (0, vec!["pigz".to_owned()]));
    assert_eq!(analysis.scripts, ["lib.sh", "step.sh"]);
}
