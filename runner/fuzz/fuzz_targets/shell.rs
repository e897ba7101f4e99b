//! Any script, and any nest of one piece of text: the checker answers, within an enclave's stack.
#![no_main]

use libfuzzer_sys::fuzz_target;
use tee_shell::check;

/// Half of what the shell has under Gramine; the rest is for the commands that are running.
const STACK: usize = 512 << 10;
const MAX_LENGTH: usize = 32 << 10;

fuzz_target!(|text: &str| {
    // Random edits would never nest deeply, so every second piece between NULs is repeated.
    let pieces = text.split('\0').enumerate();
    let count = (MAX_LENGTH / text.len().max(1)).min(if text.len().is_multiple_of(2) { 30 } else { 3000 });
    let script: String = pieces.map(|(i, piece)| piece.repeat(if i % 2 == 1 { count } else { 1 })).collect();
    let checker = std::thread::Builder::new().stack_size(STACK).spawn(move || check(&script));
    let analysis = checker.unwrap().join().unwrap();
    for refusal in analysis.refusals {
        assert!(refusal.line > 0 && !refusal.construct.is_empty() && !refusal.rewrite.is_empty());
    }
    let mut names = analysis.commands.iter().chain(&analysis.probed).chain(&analysis.scripts);
    assert!(names.all(|name| !name.is_empty()));
});
