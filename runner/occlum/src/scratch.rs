//! The job's files as plaintext, in scratch file systems that are mounted at their usual paths.

use std::collections::{BTreeMap, HashMap};
use std::fs::{self, File, Metadata, Permissions};
use std::io::{self, BufReader, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use ring::digest::{Context, SHA256, digest};
use serde::Deserialize;
use tee_enclave::{At, Content, Fault, Kind, Product, Result, Ticket};
use tee_format::unseal_stream;

use crate::libos::{self, RAW};

/// A scratch for the runner's own files.
pub const PRIVATE: &str = "/.tee/private";
/// Where the image keeps the tools whose own paths a scratch covers.
const COVERED: &str = "/.tee/covered";

/// The ticket's `staging`. Names are as in the ticket, and paths are absolute.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Staging {
    /// The SHA-256 of the description of the image that the job is meant for.
    pub image: String,
    pub project: PathBuf,
    /// Each gets a scratch. None lies within another.
    areas: Vec<PathBuf>,
    /// The folders whose new files become products, apart from those in `dropped`.
    kept: Vec<PathBuf>,
    dropped: Vec<PathBuf>,
    folders: Vec<PathBuf>,
    /// The SHA-256 of each public input, by name.
    public: BTreeMap<String, String>,
}

/// Tells a staged file from most others. Under Occlum a write changes no time, so inputs are hashed too.
type Fingerprint = (u64, u64, i64);

fn fingerprint(found: &Metadata) -> Fingerprint {
    if found.is_dir() { (0, 0, 0) } else { (found.ino(), found.len(), found.mtime()) }
}

pub struct Scratch {
    staging: Staging,
    staged: HashMap<PathBuf, Fingerprint>,
    input_hashes: HashMap<PathBuf, String>,
}

impl Scratch {
    pub fn new(staging: Staging, ticket: &Ticket) -> Result<Self> {
        let areas = staging.areas.iter().map(PathBuf::as_path);
        for (number, area) in areas.chain([PRIVATE.as_ref()]).enumerate() {
            fs::create_dir_all(area).and_then(|()| libos::mount_scratch(number, area)).at(area)?;
        }
        libos::close_root().at("/")?;
        for folder in &staging.folders {
            fs::create_dir_all(folder).at(folder)?;
        }
        let input_hashes = staging.bring_inputs(ticket)?;
        for (name, text) in &ticket.scripts {
            create(&staging.project.join(&ticket.folder).join(name))?.write_all(text.as_bytes()).at(name)?;
        }
        for area in &staging.areas {
            let tools = Path::new(COVERED).join(area.strip_prefix("/").unwrap_or(area));
            if tools.exists() {
                uncover(&tools, area).at(area)?;
            }
        }
        let staged =
            staging.entries()?.into_iter().map(|(path, found)| (path, fingerprint(&found))).collect();
        Ok(Self { staging, staged, input_hashes })
    }

    fn is_unchanged(&self, path: &Path, found: &Metadata) -> Result<bool> {
        let looks_the_same = self.staged.get(path) == Some(&fingerprint(found));
        Ok(match self.input_hashes.get(path) {
            Some(sha256) if looks_the_same => hashing(io::sink(), |sink| copy(path, sink))? == *sha256,
            _ => looks_the_same,
        })
    }

    /// What the job has made or changed.
    pub fn products(&self) -> Result<Vec<Product>> {
        let mut products = Vec::new();
        for (path, found) in self.staging.entries()? {
            let text = |text: &Path| {
                let fault = || Fault::new(Kind::UnusableOutput, "its name is not valid UTF-8").at(&path);
                text.to_str().map(String::from).ok_or_else(fault)
            };
            let content = match found.file_type() {
                _ if self.is_unchanged(&path, &found)? => continue,
                kind if kind.is_dir() => Content::Folder,
                kind if kind.is_symlink() => Content::Link(text(&fs::read_link(&path)?)?),
                kind if kind.is_file() => Content::Plain(path.clone()),
                _ => continue,
            };
            let name = text(path.strip_prefix(&self.staging.project).unwrap_or(&path))?;
            products.push(Product { name, content, attributes: None });
        }
        Ok(products)
    }
}

impl Staging {
    /// Gives the SHA-256 of each input's plaintext, by its path.
    fn bring_inputs(&self, ticket: &Ticket) -> Result<HashMap<PathBuf, String>> {
        // One time for all, so that no index looks older than its data, and a new file looks newer.
        let modified = SystemTime::now() - Duration::from_secs(2);
        let mut hashes = HashMap::new();
        let mut bring = |name: &str, fill: &dyn Fn(&Path, Sink) -> Result<()>| -> Result<String> {
            let source = Path::new(RAW).join(hex::encode(digest(&SHA256, name.as_bytes())));
            let file = create(&self.project.join(name))?;
            let sha256 = hashing(&file, |sink| fill(&source, sink)).at(name)?;
            file.set_modified(modified).and_then(|()| file.sync_all()).at(name)?;
            fs::remove_file(source).at(name)?;
            hashes.insert(self.project.join(name), sha256.clone());
            Ok(sha256)
        };
        for input in &ticket.inputs {
            bring(&input.path, &|source, sink| Ok(unseal_stream(&mut input.open(source)?, sink, 1)?))?;
        }
        for (name, sha256) in &self.public {
            if bring(name, &copy)? != *sha256 {
                return Err(
                    Fault::new(Kind::ChangedInput, "it is not the file that the ticket names").at(name)
                );
            }
        }
        Ok(hashes)
    }

    fn entries(&self) -> Result<BTreeMap<PathBuf, Metadata>> {
        let (mut entries, mut folders) = (BTreeMap::new(), self.kept.clone());
        while let Some(folder) = folders.pop() {
            // Names can be data, so an error does not give them.
            for entry in fs::read_dir(folder)? {
                let path = entry?.path();
                if !self.dropped.contains(&path) {
                    let found = fs::symlink_metadata(&path)?;
                    folders.extend(found.is_dir().then(|| path.clone()));
                    entries.insert(path, found);
                }
            }
        }
        Ok(entries)
    }
}

fn create(path: &Path) -> Result<File> {
    fs::create_dir_all(path.parent().unwrap_or(path)).and_then(|()| File::create_new(path)).at(path)
}

type Sink<'a> = &'a mut (dyn Write + Send);

struct Hashing<W>(W, Context);

impl<W: Write> Write for Hashing<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write(bytes).inspect(|&count| self.1.update(&bytes[..count]))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

/// The host can change its copy at any time, so the bytes that are hashed are the bytes that are kept.
fn hashing(target: impl Write + Send, fill: impl FnOnce(Sink) -> Result<()>) -> Result<String> {
    let mut sink = Hashing(target, Context::new(&SHA256));
    fill(&mut sink)?;
    Ok(hex::encode(sink.1.finish()))
}

fn copy(source: &Path, sink: Sink) -> Result<()> {
    Ok(io::copy(&mut BufReader::with_capacity(1 << 18, File::open(source)?), sink).map(drop)?)
}

/// Shows tools at their own paths. A folder that holds none of the job's files, such as a conda
/// environment, becomes one link.
fn uncover(tools: &Path, place: &Path) -> io::Result<()> {
    for entry in fs::read_dir(tools)? {
        let entry = entry?;
        let (tool, place) = (entry.path(), place.join(entry.file_name()));
        match (tool.is_dir(), place.exists()) {
            (true, true) => uncover(&tool, &place)?,
            (true, false) => symlink(tool, place)?,
            (false, true) => {}
            (false, false) => {
                fs::write(&place, fs::read(tool)?)?;
                fs::set_permissions(&place, Permissions::from_mode(0o755))?;
            }
        }
    }
    Ok(())
}
