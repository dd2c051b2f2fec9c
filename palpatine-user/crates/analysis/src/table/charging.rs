//! Charges samples and counter readings to the rows of a table.

use std::mem;
use std::ops::Range;

use palpatine_profile::{
    Code, FrameId, IdVec, Interner, Labels, Node, Owner, Profile, REGION, RUN_DELAY, Sample, Total,
    find_event, ids, io,
};

use super::by::By;
use super::cost::{Cost, StackCost, by_stack};
use super::row::{Cell, Row};
use crate::owners::OwnerCache;

ids! {
    /// A combination of values of a table's keys of code, or of its other keys.
    CellsId,
}

/// The distinct combinations of values that some of a table's keys have.
struct Combinations<'a> {
    keys: Vec<&'a By>,
    ids: Interner<Vec<Cell>, CellsId>,
    cells: IdVec<CellsId, Vec<Cell>>,
}

impl<'a> Combinations<'a> {
    fn new(keys: &'a [By], is_wanted: impl Fn(&By) -> bool) -> Self {
        let keys = keys.iter().filter(|key| is_wanted(key)).collect();
        Self { keys, ids: Interner::default(), cells: IdVec::default() }
    }

    fn intern(&mut self, cell: impl Fn(&By) -> Cell) -> CellsId {
        let cells = self.keys.iter().map(|key| cell(key)).collect();
        self.ids.intern(cells, |cells: &Vec<Cell>| _ = self.cells.push(cells.clone()))
    }
}

/// A row without cost, whose cells are taken from those of code and of labels in the order of `keys`.
fn new_row(profile: &Profile, keys: &[By], of_code: &[Cell], of_labels: &[Cell]) -> Row {
    let mut of_code = of_code.iter();
    let mut of_labels = of_labels.iter();
    let mut cells = keys
        .iter()
        .filter_map(|key| if key.is_code() { of_code.next() } else { of_labels.next() })
        .cloned();
    let Cell { name, detail } = cells.next().unwrap_or_default();
    Row { further: cells.collect(), ..Row::empty(name, detail, profile.meta.events.len()) }
}

/// The rows for keys of which at least one [`By::is_code`], in no order.
pub(super) fn rows_of_code<'a>(
    profile: &Profile,
    keys: &[By],
    samples: impl IntoIterator<Item = &'a Sample>,
) -> Vec<Row> {
    let mut labels = Combinations::new(keys, |key| !key.is_code());
    let mut charger = Charger {
        profile,
        keys,
        places: Combinations::new(keys, By::is_code),
        places_of_frame: profile.code.frames.map(|_| 0..0),
        frame_places: Vec::new(),
        charges: Vec::new(),
    };
    if labels.keys.is_empty() {
        return charger.rows(&[], samples);
    }
    let mut cache = OwnerCache::new(profile);
    let mut groups: IdVec<CellsId, Vec<&Sample>> = IdVec::default();
    for sample in samples {
        let owner = sample.owner();
        let group = cache
            .get_or_insert_with(owner, || labels.intern(|key| Cell::of_owner(profile, key, owner)));
        groups.resize(labels.cells.len(), Vec::new());
        groups[group].push(sample);
    }
    labels
        .cells
        .iter()
        .zip(groups)
        .flat_map(|(labels, samples)| charger.rows(labels, samples))
        .collect()
}

/// Charges stacks to the places in them.
struct Charger<'a> {
    profile: &'a Profile,
    keys: &'a [By],
    places: Combinations<'a>,
    /// Making a cell allocates, so the places of a frame's lines are looked up only once. Each frame
    /// has a range of `frame_places`, which is empty until then.
    places_of_frame: IdVec<FrameId, Range<u32>>,
    frame_places: Vec<CellsId>,
    /// For each place, and then for each event. They are all zero between two calls of [`Self::rows`].
    charges: Vec<Charge>,
}

/// What one place has been charged in one event. The tables of a walk are flat and small, since its
/// time goes to waiting for them.
#[derive(Clone, Copy, Default)]
struct Charge {
    self_cost: Cost,
    total_cost: Cost,
    /// A place that is in a stack several times, as in a recursion, is charged once. This is the number
    /// of the last walk that charged it, which counts from 1.
    last_walk: usize,
}

impl Charger<'_> {
    /// The rows of some samples that all have these `labels`.
    fn rows<'s>(
        &mut self,
        labels: &[Cell],
        samples: impl IntoIterator<Item = &'s Sample>,
    ) -> Vec<Row> {
        let events = self.profile.meta.events.len();
        let mut charged = Vec::new();
        let mut walk = 0;
        let costs: Vec<StackCost> = by_stack(samples).collect();
        walk_all(&self.profile.code, &costs, |&StackCost { event, cost, .. }, frames| {
            walk += 1;
            let mut is_innermost = true;
            for &frame in frames {
                let places = self.places_of(frame);
                for &place in &self.frame_places[places] {
                    let charge = &mut self.charges[place.index() * events + event.index()];
                    if mem::take(&mut is_innermost) {
                        charge.self_cost += cost;
                    }
                    if charge.last_walk == 0 {
                        charged.push(place);
                    }
                    if mem::replace(&mut charge.last_walk, walk) != walk {
                        charge.total_cost += cost;
                    }
                }
            }
        });
        charged.sort_unstable();
        charged.dedup();

        let take_row = |place: CellsId| {
            let mut row = new_row(self.profile, self.keys, &self.places.cells[place], labels);
            let charges = self.charges[place.index() * events..].iter_mut().map(mem::take);
            for (event, charge) in row.self_cost.ids().zip(charges) {
                row.self_cost[event] = charge.self_cost;
                row.total_cost[event] = charge.total_cost;
            }
            row
        };
        charged.into_iter().map(take_row).collect()
    }

    /// Where `frame_places` has those of a frame's lines.
    #[inline]
    fn places_of(&mut self, frame: FrameId) -> Range<usize> {
        if self.places_of_frame[frame].is_empty() {
            self.add_places(frame);
        }
        let Range { start, end } = self.places_of_frame[frame];
        start as usize..end as usize
    }

    #[cold]
    fn add_places(&mut self, frame: FrameId) {
        let code = &self.profile.code;
        let start = self.frame_places.len() as u32;
        for line in &code.lines[frame] {
            self.frame_places.push(self.places.intern(|key| Cell::of_line(code, key, line)));
        }
        self.places_of_frame[frame] = start..self.frame_places.len() as u32;
        let charges = self.places.cells.len() * self.profile.meta.events.len();
        self.charges.resize(charges, Charge::default());
    }
}

/// Calls `visit` with each stack's frames, from the innermost out. Several stacks are walked in step,
/// since each step waits for memory, and those waits then overlap.
fn walk_all(code: &Code, stacks: &[StackCost], mut visit: impl FnMut(&StackCost, &[FrameId])) {
    const IN_STEP: usize = 16;
    let mut frames: [Vec<FrameId>; IN_STEP] = Default::default();
    let mut positions = Vec::new();
    for some in stacks.chunks(IN_STEP) {
        positions.extend(some.iter().map(|costly| costly.stack).enumerate());
        while !positions.is_empty() {
            positions.retain_mut(|(index, stack)| {
                let Node::Call { parent, frame } = code.nodes[*stack] else { return false };
                frames[*index].push(frame);
                *stack = parent;
                true
            });
        }
        for (costly, frames) in some.iter().zip(&mut frames) {
            visit(costly, frames);
            frames.clear();
        }
    }
}

/// The rows for keys that are all labels, in no order. They hold all of the profile's counter readings.
pub(super) fn rows_of_owners<'a>(
    profile: &Profile,
    keys: &[By],
    samples: impl IntoIterator<Item = &'a Sample>,
) -> Vec<Row> {
    let data = &profile.data;
    let mut labels = Combinations::new(keys, |_| true);
    let mut rows: IdVec<CellsId, Row> = IdVec::default();
    let mut cache = OwnerCache::new(profile);
    let mut row_of = |rows: &mut IdVec<CellsId, Row>, owner: Owner| {
        cache.get_or_insert_with(owner, || {
            let id = labels.intern(|key| Cell::of_owner(profile, key, owner));
            if id == rows.next_id() {
                rows.push(new_row(profile, keys, &[], &labels.cells[id]));
            }
            id
        })
    };

    for sample in samples {
        let id = row_of(&mut rows, sample.owner());
        let cost = Cost::of(sample);
        rows[id].self_cost[sample.event] += cost;
        rows[id].total_cost[sample.event] += cost;
    }

    if !keys.iter().all(By::has_counters) {
        return rows.into_iter().collect();
    }
    // Readings of the whole target can be divided by time, but not among threads.
    let has_all_keys = |labels: &Labels| keys.iter().all(|key| labels.contains_key(key.name()));
    let is_divided = |owner: Owner| {
        owner.thread.is_some() || profile.attributes_of(owner).is_some_and(has_all_keys)
    };
    let mut zeros = zeros_of_divisible_counters(profile, is_divided);
    if let Some(run_delay) = find_event(&profile.meta.counters, RUN_DELAY)
        && keys.iter().any(|key| key.is_label(REGION))
    {
        // It is read too seldom to be known by region.
        zeros[run_delay] = None;
    }
    // Syncs are the only counter that is read by file, and none is read by wait.
    let is_of_calls =
        keys.iter().any(|key| key.events().iter().any(|name| profile.meta.event(name).is_some()));
    for (zero, counter) in zeros.iter_mut().zip(&profile.meta.counters) {
        zero.take_if(|_| is_of_calls && counter.name != io::SYNCS);
    }
    let has_a_row = |owner: Owner| {
        is_divided(owner) && (!is_of_calls || profile.label(owner, io::PATH).is_some())
    };
    for row in &mut rows {
        row.counters.clone_from(&zeros);
    }
    for (index, readings) in data.rows().enumerate().filter(|(_, row)| has_a_row(row.owner)) {
        let id = row_of(&mut rows, readings.owner);
        rows[id].overlaps.add(data, index, 1.0);
        let counters = &mut rows[id].counters;
        // An owner can have readings without having a sample, and then its row is new.
        if counters.is_empty() {
            counters.clone_from(&zeros);
        }
        for (total, column) in counters.iter_mut().zip(&data.columns) {
            if let Some(total) = total {
                *total += column.get(index);
            }
        }
    }
    rows.into_iter().collect()
}

/// An empty total for each counter, or `None` for one that has readings which can't be divided.
fn zeros_of_divisible_counters(
    profile: &Profile,
    is_divided: impl Fn(Owner) -> bool,
) -> Vec<Option<Total>> {
    let data = &profile.data;
    let undivided =
        data.totals((0..data.row_count()).filter(|row| !is_divided(data.row(*row).owner)));
    undivided.iter().map(|total| total.is_empty().then(Total::default)).collect()
}
