//! Puts profiles together by wall-clock time. It takes only the entries that their data uses.

use std::collections::BTreeMap;

use super::{
    Binary, Body, COMPLETE, Column, Event, Frame, Function, Interner, Interval, Line, Meta, NONE,
    Process, Profile, Sample, Thread, position_or_push,
};
use crate::units::SECOND;

/// Intervals get longer whenever there are more samples and rows than this. So memory depends on
/// the distinct threads and stacks, and not on how many parts there are.
const MOST_ENTRIES: usize = 1 << 19;

pub struct Merge {
    /// Its times count from 1970 until it is finished.
    tables: Interner,
    is_empty: bool,
    /// The grid that intervals are widened to.
    step: u64,
    most_entries: usize,
}

/// For each entry of a part's tables, its index in the whole, or [`NONE`] while it isn't needed.
struct Moved {
    binaries: Vec<u32>,
    functions: Vec<u32>,
    frames: Vec<u32>,
    nodes: Vec<u32>,
    threads: Vec<u32>,
}

impl Default for Merge {
    fn default() -> Self {
        Self::with_step(1)
    }
}

impl Merge {
    /// No interval will be shorter than `step` nanoseconds.
    pub fn with_step(step: u64) -> Self {
        Self { tables: Interner::default(), is_empty: true, step, most_entries: MOST_ENTRIES }
    }

    /// All of a profile that its data uses.
    pub fn used_part(profile: &Profile) -> Profile {
        let mut merge = Self::default();
        merge.add(profile);
        merge.finish()
    }

    pub fn add(&mut self, part: &Profile) {
        // On one grid, the intervals of different parts don't overlap. An agent's start at a whole
        // second and are on it already, though a thinned file's first one may be short.
        let is_aligned = part.meta.start_unix_ns.is_multiple_of(SECOND);
        let grid = if is_aligned { 1 } else { part.meta.interval_ns.max(1) };
        let zero = part.meta.start_unix_ns.saturating_add(grid / 2) / grid * grid;
        let shifted = |own: Interval| Interval {
            start: own.start.saturating_add(zero),
            end: own.end.saturating_add(zero),
        };
        self.describe(part, shifted(part.span));

        let Profile { meta, data, .. } = &mut self.tables.profile;
        let index_of = |known: &mut Vec<Event>, event: &Event| {
            position_or_push(known, |own| own.name == event.name, || event.clone())
        };
        let events: Vec<usize> =
            part.meta.events.iter().map(|event| index_of(&mut meta.events, event)).collect();
        let columns: Vec<usize> =
            part.meta.counters.iter().map(|event| index_of(&mut meta.counters, event)).collect();
        data.columns.resize(meta.counters.len(), Column::default());

        let [binaries, functions, frames, nodes, threads] = [
            part.code.binaries.len(),
            part.code.functions.len(),
            part.code.frames.len(),
            part.code.nodes.len(),
            part.threads.len(),
        ]
        .map(|length| vec![NONE; length]);
        let mut moved = Moved { binaries, functions, frames, nodes, threads };
        let step = self.step;
        let interval = |index| widened(shifted(part.data.intervals.get(index)), step);
        for sample in &part.data.samples {
            let thread = self.thread(part, sample.thread, &mut moved);
            let stack = self.stack(part, sample.stack, &mut moved);
            self.body(part, sample.stack, &moved);
            let data = &mut self.tables.profile.data;
            let (interval, event) = (
                data.intervals.push(interval(sample.interval)),
                events[sample.event as usize] as u32,
            );
            data.samples.push(Sample { interval, thread, stack, event, ..*sample });
        }
        for from in 0..part.data.row_count() {
            let (own, thread) = part.data.owner(from);
            let thread = if thread == NONE { NONE } else { self.thread(part, thread, &mut moved) };
            let data = &mut self.tables.profile.data;
            let own = data.intervals.push(interval(own));
            let row = data.push_row(own, thread);
            for (column, to) in part.data.columns.iter().zip(&columns) {
                data.columns[*to].set(row, column.get(from));
            }
        }
        self.make_room();
    }

    /// Keeps the facts that all parts share.
    fn describe(&mut self, part: &Profile, span: Interval) {
        let whole = &mut self.tables.profile;
        let Profile { meta, accounts, processes, .. } = whole;
        if std::mem::take(&mut self.is_empty) {
            let (events, counters, endings) = Default::default();
            *meta = Meta { events, counters, endings, ..part.meta.clone() };
            (whole.span, accounts.finished) = (span, true);
        }
        whole.span = whole.span.hull(span);
        meta.interval_ns = meta.interval_ns.min(part.meta.interval_ns);
        if meta.target != part.meta.target {
            meta.target = "several targets".into();
        }
        meta.labels.retain(|name, value| {
            let is_shared = part.meta.labels.get(name) == Some(value);
            for process in processes.iter_mut().filter(|_| !is_shared) {
                process.labels.entry(name.clone()).or_insert_with(|| value.clone());
            }
            is_shared
        });
        for (own, theirs) in [
            (&mut meta.notes, &part.meta.notes),
            (&mut accounts.warnings, &part.accounts.warnings),
            (&mut whole.warnings, &part.warnings),
        ] {
            theirs
                .iter()
                .for_each(|text| _ = position_or_push(own, |known| known == text, || text.clone()));
        }
        accounts.reached = accounts.reached.saturating_add(part.accounts.reached);
        let add = |own: &mut BTreeMap<String, u64>, theirs: &BTreeMap<String, u64>| {
            for (cause, count) in theirs {
                let sum = own.entry(cause.clone()).or_default();
                *sum = sum.saturating_add(*count);
            }
        };
        add(&mut accounts.lost, &part.accounts.lost);
        add(&mut accounts.missed, &part.accounts.missed);
        add(&mut accounts.work, &part.accounts.work);
    }

    fn thread(&mut self, part: &Profile, index: u32, moved: &mut Moved) -> u32 {
        let known = &mut moved.threads[index as usize];
        if *known == NONE {
            let mut process = part.process_of(index).cloned().unwrap_or_else(Process::default);
            let shared = &self.tables.profile.meta.labels;
            for (name, value) in
                part.meta.labels.iter().filter(|label| !shared.contains_key(label.0))
            {
                process.labels.entry(name.clone()).or_insert_with(|| value.clone());
            }
            *known = self.tables.thread(process, Thread::clone(&part.threads[index as usize]));
        }
        *known
    }

    fn stack(&mut self, part: &Profile, stack: u32, moved: &mut Moved) -> u32 {
        let (nodes, mut new, mut at) = (&part.code.nodes, Vec::new(), stack as usize);
        while moved.nodes[at] == NONE && nodes[at].parent != NONE {
            new.push(at);
            at = nodes[at].parent as usize;
        }
        if moved.nodes[at] == NONE {
            let ending =
                part.meta.endings.get(nodes[at].frame as usize).filter(|_| nodes[at].frame != 0);
            moved.nodes[at] = self.tables.root(ending.map_or(COMPLETE, String::as_str));
        }
        for node in new.into_iter().rev() {
            let frame = self.frame(part, nodes[node].frame as usize, moved);
            moved.nodes[node] = self.tables.node(moved.nodes[nodes[node].parent as usize], frame);
        }
        moved.nodes[stack as usize]
    }

    fn frame(&mut self, part: &Profile, index: usize, moved: &mut Moved) -> u32 {
        if moved.frames[index] == NONE {
            let Frame { binary, offset } = part.code.frames[index];
            let frame = Frame { binary: self.binary(part, binary, moved), offset };
            let line = |line: &Line| Line {
                function: self.function(part, line.function as usize, moved),
                source: self.source(part, line.source),
                number: line.number,
            };
            let lines = part.code.lines.get(index).into_iter().flatten().map(line).collect();
            moved.frames[index] = self.tables.frame(frame, lines);
        }
        moved.frames[index]
    }

    fn function(&mut self, part: &Profile, index: usize, moved: &mut Moved) -> u32 {
        if moved.functions[index] == NONE {
            let function = &part.code.functions[index];
            let binary = self.binary(part, function.binary, moved);
            moved.functions[index] = self.tables.function(Function { binary, ..function.clone() });
            // It spares demangling the name again.
            let names = &mut self.tables.profile.code.names;
            names.extend(
                part.code
                    .names
                    .get(index)
                    .filter(|_| names.len() as u32 == moved.functions[index])
                    .cloned(),
            );
        }
        moved.functions[index]
    }

    fn binary(&mut self, part: &Profile, index: u32, moved: &mut Moved) -> u32 {
        let Some(known) = moved.binaries.get_mut(index as usize) else { return NONE };
        if *known == NONE {
            *known = self.tables.binary(Binary::clone(&part.code.binaries[index as usize]));
        }
        *known
    }

    fn source(&mut self, part: &Profile, index: u32) -> u32 {
        self.tables.source(part.code.sources.get(index as usize).map_or("", String::as_str))
    }

    /// Takes the machine code of the function that a stack ends in.
    fn body(&mut self, part: &Profile, stack: u32, moved: &Moved) {
        let leaf = part
            .code
            .stack(stack)
            .next()
            .and_then(|frame| part.code.lines.get(frame as usize)?.last());
        if let Some(Line { function, .. }) = leaf
            && let Some(Body { bytes, lines }) = part.code.bodies.get(function)
            && let function = moved.functions[*function as usize]
            && !self.tables.profile.code.bodies.contains_key(&function)
        {
            let lines = lines
                .iter()
                .map(|(offset, source, number)| (*offset, self.source(part, *source), *number))
                .collect();
            self.tables.profile.code.bodies.insert(function, Body { bytes: bytes.clone(), lines });
        }
    }

    fn make_room(&mut self) {
        let Profile { meta, data, span, .. } = &mut self.tables.profile;
        if data.len() <= self.most_entries {
            return;
        }
        data.normalize();
        while data.len() > self.most_entries / 2 && self.step < span.length() {
            self.step = 2 * self.step.max(meta.interval_ns);
            data.move_entries(|interval, _| widened(interval, self.step));
        }
        self.most_entries = self.most_entries.max(2 * data.len());
    }

    /// Time 0 is the start of the first part.
    pub fn finish(self) -> Profile {
        let mut profile = self.tables.profile;
        let Profile { meta, data, span, accounts, .. } = &mut profile;
        let (whole, is_timed) = (*span, meta.interval_ns != 0);
        let moved = |own: Interval| Interval {
            start: own.start.saturating_sub(whole.start),
            end: own.end.saturating_sub(whole.start),
        };
        data.move_entries(|interval, _| {
            moved(if is_timed { interval.intersect(whole) } else { whole })
        });
        (*span, meta.start_unix_ns, accounts.end_ns) = (moved(whole), whole.start, whole.length());
        if is_timed {
            meta.interval_ns = meta.interval_ns.max(self.step);
        }
        profile.code.complete();
        profile
    }
}

fn widened(interval: Interval, step: u64) -> Interval {
    Interval {
        start: interval.start / step * step,
        end: interval.end.div_ceil(step).saturating_mul(step),
    }
}
