//! The shell on plain files, for tests and for trying a command outside an enclave.

use std::rc::Rc;

fn main() {
    let argv: Vec<_> = std::env::args_os().collect();
    std::process::exit(tee_shell::main_as_sh(&argv, Rc::new(tee_shell::PlainFiles), None));
}
