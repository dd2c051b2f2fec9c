//! Publishes processes' mappings to the kernel's unwinder.

use std::mem;
use std::ops::Range;

use anyhow::Result;
use aya::maps::{HashMap, MapData};
use bytemuck::Zeroable;
use palpatine_common::maps::{Mapping, Space};
use palpatine_common::runtimes::{RuntimeKind, RuntimeLayout};
use rustc_hash::FxHashMap;

use super::brief;
use super::programs::SharedPrograms;
use super::shared::SharedState;
use crate::events::perf;
use crate::host::sys::{Plain, Shared};
use crate::pipeline::{KernelUnwinder, Update};
use crate::process::files::TableState;
use crate::process::image::{self, Image};
use crate::process::pool::Pool;
use crate::process::processes::Processes;
use crate::process::tables::Tables;
use crate::runtimes::{self, Attachment};

/// The mappings of all published processes together. Half as many fit in one, since its old list
/// stays until the new one is in place.
pub const MAPPINGS: u32 = 1 << 16;
/// How many processes can be published at once.
pub const PROCESSES: u32 = 1 << 14;
/// How long after its record an `exec` is sure to have ended.
const EXEC_SETTLED: u64 = 100_000_000;

/// What a published list was made from. While this stays the same, so would the list.
#[derive(Clone, Copy, PartialEq)]
struct Basis {
    image_start: u64,
    space_version: u64,
    tables_version: u64,
    wants_copies: bool,
    runtime: Option<RuntimeLayout>,
}

struct Published {
    basis: Basis,
    /// As in [`Space::as_of`].
    as_of: u64,
    /// Its entries of `MAPPINGS`.
    place: Range<u32>,
}

pub struct Spaces {
    programs: SharedPrograms,
    warnings: Vec<String>,
    state: SharedState,
    spaces: HashMap<MapData, u32, Plain<Space>>,
    mappings: Shared<Mapping>,
    /// The free entries of `mappings`.
    pool: Pool,
    /// By pid.
    published: FxHashMap<u32, Published>,
    /// The last [`Space::generation`].
    generation: u32,
    refused: u64,
    uses_tables: bool,
}

impl Spaces {
    pub fn new(shared: &SharedPrograms, possible_cpus: usize, uses_tables: bool) -> Result<Self> {
        let programs = &mut *shared.lock();
        Ok(Self {
            programs: shared.clone(),
            warnings: Vec::new(),
            state: SharedState::new(programs, possible_cpus)?,
            spaces: programs.take_map("SPACES")?.try_into()?,
            mappings: programs.share("MAPPINGS", MAPPINGS)?,
            pool: Pool::new(MAPPINGS),
            published: FxHashMap::default(),
            generation: 0,
            refused: 0,
            uses_tables,
        })
    }

    /// Writes an image's list to free entries, and returns those. It takes one even for an empty list.
    fn write_mappings(&mut self, image: &Image) -> Option<Range<u32>> {
        let place = self.pool.take(image.space.mappings().len().max(1) as u32)?;
        let entries = self.mappings.idle_mut(place.start as usize..place.end as usize);
        // The kernel's search reads the first entry of an empty list too.
        entries[0].end = 0;
        for (entry, mapping) in entries.iter_mut().zip(image.space.mappings()) {
            *entry = entry_of(mapping);
        }
        Some(place)
    }

    /// Frees a list that the map no longer refers to, once no running walk can be using it.
    fn retire(&mut self, old: Published) {
        self.state.quiesce();
        self.pool.give_back(old.place);
    }

    /// Takes a process out of the kernel's map, so that its stacks come as copies again.
    fn withdraw(&mut self, pid: u32) {
        if let Some(old) = self.published.remove(&pid) {
            // It fails only if the entry never got in.
            let _ = self.spaces.remove(&pid);
            self.retire(old);
        }
    }
}

impl KernelUnwinder for Spaces {
    fn update(
        &mut self,
        pid: u32,
        processes: &mut Processes,
        tables: &Tables,
        as_of: u64,
        how: Update,
    ) {
        let Some(old) = self.published.get(&pid).map(|published| published.basis) else {
            if let Some(image) = processes.latest(pid) {
                image.space.mark_published(as_of);
            }
            return;
        };
        match processes.live(pid) {
            Some(image) if image.start == old.image_start => {
                // A process that sends no more copies can't ask for the update by itself.
                if how == Update::All || !image.space.is_steady() || !old.wants_copies {
                    self.publish(pid, image, tables, as_of, 0);
                }
            }
            _ => self.withdraw(pid),
        }
    }

    fn publish(&mut self, pid: u32, image: &mut Image, tables: &Tables, as_of: u64, asked: u64) {
        let basis = Basis {
            image_start: image.start,
            space_version: image.space.version(),
            tables_version: tables.version,
            wants_copies: image.copies_help(),
            runtime: image.attachment.as_ref().and_then(Attachment::layout),
        };
        // A list from the middle of an `exec` is complete, but too early for the kernel to accept.
        let is_settled =
            |old: &Published| old.as_of > image.start + EXEC_SETTLED || old.as_of >= asked;
        if self.published.get(&pid).is_some_and(|old| old.basis == basis && is_settled(old)) {
            return;
        }

        if let Some(runtime) = basis.runtime.and_then(|layout| layout.kind()) {
            self.prepare_for(runtime);
        }
        let mut is_inserted = false;
        if let Some(place) = self.write_mappings(image) {
            // 0 is the generation of an empty slot in the kernel's cache of rules.
            self.generation = self.generation.wrapping_add(1).max(1);
            let space = Space {
                as_of,
                generation: self.generation,
                first: place.start,
                count: image.space.mappings().len() as u32,
                wants_copies: basis.wants_copies.into(),
                runtime: basis.runtime.unwrap_or(RuntimeLayout::zeroed()),
            };
            is_inserted = self.spaces.insert(pid, Plain(space), 0).is_ok();
            if let Some(old) = self.published.insert(pid, Published { basis, as_of, place }) {
                self.retire(old);
            }
        }
        // With either map full, this process's stacks keep coming as copies.
        if !is_inserted {
            self.withdraw(pid);
            self.refused += u64::from(!mem::replace(&mut image.was_refused, true));
        }
        image.space.mark_published(perf::now());
    }

    fn prepare_for(&mut self, runtime: RuntimeKind) {
        if let Err(error) = self.programs.lock().add_walker(runtime) {
            log::debug!("{error:#}");
            let language =
                runtimes::of_kind(runtime).map_or("", |runtime| runtime.language().name());
            self.warnings
                .push(format!("{language} shows its native frames only: {}", brief(&error)));
        }
    }

    fn take_warnings(&mut self) -> Vec<String> {
        mem::take(&mut self.warnings)
    }

    fn set_barrier(&mut self, time: u64) {
        self.state.set_barrier(time);
    }

    fn take_refused(&mut self) -> u64 {
        mem::take(&mut self.refused)
    }

    fn uses_tables(&self) -> bool {
        self.uses_tables
    }
}

/// A mapping as the kernel programs see it.
fn entry_of(mapping: &image::Mapping) -> Mapping {
    let without_table = |reason: u32| Mapping {
        start: mapping.addresses.start.0,
        end: mapping.addresses.end.0,
        offset: mapping.offset.0,
        table: reason,
        arena: 0,
    };
    let Some(file) = &mapping.file else { return without_table(Mapping::GENERATED) };
    match &*file.table.borrow() {
        TableState::Unloaded | TableState::Building => without_table(Mapping::LOADING),
        TableState::Ready(place) => {
            Mapping { table: place.words.start, arena: place.arena, ..without_table(0) }
        }
        TableState::Absent => without_table(Mapping::NO_TABLE),
        TableState::NoRoom(_) => without_table(Mapping::NO_ROOM),
    }
}
