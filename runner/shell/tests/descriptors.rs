//! No pipe end and no open file may reach two of the processes that the shell starts. Under SGX a second
//! user breaks a pipe's TLS session, and under Gramine processes share no file offset.

mod common;

use std::collections::HashMap;
use std::path::Path;

use common::{BASH, ON_OCCLUM, numbers, run};

/// Records each descriptor that it was given, passes its input on if asked to, and writes to both outputs.
const PROBE: &str = r#"
my @lines;
for my $number (0 .. 255) {
    my $target = readlink "/proc/self/fd/$number" or next;
    next if $target eq "/dev/null" or $target =~ /probe\.pl$/;
    open my $info, "<", "/proc/self/fdinfo/$number" or die;
    my ($flags) = join("", <$info>) =~ /flags:\s*(\d+)/;
    push @lines, "$$ $number " . (oct($flags) & 3) . ":$target\n";
}
open my $report, ">>", "report" or die;
print $report @lines;
close $report;
print <STDIN> if "@ARGV" eq "copy";
print "out\n";
print STDERR "err\n";
"#;

/// Bash shares something in each of these.
const SCRIPTS: [&str; 12] = [
    "(p; p) > out",
    "{ p; p; } 2>&1 | p copy > out",
    "exec > out 2> log; p; p",
    "for i in 1 2; do p; done | p copy | p copy > out",
    "(p | p copy) > out 2> log",
    "{ p; p copy; } < input > out",
    "head -n 3 input | while read -r line; do p; done > out",
    "x=$(p; p); echo \"$x\" > out",
    "{ p & p & wait; } | sort > out",
    "exec 3> log; p; p >&3",
    "p <(sleep 0.2) 2> log > >(p copy > out); wait",
    "sh -c 'perl probe.pl; perl probe.pl' > out",
];

/// Each process id with a descriptor's number, and its direction and target.
fn descriptors(shell: &str, script: &str) -> Vec<(String, i32, String)> {
    let script = format!("p() {{ perl probe.pl \"$@\"; }}; exec 9>&1; ({script}) 9>&-; cat report >&9");
    let (effects, messages) = run(shell, &script, &[("probe.pl", PROBE.into()), ("input", numbers(1..=5))]);
    assert_eq!(effects.status, 0, "{script}: {messages}");
    let entry = |line: &str| {
        let [process, number, end] = line.splitn(3, ' ').collect::<Vec<_>>()[..] else { panic!("{line}") };
        (process.to_owned(), number.parse().unwrap(), end.to_owned())
    };
    effects.files[Path::new("report")].split_terminator("\\n").map(entry).collect()
}

fn shared_ends(shell: &str, script: &str) -> Vec<String> {
    let found = descriptors(shell, script);
    assert!(found.iter().any(|(process, ..)| *process != found[0].0), "{script} started only one probe");
    let mut users = HashMap::new();
    let shared = found.iter().filter(|(process, _, end)| *users.entry(end).or_insert(process) != process);
    shared.map(|(.., end)| end.clone()).collect()
}

#[test]
fn no_end_reaches_two_processes() {
    for script in SCRIPTS {
        assert_eq!(shared_ends(ON_OCCLUM, script), [""; 0], "{script}");
    }
}

#[test]
fn bash_fails_the_same_test() {
    for script in SCRIPTS {
        assert!(!shared_ends(BASH, script).is_empty(), "{script}");
    }
}

#[test]
fn adjacent_tools_get_the_two_ends_of_one_pipe() {
    let found = descriptors(ON_OCCLUM, "(perl probe.pl | perl probe.pl copy) > out 2> log");
    let pipes =
        |wanted| found.iter().filter(move |(_, number, _)| *number == wanted).map(|(.., end)| &end[2..]);
    assert_eq!(pipes(0).filter(|read| pipes(1).any(|written| written == *read)).count(), 1);
}

#[test]
fn a_tool_inherits_nothing_stray() {
    let script = "sleep 0.2 | cat > other & { p; } < input > out; : <(:); \
         \"$OURS\" -c 'perl probe.pl' 12< input; wait";
    assert!(descriptors(ON_OCCLUM, script).iter().all(|(_, number, _)| *number <= 2));
}

#[test]
fn a_nested_shell_keeps_joined_outputs_in_order_and_others_apart() {
    let tool = r#"perl -e "\$| = 1; for (1..50) { print 1; print STDERR 2 }""#;
    let script = format!("\"$OURS\" -c '{tool}' > joined 2>&1; \"$OURS\" -c '{tool}' > one 2> two");
    let files = run(ON_OCCLUM, &script, &[]).0.files;
    assert_eq!(files[Path::new("joined")], "12".repeat(50));
    assert_eq!(files[Path::new("one")], "1".repeat(50));
}
