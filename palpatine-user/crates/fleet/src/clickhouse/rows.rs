//! Turns windows into the rows of the tables. It does no I/O.

use std::collections::{BTreeMap, BTreeSet};

use palpatine_profile::units::SECOND;
use palpatine_profile::{
    Binary, BinaryId, BinaryKind, Code, EventId, FrameId, FunctionId, IdVec, IntervalId, Labels,
    Line, Owner, Profile, Reading, StackId, Total,
};
use rustc_hash::FxHashSet;

use super::row_binary::Encode;
use super::schema::{self, ContentId, Day, TABLES, Table};

/// How many dictionary rows are remembered as sent. Beyond that, all are forgotten and sent again.
const MAX_REMEMBERED: usize = 200_000;

/// Rows in RowBinary, for each of [`TABLES`].
#[derive(Default)]
pub struct Rows {
    tables: [Vec<u8>; TABLES.len()],
}

impl Rows {
    /// The tables that have rows, in the order in which they must be inserted.
    pub(super) fn by_table(&self) -> impl Iterator<Item = (&'static Table, &Vec<u8>)> {
        TABLES.iter().zip(&self.tables).filter(|(_, bytes)| !bytes.is_empty())
    }

    /// Adds a row, given as the cells that its table's kind has and then the table's own.
    fn push(&mut self, table: &Table, common: &[&dyn Encode], own: &[&dyn Encode]) {
        debug_assert_eq!(common.len() + own.len(), table.columns().count());
        let index = TABLES.iter().position(|known| known.name == table.name);
        let bytes = &mut self.tables[index.expect("agents write only to these tables")];
        for cell in common.iter().chain(own) {
            cell.encode(bytes);
        }
    }
}

/// The cells that each fact of a window starts with.
struct WindowKey {
    /// The window's start in seconds since 1970.
    time: u32,
    /// The host's labels.
    host: ContentId,
    store: u64,
    number: u64,
}

/// The id of the labels of each of a window's owners, other than the whole target.
type LabelIds = BTreeMap<Owner, ContentId>;

/// The ids of a frame and of its innermost function.
#[derive(Clone, Copy)]
struct FrameIds {
    frame: ContentId,
    leaf: ContentId,
}

/// The samples of one event that share their labels and their stack.
#[derive(Default)]
struct SampleSum {
    count: u32,
    weight: u64,
}

/// Encodes the windows of one store, and leaves out the dictionary rows that it has encoded before.
pub struct RowEncoder {
    store_id: u64,
    rows: Rows,
    /// The day of the last window. Dictionary rows are sent again each day, so that those which are
    /// in use don't expire.
    day: Day,
    sent: FxHashSet<ContentId>,
}

impl RowEncoder {
    pub fn new(store_id: u64) -> Self {
        Self { store_id, rows: Rows::default(), day: Day::default(), sent: FxHashSet::default() }
    }

    /// The size of the rows that haven't been taken.
    pub fn pending_bytes(&self) -> usize {
        self.rows.tables.iter().map(Vec::len).sum()
    }

    /// Hands over the rows so far. If they don't reach the server, call [`Self::forget_sent`].
    pub fn take_rows(&mut self) -> Rows {
        std::mem::take(&mut self.rows)
    }

    /// Makes the next windows bring all their dictionary rows.
    pub fn forget_sent(&mut self) {
        self.sent = FxHashSet::default();
    }

    /// Adds the rows of the window with this number in the store.
    pub fn add_window(&mut self, number: u64, window: &Profile) {
        let time = (window.meta.start_unix_ns / SECOND) as u32;
        let day = Day::of_seconds(time.into());
        if day != self.day || self.sent.len() > MAX_REMEMBERED {
            self.day = day;
            self.sent.clear();
        }
        let host = self.define_labels(Holder::Host, &window.meta.labels);
        let key = WindowKey { time, host, store: self.store_id, number };
        let mut label_ids = LabelIds::new();
        for owner in window.owners() {
            label_ids.insert(owner, self.define_labels(Holder::Process, &window.own_labels(owner)));
        }
        self.add_samples(&key, window, &label_ids);
        self.add_counters(&key, window, &label_ids);
        self.add_phases(&key, window);
        self.add_accounts(&key, window);
    }

    fn add_fact(&mut self, table: &Table, key: &WindowKey, cells: &[&dyn Encode]) {
        self.rows.push(table, &[&key.time, &key.host, &key.store, &key.number], cells);
    }

    /// Sums over the window's intervals, and over the threads that have the same labels.
    fn add_samples(&mut self, key: &WindowKey, window: &Profile, label_ids: &LabelIds) {
        let Profile { meta, code, data, .. } = window;
        let frames = self.define_frames(code);
        let endings = code.endings();
        let mut stack_ids: IdVec<StackId, Option<ContentId>> = code.nodes.map(|_| None);
        let mut sums: BTreeMap<EventId, BTreeMap<_, SampleSum>> = BTreeMap::new();
        for sample in &data.samples {
            let stack = *stack_ids[sample.stack].get_or_insert_with(|| {
                let ending = meta.endings.get(endings[sample.stack].index());
                let frames = code.stack(sample.stack).map(|frame| frames[frame]);
                self.define_stack(ending.map_or("", String::as_str), frames)
            });
            let labels = label_ids[&sample.owner()];
            let sum = sums.entry(sample.event).or_default().entry((labels, stack)).or_default();
            sum.count = sum.count.saturating_add(sample.count as u32);
            sum.weight = sum.weight.saturating_add(sample.weight);
        }
        for (event, sums) in sums {
            let name = meta.events[event.index()].name.as_str();
            let (processes, stacks): (Vec<ContentId>, Vec<ContentId>) =
                sums.keys().copied().unzip();
            let counts: Vec<u32> = sums.values().map(|sum| sum.count).collect();
            let weights: Vec<u64> = sums.values().map(|sum| sum.weight).collect();
            self.add_fact(&schema::SAMPLES, key, &[&name, &processes, &stacks, &counts, &weights]);
        }
    }

    fn add_counters(&mut self, key: &WindowKey, window: &Profile, label_ids: &LabelIds) {
        for (counter, column) in window.meta.counters.iter().zip(&window.data.columns) {
            let mut totals: BTreeMap<ContentId, Total> = BTreeMap::new();
            for (index, row) in window.data.rows().enumerate() {
                let labels = label_ids.get(&row.owner).copied().unwrap_or(ContentId::NONE);
                *totals.entry(labels).or_default() += column.get(index);
            }
            let name = counter.name.as_str();
            let processes: Vec<ContentId> = totals.keys().copied().collect();
            let readings: Vec<Reading> = totals.into_values().map(Total::reading).collect();
            let amounts: Vec<f64> = readings.iter().map(|reading| reading.value).collect();
            let enabled: Vec<u64> = readings.iter().map(|reading| reading.enabled).collect();
            let running: Vec<u64> = readings.iter().map(|reading| reading.running).collect();
            self.add_fact(
                &schema::COUNTERS,
                key,
                &[&name, &processes, &amounts, &enabled, &running],
            );
        }
    }

    /// A service is in a phase during each interval in which it has a sample with that label.
    fn add_phases(&mut self, key: &WindowKey, window: &Profile) {
        let mut stays: BTreeMap<_, BTreeSet<IntervalId>> = BTreeMap::new();
        for sample in &window.data.samples {
            if let Some(service) = window.label(sample.owner(), "service")
                && let Some(phase) = window.label(sample.owner(), "phase")
            {
                stays.entry((service, phase)).or_default().insert(sample.interval);
            }
        }
        for ((service, phase), intervals) in stays {
            let lengths = intervals.into_iter().map(|id| window.data.intervals.get(id).length());
            let seconds = whole_seconds(lengths.sum());
            self.add_fact(&schema::PHASES, key, &[&service.as_ref(), &phase.as_ref(), &seconds]);
        }
    }

    fn add_accounts(&mut self, key: &WindowKey, window: &Profile) {
        let accounts = &window.accounts;
        let seconds = whole_seconds(window.span.length());
        let causes: Vec<&str> = accounts.lost.keys().map(String::as_str).collect();
        let lost: Vec<u64> = accounts.lost.values().copied().collect();
        self.add_fact(&schema::WINDOWS, key, &[&seconds, &accounts.reached, &causes, &lost]);
    }

    /// Adds a dictionary's row unless it has been sent today, and returns its id.
    fn define(&mut self, table: &Table, cells: &[&dyn Encode]) -> ContentId {
        let id = ContentId::of(table, cells);
        if self.sent.insert(id) {
            self.rows.push(table, &[&id, &self.day], cells);
        }
        id
    }

    fn define_labels(&mut self, holder: Holder, labels: &Labels) -> ContentId {
        let of_host = u8::from(holder == Holder::Host);
        let names: Vec<&str> = labels.keys().map(String::as_str).collect();
        let texts: Vec<&str> = labels.values().map(String::as_str).collect();
        self.define(&schema::LABELS, &[&of_host, &names, &texts])
    }

    fn define_binary(&mut self, binary: &Binary) -> ContentId {
        let segments = binary.segments.iter();
        let segments: Vec<u64> =
            segments.flat_map(|segment| [segment.offset, segment.address, segment.size]).collect();
        let kind = binary.kind as u8;
        self.define(&schema::BINARIES, &[&binary.path.as_str(), &kind, &binary.build_id, &segments])
    }

    fn define_functions(&mut self, code: &Code) -> IdVec<FunctionId, ContentId> {
        let binaries: IdVec<BinaryId, ContentId> =
            code.binaries.map(|binary| self.define_binary(binary));
        let mut ids = IdVec::default();
        for (id, function) in code.functions.enumerate() {
            let binary = function.binary.map_or(ContentId::NONE, |binary| binaries[binary]);
            let start =
                if needs_offset(code, id) { function.offset } else { function.start_line.into() };
            ids.push(
                self.define(&schema::FUNCTIONS, &[&function.symbol.as_str(), &binary, &start]),
            );
        }
        ids
    }

    fn define_frames(&mut self, code: &Code) -> IdVec<FrameId, FrameIds> {
        let function_ids = self.define_functions(code);
        let mut ids = IdVec::default();
        for (frame, lines) in code.frames.iter().zip(&code.lines) {
            let place = if needs_offset(code, lines[0].function) { frame.offset } else { 0 };
            let file_of = |line: &Line| code.source_path(line.source).unwrap_or_default();
            let functions: Vec<ContentId> =
                lines.iter().map(|line| function_ids[line.function]).collect();
            let files: Vec<&str> = lines.iter().map(file_of).collect();
            let numbers: Vec<u32> = lines.iter().map(|line| line.number).collect();
            let frame = self.define(&schema::FRAMES, &[&place, &functions, &files, &numbers]);
            ids.push(FrameIds { frame, leaf: functions[0] });
        }
        ids
    }

    /// `frames` come innermost first.
    fn define_stack(&mut self, ending: &str, frames: impl Iterator<Item = FrameIds>) -> ContentId {
        let mut frames = frames.peekable();
        let leaf = frames.peek().map_or(ContentId::NONE, |innermost| innermost.leaf);
        let frames: Vec<ContentId> = frames.map(|ids| ids.frame).collect();
        self.define(&schema::STACKS, &[&ending, &leaf, &frames])
    }
}

/// What a set of labels describes.
#[derive(PartialEq)]
enum Holder {
    Host,
    Process,
}

/// Only a function without a name keeps its offset, so that debug files can name it later. Without
/// offsets, all the samples on one source line share a frame, which makes for far fewer stacks.
fn needs_offset(code: &Code, function: FunctionId) -> bool {
    code.functions[function].symbol.is_empty()
        && code.binary_of(function).is_some_and(|binary| binary.kind() != BinaryKind::Anonymous)
}

fn whole_seconds(nanoseconds: u64) -> u32 {
    nanoseconds.div_ceil(SECOND) as u32
}
