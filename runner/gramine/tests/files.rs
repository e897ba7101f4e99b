//! The codec's side of a job, on an ordinary folder. What tools see of it needs Gramine itself.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use tee_format::{RawHeader, SealedFile};
use tee_gramine::{Area, GramineFiles, Layout, SealedInput};
use tee_shell::{Config, Files, OpenMode, Streams};

const JOB_KEY: [u8; 16] = [1; 16];
const INPUT_KEY: [u8; 16] = [2; 16];
const PROJECT: &str = "/tmp/project";

struct Job {
    host: tempfile::TempDir,
    files: Rc<GramineFiles>,
}

fn seal(path: &Path, key: &[u8; 16], bound: &str, content: &str) -> String {
    let file = File::options().read(true).write(true).create(true).truncate(true).open(path).unwrap();
    let mut sealed = SealedFile::create(file.try_clone().unwrap(), &key.into(), bound.as_bytes()).unwrap();
    sealed.write_at(content.as_bytes(), 0).unwrap();
    sealed.flush().unwrap();
    RawHeader::read(&file).unwrap().identity().map(|byte| format!("{byte:02x}")).concat()
}

impl Job {
    fn new() -> Self {
        let host = tempfile::tempdir().unwrap();
        let at = |name: &str| host.path().join(name);
        ["job/data", "tmp", "keys"].iter().for_each(|folder| fs::create_dir_all(at(folder)).unwrap());
        fs::write(at("keys/job"), JOB_KEY).unwrap();
        fs::write(at("keys/input"), INPUT_KEY).unwrap();
        let input = SealedInput {
            path: Path::new(PROJECT).join("data/in"),
            bound: "data/in".into(),
            raw: at("job/data/in"),
            key: "input".into(),
            identity: seal(&at("job/data/in"), &INPUT_KEY, "data/in", "secret\n"),
        };
        let areas = vec![
            Area { path: "/tmp".into(), bound: "../tmp".into(), raw: at("tmp") },
            Area { path: PROJECT.into(), bound: ".".into(), raw: at("job") },
        ];
        let layout =
            Layout { area_key: "job".into(), areas, sealed_inputs: vec![input], public_inputs: vec![] };
        let files = Rc::new(GramineFiles::with_keys_in(layout, at("keys")));
        files.begin_job().unwrap();
        Self { host, files }
    }

    fn at(&self, name: &str) -> PathBuf {
        self.host.path().join(name)
    }

    fn run(&self, script: &str) -> Result<i32, String> {
        let (files, streams) = (self.files.clone(), Streams::Console(Box::new(std::io::sink())));
        let config =
            Config { environment: vec![], cwd: PROJECT.into(), args: vec![], files, streams, rewrite: None };
        tee_shell::run(script, config).map(|outcome| outcome.status).map_err(|error| error.to_string())
    }

    /// The bound name and the content.
    fn unseal(&self, name: &str) -> (String, String) {
        let mut sealed = SealedFile::open(File::open(self.at(name)).unwrap(), &(&JOB_KEY).into()).unwrap();
        let mut content = vec![0; sealed.size() as usize];
        sealed.read_at(&mut content, 0).unwrap();
        (String::from_utf8_lossy(sealed.header().path()).into(), String::from_utf8(content).unwrap())
    }
}

#[test]
fn files_are_sealed_under_the_names_that_gramine_expects() {
    let job = Job::new();
    assert_eq!(job.run("{ echo one; cat data/in; } >> out; echo two >> out; cat out > ../scratch"), Ok(0));
    assert_eq!(job.unseal("job/out"), ("out".into(), "one\nsecret\ntwo\n".into()));
    assert_eq!(job.unseal("tmp/scratch"), ("../tmp/scratch".into(), "one\nsecret\ntwo\n".into()));
}

#[test]
fn two_opens_of_a_file_share_its_bytes() {
    let job = Job::new();
    assert_eq!(
        job.run("exec 3>> out 4>> out; echo a >&3; echo b >&4; [ -s out ] && echo $(< out) >&3"),
        Ok(0)
    );
    assert_eq!(job.unseal("job/out").1, "a\nb\na b\n");
}

#[test]
fn a_moved_folder_is_bound_again_and_listed_as_created() {
    let job = Job::new();
    fs::create_dir_all(job.at("tmp/work/deep")).unwrap();
    assert_eq!(job.run("ln -s /tmp/project/data/in /tmp/work/deep/x && mv /tmp/work data"), Ok(0));
    assert_eq!(job.unseal("job/data/work/deep/x"), ("data/work/deep/x".into(), "secret\n".into()));
    let created = job.files.created(Path::new(PROJECT)).unwrap();
    let names: Vec<_> =
        created.iter().map(|entry| (entry.bound.to_str().unwrap(), entry.is_folder)).collect();
    assert_eq!(
        names,
        [("data", true), ("data/work", true), ("data/work/deep", true), ("data/work/deep/x", false)]
    );
    assert_eq!(job.files.created(Path::new("/tmp")).unwrap(), []);
}

#[test]
fn a_hidden_input_is_still_listed_and_fails_the_run() {
    let job = Job::new();
    fs::remove_dir_all(job.at("job/data")).unwrap();
    assert_eq!(job.run("echo */* > names"), Ok(0));
    assert_eq!(job.unseal("job/names").1, "data/in\n");
    assert!(job.run("cat data/in || true").is_err());
    assert!(job.run("[ -s data/in ] || true").is_err());
}

#[test]
fn added_stale_and_swapped_files_fail_the_run() {
    let job = Job::new();
    fs::write(job.at("job/data/added"), "plain").unwrap();
    assert!(job.run("echo data/* || true").unwrap_err().contains("not a sealed file"));
    seal(&job.at("job/data/in"), &INPUT_KEY, "data/in", "another version\n");
    assert!(job.run("cat data/in || true").unwrap_err().contains("not the version"));
    assert_eq!(job.run("echo 1 > one; echo 2 > two"), Ok(0));
    fs::rename(job.at("job/one"), job.at("job/two")).unwrap();
    assert!(job.run("cat two || true").unwrap_err().contains("another name"));
}

#[test]
fn nothing_is_written_to_inputs_or_outside_the_areas() {
    let job = Job::new();
    assert!(job.run("echo x >> data/in || true").unwrap_err().contains("inputs"));
    assert!(job.run("echo x > /no-such-folder/x || true").unwrap_err().contains("only to the project"));
    assert!(job.run("echo x > own; ln -s own link || true").unwrap_err().contains("`ln`"));
}

#[test]
fn a_tools_write_to_an_open_file_is_taken_up_unless_the_shell_wrote_meanwhile() {
    let job = Job::new();
    let log = job.files.open(&Path::new(PROJECT).join("log"), OpenMode::Extend).unwrap();
    job.files.synchronize(1).unwrap();
    seal(&job.at("job/log"), &JOB_KEY, "log", "from a tool");
    job.files.synchronize(0).unwrap();
    assert_eq!(log.size().unwrap(), 11);

    job.files.synchronize(1).unwrap();
    log.write_at(b"from the shell", 11).unwrap();
    job.files.synchronize(2).unwrap();
    seal(&job.at("job/log"), &JOB_KEY, "log", "from a tool again");
    assert!(job.files.synchronize(1).unwrap_err().to_string().contains("both wrote"));
}
