//! The names of the regions that the kernel programs report by id.

use palpatine_common::maps::Attributes;
use palpatine_common::regions::RegionNote;
use palpatine_profile::{Labels, REGION};
use rustc_hash::FxHashMap;

/// How many regions get a name. A program that makes up a name for each step can't use up memory.
const MOST_REGIONS: usize = 4096;
/// The most names in one path. It ends a loop of ids, which a collision of hashes could make.
const LONGEST_PATH: usize = 16;

struct Region {
    /// The id of the region around it, or 0.
    outer: u32,
    name: String,
}

#[derive(Default)]
pub struct RegionNames {
    /// The functions that are regions. The kernel programs number them from 1.
    pub functions: Vec<String>,
    by_id: FxHashMap<u32, Region>,
}

impl RegionNames {
    pub fn add(&mut self, note: &RegionNote) {
        if self.by_id.len() >= MOST_REGIONS {
            return;
        }
        let name = match self.functions.get(note.function.wrapping_sub(1) as usize) {
            Some(function) => function.clone(),
            None => {
                let mut parts = bytemuck::bytes_of(&note.name).split(|byte| *byte == 0);
                String::from_utf8_lossy(parts.next().unwrap_or_default()).into_owned()
            }
        };
        // A slash separates the names of a path, so one in a name becomes a look-alike.
        let name = if name.is_empty() { "[unreadable]".into() } else { name.replace('/', "∕") };
        self.by_id.insert(note.header.id as u32, Region { outer: note.outer, name });
    }

    /// What a sample's attributes stand for. An id whose note hasn't come gives no label.
    pub fn labels(&self, attributes: Attributes) -> Labels {
        let outwards =
            std::iter::successors(self.by_id.get(&attributes.region), |r| self.by_id.get(&r.outer));
        let mut names: Vec<&str> = outwards.take(LONGEST_PATH).map(|r| r.name.as_str()).collect();
        if names.is_empty() {
            return Labels::new();
        }
        names.reverse();
        Labels::from([(REGION.into(), names.join("/"))])
    }
}
