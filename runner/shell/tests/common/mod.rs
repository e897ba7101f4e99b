//! Runs a script in a fresh folder, under this shell or under bash.
#![allow(dead_code, reason = "each test program uses its own part")]

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicUsize, Ordering};

pub const ON_LINUX: &str = env!("CARGO_BIN_EXE_tee-sh");
pub const ON_OCCLUM: &str = env!("CARGO_BIN_EXE_tee-sh-occlum");
pub const BASH: &str = "bash";

#[derive(Debug, PartialEq)]
pub struct Effects {
    pub status: i32,
    pub stdout: String,
    pub files: BTreeMap<PathBuf, String>,
}

/// Gives the effects, and standard error apart, because the wording of messages differs.
pub fn run(shell: &str, script: &str, inputs: &[(&str, String)]) -> (Effects, String) {
    static COUNT: AtomicUsize = AtomicUsize::new(0);
    let name = format!("{}-{}", std::process::id(), COUNT.fetch_add(1, Ordering::Relaxed));
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join(name);
    fs::create_dir_all(&folder).unwrap();
    for (name, content) in inputs {
        fs::write(folder.join(name), content).unwrap();
    }
    let output = Command::new("timeout")
        .args(["20", shell, "-c", &format!("set -euo pipefail; {script}")])
        .env_clear()
        .envs([
            ("PATH", "/usr/bin:/bin"),
            ("HOME", "/home/user"),
            ("OURS", if shell == BASH { ON_LINUX } else { shell }),
        ])
        .current_dir(&folder)
        .stdin(Stdio::null())
        .output()
        .unwrap();
    let mut files = BTreeMap::new();
    collect(&folder, &folder, &mut files);
    fs::remove_dir_all(&folder).unwrap();
    let effects = Effects { status: output.status.code().unwrap_or(-1), stdout: show(&output.stdout), files };
    (effects, String::from_utf8_lossy(&output.stderr).into_owned())
}

pub fn numbers(range: std::ops::RangeInclusive<u32>) -> String {
    range.map(|number| format!("{number}\n")).collect()
}

fn collect(root: &Path, folder: &Path, files: &mut BTreeMap<PathBuf, String>) {
    for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
        if path.is_dir() {
            collect(root, &path, files);
        } else {
            files.insert(path.strip_prefix(root).unwrap().into(), show(&fs::read(&path).unwrap()));
        }
    }
}

/// Short contents as text, and long ones as a digest, so that a failure stays readable.
fn show(bytes: &[u8]) -> String {
    if bytes.len() <= 2000 {
        return bytes.escape_ascii().to_string();
    }
    let mut hasher = std::hash::DefaultHasher::new();
    std::hash::Hasher::write(&mut hasher, bytes);
    format!("{} bytes, digest {:x}", bytes.len(), std::hash::Hasher::finish(&hasher))
}
