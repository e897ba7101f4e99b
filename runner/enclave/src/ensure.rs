//! Snakemake's `ensure()`, judged here because the host would judge ciphertext.

use std::fs::File;
use std::io::{self, Write};

use md5::{Digest, Md5};
use ring::digest::{Context, SHA1_FOR_LEGACY_USE_ONLY, SHA256};
use serde::Deserialize;
use tee_format::{SealedFile, unseal_stream};
use zeroize::{Zeroize, ZeroizeOnDrop};

use crate::job_folder::open_written;
use crate::{At, Content, Fault, JobFolder, Kind, Product, Result, Ticket};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Ensure {
    non_empty: bool,
    checksum: Option<(Algorithm, String)>,
}

impl Drop for Ensure {
    fn drop(&mut self) {
        if let Some((_, checksum)) = &mut self.checksum {
            checksum.zeroize();
        }
    }
}

impl ZeroizeOnDrop for Ensure {}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Algorithm {
    Sha256,
    Sha1,
    Md5,
}

enum Hash {
    Sha(Box<Context>),
    Md5(Md5),
}

pub(crate) fn check(ticket: &Ticket, folder: &JobFolder, products: &[Product]) -> Result<()> {
    for output in &ticket.outputs {
        let Some(ensure) = &output.ensure else { continue };
        if let Some(product) = products.iter().find(|product| product.name == output.path) {
            judge(ensure, folder, &product.content).at(&output.path)?;
        }
    }
    Ok(())
}

fn judge(ensure: &Ensure, folder: &JobFolder, content: &Content) -> Result<()> {
    let unmet = |detail| Err(Fault::new(Kind::Ensure, detail));
    let mut hash = ensure.checksum.as_ref().map(|(algorithm, _)| match algorithm {
        Algorithm::Sha256 => Hash::Sha(Context::new(&SHA256).into()),
        Algorithm::Sha1 => Hash::Sha(Context::new(&SHA1_FOR_LEGACY_USE_ONLY).into()),
        Algorithm::Md5 => Hash::Md5(Md5::new()),
    });
    let size = match content {
        Content::Folder => return Ok(()),
        Content::Link(_) => return unmet("it is a link, whose target ensure() cannot judge"),
        Content::Plain(path) => match &mut hash {
            Some(hash) => io::copy(&mut File::open(path)?, hash)?,
            None => path.metadata()?.len(),
        },
        Content::Encrypted { location, identity } => {
            let mut sealed = SealedFile::open_version(open_written(location)?, &folder.key, identity)?;
            if let Some(hash) = &mut hash {
                unseal_stream(&mut sealed, hash, 1)?;
            }
            sealed.size()
        }
    };
    if ensure.non_empty && size == 0 {
        return unmet("it is empty, and ensure() asks for content");
    }
    if hash.map(Hash::finish).as_ref() != ensure.checksum.as_ref().map(|(_, expected)| expected) {
        return unmet("its checksum is not the one that ensure() names");
    }
    Ok(())
}

impl Hash {
    fn finish(self) -> String {
        match self {
            Self::Sha(context) => hex::encode(context.finish()),
            Self::Md5(context) => hex::encode(context.finalize()),
        }
    }
}

impl Write for Hash {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match self {
            Self::Sha(context) => context.update(bytes),
            Self::Md5(context) => context.update(bytes),
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
