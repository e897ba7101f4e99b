//! Where a job's files are. The runner reads this from a measured file.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::path::{Component, Path, PathBuf};

use serde::{Deserialize, Serialize};

/// Every `path` and `raw` is absolute and normalised, as seen inside Gramine.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Layout {
    /// The name of the throwaway key of all areas.
    pub area_key: String,
    /// One of them must hold `/tmp`.
    pub areas: Vec<Area>,
    pub sealed_inputs: Vec<SealedInput>,
    /// Trusted files, each with a mount of its own if it lies in an area.
    pub public_inputs: Vec<PathBuf>,
}

/// An encrypted folder mount, in which the job can create files.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Area {
    pub path: PathBuf,
    /// The mount's URI without `file:`, normalised. The names that files are bound to start with it.
    pub bound: PathBuf,
    /// Where the same host folder shows as ciphertext.
    pub raw: PathBuf,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SealedInput {
    pub path: PathBuf,
    /// The name that it must be bound to, which is its mount's URI without `file:`.
    pub bound: PathBuf,
    pub raw: PathBuf,
    pub key: String,
    /// SHA-256 of node 0, in lower-case hexadecimal.
    pub identity: String,
}

/// A name within an area.
#[derive(Clone)]
pub(crate) struct Slot {
    pub raw: PathBuf,
    pub bound: PathBuf,
}

pub(crate) enum Place<'a> {
    Sealed(&'a SealedInput),
    Public,
    Area(Slot),
    /// Tools and libraries, which only Gramine's own checks guard.
    System,
}

/// A layout, prepared for look-ups.
pub(crate) struct Map {
    pub layout: Layout,
    sealed: BTreeMap<PathBuf, usize>,
    public: BTreeSet<PathBuf>,
    /// The names that the layout itself puts in each folder, whatever the host lists.
    declared: BTreeMap<PathBuf, BTreeSet<OsString>>,
}

impl Map {
    pub fn new(layout: Layout) -> Self {
        let sealed: BTreeMap<_, _> =
            layout.sealed_inputs.iter().map(|input| input.path.clone()).zip(0..).collect();
        let public: BTreeSet<_> = layout.public_inputs.iter().cloned().collect();
        let mut declared = BTreeMap::<_, BTreeSet<_>>::new();
        let areas = layout.areas.iter().map(|area| &area.path);
        for path in sealed.keys().chain(&public).chain(areas).flat_map(|path| path.ancestors()) {
            if let (Some(folder), Some(name)) = (path.parent(), path.file_name()) {
                declared.entry(folder.to_owned()).or_default().insert(name.to_owned());
            }
        }
        Self { layout, sealed, public, declared }
    }

    pub fn place(&self, path: &Path) -> Place<'_> {
        if let Some(&index) = self.sealed.get(path) {
            return Place::Sealed(&self.layout.sealed_inputs[index]);
        }
        if self.public.contains(path) {
            return Place::Public;
        }
        let within =
            self.layout.areas.iter().filter_map(|area| Some((area, path.strip_prefix(&area.path).ok()?)));
        match within.min_by_key(|(_, rest)| rest.as_os_str().len()) {
            Some((area, rest)) => Place::Area(Slot {
                raw: normalise(&area.raw.join(rest)),
                bound: area.bound.join(rest).components().filter(|part| *part != Component::CurDir).collect(),
            }),
            None => Place::System,
        }
    }

    pub fn declared_in(&self, folder: &Path) -> Option<&BTreeSet<OsString>> {
        self.declared.get(folder)
    }

    pub fn is_input(&self, path: &Path) -> bool {
        self.sealed.contains_key(path) || self.public.contains(path)
    }
}

/// There are no symbolic links inside Gramine's mounts, so `..` can be resolved by its text.
pub(crate) fn normalise(path: &Path) -> PathBuf {
    let mut normal = PathBuf::new();
    for component in path.components() {
        match component {
            Component::ParentDir => drop(normal.pop()),
            other => normal.push(other),
        }
    }
    normal
}
