//! The image's description of itself. It is the same for every job that uses these tools.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use ring::digest::{SHA256, digest};
use serde::Deserialize;
use tee_enclave::{At, Fault, Kind, Result};
use tee_shell::{Launch, Rewrite, Shortcut, shortened};

const PATH: &str = "/.tee/image.json";
/// As much of a script's first line as Linux reads.
const SHEBANG_BYTES: u64 = 256;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Image {
    #[serde(with = "hex")]
    pub owner: [u8; 32],
    pub hardware: bool,
    /// A hash of the image's list of files, which makes `sha256` depend on them.
    #[serde(rename = "contents")]
    _contents: String,
    links: BTreeMap<PathBuf, PathBuf>,
    shortcuts: BTreeMap<PathBuf, Vec<Shortcut>>,
    /// Of this description.
    #[serde(skip)]
    pub sha256: String,
}

impl Image {
    pub fn load() -> Result<Self> {
        let text = fs::read(PATH).at(PATH)?;
        let image =
            serde_json::from_slice(&text).map_err(|error| Fault::new(Kind::Message, error).at(PATH))?;
        Ok(Self { sha256: hex::encode(digest(&SHA256, &text)), ..image })
    }

    /// Applies a tool's shortcut, then starts a link's target so that the program finds its home.
    pub fn rewrite(self) -> Rewrite {
        Box::new(move |launch: &mut Launch| {
            let is_file = |path: &str| launch.cwd.join(path).exists();
            let known = self.shortcuts.get(&launch.program);
            if let Some(argv) = known.and_then(|known| shortened(known, &launch.argv[1..], is_file)) {
                launch.program = PathBuf::from(&argv[0]);
                launch.argv = argv.into_iter().map(Into::into).collect();
            }
            if let Some(target) = self.links.get(&launch.program) {
                launch.program.clone_from(target);
            }
            if let Some([interpreter, argument]) = shebang_with_argument(&launch.program) {
                let script = std::mem::replace(&mut launch.program, (&interpreter).into());
                launch.argv.splice(..1, [interpreter, argument, script.into()]);
            }
        })
    }
}

/// Occlum would take all of `/usr/bin/env perl` for a path. The shell runs shell scripts itself.
fn shebang_with_argument(program: &Path) -> Option<[OsString; 2]> {
    let mut line = String::new();
    BufReader::new(File::open(program).ok()?.take(SHEBANG_BYTES)).read_line(&mut line).ok()?;
    let (interpreter, argument) = line.strip_prefix("#!")?.trim().split_once([' ', '\t'])?;
    let words = [interpreter, argument.trim_start()];
    let is_shell = |word: &&str| matches!(word.rsplit('/').next(), Some("sh" | "bash" | "dash"));
    (!words.iter().any(is_shell)).then(|| words.map(OsString::from))
}
