//! The one authority on a job's files, pipes and processes. `docs/gramine.md` gives the design.
//!
//! Each job of a unit has one. All run on one thread of the runner, and answer the system calls that each
//! process's layer sends it.
//! Names, sizes, offsets and locks live here, with the identity of each file's latest version. The host holds
//! only ciphertext and public files, and nothing is learnt from its listings.
#![allow(non_upper_case_globals)]

mod attributes;
mod calls;
mod content;
mod description;
mod descriptors;
mod ending;
mod exec;
mod handed;
mod helpers;
mod index;
mod inode;
mod io;
mod leases;
mod listed;
mod loans;
mod locks;
mod mappings;
mod missed;
mod names;
mod opening;
mod paths;
mod polling;
mod processes;
mod products;
mod pseudo;
mod queue;
mod request;
mod searches;
mod semaphores;
mod server;
mod signals;
mod sockets;
mod streams;
mod trees;
mod ungiven;
mod waiting;

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};
use std::rc::{Rc, Weak};
use std::time::Instant;

use tee_enclave::Fault;

pub use content::Tables;
pub use ending::Ended;
pub use index::{Account, Given, Index, Layout};
pub use products::Made;
pub use server::Server;
pub use streams::{Inlet, Pipe, Side};

pub struct Kernel {
    root: Rc<inode::Inode>,
    account: Account,
    /// The dynamic loader that every program gets.
    loader: String,
    /// By name, the files in trees that give way to the LibOS's own, and where those lie.
    replaced: BTreeMap<String, String>,
    missed: missed::Missed,
    shelf: content::Shelf,
    console: Rc<content::Content>,
    /// What lay in the writable folders at the start.
    given: RefCell<HashMap<Vec<u8>, Weak<inode::Inode>>>,
    /// What the node's listing of the project must not add.
    hidden: BTreeSet<String>,
    processes: BTreeMap<u32, processes::Process>,
    /// The job's shell.
    first: u32,
    /// How many enclaves the job has needed.
    enclaves: usize,
    /// The processes that wait for the spawner.
    unspawned: VecDeque<u32>,
    leases: Vec<leases::Lease>,
    shares: Vec<mappings::Share>,
    locks: Vec<locks::Lock>,
    streams: Vec<Side>,
    semaphores: semaphores::Semaphores,
    listeners: HashMap<sockets::Address, Weak<description::Description>>,
    /// By a file's number, the process and thread that are in the middle of a long read or write of it.
    long_calls: HashMap<u64, (u32, u64)>,
    /// The connections of helpers whose programs are ending, for the server to see out.
    retired: Vec<server::Connection>,
    /// It has failed, and its calls are no longer answered.
    fault: Option<Fault>,
    /// When it will be failed, and why, unless it has ended by then.
    notice: Option<(Instant, Fault)>,
    last_heard: Instant,
    /// Fails the job if nothing else does.
    doubt: Option<Fault>,
}
