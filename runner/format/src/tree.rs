//! The tree of keys and tags over the data blocks, behind a cache of bounded size.

use alloc::collections::BTreeMap;

use crate::blocks::{GROUP_BLOCKS, tree_offset};
use crate::cipher::{self, Entry, OwnedEntry};
use crate::storage::read_nodes;
use crate::{Error, NODE_SIZE, Result, Secret, Storage, wiping_stack};

const CHILDREN: u64 = 32;
const CACHED_NODES: usize = 64;

struct Node {
    bytes: Secret<NODE_SIZE>,
    dirty: bool,
}

impl Node {
    fn entries(&mut self) -> &mut [Entry] {
        self.bytes.expose_mut().as_chunks_mut().0
    }
}

/// A cached node's ancestors are cached too: they have lower numbers, and the highest leave first.
pub(crate) struct Tree {
    /// The entry of node 0 of the tree; current only after `flush`.
    pub root: OwnedEntry,
    node_count: u64,
    cache: BTreeMap<u64, Node>,
}

/// The parent of a node, and the node's slot in it.
fn parent(number: u64) -> Option<(u64, usize)> {
    number.checked_sub(1).map(|n| (n / CHILDREN, (GROUP_BLOCKS + n % CHILDREN) as usize))
}

impl Tree {
    pub fn new(root: OwnedEntry, block_count: u64) -> Self {
        Self { root, node_count: block_count.div_ceil(GROUP_BLOCKS), cache: BTreeMap::new() }
    }

    /// The entries from `block` to the end of its group.
    pub fn entries(&mut self, storage: &impl Storage, block: u64) -> Result<&[Entry]> {
        let node = self.node(storage, block / GROUP_BLOCKS)?;
        Ok(&node.entries()[(block % GROUP_BLOCKS) as usize..GROUP_BLOCKS as usize])
    }

    pub fn set_entries(&mut self, storage: &impl Storage, block: u64, entries: &[Entry]) -> Result<()> {
        let node = self.node(storage, block / GROUP_BLOCKS)?;
        node.entries()[(block % GROUP_BLOCKS) as usize..][..entries.len()].copy_from_slice(entries);
        node.dirty = true;
        Ok(())
    }

    pub fn shrink(&mut self, block_count: u64) {
        self.node_count = block_count.div_ceil(GROUP_BLOCKS);
        self.cache.split_off(&self.node_count);
    }

    pub fn flush(&mut self, storage: &impl Storage) -> Result<()> {
        self.evict(storage, 0)
    }

    fn node(&mut self, storage: &impl Storage, number: u64) -> Result<&mut Node> {
        if self.cache.len() >= CACHED_NODES && !self.cache.contains_key(&number) {
            self.evict(storage, CACHED_NODES / 2)?;
        }
        self.load(storage, number)
    }

    fn load(&mut self, storage: &impl Storage, number: u64) -> Result<&mut Node> {
        if !self.cache.contains_key(&number) {
            let entry = match parent(number) {
                Some((parent, slot)) => OwnedEntry::from(&self.load(storage, parent)?.entries()[slot]),
                None => self.root.clone(),
            };
            let mut bytes = Secret::zeroed();
            let is_new = number >= self.node_count;
            if is_new {
                assert_eq!(number, self.node_count, "the format has no holes");
                self.node_count += 1;
            } else {
                let (bytes, offset) = (bytes.expose_mut(), tree_offset(number));
                read_nodes(storage, bytes, offset)?;
                wiping_stack(|| cipher::decrypt(entry.expose(), bytes))
                    .ok_or(Error::DamagedBlock { offset })?;
            }
            self.cache.insert(number, Node { bytes, dirty: is_new });
        }
        Ok(self.cache.get_mut(&number).expect("it was just loaded"))
    }

    fn evict(&mut self, storage: &impl Storage, keep: usize) -> Result<()> {
        while self.cache.len() > keep {
            let (&number, node) = self.cache.last_key_value().expect("the cache is not empty");
            if node.dirty {
                let (mut stored, mut entry) = (node.bytes.clone(), OwnedEntry::zeroed());
                storage.fill_random(entry.expose_mut())?;
                wiping_stack(|| cipher::encrypt(entry.expose_mut(), stored.expose_mut()));
                storage.write_all_at(stored.expose(), tree_offset(number))?;
                match parent(number) {
                    Some((parent, slot)) => {
                        let parent = self.load(storage, parent)?;
                        parent.entries()[slot].copy_from_slice(entry.expose());
                        parent.dirty = true;
                    }
                    None => self.root = entry,
                }
            }
            self.cache.remove(&number);
        }
        Ok(())
    }
}
