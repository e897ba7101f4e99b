//! The FUSE workspace: a copy-on-write view of the host, with the ticket's inputs decrypted.
//!
//! Names live in memory ([`tree`]). What the job writes is ciphertext in the job folder ([`store`]).

mod content;
mod extents;
mod fuse;
pub mod live;
mod node;
mod store;
mod tree;

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use fuser::{Config, Session, SessionACL};
use tee_enclave::{At, Fault, JobFolder, Product, Result, Ticket};

use super::places::Places;
use super::{Launch, Workspace, namespace};
use crate::During;
use store::Store;
use tree::Tree;

/// Only this job changes the view, so what the kernel has cached stays true.
const FOREVER: Duration = Duration::from_secs(1 << 30);

pub struct Mount(Arc<Mutex<Tree>>);

impl Mount {
    pub fn new(at: &Path, launch: &Launch, ticket: &Ticket, folder: &JobFolder) -> Result<Self> {
        let mut inputs = HashMap::new();
        for input in &ticket.inputs {
            let real = fs::canonicalize(launch.project.join(&input.path)).at(&input.path)?;
            let size = input.open(&real)?.size();
            inputs.insert(real, (input.clone(), size));
        }
        // Serving a lookup of the mount point itself would deadlock, so the tree leaves it out.
        let mut invisible = vec![launch.project.join(".tee"), folder.path.clone()];
        invisible.extend(launch.by_products.iter().cloned());
        let store = Store::new(folder.clone(), inputs, launch.project.clone());
        let tree = Arc::new(Mutex::new(Tree::new(store, invisible)?));

        let files = fuse::Adapter { tree: tree.clone(), space: folder.path.clone(), cached_for: FOREVER };
        let session =
            Session::from_fd(files, namespace::mount_fuse(at)?, SessionACL::Owner, Config::default())
                .during("serve FUSE")?;
        thread::spawn(|| session.run());
        Ok(Self(tree))
    }
}

impl Workspace for Mount {
    fn binds(&self) -> &[PathBuf] {
        &[]
    }

    fn finish(self: Box<Self>, places: &Places) -> (Vec<Product>, Option<Fault>) {
        let mut tree = self.0.lock().expect("a panic aborts");
        tree.store.close_all();
        let made = tree.made(|path| places.name(path).is_some());
        let products: Result<Vec<_>> = made
            .and_then(|made| made.into_iter().filter_map(|made| places.product(made).transpose()).collect());
        let fault = tree.store.fault.take().or(products.as_ref().err().cloned());
        // The thread that serves the mount holds the store until the process ends.
        let fault = fault.or(tree.store.forget_keys().err());
        (products.unwrap_or_default(), fault)
    }
}
