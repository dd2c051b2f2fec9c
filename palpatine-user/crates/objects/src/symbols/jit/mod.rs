//! Names for generated code, from `/tmp/perf-PID.map`, jitdump files and GDB's JIT interface.
//!
//! All grow while the process runs, and some runtimes write them only at their end. So a frame
//! waits until its code is listed, and is named in a later answer. When its address gets another
//! name, the collector is told, and makes a new frame for the samples from then on.

mod files;
mod jitdump;
mod listing;
mod perf_map;
mod registered;

use std::sync::Arc;

use palpatine_common::hash_bytes;
use palpatine_profile::FrameId;
use rustc_hash::FxHashMap;

pub use self::files::JitFiles;
use self::listing::Listing;
use self::perf_map::MapReader;
pub use self::registered::{DESCRIPTOR, Registrations};
use super::symbol::{Call, Symbol};

/// No more addresses of one process are watched for a new name.
const MOST_WATCHED: usize = 1 << 16;

/// A frame whose code its process hasn't listed so far.
struct Unnamed {
    frame: FrameId,
    address: u64,
}

/// The resolver for the generated code of one process.
pub struct Jit {
    files: Arc<JitFiles>,
    listing: Listing,
    map: MapReader,
    /// How far the jitdump has been read.
    dump_position: u64,
    unnamed: Vec<Unnamed>,
    /// A hash of the name that the frame at each address has got.
    named: FxHashMap<u64, u64>,
}

impl Jit {
    pub fn new(files: Arc<JitFiles>) -> Self {
        Self {
            files,
            listing: Listing::default(),
            map: MapReader::default(),
            dump_position: 0,
            unnamed: Vec::new(),
            named: FxHashMap::default(),
        }
    }

    /// Lets a frame wait for [`Jit::resolve`]. `address` is one in the process.
    pub fn queue(&mut self, frame: FrameId, address: u64) {
        self.unnamed.push(Unnamed { frame, address });
    }

    /// What it has taken of the room that [`Jit::resolve`] was given.
    pub fn bytes(&self) -> usize {
        self.listing.bytes()
    }

    /// Reads what the files have gained, and takes out the waiting frames that have a name by now.
    /// `room` is how many more bytes the names of all processes may take.
    pub fn resolve(&mut self, room: &mut usize) -> Vec<(FrameId, Symbol)> {
        if self.unnamed.is_empty() && self.named.is_empty() {
            return Vec::new();
        }
        if let Some(map) = self.files.open_map() {
            self.map.read_more(map, &mut self.listing, room);
        }
        if let Some(dump) = self.files.dump.get() {
            self.dump_position = jitdump::read(dump, self.dump_position, &mut self.listing, room);
        }
        for function in self.files.take_registered() {
            self.listing.add(function.address, function.size, function.name.as_bytes(), room);
        }
        if std::mem::take(&mut self.listing.has_replaced) {
            self.report_reused();
        }
        let mut named = Vec::new();
        self.unnamed.retain(|unnamed| {
            let Some((start, name)) = self.listing.find(unnamed.address) else { return true };
            if self.named.len() < MOST_WATCHED {
                self.named.insert(unnamed.address, hash_bytes(1, name.as_bytes()));
            }
            // Without a size it is never taken for hot code, which only a file could give.
            named.push((unnamed.frame, Symbol { start, size: 0, calls: vec![call(name)] }));
            false
        });
        named
    }

    /// Tells the collector of the addresses whose frames' names no longer hold.
    fn report_reused(&mut self) {
        let present = |address: u64| Some(hash_bytes(1, self.listing.find(address)?.1.as_bytes()));
        let outdated = self.named.extract_if(|address, name| present(*address) != Some(*name));
        if let Ok(mut reused) = self.files.reused.lock() {
            reused.extend(outdated.map(|(address, _)| address));
        }
    }
}

/// The call for a listed name. CPython's trampolines are named `py::FUNCTION:FILE`.
fn call(name: &str) -> Call {
    match name.strip_prefix("py::").and_then(|rest| rest.split_once(':')) {
        Some((function, file)) => Call { source: Some(file.into()), ..Call::named(function) },
        None => Call::named(name),
    }
}

/// Reads a map and a jitdump of any contents, with little room.
#[cfg(feature = "fuzz")]
pub fn fuzz_lists(map: &[u8], dump: &std::fs::File) {
    let mut listing = Listing::default();
    let mut room = 4096;
    MapReader::default().read_lines(map, 0, &mut listing, &mut room);
    jitdump::read(dump, 0, &mut listing, &mut room);
    for (_, name) in listing.entries() {
        call(name);
    }
}
