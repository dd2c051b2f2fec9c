//! Publishes processes' mappings to the kernel's unwinder.

use std::ops::Range;

use anyhow::Result;
use aya::maps::{HashMap, MapData};
use bytemuck::Zeroable;
use palpatine_common::maps::{Mapping, Space};
use palpatine_common::python::Layout;
use rustc_hash::FxHashMap;

use super::load::Programs;
use super::sheets::Sheets;
use crate::events::perf;
use crate::host::sys::{Plain, Shared};
use crate::pipeline::tracker::Tracker;
use crate::process::copies::FUTILE;
use crate::process::image::Image;
use crate::process::pool::Pool;
use crate::runtimes::python::Interpreter;

/// Mappings of all published processes together. Half as many fit in one, since its old list
/// stays until the new one is in place.
pub const MAPPINGS: u32 = 1 << 16;

/// What a published list was made from.
#[derive(Clone, Copy, PartialEq)]
struct Basis {
    image_start: u64,
    image_version: u64,
    tables_version: u64,
    retry: bool,
}

struct Published {
    basis: Basis,
    as_of: u64,
    place: Range<u32>,
}

pub struct Spaces {
    spaces: HashMap<MapData, u32, Plain<Space>>,
    mappings: Shared<Mapping>,
    pool: Pool,
    published: FxHashMap<u32, Published>,
    generation: u32,
}

impl Spaces {
    pub fn new(programs: &mut Programs) -> Result<Self> {
        Ok(Self {
            spaces: programs.take_map("SPACES")?.try_into()?,
            mappings: programs.share("MAPPINGS", MAPPINGS)?,
            pool: Pool::new(MAPPINGS),
            published: FxHashMap::default(),
            generation: 0,
        })
    }

    /// Deals with the processes that changed. A list that merely lacks a new library is left: a
    /// walk that reaches the library fails, and its stack copy asks for the update.
    pub fn update(&mut self, tracker: &mut Tracker, sheets: &Sheets, as_of: u64, everything: bool) {
        for pid in std::mem::take(&mut tracker.processes.changed) {
            let Some(old) = self.published.get(&pid).map(|published| published.basis) else {
                tracker.processes.latest(pid).into_iter().for_each(|image| image.published(as_of));
                continue;
            };
            match tracker.processes.live(pid) {
                Some(image) if image.start == old.image_start => {
                    if everything || !image.is_steady() || !old.retry {
                        self.publish(pid, image, tracker.tables.version, sheets, as_of, 0);
                    }
                }
                _ => self.withdraw(pid, sheets),
            }
        }
    }

    /// Publishes `image` unless the kernel had it, in its present state, at the time `asked`.
    pub fn publish(
        &mut self,
        pid: u32,
        image: &mut Image,
        tables_version: u64,
        sheets: &Sheets,
        as_of: u64,
        asked: u64,
    ) {
        let retry = image.futile_copies < FUTILE;
        let basis =
            Basis { image_start: image.start, image_version: image.version, tables_version, retry };
        // A list from the middle of an `exec` is complete, but too early for the kernel to accept.
        let settled = |old: &Published| old.as_of > image.start + 100_000_000 || old.as_of >= asked;
        if self.published.get(&pid).is_some_and(|old| old.basis == basis && settled(old)) {
            return;
        }
        let count = image.mappings().len() as u32;
        let Some(place) = self.pool.take(count.max(1)) else {
            self.withdraw(pid, sheets);
            return image.published(perf::now());
        };
        let entries = self.mappings.idle_mut(place.start as usize..place.end as usize);
        entries[0].end = 0;
        for (entry, mapping) in entries.iter_mut().zip(image.mappings()) {
            let table = mapping
                .file
                .as_ref()
                .map_or(Mapping::NO_TABLE, |file| file.table.borrow().for_kernel());
            let Range { start, end } = mapping.addresses;
            *entry = Mapping { start, end, offset: mapping.offset, table, reserved: 0 };
        }
        self.generation = self.generation.wrapping_add(1).max(1);
        let space = Space {
            as_of,
            generation: self.generation,
            first: place.start,
            count,
            retry: retry.into(),
            python: python_of(image).unwrap_or(Layout::zeroed()),
        };
        // If the map is full, this process's stacks keep coming as copies.
        let inserted = self.spaces.insert(pid, Plain(space), 0).is_ok();
        if let Some(old) = self.published.insert(pid, Published { basis, as_of, place }) {
            sheets.quiesce();
            self.pool.give_back(old.place);
        }
        if !inserted {
            self.withdraw(pid, sheets);
        }
        image.published(perf::now());
    }

    fn withdraw(&mut self, pid: u32, sheets: &Sheets) {
        if let Some(old) = self.published.remove(&pid) {
            // It fails only if the entry never got in.
            let _ = self.spaces.remove(&pid);
            sheets.quiesce();
            self.pool.give_back(old.place);
        }
    }
}

/// The layout of the process's CPython, with its address in that process.
fn python_of(image: &Image) -> Option<Layout> {
    image.mappings().find_map(|mapping| {
        let file = mapping.file.as_ref()?;
        let Interpreter::Known(layout) = file.interpreter()? else { return None };
        let code = file.elf()?.code.first()?;
        let shift = code.offset.wrapping_sub(code.address).wrapping_sub(mapping.offset_of(0));
        Some(Layout { interpreters: layout.interpreters.wrapping_add(shift), ..*layout })
    })
}
