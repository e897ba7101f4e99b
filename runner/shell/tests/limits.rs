//! Whatever nests is run up to its limit and refused beyond it. What is only long has no limit.

mod common;

use common::{BASH, ON_LINUX, ON_OCCLUM, run};
use tee_shell::{FAILED_STATUS, check};

/// What comes before the nest, opens a level, lies innermost, closes a level, and comes after.
const NESTS: [[&str; 5]; 27] = [
    ["", "( ", "echo a", " )", ""],
    ["", "{ ", "echo a", "; }", ""],
    ["", "if :; then ", "echo a", "; fi", ""],
    ["", "for i in 1; do ", "echo a", "; done", ""],
    ["", "while :; do ", "echo a", "; break; done", ""],
    ["", "case a in a) ", "echo a", "\nesac", ""],
    ["", "f() { ", "echo a", "; }; f", ""],
    ["echo ", "$(echo ", "a", ")", ""],
    ["echo a", "; : <(:", "", ")", ""],
    ["echo ", "${u:-", "a", "}", ""],
    ["a=(0); echo ", "${a[", "0", "]}", ""],
    ["echo ", "$((1+", "1", "))", ""],
    ["echo ", "$[1+", "1", "]", ""],
    ["echo $((", "(", "1", ")", "))"],
    ["echo $((", "- ", "1", "", "))"],
    ["echo $((", "x=", "1", "", "))"],
    ["echo $((", "1**", "1", "", "))"],
    ["echo $((", "0?0:", "1", "", "))"],
    ["a=(0); echo $((", "a[", "0", "]", "))"],
    ["[[ ", "( ", "a", " )", " ]]"],
    ["[[ ", "! ", "a", "", " ]]"],
    ["[[ a =~ ", "(", "a", ")", " ]]"],
    ["echo ", "{a,", "b", "}", ""],
    ["cat <<END\n", "${u:-", "a", "}", "\nEND"],
    ["", "eval ", "echo a", "", ""],
    ["", "command ", "echo a", "", ""],
    ["bash -c '", "( ", "echo a", " )", "'"],
];

fn nest([before, open, inner, close, after]: [&str; 5], depth: usize) -> String {
    [before, &open.repeat(depth), inner, &close.repeat(depth), after].concat()
}

fn start(script: &str) -> &str {
    &script[..script.len().min(60)]
}

/// From a file, since an argument holds only 128 KiB.
fn run_file(shell: &str, script: &str) -> (common::Effects, String) {
    run(shell, ". ./script", &[("script", script.into())])
}

fn assert_like_bash(script: &str) {
    assert_eq!(check(script).refusals, [], "{}", start(script));
    let (found, messages) = run_file(ON_OCCLUM, script);
    assert_eq!(found, run_file(BASH, script).0, "{}: {messages}", start(script));
}

fn assert_refused(script: &str, limit: &str) {
    let refusals = check(script).refusals;
    assert!(
        matches!(&refusals[..], [one] if one.construct.contains(limit)),
        "{}: {refusals:?}",
        start(script)
    );
}

fn assert_stops(script: &str, limit: &str) {
    let (effects, messages) = run_file(ON_OCCLUM, script);
    assert!(effects.status == FAILED_STATUS && messages.contains(limit), "{}: {messages}", start(script));
}

#[test]
fn nests_within_the_limit_run() {
    NESTS.into_iter().for_each(|parts| assert_like_bash(&nest(parts, 62)));
    assert_like_bash(&nest(NESTS[0], 64));
    assert_like_bash("f() { if (($1)); then for i in 1; do f $(($1 - 1)); done; else echo end; fi; }; f 60");
    assert_like_bash("x='((++n > 3)) || eval \"$x\"'; n=0; eval \"$x\"; echo $n");
}

#[test]
fn deeper_nests_are_refused_in_advance_and_stop_a_run() {
    for parts in NESTS {
        assert_refused(&nest(parts, 65), "nested more than 64 deep");
        assert_refused(&nest(parts, 5000), "nested more than 64 deep");
        assert_stops(&nest(parts, 1000), "nested more than");
    }
    assert_refused(&nest(["", "{ : $(", "a", "); }", ""], 33), "64 deep");
    assert_refused(&nest(["", "env ", "a", "", ""], 5000), "64 deep");
    assert_refused(&nest(["", "find -exec ", "a", "", ""], 100), "64 deep");
}

#[test]
fn on_linux_the_real_shell_runs_a_deeper_nest() {
    let (effects, messages) = run(ON_LINUX, &nest(["", "{ ", "echo a", "; }", ""], 500), &[]);
    assert_eq!((effects.status, &*effects.stdout), (0, "a\\n"), "{messages}");
}

#[test]
fn an_error_deep_within_a_nest_is_found() {
    assert_refused(&nest(["", "case a in a) ", "a | | b", ";; esac", ""], 60), "near `|`");
    assert_refused(&nest(["echo ", "$((", "a", "", ""], 60), "readings");
    assert_refused(&nest(["echo ", "$((echo ", "a", ") )", ""], 30), "readings");
    assert_stops(&nest(["echo $((", "1?", "1", "", "))"], 60), "the arithmetic");
    assert_refused("cat < (a)", "near `(`");
}

#[test]
fn endless_recursion_stops() {
    for (script, limit) in [
        ("f() { f | f; }; f", "64 deep"),
        ("f() { : $(f); }; f", "64 deep"),
        (". ./script", "64 deep"),
        ("bash script", "64 deep"),
        ("f() { { { { { { f; }; }; }; }; }; }; f", "256 deep"),
        ("x='eval \"$x\"; eval \"$x\"'; eval \"$x\"", "256 deep"),
        ("x=': $(eval \"$x\")'; eval \"$x\"", "256 deep"),
        ("set -E; x='(trap \"$x\" EXIT)'; trap \"$x\" EXIT", "256 deep"),
        ("x='x+1'; echo $((x))", "256 deep"),
        ("x='a[x]'; echo $((x))", "256 deep"),
        ("[ $(printf '( %.0s' {1..5000}) a ]", "64 deep"),
        ("[ $(printf '! %.0s' {1..5000}) a ]", "64 deep"),
        ("f() { f & f & }; f", "10000 background jobs"),
    ] {
        assert_stops(script, limit);
    }
}

#[test]
fn what_multiplies_is_refused() {
    for (script, limit) in [
        (nest(["echo ", "{a,b}", "", "", ""], 100), "2000000 words"),
        (nest(["echo {1..100000}", "a", "", "", ""], 1000), "64 MiB"),
        ("echo {-9223372036854775808..9223372036854775807}".into(), "2000000 words"),
        ("[[ a =~ ((a{999}){999}){999} ]]".into(), "100000 characters"),
        (nest(["[[ a =~ a", "+", "", "", " ]]"], 100), "2000 operators"),
        (nest(["[[ a =~ a", "|a", "", "", " ]]"], 5000), "2000 operators"),
    ] {
        assert_refused(&script, limit);
        assert_stops(&script, limit);
    }
    let doubling: String = (0..50).map(|i| format!("v{i}='eval $v{0}; eval $v{0}'\n", i + 1)).collect();
    assert_refused(&(doubling + "eval $v0"), "64 times");
    let doubling: String = (0..100).map(|i| format!("v{}=$v{i}$v{i}\n", i + 1)).collect();
    assert_eq!(check(&format!("v0=a; tool=b; {doubling} $tool $v100")).commands, ["b"]);
}

#[test]
fn long_flat_scripts_run() {
    for parts in [
        ["echo", " file", "", "", ""],
        ["for f in", " file", "", "", "; do echo $f; done"],
        ["a=(", " file", "", "", "); echo ${#a[@]}"],
        ["x=a; x=b; echo", " $x", "", "", ""],
        ["", "true && ", "echo a", "", ""],
        ["", "(( 1 )); { echo if; }\n", "", "", ""],
        ["if false; then :; ", "elif false; then :; ", "else echo a; fi", "", ""],
        ["case a in ", "b) ;; ", "a) echo a; esac", "", ""],
        ["[[ ", "a && -z a || ", "a ]]", "", ""],
        ["[ ", "a -a ", "a ]", "", ""],
        ["echo $((", "2*3+", "1))", "", ""],
        ["echo ", "{1..1}", "", "", ""],
        ["echo ", "{", "a", "}", ""],
        ["echo ", "[", "", "", ""],
    ] {
        assert_like_bash(&nest(parts, 2000));
    }
    let script = nest(["find .", " -exec a {} \\;", "", "", " -exec b {} +"], 3000);
    assert_eq!(check(&script).commands, ["find", "a", "b"]);
}
