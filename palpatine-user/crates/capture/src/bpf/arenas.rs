//! Gives the kernel programs their arenas of unwind tables.

use std::os::fd::AsFd;
use std::sync::mpsc;
use std::thread;

use anyhow::{Context, Result};
use aya::maps::{Array, HashOfMaps, IterableMap, MapData};
use palpatine_common::maps::TABLE_BLOCK;

use super::programs::Programs;
use crate::host::sys::Shared;
use crate::process::arenas::KernelArenas;

/// `BPF_F_MMAPABLE`, and `BPF_F_INNER_MAP`, which lets the arenas differ in length.
const ARENA_FLAGS: u32 = 1 << 10 | 1 << 12;

type Arena = Array<MapData, [u32; TABLE_BLOCK]>;

enum Change {
    Add { key: u32, arena: Arena },
    Remove { key: u32 },
}

/// The map `TABLES`. After each change of a map of maps, the kernel waits about 20 ms for running
/// programs, so a thread of its own makes them.
pub struct TableArenas {
    changes: mpsc::Sender<Change>,
}

impl TableArenas {
    pub fn new(programs: &mut Programs) -> Result<Self> {
        let mut map: HashOfMaps<MapData, u32, Arena> = programs.take_map("TABLES")?.try_into()?;
        let (changes, queue) = mpsc::channel();
        thread::Builder::new().name("arenas".into()).spawn(move || {
            for change in queue {
                let changed = match change {
                    Change::Add { key, arena } => map.insert(key, &arena, 0),
                    Change::Remove { key } => map.remove(&key),
                };
                if let Err(error) = changed {
                    log::warn!("some unwind tables serve only copied stacks: {error}");
                }
            }
        })?;
        Ok(Self { changes })
    }
}

impl KernelArenas for TableArenas {
    fn add(&mut self, key: u32, words: u32) -> Result<Shared<u32>> {
        let blocks = words.div_ceil(TABLE_BLOCK as u32);
        let arena = Arena::create(blocks, ARENA_FLAGS)?;
        let shared = Shared::map(arena.map().fd().as_fd(), words as usize)?;
        self.changes.send(Change::Add { key, arena }).ok().context("its thread has stopped")?;
        Ok(shared)
    }

    fn remove(&mut self, key: u32) {
        // The map has gone with the thread, if that has stopped.
        self.changes.send(Change::Remove { key }).ok();
    }
}
