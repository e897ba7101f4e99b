//! The job's description. It is a trusted file, so the enclave's measurement covers it.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use serde::Deserialize;
use tee_enclave::{At, Fault, Kind, Result};
use tee_gramine::Layout;
use tee_shell::{Files, Launch, Rewrite, Shortcut, shortened};

const PATH: &str = "/.tee/job.json";

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Measured {
    /// Only makes each attempt's measurement its own.
    #[serde(rename = "step")]
    _step: String,
    #[serde(with = "hex")]
    pub owner: [u8; 32],
    pub project: PathBuf,
    pub layout: Layout,
    /// The areas whose files become products.
    pub kept: Vec<PathBuf>,
    links: BTreeMap<PathBuf, PathBuf>,
    shortcuts: BTreeMap<PathBuf, Vec<Shortcut>>,
}

impl Measured {
    pub fn load() -> Result<Self> {
        serde_json::from_slice(&fs::read(PATH).at(PATH)?)
            .map_err(|error| Fault::new(Kind::Message, error).at(PATH))
    }

    /// The project's name for a path inside.
    pub fn name(&self, path: &Path) -> Result<String> {
        let name = path.strip_prefix(&self.project).unwrap_or(path).to_str().map(String::from);
        name.ok_or_else(|| Fault::new(Kind::UnusableOutput, "its name is not valid UTF-8").at(path))
    }

    /// Applies a tool's shortcut, then starts a link's target so that the program finds its home.
    pub fn rewrite(&self, files: Rc<dyn Files>) -> Rewrite {
        let (links, shortcuts) = (self.links.clone(), self.shortcuts.clone());
        Box::new(move |launch: &mut Launch| {
            let is_file = |path: &str| files.metadata(&launch.cwd.join(path)).is_ok();
            let shorter =
                shortcuts.get(&launch.program).and_then(|known| shortened(known, &launch.argv[1..], is_file));
            if let Some(argv) = shorter {
                launch.program = PathBuf::from(&argv[0]);
                launch.argv = argv.into_iter().map(Into::into).collect();
            }
            if let Some(target) = links.get(&launch.program) {
                launch.program.clone_from(target);
            }
        })
    }
}
