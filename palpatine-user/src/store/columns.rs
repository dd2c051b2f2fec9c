//! Samples and readings to columns and back.

use super::schema;
use crate::profile::{Column, Data, Interval, NONE, Profile, Reading, Sample};

pub fn differences(values: impl Iterator<Item = impl Into<u64>>) -> Vec<i64> {
    let mut last = 0;
    values
        .map(|value| {
            let value = value.into();
            value.wrapping_sub(std::mem::replace(&mut last, value)) as i64
        })
        .collect()
}

pub fn sums(differences: &[i64]) -> impl Iterator<Item = u64> {
    differences.iter().scan(0u64, |sum, difference| {
        *sum = sum.wrapping_add_signed(*difference);
        Some(*sum)
    })
}

/// An optional index as it is stored: [`NONE`] becomes 0.
pub fn stored(index: u32) -> u32 {
    index.wrapping_add(1)
}

/// A stored optional index, or [`NONE`] if it isn't below `limit`.
pub fn optional(stored: u32, limit: usize) -> u32 {
    Some(stored.wrapping_sub(1)).filter(|index| (*index as usize) < limit).unwrap_or(NONE)
}

pub fn encode(data: &Data) -> schema::Data {
    let mut periods = Vec::new();
    for sample in &data.samples {
        periods.resize(periods.len().max(sample.event as usize + 1), 0);
        periods[sample.event as usize] = sample.weight / sample.count.max(1);
    }
    let samples = || data.samples.iter();
    let owners = || (0..data.row_count()).map(|row| data.owner(row));
    let excess =
        |s: &Sample| s.weight.wrapping_sub(s.count.wrapping_mul(periods[s.event as usize]));
    schema::Data {
        interval_starts: differences(data.intervals.iter().map(|interval| interval.start)),
        interval_lengths: data.intervals.iter().map(Interval::length).collect(),
        sample_intervals: differences(samples().map(|sample| sample.interval)),
        sample_threads: samples().map(|sample| sample.thread).collect(),
        sample_events: samples().map(|sample| sample.event).collect(),
        sample_stacks: differences(samples().map(|sample| sample.stack)),
        sample_counts: samples().map(|sample| sample.count).collect(),
        sample_weights: samples().map(|sample| excess(sample) as i64).collect(),
        row_intervals: differences(owners().map(|(interval, _)| interval)),
        row_threads: owners().map(|(_, thread)| stored(thread)).collect(),
        columns: data
            .columns
            .iter()
            .map(|column| encode_column(column, data.row_count()))
            .collect(),
        periods,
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
    let intervals = chunk.interval_starts.len().min(chunk.interval_lengths.len());
    let below = |index: u64, limit: usize| (index < limit as u64).then_some(index as u32);
    let mut samples = Vec::with_capacity(chunk.sample_intervals.len());
    for (at, (interval, stack)) in
        sums(&chunk.sample_intervals).zip(sums(&chunk.sample_stacks)).enumerate()
    {
        let event = below((*chunk.sample_events.get(at)?).into(), profile.meta.events.len())?;
        let count = *chunk.sample_counts.get(at)?;
        let expected = count.wrapping_mul(*chunk.periods.get(event as usize)?);
        samples.push(Sample {
            interval: below(interval, intervals)?,
            thread: below((*chunk.sample_threads.get(at)?).into(), profile.threads.len())?,
            stack: below(stack, profile.code.nodes.len())?,
            event,
            count,
            weight: expected.wrapping_add_signed(*chunk.sample_weights.get(at)?),
        });
    }
    let rows: Option<Vec<u32>> =
        sums(&chunk.row_intervals).map(|at| below(at, intervals)).collect();
    let rows = rows.filter(|rows| rows.len() == chunk.row_threads.len())?;

    let data = &mut profile.data;
    let moved: Vec<u32> = (sums(&chunk.interval_starts).zip(&chunk.interval_lengths))
        .map(|(start, length)| {
            data.intervals.push(Interval { start, end: start.saturating_add(*length) })
        })
        .collect();
    data.samples
        .extend(samples.iter().map(|s| Sample { interval: moved[s.interval as usize], ..*s }));
    let first_row = data.row_count();
    for (interval, thread) in rows.iter().zip(&chunk.row_threads) {
        data.push_row(moved[*interval as usize], optional(*thread, profile.threads.len()));
    }
    for (from, to) in chunk.columns.iter().zip(&mut data.columns) {
        let values = sums(&from.whole).map(|value| value as f64).chain(from.real.iter().copied());
        let mut times = sums(&from.enabled).zip(from.waiting.iter().copied());
        for (row, value) in (first_row..).zip(values.take(rows.len())) {
            let (enabled, waiting) = times.next().unwrap_or_default();
            let value = if value.is_finite() { value } else { 0.0 };
            to.set(row, Reading { value, enabled, running: enabled.saturating_sub(waiting) });
        }
    }
    Some(())
}
