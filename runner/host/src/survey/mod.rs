//! Writes the listing of a whole folder of tools, and reads only the files that have changed since the last.
//!
//! A wrong memory cannot weaken a job, which checks each file that it uses against the listing.

mod changes;
mod walk;

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::thread::available_parallelism;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use changes::{Changes, Watch};
use rayon::prelude::*;
use rayon::{ThreadPool, ThreadPoolBuilder};
use ring::digest::{Context, SHA256};
use tee_enclave::listing::{Entry, FIRST_ENTRY, Part, TITLE};
use tee_enclave::{At, Result, Transport};
use tee_format::{Error, RawHeader};
use walk::{Folder, Found, Scope, Status};

use crate::During;

type Digest = [u8; 32];
/// A file changed this recently could change again without getting a new time stamp.
const SETTLING: Duration = Duration::from_secs(2);

/// Answers with the digest of the listing, which it leaves in `store` under that name, the links that leave
/// the scope, and how a change would be noticed; or with null.
///
/// `memory` holds pairs of digests: first that of all stamps with the listing's, then each file's.
pub fn survey(request: (Scope, PathBuf, PathBuf, Option<Watch>, bool)) -> Result<()> {
    let (scope, store, memory, watch, is_beside_jobs) = request;
    let settled = (SystemTime::now() - SETTLING).duration_since(UNIX_EPOCH).unwrap_or_default();
    let changes = Changes::new(&scope.root, watch);
    let walk = || walk::walk(&scope, &changes);
    let top = if is_beside_jobs { half_of_the_cores()?.install(walk) } else { walk() };
    let Some(top) = top? else { return Transport::send(&None::<()>) };
    let mut links = Vec::new();
    scope.links_that_leave(&top, &scope.root, &mut links);
    let answer = |digest: Digest| Transport::send(&(hex::encode(digest), links, changes.exposure()));
    let place = |digest: &Digest| store.join(hex::encode(digest));
    let mut first = [[0; 32]; 2];
    _ = File::open(&memory).and_then(|mut file| file.read_exact(first.as_flattened_mut()));
    if first[0] == top.digest && place(&first[1]).exists() {
        return answer(first[1]);
    }

    let remembered = fs::read(&memory).unwrap_or_default();
    let known: HashMap<_, _> = remembered.as_chunks().0.as_chunks().0.iter().map(|&[a, b]| (a, b)).collect();
    let mut files = Vec::new();
    gather(&top, &scope.root, &mut files);
    let hash = |(path, status): &(PathBuf, &Status)| {
        let key = sha256(&[path.as_os_str().as_bytes(), status.stamp.map(u64::to_le_bytes).as_flattened()]);
        Ok([key, known.get(&key).map_or_else(|| hash_file(path), |known| Ok(*known))?])
    };
    let pairs: Vec<[Digest; 2]> = files.par_iter().map(hash).collect::<Result<_>>()?;

    let (mut listing, mut title) = (vec![0; FIRST_ENTRY], Vec::new());
    Entry::Folder(write(&top, &mut pairs.iter().map(|pair| pair[1]), &mut listing)).write(TITLE, &mut title);
    listing[..FIRST_ENTRY].copy_from_slice(&title);
    let digest = sha256(&[&title]);
    // On NFS, replacing a file takes it from those who are reading it.
    if !fs::read(place(&digest)).is_ok_and(|kept| kept == listing) {
        replace(&place(&digest), &listing).at(&store)?;
    }

    let is_settled = |status: &Status| i128::from(status.changed) < settled.as_nanos() as i128;
    let lasting = pairs.iter().zip(&files).filter(|(_, file)| is_settled(file.1)).map(|(pair, _)| *pair);
    let whole = if files.iter().all(|file| is_settled(file.1)) { top.digest } else { [0; 32] };
    let lasting: Vec<_> = [[whole, digest]].into_iter().chain(lasting).collect();
    replace(&memory, lasting.as_flattened().as_flattened()).at(&store)?;
    answer(digest)
}

/// With as many threads as cores, however nice, Linux leaves a job's threads to share one core for a while.
/// Hashing still takes all, since it may outlast those jobs by minutes.
fn half_of_the_cores() -> Result<ThreadPool> {
    let half = available_parallelism().map_or(1, |cores| cores.get().div_ceil(2));
    ThreadPoolBuilder::new().num_threads(half).build().during("start threads")
}

fn gather<'a>(folder: &'a Folder, path: &Path, files: &mut Vec<(PathBuf, &'a Status)>) {
    for (name, found) in &folder.entries {
        match found {
            Found::File(status) => files.push((path.join(name), status)),
            Found::Folder(inner) => gather(inner, &path.join(name), files),
            Found::Link(_) => {}
        }
    }
}

/// `hashes` come in the order in which `gather` found the files.
fn write(folder: &Folder, hashes: &mut dyn Iterator<Item = Digest>, listing: &mut Vec<u8>) -> Part {
    let mut part = Vec::new();
    for (name, found) in &folder.entries {
        let entry = match *found {
            Found::File(Status { size, modified_second, is_executable, .. }) => {
                let Some(sha256) = hashes.next().filter(|hash| *hash != LEFT_OUT) else { continue };
                Entry::File { sha256, size, modified_second, is_executable }
            }
            Found::Folder(ref inner) => Entry::Folder(write(inner, hashes, listing)),
            Found::Link(ref target) => Entry::Link(target.as_os_str().as_bytes()),
        };
        entry.write(name.as_bytes(), &mut part);
    }
    let offset = listing.len() as u64;
    listing.extend(&part);
    Part { sha256: sha256(&[&part]), offset, length: part.len() as u64 }
}

/// For a file that this user cannot read, and for a sealed one, whose ciphertext a job must not get.
const LEFT_OUT: Digest = [0; 32];

fn hash_file(path: &Path) -> Result<Digest> {
    let Some(mut file) = walk::if_there(File::open(path), path)? else { return Ok(LEFT_OUT) };
    match RawHeader::read(&file) {
        Err(Error::NotSealed) => {}
        Err(error @ (Error::Io(_) | Error::Os(_))) => return Err(error).at(path),
        _ => return Ok(LEFT_OUT),
    }
    let (mut digest, mut block) = (Context::new(&SHA256), vec![0; 64 << 10]);
    while let count @ 1.. = file.read(&mut block).at(path)? {
        digest.update(&block[..count]);
    }
    Ok(finish(digest))
}

fn sha256(pieces: &[&[u8]]) -> Digest {
    let mut digest = Context::new(&SHA256);
    pieces.iter().for_each(|piece| digest.update(piece));
    finish(digest)
}

fn finish(digest: Context) -> Digest {
    digest.finish().as_ref().try_into().expect("SHA-256 has 32 bytes")
}

/// Needs no lock, which network file systems lack.
fn replace(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let mut file = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(path))?;
    file.write_all(bytes)?;
    file.as_file().sync_data()?;
    file.persist(path).map(drop).map_err(|error| error.error)
}
