//! Small made-up profiles for unit tests. Each lasts one second, and has one interval.

use palpatine_profile::{
    COMPLETE, Data, Event, EventId, Frame, Function, Interval, Labels, Line, Owner, Process,
    Profile, ProfileBuilder, REGION, Reading, Sample, StackId, Thread,
};

use crate::table::Row;

const SECOND: Interval = Interval { start: 0, end: 1_000_000_000 };
/// The nanoseconds that one sample stands for.
const PERIOD: u64 = 1_000_000;

/// A profile that has only the totals of these counters.
pub fn counted(counts: &[(&str, f64)]) -> Profile {
    let mut profile = Profile { data: Data::new(counts.len()), span: SECOND, ..Profile::default() };
    let interval = profile.data.intervals.push(SECOND);
    let row = profile.data.push_row(interval, Owner::WHOLE_TARGET);
    for (&(name, count), column) in counts.iter().zip(&mut profile.data.columns) {
        profile.meta.counters.push(Event::new(name));
        column.set(row, Reading::exact(count));
    }
    profile
}

/// One thread's CPU time. Each entry is a stack such as `main;solve`, and its count of samples.
pub fn sampled(entries: &[(&str, u64)]) -> Profile {
    let entries: Vec<_> = entries.iter().map(|&(stack, count)| ("", stack, count)).collect();
    labelled("", &entries)
}

/// CPU time by a label. Each entry is the label's value or an empty string, a stack, and its count of
/// samples. A region is an attribute of the samples, and any other label is one of their process.
pub fn labelled(label: &str, entries: &[(&str, &str, u64)]) -> Profile {
    let mut builder = ProfileBuilder::default();
    builder.profile.span = SECOND;
    builder.profile.meta.events.push(Event::new("cpu-clock"));
    let interval = builder.profile.data.intervals.push(SECOND);
    for &(value, stack, count) in entries {
        let mut process = Process::default();
        let mut attributes = Labels::new();
        if !value.is_empty() {
            let labels = if label == REGION { &mut attributes } else { &mut process.labels };
            labels.insert(label.into(), value.into());
        }
        let sample = Sample {
            interval,
            thread: builder.thread(process, Thread::default()),
            attributes: builder.attributes(attributes),
            stack: intern_stack(&mut builder, stack),
            event: EventId::FIRST,
            count,
            weight: count * PERIOD,
        };
        builder.profile.data.samples.push(sample);
    }
    builder.profile.code.complete();
    builder.profile
}

/// Adds a stack such as `main;solve`.
pub fn intern_stack(builder: &mut ProfileBuilder, root_first: &str) -> StackId {
    let mut stack = builder.root(COMPLETE);
    for symbol in root_first.split(';') {
        let function = builder.function(Function { symbol: symbol.into(), ..Function::default() });
        let line = Line { function, source: None, number: 0 };
        let frame = builder.frame(Frame { binary: None, offset: 0 }, vec![line]);
        stack = builder.node(stack, frame);
    }
    stack
}

/// Each row's name, with the samples of its self cost and of its total cost.
pub fn samples(rows: &[Row]) -> Vec<(&str, u64, u64)> {
    let first = EventId::FIRST;
    let counts = rows.iter().map(|row| {
        (row.name.as_str(), row.self_cost[first].samples, row.total_cost[first].samples)
    });
    counts.collect()
}
