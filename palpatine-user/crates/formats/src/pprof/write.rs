//! Writes a gzipped pprof profile.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Write};

use flate2::Compression;
use flate2::write::GzEncoder;
use palpatine_profile::units::hex;
use palpatine_profile::{
    BinaryId, Code, EndingId, Event, FrameId, FunctionId, Interner, Owner, Profile, Segment,
    SourceId, StackId, TRUNCATED, memory,
};
use prost::Message;

use super::schema;
use crate::marks::{MarkId, Marks};

/// Writes all events. Each sample is labelled with its thread, its process and its phase.
pub fn write(out: &mut dyn Write, profile: &Profile, marks: &Marks) -> io::Result<()> {
    let mut gzip = GzEncoder::new(out, Compression::default());
    gzip.write_all(&build(profile, marks).encode_to_vec())?;
    gzip.try_finish()
}

/// The message that [`write()`] compresses. Each event is a sample type, and one more type after
/// them counts the samples of all events.
pub fn build(profile: &Profile, marks: &Marks) -> schema::Profile {
    let code = &profile.code;
    let mut tables = Tables::new(code);
    let header = header(profile, &mut tables.strings);
    // pprof takes the first mapping for the program.
    let program = code.binaries.ids().find(|id| code.binaries[*id].name() == profile.meta.target);
    tables.mapping(program);

    let endings = code.endings();
    let mut samples = Vec::new();
    for (key, value) in sum_samples(profile, marks) {
        let mut location_id: Vec<u64> =
            code.stack(key.stack).map(|frame| tables.location(frame)).collect();
        if endings[key.stack] != EndingId::COMPLETE {
            location_id.push(tables.truncation_mark());
        }
        let phase = key.phase.name(marks);
        let label = labels(profile, key.owner, phase, &mut tables.strings);
        samples.push(schema::Sample { location_id, value, label });
    }
    schema::Profile {
        sample: samples,
        mapping: tables.mappings,
        location: tables.locations,
        function: tables.functions,
        string_table: tables.strings.table,
        ..header
    }
}

/// The sample type of Go's heap profiles for what was allocated, and for what is in use.
const ALLOCATED: &str = "alloc_space";
const IN_USE: &str = "inuse_space";

/// The name of an event's sample type, which is its own unless pprof's readers know another.
pub fn sample_type(event: &Event) -> &str {
    match event.name.as_str() {
        memory::GROWTH => ALLOCATED,
        memory::KEPT => IN_USE,
        other => other,
    }
}

/// The sample types, the period and the times.
fn header(profile: &Profile, strings: &mut Strings) -> schema::Profile {
    let meta = &profile.meta;
    let count =
        Event::new(if meta.event("samples").is_some() { "sample_count" } else { "samples" });
    let mut sample_type = Vec::new();
    for event in meta.events.iter().chain([&count]) {
        let kind = strings.index(self::sample_type(event));
        sample_type.push(schema::ValueType { kind, unit: strings.index(&event.unit) });
    }
    let start_unix_ns = match meta.start_unix_ns {
        0 => 0,
        time_zero => time_zero.saturating_add(profile.span.start),
    };
    let mut period_type = sample_type[0].clone();
    if meta
        .events
        .first()
        .is_some_and(|event| [ALLOCATED, IN_USE].contains(&self::sample_type(event)))
    {
        period_type.kind = strings.index("space");
    }
    schema::Profile {
        default_sample_type: sample_type[0].kind,
        period_type: Some(period_type),
        period: meta.events.first().map_or(0, |event| event.period as i64),
        sample_type,
        time_nanos: start_unix_ns as i64,
        duration_nanos: profile.duration() as i64,
        ..schema::Profile::default()
    }
}

/// What the samples that become one of pprof's have in common. The format has no times.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct SampleKey {
    owner: Owner,
    stack: StackId,
    phase: Phase,
}

/// A sample's phase. Unlike an `Option`, it sorts the samples without one last.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Phase {
    Known(MarkId),
    Unknown,
}

impl Phase {
    fn name(self, marks: &Marks) -> Option<&str> {
        match self {
            Self::Known(phase) => marks.names.get(phase).map(String::as_str),
            Self::Unknown => None,
        }
    }
}

/// For each of pprof's samples, the weight of each event and then the count of all.
fn sum_samples(profile: &Profile, marks: &Marks) -> BTreeMap<SampleKey, Vec<i64>> {
    let count_column = profile.meta.events.len();
    let mut sums: BTreeMap<SampleKey, Vec<i64>> = BTreeMap::new();
    for (index, sample) in profile.data.samples.iter().enumerate() {
        let phase = marks.of_sample.get(index).copied().flatten();
        let phase = phase.map_or(Phase::Unknown, Phase::Known);
        let key = SampleKey { owner: sample.owner(), stack: sample.stack, phase };
        let values = sums.entry(key).or_insert_with(|| vec![0; count_column + 1]);
        let column = sample.event.index();
        values[column] = values[column].saturating_add_unsigned(sample.weight);
        values[count_column] = values[count_column].saturating_add_unsigned(sample.count);
    }
    sums
}

/// A sample's labels, without those whose value is unknown.
fn labels(
    profile: &Profile,
    owner: Owner,
    phase: Option<&str>,
    strings: &mut Strings,
) -> Vec<schema::Label> {
    let mut labels = Vec::new();
    for name in label_names(profile, owner) {
        let Some(value) = profile.label(owner, name) else { continue };
        let is_unknown = value.is_empty() || (matches!(name, "pid" | "tid") && value == "0");
        if !is_unknown {
            labels.push(strings.label(name, &value));
        }
    }
    // A source that came from an export has a label of this name already, which is kept.
    if let Some(phase) = phase
        && profile.label(owner, "phase").is_none()
    {
        labels.push(strings.label("phase", phase));
    }
    labels
}

/// The names of the built-in labels, then those of the thread and the sample, then the process's.
fn label_names(profile: &Profile, owner: Owner) -> impl Iterator<Item = &str> {
    let of_thread = owner.thread.map(|thread| &profile.threads[thread].labels);
    let of_sample: BTreeSet<&String> = (of_thread.into_iter().chain(profile.attributes_of(owner)))
        .flat_map(|labels| labels.keys())
        .collect();
    let process = owner.thread.and_then(|thread| profile.process_of(thread));
    let of_process = process.into_iter().flat_map(|process| process.labels.keys());
    let built_in = ["process", "pid", "thread", "tid"];
    built_in.into_iter().chain(of_sample.into_iter().chain(of_process).map(String::as_str))
}

/// The string table.
struct Strings {
    indexes: Interner<String, usize>,
    table: Vec<Vec<u8>>,
}

impl Strings {
    /// A table with the empty string at index 0, as the format demands.
    fn new() -> Self {
        let mut strings = Self { indexes: Interner::default(), table: Vec::new() };
        strings.index("");
        strings
    }

    /// The index of `text`, which is added if it is new.
    fn index(&mut self, text: &str) -> i64 {
        let index = (self.indexes.get(text))
            .unwrap_or_else(|| self.indexes.intern(text.into(), |_| self.table.push(text.into())));
        index as i64
    }

    fn label(&mut self, name: &str, value: &str) -> schema::Label {
        schema::Label { key: self.index(name), text: self.index(value), number: 0 }
    }
}

/// The id of the entry at `index` of a table. Ids count from 1, since 0 means none.
fn id_at(index: usize) -> u64 {
    index as u64 + 1
}

/// The tables that samples refer to. Each method returns an entry's id, and adds it if it is new.
struct Tables<'a> {
    code: &'a Code,
    strings: Strings,
    mapping_indexes: Interner<BinaryId, usize>,
    mappings: Vec<schema::Mapping>,
    location_indexes: Interner<FrameId, usize>,
    locations: Vec<schema::Location>,
    /// pprof has the source file in the function, so a function has an entry for each of its files.
    function_indexes: Interner<(FunctionId, Option<SourceId>), usize>,
    functions: Vec<schema::Function>,
    truncation_mark: Option<u64>,
}

impl<'a> Tables<'a> {
    fn new(code: &'a Code) -> Self {
        Self {
            code,
            strings: Strings::new(),
            mapping_indexes: Interner::default(),
            mappings: Vec::new(),
            location_indexes: Interner::default(),
            locations: Vec::new(),
            function_indexes: Interner::default(),
            functions: Vec::new(),
            truncation_mark: None,
        }
    }

    /// A binary as if it were loaded at its own addresses. Without a binary the id is 0.
    fn mapping(&mut self, binary: Option<BinaryId>) -> u64 {
        let Some(id) = binary else { return 0 };
        let Some(binary) = self.code.binaries.get(id) else { return 0 };
        id_at(self.mapping_indexes.intern(id, |_| {
            let first = binary.segments.first();
            let end = binary.segments.last().map(|last| last.address.saturating_add(last.size));
            let is_script = binary.language().is_some();
            let build_id = if is_script { String::new() } else { hex(&binary.build_id) };
            self.mappings.push(schema::Mapping {
                id: id_at(self.mappings.len()),
                memory_start: first.map_or(0, |segment| segment.address),
                memory_limit: end.unwrap_or(u64::MAX),
                file_offset: first.map_or(0, |segment| segment.offset),
                filename: self.strings.index(&binary.path),
                build_id: self.strings.index(&build_id),
                // These stop pprof from looking for the file to symbolize it again.
                has_functions: true,
                has_filenames: true,
                has_line_numbers: true,
                has_inline_frames: true,
            });
        }))
    }

    /// A frame with its lines, at the address that its binary's own symbols use.
    fn location(&mut self, id: FrameId) -> u64 {
        if let Some(index) = self.location_indexes.get(&id) {
            return id_at(index);
        }
        let code = self.code;
        let frame = code.frames[id];
        let address = (frame.binary)
            .and_then(|binary| {
                Segment::address_of(&code.binaries.get(binary)?.segments, frame.offset)
            })
            .unwrap_or(frame.offset);
        let mut line = Vec::with_capacity(code.lines[id].len());
        for call in &code.lines[id] {
            let function_id = self.function(call.function, call.source);
            line.push(schema::Line { function_id, line: call.number.into() });
        }
        let mapping_id = self.mapping(frame.binary);
        id_at(self.location_indexes.intern(id, |_| {
            let id = id_at(self.locations.len());
            self.locations.push(schema::Location { id, mapping_id, address, line });
        }))
    }

    /// A function together with one of the source files that its lines are in.
    fn function(&mut self, function: FunctionId, source: Option<SourceId>) -> u64 {
        id_at(self.function_indexes.intern((function, source), |_| {
            self.functions.push(schema::Function {
                id: id_at(self.functions.len()),
                name: self.strings.index(&self.code.names[function]),
                system_name: self.strings.index(&self.code.functions[function].symbol),
                filename: self.strings.index(self.code.source_path(source).unwrap_or_default()),
                start_line: self.code.functions[function].start_line.into(),
            });
        }))
    }

    /// The location that stands for the callers that an unfinished stack lacks.
    fn truncation_mark(&mut self) -> u64 {
        *self.truncation_mark.get_or_insert_with(|| {
            let function_id = id_at(self.function_indexes.fresh());
            let name = self.strings.index(TRUNCATED);
            self.functions.push(schema::Function { id: function_id, name, ..Default::default() });
            let id = id_at(self.location_indexes.fresh());
            let line = vec![schema::Line { function_id, line: 0 }];
            self.locations.push(schema::Location { id, line, ..Default::default() });
            id
        })
    }
}
