//! Samples and readings to columns and back.

use super::attributes::ThreadSplitter;
use super::schema;
use crate::{
    Column, Data, EventId, Id, IdVec, Interval, IntervalId, Owner, Profile, Reading, Row, Sample,
    StackId, ThreadId,
};

/// Each value less the one before it. Neighbours are mostly close, so these compress well.
pub fn differences(values: impl Iterator<Item = impl Into<u64>>) -> Vec<i64> {
    let mut last = 0;
    values
        .map(|value| {
            let value = value.into();
            value.wrapping_sub(std::mem::replace(&mut last, value)) as i64
        })
        .collect()
}

/// The values that [`differences`] was given.
pub fn sums(differences: &[i64]) -> impl Iterator<Item = u64> {
    differences.iter().scan(0u64, |sum, difference| {
        *sum = sum.wrapping_add_signed(*difference);
        Some(*sum)
    })
}

/// An id as it is stored.
pub fn stored(id: impl Id) -> u32 {
    id.index() as u32
}

/// An optional id as it is stored: plus one, with 0 for none.
pub fn stored_optional(id: Option<impl Id>) -> u32 {
    id.map_or(0, |id| stored(id) + 1)
}

/// The id that [`stored_optional`] stands for, unless a table of this `length` has no such entry.
pub fn optional<I: Id>(stored: u32, length: usize) -> Option<I> {
    I::below(stored.checked_sub(1)?.into(), length)
}

pub fn encode(data: &Data, threads: &ThreadSplitter) -> schema::Data {
    // A weight is nearly always the count times one period, so only the excess is stored.
    let mut periods: IdVec<EventId, u64> = IdVec::default();
    for sample in &data.samples {
        periods.resize(periods.len().max(sample.event.index() + 1), 0);
        periods[sample.event] = sample.weight / sample.count.max(1);
    }
    let excess = |s: &Sample| s.weight.wrapping_sub(s.count.wrapping_mul(periods[s.event])) as i64;
    let row_thread = |Row { owner, .. }| {
        owner.thread.map_or(0, |thread| threads.entry(thread, owner.attributes) + 1)
    };
    let samples = || data.samples.iter();
    schema::Data {
        interval_starts: differences(data.intervals.iter().map(|interval| interval.start)),
        interval_lengths: data.intervals.iter().map(Interval::length).collect(),
        sample_intervals: differences(samples().map(|sample| stored(sample.interval))),
        sample_threads: samples().map(|s| threads.entry(s.thread, s.attributes)).collect(),
        sample_events: samples().map(|sample| stored(sample.event)).collect(),
        sample_stacks: differences(samples().map(|sample| stored(sample.stack))),
        sample_counts: samples().map(|sample| sample.count).collect(),
        sample_weights: samples().map(excess).collect(),
        periods: periods.to_vec(),
        row_intervals: differences(data.rows().map(|row| stored(row.interval))),
        row_threads: data.rows().map(row_thread).collect(),
        columns: data
            .columns
            .iter()
            .map(|column| encode_column(column, data.row_count()))
            .collect(),
    }
}

fn encode_column(column: &Column, rows: usize) -> schema::Column {
    let readings = || (0..rows).map(|row| column.get(row));
    let mut encoded = schema::Column::default();
    if readings().any(|reading| reading.enabled != 0) {
        encoded.enabled = differences(readings().map(|reading| reading.enabled));
        encoded.waiting =
            readings().map(|reading| reading.enabled.saturating_sub(reading.running)).collect();
    }
    if readings().all(|reading| reading.value as u64 as f64 == reading.value) {
        encoded.whole = differences(readings().map(|reading| reading.value as u64));
    } else {
        encoded.real = readings().map(|reading| reading.value).collect();
    }
    encoded
}

/// Adds a chunk to the profile, or nothing if it refers to what was never defined.
pub fn decode(chunk: &schema::Data, profile: &mut Profile) -> Option<()> {
    // All is checked before anything is added, since the caller may try the chunk again.
    let interval_count = chunk.interval_starts.len().min(chunk.interval_lengths.len());
    let samples = decode_samples(chunk, interval_count, profile)?;
    let row_intervals: Vec<IntervalId> = sums(&chunk.row_intervals)
        .map(|index| IntervalId::below(index, interval_count))
        .collect::<Option<_>>()?;
    if row_intervals.len() != chunk.row_threads.len() {
        return None;
    }

    let data = &mut profile.data;
    let mut intervals: IdVec<IntervalId, IntervalId> = IdVec::default();
    for (start, length) in sums(&chunk.interval_starts).zip(&chunk.interval_lengths) {
        intervals.push(data.intervals.push(Interval { start, end: start.saturating_add(*length) }));
    }
    data.samples.extend(samples.iter().map(|s| Sample { interval: intervals[s.interval], ..*s }));

    let first_row = data.row_count();
    for (interval, thread) in row_intervals.iter().zip(&chunk.row_threads) {
        let thread = optional(*thread, profile.threads.len());
        data.push_row(intervals[*interval], Owner { thread, attributes: None });
    }
    for (from, to) in chunk.columns.iter().zip(&mut data.columns) {
        for (row, reading) in (first_row..).zip(decode_column(from).take(row_intervals.len())) {
            to.set(row, reading);
        }
    }
    Some(())
}

/// The chunk's samples. Their intervals are still numbered as in the chunk.
fn decode_samples(
    chunk: &schema::Data,
    interval_count: usize,
    profile: &Profile,
) -> Option<Vec<Sample>> {
    let mut samples = Vec::with_capacity(chunk.sample_intervals.len());
    let places = sums(&chunk.sample_intervals).zip(sums(&chunk.sample_stacks));
    for (at, (interval, stack)) in places.enumerate() {
        let event =
            EventId::below((*chunk.sample_events.get(at)?).into(), profile.meta.events.len())?;
        let count = *chunk.sample_counts.get(at)?;
        let expected = count.wrapping_mul(*chunk.periods.get(event.index())?);
        samples.push(Sample {
            interval: IntervalId::below(interval, interval_count)?,
            thread: ThreadId::below(
                (*chunk.sample_threads.get(at)?).into(),
                profile.threads.len(),
            )?,
            attributes: None,
            stack: StackId::below(stack, profile.code.nodes.len())?,
            event,
            count,
            weight: expected.wrapping_add_signed(*chunk.sample_weights.get(at)?),
        });
    }
    Some(samples)
}

fn decode_column(column: &schema::Column) -> impl Iterator<Item = Reading> {
    let values = sums(&column.whole).map(|value| value as f64).chain(column.real.iter().copied());
    let mut times = sums(&column.enabled).zip(column.waiting.iter().copied());
    values.map(move |value| {
        let (enabled, waiting) = times.next().unwrap_or_default();
        let value = if value.is_finite() { value } else { 0.0 };
        Reading::new(value, enabled, enabled.saturating_sub(waiting))
    })
}
