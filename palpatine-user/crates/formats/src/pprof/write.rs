//! Writes a gzipped pprof profile.

use std::collections::BTreeMap;
use std::io::{self, Write};

use flate2::Compression;
use flate2::write::GzEncoder;
use palpatine_profile::units::hex;
use palpatine_profile::{Event, Line, Profile, Segment, TRUNCATED};
use prost::Message;
use rustc_hash::FxHashMap;

use super::schema;
use crate::Marks;

struct Builder<'a> {
    profile: &'a Profile,
    out: schema::Profile,
    strings: FxHashMap<String, i64>,
    /// By binary, by frame, and by function and source.
    mappings: FxHashMap<u32, u64>,
    locations: FxHashMap<u32, u64>,
    functions: FxHashMap<(u32, u32), u64>,
    truncated: Option<u64>,
}

/// Each event is a sample type. The last one counts the samples of all.
pub fn build(profile: &Profile, marks: &Marks) -> schema::Profile {
    let (out, strings, mappings, locations, functions) = Default::default();
    let mut builder =
        Builder { profile, out, strings, mappings, locations, functions, truncated: None };
    builder.header();
    builder.samples(marks);
    builder.out
}

pub fn write(out: &mut dyn Write, profile: &Profile, marks: &Marks) -> io::Result<()> {
    let mut gzip = GzEncoder::new(out, Compression::default());
    gzip.write_all(&build(profile, marks).encode_to_vec())?;
    gzip.try_finish()
}

impl Builder<'_> {
    fn string(&mut self, text: &str) -> i64 {
        let table = &mut self.out.string_table;
        self.strings.get(text).copied().unwrap_or_else(|| {
            table.push(text.into());
            self.strings.insert(text.to_owned(), table.len() as i64 - 1);
            table.len() as i64 - 1
        })
    }

    fn header(&mut self) {
        self.string("");
        let Profile { meta, span, .. } = self.profile;
        let count =
            Event::new(if meta.event("samples").is_some() { "sample_count" } else { "samples" });
        for event in meta.events.iter().chain([&count]) {
            let kind = schema::ValueType {
                kind: self.string(&event.name),
                unit: self.string(&event.unit),
            };
            self.out.sample_type.push(kind);
        }
        self.out.default_sample_type = self.out.sample_type[0].kind;
        self.out.period_type = Some(self.out.sample_type[0].clone());
        self.out.period = meta.events.first().map_or(0, |event| event.period as i64);
        if meta.start_unix_ns != 0 {
            self.out.time_nanos = meta.start_unix_ns.saturating_add(span.start) as i64;
        }
        self.out.duration_nanos = self.profile.duration() as i64;
    }

    fn samples(&mut self, marks: &Marks) {
        let Profile { meta, code, data, .. } = self.profile;
        let mut values: BTreeMap<(u32, u32, Option<&u32>), Vec<i64>> = BTreeMap::new();
        for (at, sample) in data.samples.iter().enumerate() {
            let sums = values
                .entry((sample.thread, sample.stack, marks.of_sample.get(at)))
                .or_insert_with(|| vec![0; meta.events.len() + 1]);
            for (index, value) in
                [(sample.event as usize, sample.weight), (meta.events.len(), sample.count)]
            {
                sums[index] = sums[index].saturating_add_unsigned(value);
            }
        }
        // pprof takes the first mapping for the program.
        let program = code.binaries.iter().position(|binary| binary.name() == meta.target);
        program.into_iter().for_each(|binary| _ = self.mapping(binary as u32));
        let endings = code.endings();
        for ((thread, stack, phase), value) in values {
            let mut location_id: Vec<u64> =
                code.stack(stack).map(|frame| self.location(frame)).collect();
            location_id.extend((endings[stack as usize] != 0).then(|| self.truncated()));
            let label =
                self.labels(thread, phase.and_then(|phase| marks.names.get(*phase as usize)));
            self.out.sample.push(schema::Sample { location_id, value, label });
        }
    }

    fn labels(&mut self, thread: u32, phase: Option<&String>) -> Vec<schema::Label> {
        let profile = self.profile;
        let own = profile.threads[thread as usize].labels.keys().chain(
            profile.process_of(thread).into_iter().flat_map(|process| process.labels.keys()),
        );
        let names = ["process", "pid", "thread", "tid"].into_iter().chain(own.map(String::as_str));
        let known = names.filter_map(|name| {
            Some((
                name,
                profile
                    .label(thread, name)
                    .filter(|value| !value.is_empty() && (value != "0" || !name.ends_with("id")))?,
            ))
        });
        let phase = phase.filter(|_| profile.label(thread, "phase").is_none());
        let all = known.chain(phase.map(|phase| ("phase", phase.into())));
        all.map(|(name, value)| schema::Label {
            key: self.string(name),
            text: self.string(&value),
            number: 0,
        })
        .collect()
    }

    fn mapping(&mut self, index: u32) -> u64 {
        let Some(binary) = self.profile.code.binaries.get(index as usize) else { return 0 };
        if let Some(id) = self.mappings.get(&index) {
            return *id;
        }
        let (first, last) = (binary.segments.first(), binary.segments.last());
        let mapping = schema::Mapping {
            id: self.out.mapping.len() as u64 + 1,
            memory_start: first.map_or(0, |segment| segment.address),
            memory_limit: last
                .map_or(u64::MAX, |segment| segment.address.saturating_add(segment.size)),
            file_offset: first.map_or(0, |segment| segment.offset),
            filename: self.string(&binary.path),
            build_id: self.string(&hex(&binary.build_id)),
            // These stop pprof from looking for the file to symbolize it again.
            has_functions: true,
            has_filenames: true,
            has_line_numbers: true,
            has_inline_frames: true,
        };
        self.mappings.insert(index, mapping.id);
        self.out.mapping.push(mapping);
        self.out.mapping.len() as u64
    }

    fn location(&mut self, index: u32) -> u64 {
        if let Some(id) = self.locations.get(&index) {
            return *id;
        }
        let code = &self.profile.code;
        let frame = code.frames[index as usize];
        let segments =
            code.binaries.get(frame.binary as usize).map_or(&[][..], |binary| &binary.segments);
        let address = Segment::address_of(segments, frame.offset).unwrap_or(frame.offset);
        let line = code.lines[index as usize].iter().map(|line| self.line(*line)).collect();
        let mapping_id = self.mapping(frame.binary);
        let id = self.push_location(mapping_id, address, line);
        self.locations.insert(index, id);
        id
    }

    fn line(&mut self, line: Line) -> schema::Line {
        let code = &self.profile.code;
        let key = (line.function, line.source);
        let function_id = self.functions.get(&key).copied().unwrap_or_else(|| {
            let source = code.sources.get(line.source as usize).map_or("", String::as_str);
            let symbol = &code.functions[line.function as usize].symbol;
            self.push_function(&code.names[line.function as usize], symbol, source)
        });
        self.functions.insert(key, function_id);
        schema::Line { function_id, line: line.number.into() }
    }

    fn truncated(&mut self) -> u64 {
        let id = self.truncated.unwrap_or_else(|| {
            let function_id = self.push_function(TRUNCATED, "", "");
            self.push_location(0, 0, vec![schema::Line { function_id, line: 0 }])
        });
        *self.truncated.insert(id)
    }

    fn push_location(&mut self, mapping_id: u64, address: u64, line: Vec<schema::Line>) -> u64 {
        let id = self.out.location.len() as u64 + 1;
        self.out.location.push(schema::Location { id, mapping_id, address, line });
        id
    }

    fn push_function(&mut self, name: &str, symbol: &str, source: &str) -> u64 {
        let id = self.out.function.len() as u64 + 1;
        let [name, system_name, filename] = [name, symbol, source].map(|text| self.string(text));
        self.out.function.push(schema::Function { id, name, system_name, filename });
        id
    }
}
