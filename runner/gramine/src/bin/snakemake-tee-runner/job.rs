//! One job: evidence, keys, inputs, the command, and commit.

use std::collections::HashSet;
use std::fs;
use std::io::{self, Write};
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use serde_json::json;
use tee_enclave::{
    At, Content, Ending, Fault, JobFolder, Kind, Output, Product, Result, SealedInput, Session, Ticket,
    Transport, commit,
};
use tee_format::{Key, unseal_stream};
use tee_gramine::GramineFiles;
use tee_shell::{Config, Error, Files, OpenMode, Streams};

use crate::console::Console;
use crate::failure;
use crate::measured::Measured;

/// The host's folder for the runner's own ciphertext, unmeasured.
const RAW: &str = "/.tee/raw";
const CONSOLE: &str = "console";

/// Each input of the ticket, with where its ciphertext lies.
type Inputs<'a> = Vec<(&'a SealedInput, &'a Path)>;

pub fn run(measured: Measured) -> Result<()> {
    failure::listen();
    let session = Session::begin(&measured.owner, quote)?;
    let ticket = &session.ticket;
    let folder = JobFolder::new(RAW.into())?;
    let inputs = install_keys(&measured, ticket, &folder.key)?;
    let files = Rc::new(GramineFiles::new(measured.layout.clone()));
    files.begin_job()?;

    let cwd: PathBuf = measured.project.join(&ticket.folder).components().collect();
    for (name, text) in &ticket.scripts {
        let script = files.open(&cwd.join(name), OpenMode::Replace)?;
        script.write_at(text.as_bytes(), 0).and_then(|()| script.close())?;
    }
    let mut console = Console::new(folder.create(CONSOLE)?);
    let config = Config {
        environment: ticket.environment.iter().map(|(name, value)| (name.into(), value.into())).collect(),
        cwd: cwd.clone(),
        args: Vec::new(),
        files: files.clone(),
        streams: Streams::Console(Box::new(console.clone())),
        rewrite: Some(measured.rewrite(files.clone())),
    };
    let outcome = tee_shell::run(&ticket.command, config);
    let processes = outcome.as_ref().ok().map(|outcome| outcome.processes + 1);
    Transport::send(&json!({ "ran": { "processes": processes } }))?;

    let mut ending = Ending { exit_status: outcome.as_ref().ok().map(|outcome| outcome.status), fault: None };
    if let Err(error) = outcome {
        _ = writeln!(console, "shell: {error}");
        ending.fault = Some(shell_fault(error, &inputs));
    } else if failure::was_reported() {
        let lost = || {
            Fault::new(
                Kind::LostIo,
                "a tool could not read or write a file in full, or a nested shell failed",
            )
        };
        ending.fault = Some(damaged_input(&inputs).unwrap_or_else(lost));
    }
    for (input, location) in &inputs {
        if let Err(fault) = input.open(location) {
            ending.fault.get_or_insert(fault);
        }
    }

    let mut products = products(&measured, ticket, &files, &cwd, &mut ending);
    match console.close() {
        Ok(()) => products.push(Product {
            name: ticket.console.clone(),
            content: folder.content(CONSOLE),
            attributes: None,
        }),
        Err(error) => _ = ending.fault.get_or_insert(error.into()),
    }
    let committed = commit(ticket, &folder, &products, ending);
    session.finish(&committed)
}

/// Under SGX a failed quote is an error; there is no carrying on without one.
fn quote(report_data: &[u8]) -> Result<Option<Vec<u8>>> {
    let quote = || -> io::Result<_> {
        match fs::read("/dev/attestation/attestation_type") {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            Ok(kind) if kind == b"none" => return Ok(None),
            kind => drop(kind?),
        }
        fs::write("/dev/attestation/user_report_data", report_data)?;
        fs::read("/dev/attestation/quote").map(Some)
    };
    quote().map_err(|error| Fault::new(Kind::Setup, format!("the enclave got no quote: {error}")))
}

/// Gramine gets an input's key only after that key has opened the version that the ticket names.
fn install_keys<'a>(measured: &'a Measured, ticket: &'a Ticket, job_key: &Key) -> Result<Inputs<'a>> {
    let install = |name: &str, key: &Key| fs::write(format!("/dev/attestation/keys/{name}"), key.expose());
    install(&measured.layout.area_key, job_key)?;
    let mut inputs = Inputs::new();
    for mounted in &measured.layout.sealed_inputs {
        let input = ticket.inputs.iter().find(|input| hex::encode(input.identity) == mounted.identity);
        let input =
            input.ok_or(Fault::new(Kind::Message, "the ticket has no key for it").at(&mounted.path))?;
        input.open(&mounted.raw)?;
        install(&mounted.key, &input.key)?;
        inputs.push((input, &mounted.raw));
    }
    Ok(inputs)
}

/// The shell's own words may quote data, so the host learns only the kind of failure and its line.
fn shell_fault(error: Error, inputs: &Inputs) -> Fault {
    match error {
        Error::Refused(refusal) => {
            Fault::new(Kind::Shell, format!("the shell stopped at line {}", refusal.line))
        }
        Error::Io { source, .. } => match Fault::from(source).kind {
            Kind::DiskFull => Fault::new(Kind::DiskFull, "the job could not write a file"),
            _ => damaged_input(inputs)
                .unwrap_or(Fault::new(Kind::Shell, "the shell could not read or write a file")),
        },
    }
}

/// Gramine says only "Permission denied", so the inputs are read once more to find the cause.
fn damaged_input(inputs: &Inputs) -> Option<Fault> {
    let read = |(input, location): &(&SealedInput, &Path)| {
        unseal_stream(&mut input.open(location)?, io::sink(), 1).at(&input.path)
    };
    inputs.iter().try_for_each(read).err()
}

/// If the job's files cannot all be listed, the job fails, and its logs are still looked for.
fn products(
    measured: &Measured,
    ticket: &Ticket,
    files: &GramineFiles,
    cwd: &Path,
    ending: &mut Ending,
) -> Vec<Product> {
    let layout = &measured.layout;
    let given = layout.sealed_inputs.iter().map(|input| &input.path).chain(&layout.public_inputs);
    let given_folders: HashSet<&Path> = given.flat_map(|path| path.ancestors()).collect();
    let mut created = Vec::new();
    for area in &measured.kept {
        match files.created(area) {
            Ok(found) => created.extend(found),
            Err(_) => {
                _ = ending
                    .fault
                    .get_or_insert(Fault::new(Kind::LostIo, "a file that the job made does not open"))
            }
        }
    }
    for output in ticket.outputs.iter().map(|output| measured.project.join(&output.path)) {
        if !created.iter().any(|found| found.path == output) {
            created.extend(files.created_at(&output).unwrap_or_default());
        }
    }

    let mut products = Vec::new();
    for found in created {
        // Outputs for a storage plugin lie among Snakemake's own files.
        let is_output = |output: &Output| found.path.starts_with(measured.project.join(&output.path));
        let is_snakemakes =
            found.path.starts_with(cwd.join(".snakemake")) && !ticket.outputs.iter().any(is_output);
        if is_snakemakes || given_folders.contains(&*found.path) {
            continue;
        }
        let content = match found.is_folder {
            true => Content::Folder,
            false => {
                Content::Encrypted { location: found.raw, bound_to: found.bound.into_os_string().into_vec() }
            }
        };
        match measured.name(&found.path) {
            Ok(name) => products.push(Product { name, content, attributes: None }),
            Err(fault) => _ = ending.fault.get_or_insert(fault),
        }
    }
    products
}
