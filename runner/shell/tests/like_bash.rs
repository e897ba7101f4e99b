//! Real bash is the reference for written and generated scripts.

mod common;

use std::process::Command;

use common::{BASH, ON_LINUX, ON_OCCLUM, numbers, run};

fn assert_like_bash<'a>(scripts: impl Iterator<Item = &'a str>, inputs: &[(&str, String)]) {
    let mut differences = vec![];
    for (script, shell) in scripts.flat_map(|script| [(script, ON_LINUX), (script, ON_OCCLUM)]) {
        let ((mut expected, _), (mut found, messages)) =
            (run(BASH, script, inputs), run(shell, script, inputs));
        let refusals = tee_shell::check(script).refusals;
        if found != expected || !refusals.is_empty() {
            let all_expected = expected.files.clone();
            expected.files.retain(|name, content| found.files.get(name) != Some(content));
            found.files.retain(|name, content| all_expected.get(name) != Some(content));
            differences.push(format!(
                "{shell}: {script}\nbash: {expected:?}\nours: {found:?}\n{refusals:?} {messages}"
            ));
        }
    }
    assert!(differences.is_empty(), "{} differ:\n\n{}", differences.len(), differences.join("\n\n"));
}

#[test]
fn written_cases() {
    let cases: Vec<_> = include_str!("cases.txt").split("\n---\n").collect();
    assert!(cases.len() > 80);
    let rows = "beta\t2\tsecond row\nalpha\t1\tfirst row\ngamma\t3\tthird row\n".to_owned();
    let inputs =
        [("left.txt", numbers(1..=30000)), ("right.txt", numbers(30001..=60000)), ("rows.tsv", rows)];
    assert_like_bash(cases.into_iter(), &inputs);
}

/// `SHELL_SEEDS=5000 cargo test generated` tries more.
#[test]
fn generated_commands() {
    let generator = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/backends/gramine/shell_generator.py");
    let count = std::env::var("SHELL_SEEDS").unwrap_or("100".into());
    let output = Command::new("python3").args([generator, &count]).output().unwrap();
    let scripts = String::from_utf8(output.stdout).unwrap();
    assert_eq!(scripts.split_terminator('\0').count().to_string(), count);
    let inputs = [("a.txt", numbers(1..=20000)), ("b.txt", numbers(20001..=40000))];
    assert_like_bash(scripts.split_terminator('\0'), &inputs);
}
