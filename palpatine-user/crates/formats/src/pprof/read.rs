//! Reads a pprof profile.

use anyhow::{Context, Result, ensure};
use palpatine_profile::{Event, Interval, NONE, Profile, Sample, TRUNCATED};
use prost::Message;
use rustc_hash::FxHashMap;

use super::schema;
use crate::builder::{Builder, Call, Owner};

/// `None` unless the bytes are a profile: the format has no mark of its own.
pub fn decode(bytes: &[u8]) -> Option<schema::Profile> {
    schema::Profile::decode(bytes).ok().filter(|profile| {
        !profile.sample_type.is_empty() && profile.string_table.first().is_some_and(Vec::is_empty)
    })
}

pub fn convert(source: &schema::Profile) -> Result<Profile> {
    let strings: Vec<_> =
        source.string_table.iter().map(|bytes| String::from_utf8_lossy(bytes)).collect();
    let text = |index: i64| strings.get(index as usize).map_or("", |text| &**text);
    let mut builder = Builder::default();

    // A column of sample counts beside others gives their error bars, and is no event of its own.
    let types = &source.sample_type;
    let counts = types
        .iter()
        .rposition(|kind| ["samples", "sample_count"].contains(&text(kind.kind)))
        .filter(|_| types.len() > 1);
    let mut columns: Vec<usize> =
        (0..types.len()).filter(|column| Some(*column) != counts).collect();
    let default = columns.iter().position(|column| {
        source.default_sample_type != 0 && types[*column].kind == source.default_sample_type
    });
    let first = default.unwrap_or(columns.len() - 1);
    columns[..=first].rotate_right(1);
    let period = |kind: &schema::ValueType| {
        source
            .period_type
            .as_ref()
            .filter(|own| own.kind == kind.kind)
            .map_or(0, |_| source.period.max(0) as u64)
    };
    builder.profile().meta.events = columns
        .iter()
        .map(|column| &types[*column])
        .map(|kind| Event {
            name: text(kind.kind).into(),
            unit: text(kind.unit).into(),
            period: period(kind),
        })
        .collect();

    let mappings: FxHashMap<u64, (u32, &schema::Mapping)> = source
        .mapping
        .iter()
        .map(|mapping| (mapping.id, (builder.binary(text(mapping.filename)), mapping)))
        .collect();
    let functions: FxHashMap<u64, &schema::Function> =
        source.function.iter().map(|function| (function.id, function)).collect();
    let mut frames = FxHashMap::default();
    for location in &source.location {
        let call = |line: &schema::Line| {
            let function = functions.get(&line.function_id)?;
            Some(Call {
                symbol: text(if function.name == 0 { function.system_name } else { function.name }),
                source: text(function.filename),
                line: line.line.clamp(0, u32::MAX.into()) as u32,
            })
        };
        let calls: Vec<Call> = location.line.iter().filter_map(call).collect();
        let in_file = |(binary, mapping): &(u32, &schema::Mapping)| {
            (
                *binary,
                location
                    .address
                    .wrapping_sub(mapping.memory_start)
                    .wrapping_add(mapping.file_offset),
            )
        };
        let (binary, offset) =
            mappings.get(&location.mapping_id).map_or((NONE, location.address), in_file);
        frames.insert(
            location.id,
            (!matches!(calls[..], [Call { symbol: TRUNCATED, .. }]))
                .then(|| builder.frame(binary, offset, &calls)),
        );
    }

    for sample in &source.sample {
        ensure!(
            sample.value.len() == types.len(),
            "a sample has {} values for {} types",
            sample.value.len(),
            types.len()
        );
        ensure!(
            sample.value.iter().all(|value| *value >= 0),
            "it has negative values, so it is a difference; give both profiles to `palpatine diff`"
        );
        let path: Vec<Option<u32>> = sample
            .location_id
            .iter()
            .rev()
            .map(|id| frames.get(id).copied())
            .collect::<Option<_>>()
            .context("a sample refers to a location that isn't there")?;
        let stack = builder.stack(!path.contains(&None), path.iter().copied().flatten());
        let mut owner = Owner::default();
        for label in &sample.label {
            let value = if label.text == 0 {
                label.number.to_string()
            } else {
                text(label.text).to_owned()
            };
            match text(label.key) {
                "process" => owner.process = value,
                "thread" => owner.thread = value,
                "pid" => owner.pid = value.parse().unwrap_or(0),
                "tid" => owner.tid = value.parse().unwrap_or(0),
                key => _ = owner.labels.insert(key.into(), value),
            }
        }
        let thread = builder.thread(owner);
        let filled = || {
            (0..)
                .zip(&columns)
                .map(|(event, column)| (event, sample.value[*column] as u64))
                .filter(|value| value.1 != 0)
        };
        let mut left = counts.map_or(0, |column| sample.value[column] as u64);
        for (rest, (event, weight)) in (1..=filled().count() as u64).rev().zip(filled()) {
            let count = (left / rest).max(1);
            left = left.saturating_sub(count);
            builder.sample(None, Sample { interval: 0, thread, stack, event, count, weight });
        }
    }
    let profile = builder.profile();
    profile.meta.target =
        profile.code.binaries.first().map(|program| program.name().to_owned()).unwrap_or_default();
    (profile.meta.start_unix_ns, profile.span) = (
        source.time_nanos.max(0) as u64,
        Interval { start: 0, end: source.duration_nanos.max(0) as u64 },
    );
    Ok(builder.finish("pprof"))
}
