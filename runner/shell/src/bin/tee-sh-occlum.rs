//! The shell as it runs under Occlum, on plain files: for tests, and for trying a command.

fn main() {
    let argv: Vec<_> = std::env::args_os().collect();
    std::process::exit(tee_shell::main_as_sh(&argv, tee_shell::System::Occlum, None));
}
