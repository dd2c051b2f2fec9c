//! Charges samples and counter readings to the rows of a table.

use palpatine_profile::{Code, FrameId, IdVec, Interner, Line, Owner, Profile, Sample, Total, ids};

use super::by::By;
use super::cost::{Cost, Costs, StackCost, by_stack};
use crate::names;
use crate::owners::OwnerCache;

/// The name of the row for samples that lack the label that a table is grouped by.
pub(crate) const UNLABELLED: &str = "[none]";
const UNKNOWN_LIBRARY: &str = "[unknown]";

/// The cost of one function, library, thread or other value of a [`By`].
#[derive(Default)]
pub struct Row {
    /// The key's value. For samples that lack the key, it is a remark in square brackets.
    pub name: String,
    /// What tells it from rows of the same name; see [`By::detail`]. It may be empty.
    pub detail: String,
    /// The samples in which the row is the innermost call.
    pub self_cost: Costs,
    /// The samples in which the row is anywhere in the stack.
    pub total_cost: Costs,
    /// Each counter's total, or `None` if it was read for the whole target only. Rows of code have
    /// no counters at all, since many functions run between two readings.
    pub counters: Vec<Option<Total>>,
    /// How often the function was called, if it had a probe.
    pub calls: Option<u64>,
}

impl Row {
    /// A row without cost in any of `events` sampled events.
    pub(super) fn empty(name: String, detail: String, events: usize) -> Self {
        Self {
            name,
            detail,
            self_cost: Cost::zeros(events),
            total_cost: Cost::zeros(events),
            ..Self::default()
        }
    }

    /// The row's count of the counter with this index, if it has one.
    pub fn count(&self, counter: usize) -> Option<f64> {
        let total = (*self.counters.get(counter)?)?;
        total.value()
    }
}

ids! {
    /// A row of a table that is being built.
    RowId,
}

/// What identifies a row.
#[derive(PartialEq, Eq, Hash)]
struct RowKey {
    name: String,
    detail: String,
}

impl RowKey {
    fn named(name: impl Into<String>) -> Self {
        Self { name: name.into(), detail: String::new() }
    }

    /// The row of one call, for a key that [`By::is_code`].
    fn of_line(code: &Code, by: &By, line: &Line) -> Self {
        let function = &code.names[line.function];
        let library = code.library_of(line.function);
        let library_name = if library.is_empty() { UNKNOWN_LIBRARY } else { library };
        let file = code.source_path(line.source);
        let no_lines = || format!("[no lines in {library_name}]");
        match by {
            By::Library => Self::named(library_name),
            By::Class => Self::named(names::class(function).unwrap_or("[no class]")),
            By::Template => Self::named(names::template(function)),
            By::File => Self::named(file.map_or_else(no_lines, str::to_owned)),
            By::Line => Self {
                name: file.map_or_else(no_lines, |file| format!("{file}:{}", line.number)),
                detail: function.clone(),
            },
            _ => Self { name: function.clone(), detail: library.to_owned() },
        }
    }

    /// The row of an owner, for a key that is a label. Threads and processes are labels too.
    fn of_owner(profile: &Profile, by: &By, owner: Owner) -> Self {
        let name = profile.label(owner, by.name()).unwrap_or(UNLABELLED.into());
        let detail = by.detail().and_then(|label| profile.label(owner, label));
        Self { name: name.into_owned(), detail: detail.unwrap_or_default().into_owned() }
    }
}

/// The rows that have been charged so far.
struct RowSet {
    rows: IdVec<RowId, Row>,
    ids: Interner<RowKey, RowId>,
    events: usize,
}

impl RowSet {
    fn new(profile: &Profile) -> Self {
        Self { rows: IdVec::default(), ids: Interner::default(), events: profile.meta.events.len() }
    }

    fn intern(&mut self, key: RowKey) -> RowId {
        self.ids.intern(key, |key| {
            self.rows.push(Row::empty(key.name.clone(), key.detail.clone(), self.events));
        })
    }
}

/// The rows for a key that [`By::is_code`], in no order.
pub(super) fn of_code<'a>(
    profile: &Profile,
    by: &By,
    samples: impl IntoIterator<Item = &'a Sample>,
) -> Vec<Row> {
    let code = &profile.code;
    let mut set = RowSet::new(profile);
    // Making a key allocates, so the rows of a frame's lines are looked up only once.
    let mut rows_of_frame: IdVec<FrameId, Vec<RowId>> = code.frames.map(|_| Vec::new());
    // A row that is in a stack several times, as in a recursion, is charged once. Walks count
    // from 1, so that 0 means never.
    let mut charged_in_walk: IdVec<RowId, usize> = IdVec::default();
    for (walk, StackCost { stack, event, cost }) in (1..).zip(by_stack(samples)) {
        let mut is_innermost = true;
        for frame in code.stack(stack) {
            let ids = &mut rows_of_frame[frame];
            if ids.is_empty() {
                let keys = code.lines[frame].iter().map(|line| RowKey::of_line(code, by, line));
                ids.extend(keys.map(|key| set.intern(key)));
                charged_in_walk.resize(set.rows.len(), 0);
            }
            for &id in ids.iter() {
                let row = &mut set.rows[id];
                if is_innermost {
                    row.self_cost[event] += cost;
                    is_innermost = false;
                }
                if charged_in_walk[id] != walk {
                    charged_in_walk[id] = walk;
                    row.total_cost[event] += cost;
                }
            }
        }
    }
    set.rows.into_iter().collect()
}

/// The rows for a key that is a label, in no order. They hold all of the profile's counter readings.
pub(super) fn of_owners<'a>(
    profile: &Profile,
    by: &By,
    samples: impl IntoIterator<Item = &'a Sample>,
) -> Vec<Row> {
    let data = &profile.data;
    let mut set = RowSet::new(profile);
    let mut cache = OwnerCache::new(profile);
    let mut row_of = |set: &mut RowSet, owner: Owner| {
        cache.get_or_insert_with(owner, || set.intern(RowKey::of_owner(profile, by, owner)))
    };

    for sample in samples {
        let id = row_of(&mut set, sample.owner());
        let cost = Cost::of(sample);
        set.rows[id].self_cost[sample.event] += cost;
        set.rows[id].total_cost[sample.event] += cost;
    }

    if !by.has_counters() {
        return set.rows.into_iter().collect();
    }
    let zeros = zeros_of_divisible_counters(profile);
    for row in &mut set.rows {
        row.counters.clone_from(&zeros);
    }
    for (index, readings) in data.rows().enumerate() {
        if readings.owner.thread.is_none() {
            continue;
        }
        let id = row_of(&mut set, readings.owner);
        let counters = &mut set.rows[id].counters;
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
    set.rows.into_iter().collect()
}

/// An empty total for each counter, or `None` for one that has readings of the whole target. Those
/// can't be divided among threads.
fn zeros_of_divisible_counters(profile: &Profile) -> Vec<Option<Total>> {
    let data = &profile.data;
    let of_whole_target = (0..data.row_count()).filter(|row| data.row(*row).owner.thread.is_none());
    let undivided = data.totals(of_whole_target);
    undivided.iter().map(|total| total.is_empty().then(Total::default)).collect()
}
