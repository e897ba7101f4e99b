//! An I/O error of the shell's own ends the run, whatever the script does with statuses.

use std::ffi::OsString;
use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::Command;
use std::rc::Rc;
use std::sync::Mutex;
use std::time::Instant;

use tee_shell::{
    Config, Error, Files, Metadata, OpenFile, OpenMode, Outcome, PlainFiles, Rewrite, Streams, System,
};

/// Files whose names say how they fail.
struct Faulty;

struct FaultyFile(String);

impl FaultyFile {
    fn fail_if(&self, name: &str) -> io::Result<()> {
        if self.0 == name { Err(io::Error::other(name.to_owned())) } else { Ok(()) }
    }
}

impl OpenFile for FaultyFile {
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        if offset > 0 {
            return self.fail_if("bad-read").map(|()| 0);
        }
        buffer[..5].copy_from_slice(b"line\n");
        Ok(5)
    }

    fn write_at(&self, _: &[u8], _: u64) -> io::Result<()> {
        self.fail_if("bad-write")
    }

    fn size(&self) -> io::Result<u64> {
        Ok(0)
    }

    fn close(self: Box<Self>) -> io::Result<()> {
        self.fail_if("bad-close")
    }
}

impl Files for Faulty {
    fn open(&self, path: &Path, mode: OpenMode) -> io::Result<Box<dyn OpenFile>> {
        match path.file_name().and_then(|name| name.to_str()).filter(|name| name.starts_with("bad-")) {
            Some("bad-open") => Err(io::Error::other("bad-open")),
            Some(name) => Ok(Box::new(FaultyFile(name.into()))),
            None => PlainFiles.open(path, mode),
        }
    }

    fn metadata(&self, path: &Path) -> io::Result<Metadata> {
        if path.ends_with("bad-lookup") {
            Err(io::Error::other("bad-lookup"))
        } else {
            PlainFiles.metadata(path)
        }
    }

    fn list(&self, _: &Path) -> io::Result<Vec<OsString>> {
        Err(io::Error::other("bad-list"))
    }
}

fn run(script: &str, console: impl Write + 'static, rewrite: Option<Rewrite>) -> Result<Outcome, Error> {
    static ONE_SHELL: Mutex<()> = Mutex::new(());
    let _alone = ONE_SHELL.lock();
    let (environment, cwd) =
        (vec![("PATH".into(), "/usr/bin:/bin".into())], env!("CARGO_TARGET_TMPDIR").into());
    let streams = Streams::Console(Box::new(console));
    tee_shell::run(
        script,
        Config {
            system: System::Occlum,
            environment,
            cwd,
            args: vec!["7".into()],
            files: Rc::new(Faulty),
            streams,
            rewrite,
        },
    )
}

#[test]
fn file_errors_cannot_be_ignored() {
    let cases = [
        ("echo a > bad-write", "bad-write"),
        ("seq 3 > bad-write", "bad-write"),
        ("seq 3 > bad-close", "bad-close"),
        ("exec > bad-close; echo a", "bad-close"),
        ("{ echo a; } > bad-close &", "bad-close"),
        ("cat bad-read | wc -l", "bad-read"),
        ("while read -r line; do :; done < bad-read", "bad-read"),
        ("{ sort; :; } < bad-read", "bad-read"),
        ("echo $(< bad-open)", "bad-open"),
        ("[ -e bad-lookup ]", "bad-lookup"),
        ("echo *", "bad-list"),
    ];
    for (script, cause) in cases {
        let ended = run(&format!("{{ {script}\n}} || true; exit 0"), io::sink(), None);
        assert!(
            matches!(&ended, Err(Error::Io { source, .. }) if source.to_string() == cause),
            "{script}: {ended:?}"
        );
    }
}

#[test]
fn a_full_console_ends_the_run() {
    assert!(matches!(run("seq 3 || true", io::Cursor::new([0; 2]), None), Err(Error::Io { .. })));
}

#[test]
fn an_error_ends_the_running_tools() {
    let started = Instant::now();
    assert!(run("sleep 15 & seq 3 > bad-write", io::sink(), None).is_err());
    assert!(started.elapsed().as_secs() < 10);
}

/// A socket whose peer closed with data unread gives its data, then an error where a pipe would end.
#[test]
fn a_read_error_on_a_pipe_is_not_its_end() {
    let own_read = "while read -r line; do :; done";
    let copied = ["cat", own_read, "x=$(cat)", "wc -l; :"]
        .map(|script| (env!("CARGO_BIN_EXE_tee-sh-occlum"), script, "cannot read a pipe"));
    // On Linux a tool reads its input by itself, and the error is the tool's.
    let shared = [(env!("CARGO_BIN_EXE_tee-sh"), own_read, "cannot read an input")];
    for (shell, script, cause) in copied.into_iter().chain(shared) {
        let (mut ours, mut theirs) = UnixStream::pair().unwrap();
        ours.write_all(b"first\n").unwrap();
        theirs.write_all(b"unread").unwrap();
        drop(ours);
        let output = Command::new(shell)
            .args(["-c", &format!("{{ {script}; }} || true")])
            .stdin(OwnedFd::from(theirs))
            .output()
            .unwrap();
        assert_eq!(output.status.code(), Some(tee_shell::FAILED_STATUS), "{script}");
        assert!(String::from_utf8_lossy(&output.stderr).contains(cause), "{script}");
    }
}

#[test]
fn the_hook_replaces_a_tool_and_only_tools_are_counted() {
    let hook: Rewrite = Box::new(|launch| {
        if launch.argv[0] == "seq" {
            (launch.program, launch.argv[0]) = ("/bin/false".into(), "false".into());
        }
    });
    let outcome = run("echo a | cat | sort; sh -c 'seq 1' || exit $1", io::sink(), Some(hook)).unwrap();
    assert_eq!(outcome, Outcome { status: 7, processes: 2 });
}
