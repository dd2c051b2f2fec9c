//! Reads a pprof profile.

use std::borrow::Cow;

use anyhow::{Context, Result, ensure};
use palpatine_profile::{
    BinaryId, Event, EventId, FrameId, IdVec, Interval, Profile, StackId, TRUNCATED,
};
use prost::Message;
use rustc_hash::FxHashMap;

use super::units::Unit;
use super::{ids, schema};
use crate::builder::{Builder, Call, Completeness, RawSample, Task};
use crate::input::{Input, read_whole};

/// Loads the file if it is a pprof profile. The format has no magic number, so the test is whether
/// it decodes.
pub fn read(input: &mut Input) -> Result<Option<Profile>> {
    // Text has no bytes below a tab, and a binary that was named by mistake needn't be loaded.
    let is_text = input.start.iter().all(|byte| *byte >= b'\t');
    if is_text || input.start.starts_with(b"\x7fELF") {
        return Ok(None);
    }
    let Some(file) = decode(&read_whole(&mut input.file)?) else {
        input.file.rewind()?;
        return Ok(None);
    };
    Converter::new(&file).convert().map(Some)
}

/// Much else is valid protobuf too, but a profile has sample types and starts its strings with "".
fn decode(bytes: &[u8]) -> Option<schema::Profile> {
    let file = schema::Profile::decode(bytes).ok()?;
    let is_profile =
        !file.sample_type.is_empty() && file.string_table.first().is_some_and(Vec::is_empty);
    is_profile.then_some(file)
}

/// The file's string table.
struct Strings<'a>(Vec<Cow<'a, str>>);

impl Strings<'_> {
    /// The string at `index`, or an empty one if the table has none there.
    fn get(&self, index: i64) -> &str {
        self.0.get(index as usize).map_or("", |text| text)
    }
}

/// What each of a sample's values means.
struct Columns {
    /// The position of each event's value. The file's default type comes first, or else its last
    /// one, which is what pprof shows.
    of_event: IdVec<EventId, usize>,
    /// The position of the sample count. Beside other values it gives their error bars, and is no
    /// event of its own.
    count: Option<usize>,
    /// What each value is multiplied by to be in its event's unit.
    factors: Vec<u64>,
}

impl Columns {
    fn new(file: &schema::Profile, strings: &Strings) -> Self {
        let types = &file.sample_type;
        let is_count = |column: &schema::ValueType| {
            matches!(strings.get(column.kind), "samples" | "sample_count")
                && !Unit::parse(strings.get(column.unit)).is_measure()
        };
        let count = if types.len() > 1 { types.iter().rposition(is_count) } else { None };
        let mut events: Vec<usize> =
            (0..types.len()).filter(|column| Some(*column) != count).collect();
        let is_default = |column: &usize| {
            file.default_sample_type != 0 && types[*column].kind == file.default_sample_type
        };
        let default = events.iter().position(is_default).unwrap_or(events.len() - 1);
        events[..=default].rotate_right(1);
        let factors = types.iter().map(|column| Unit::parse(strings.get(column.unit)).factor);
        Self { of_event: events.into(), count, factors: factors.collect() }
    }
}

/// What one of the file's locations stands for.
#[derive(Clone, Copy)]
enum Location {
    Frame(FrameId),
    /// The mark with which palpatine's own exports end an unfinished stack.
    Truncated,
}

/// Turns a decoded file into a profile.
struct Converter<'a> {
    file: &'a schema::Profile,
    strings: Strings<'a>,
    columns: Columns,
    /// By the file's id.
    locations: FxHashMap<u64, Location>,
    builder: Builder,
}

impl<'a> Converter<'a> {
    fn new(file: &'a schema::Profile) -> Self {
        let strings = file.string_table.iter().map(|bytes| String::from_utf8_lossy(bytes));
        let strings = Strings(strings.collect());
        let columns = Columns::new(file, &strings);
        Self {
            file,
            strings,
            columns,
            locations: FxHashMap::default(),
            builder: Builder::default(),
        }
    }

    fn convert(mut self) -> Result<Profile> {
        self.add_locations()?;
        for sample in &self.file.sample {
            self.add_sample(sample)?;
        }
        let events = self.columns.of_event.iter().map(|column| self.event(*column)).collect();
        let profile = self.builder.profile();
        profile.meta.events = events;
        // By the format's convention, the first mapping is the program.
        if let Some(program) = profile.code.binaries.first() {
            profile.meta.target = program.name().to_owned();
        }
        profile.meta.start_unix_ns = self.file.time_nanos.max(0) as u64;
        profile.span = Interval { start: 0, end: self.file.duration_nanos.max(0) as u64 };
        Ok(self.builder.finish("pprof"))
    }

    /// The event whose values are in `column`. The file states a period for only one type.
    fn event(&self, column: usize) -> Event {
        let schema::ValueType { kind, unit } = self.file.sample_type[column];
        let period_type = self.file.period_type.as_ref().filter(|period| period.kind == kind);
        let period_unit = period_type.map(|period| Unit::parse(self.strings.get(period.unit)));
        Event {
            name: self.strings.get(kind).into(),
            unit: Unit::parse(self.strings.get(unit)).base.into(),
            period: period_unit.map_or(0, |unit| unit.convert(self.file.period)),
        }
    }

    /// Makes a frame of each location.
    fn add_locations(&mut self) -> Result<()> {
        let mappings = ids::index(&self.file.mapping, "mapping", |mapping| mapping.id)?;
        let functions = ids::index(&self.file.function, "function", |function| function.id)?;
        ids::index(&self.file.location, "location", |location| location.id)?;
        self.builder.profile().warnings = ids::dangling(self.file, &functions, &mappings);
        let binaries: FxHashMap<u64, Option<BinaryId>> = (self.file.mapping.iter())
            .map(|mapping| (mapping.id, self.builder.binary(self.strings.get(mapping.filename))))
            .collect();

        for location in &self.file.location {
            let calls: Vec<Call> = (location.line.iter())
                .filter_map(|line| {
                    Some(call(functions.get(&line.function_id)?, line, &self.strings))
                })
                .collect();
            if let [Call { symbol: TRUNCATED, .. }] = calls[..] {
                self.locations.insert(location.id, Location::Truncated);
                continue;
            }
            let frame = match mappings.get(&location.mapping_id) {
                Some(mapping) => self.builder.frame(
                    binaries[&mapping.id],
                    mapping.offset_of(location.address),
                    &calls,
                ),
                None => self.builder.frame(None, location.address, &calls),
            };
            self.locations.insert(location.id, Location::Frame(frame));
        }
        Ok(())
    }

    /// Adds a sample for each event whose value isn't 0.
    fn add_sample(&mut self, sample: &schema::Sample) -> Result<()> {
        ensure!(
            sample.value.len() == self.file.sample_type.len(),
            "a sample has {} values for {} types",
            sample.value.len(),
            self.file.sample_type.len()
        );
        ensure!(
            sample.value.iter().all(|value| *value >= 0),
            "it has negative values, so it is a difference; give both profiles to `palpatine diff`"
        );
        let stack = self.stack(sample)?;
        let (thread, attributes) = self.builder.thread_with_attributes(self.task(sample));

        let weights = (self.columns.of_event.enumerate())
            .map(|(event, &column)| {
                (event, (sample.value[column] as u64).saturating_mul(self.columns.factors[column]))
            })
            .filter(|(_, weight)| *weight != 0);
        // The file has one count for all events together, so they share it evenly.
        let mut events_left = weights.clone().count() as u64;
        let mut count_left = self.columns.count.map_or(0, |column| sample.value[column] as u64);
        for (event, weight) in weights {
            let count = (count_left / events_left).max(1);
            count_left = count_left.saturating_sub(count);
            events_left -= 1;
            let sample = RawSample { time: None, thread, attributes, stack, event, count, weight };
            self.builder.sample(sample);
        }
        Ok(())
    }

    /// A sample's stack, which the file lists from the innermost location outwards.
    fn stack(&mut self, sample: &schema::Sample) -> Result<StackId> {
        let mut completeness = Completeness::Complete;
        let mut frames = Vec::with_capacity(sample.location_id.len());
        for id in sample.location_id.iter().rev() {
            match self
                .locations
                .get(id)
                .context("a sample refers to a location that isn't there")?
            {
                Location::Frame(frame) => frames.push(*frame),
                Location::Truncated => completeness = Completeness::Truncated,
            }
        }
        Ok(self.builder.stack(completeness, frames))
    }

    /// The thread that a sample's labels describe.
    fn task(&self, sample: &schema::Sample) -> Task {
        let mut task = Task::default();
        for label in &sample.label {
            let value = match label.text {
                0 => label.number.to_string(),
                text => self.strings.get(text).to_owned(),
            };
            match self.strings.get(label.key) {
                "process" => task.process_name = value,
                "thread" => task.thread_name = value,
                "pid" => task.pid = value.parse().unwrap_or(0),
                "tid" => task.tid = value.parse().unwrap_or(0),
                name => {
                    task.labels.insert(name.into(), value);
                }
            }
        }
        task
    }
}

/// The call of `function` at `line`, under its name for people if it has one.
fn call<'a>(function: &schema::Function, line: &schema::Line, strings: &'a Strings) -> Call<'a> {
    let name = if function.name == 0 { function.system_name } else { function.name };
    Call {
        symbol: strings.get(name),
        source: strings.get(function.filename),
        line: line.line.clamp(0, u32::MAX.into()) as u32,
        start_line: function.start_line.try_into().unwrap_or(0),
    }
}
