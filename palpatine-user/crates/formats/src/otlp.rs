//! OpenTelemetry's profiles, as the body of an export request.
//!
//! They are made from pprof's message. Each table is pprof's with a zero entry in front, so that
//! pprof's ids, which count from 1, serve as indexes.

use std::io::{self, Write};
use std::iter;

use opentelemetry_proto::tonic::common::v1::{AnyValue, InstrumentationScope, KeyValue, any_value};
use opentelemetry_proto::tonic::profiles::v1development as otlp;
use opentelemetry_proto::tonic::resource::v1::Resource;
use palpatine_profile::{Code, Interner, Language, Profile, position_or_push};
use prost::Message;
use rustc_hash::FxHashMap;

use crate::marks::Marks;
use crate::pprof::{self, schema};

/// Writes a request whose one resource is the target, with a profile for each event.
pub fn write(out: &mut dyn Write, profile: &Profile, marks: &Marks) -> io::Result<()> {
    let meta = &profile.meta;
    let pprof = pprof::build(profile, marks);
    let mut dictionary = Dictionary::new(&pprof, &profile.code);
    let mut profiles = Vec::new();
    for (column, event) in meta.events.iter().enumerate() {
        profiles.push(otlp::Profile { period: event.period as i64, ..dictionary.profile(column) });
    }
    let host = meta.labels.get_key_value("host");
    let labels = host.into_iter().map(|(name, value)| (name.as_str(), value.as_str()));
    let labels = iter::once(("service", meta.target.as_str())).chain(labels);
    out.write_all(&request(labels, profiles, dictionary))
}

/// The time or the amount that lies between two samples.
pub struct Period<'a> {
    /// What it is of, such as `cpu`.
    pub kind: &'a str,
    pub unit: &'a str,
    pub length: u64,
}

/// A request with one profile, of the first event. The profile's own labels describe its resource.
pub fn encode_first_event(profile: &Profile, period: Option<Period>) -> Vec<u8> {
    let pprof = pprof::build(profile, &Marks::default());
    let mut dictionary = Dictionary::new(&pprof, &profile.code);
    let mut first = otlp::Profile { period_type: None, ..dictionary.profile(0) };
    if let Some(Period { kind, unit, length }) = period {
        first.period = length as i64;
        first.period_type = Some(otlp::ValueType {
            type_strindex: dictionary.string(kind),
            unit_strindex: dictionary.string(unit),
        });
    }
    let labels = profile.meta.labels.iter().map(|(name, value)| (name.as_str(), value.as_str()));
    request(labels, vec![first], dictionary)
}

/// A request with one resource, which has these `labels` under OpenTelemetry's conventional names.
fn request<'a>(
    labels: impl Iterator<Item = (&'a str, &'a str)>,
    profiles: Vec<otlp::Profile>,
    dictionary: Dictionary,
) -> Vec<u8> {
    let attribute = |(name, value): (&str, &str)| {
        let (key, value) = match name {
            "service" => ("service.name", text_value(value)),
            "host" => ("host.name", text_value(value)),
            other => conventional(other, value),
        };
        KeyValue { key: key.into(), value: Some(value), ..KeyValue::default() }
    };
    let resource = Resource { attributes: labels.map(attribute).collect(), ..Resource::default() };
    let resource_profiles = vec![otlp::ResourceProfiles {
        resource: Some(resource),
        scope_profiles: vec![scope_profiles(profiles)],
        schema_url: String::new(),
    }];
    otlp::ProfilesData { resource_profiles, dictionary: Some(dictionary.finish()) }.encode_to_vec()
}

/// A string of a message that [`pprof::build`] made, all of whose strings are UTF-8.
fn string_at(pprof: &schema::Profile, index: i64) -> &str {
    str::from_utf8(&pprof.string_table[index as usize]).unwrap_or_default()
}

/// Names palpatine as the producer of `profiles`.
fn scope_profiles(profiles: Vec<otlp::Profile>) -> otlp::ScopeProfiles {
    let scope = InstrumentationScope {
        name: "palpatine".into(),
        version: env!("CARGO_PKG_VERSION").into(),
        ..InstrumentationScope::default()
    };
    otlp::ScopeProfiles { scope: Some(scope), profiles, schema_url: String::new() }
}

fn text_value(text: &str) -> AnyValue {
    AnyValue { value: Some(any_value::Value::StringValue(text.into())) }
}

/// An integer, or a value that is unset if `text` isn't one.
fn number_value(text: &str) -> AnyValue {
    AnyValue { value: text.parse().ok().map(any_value::Value::IntValue) }
}

/// The string index that stands for the key of a build id. It is that of the empty string, since
/// pprof has the build id in a field and not under a name.
const BUILD_ID_KEY: i64 = 0;

/// The key of a location's runtime, in OpenTelemetry's conventions.
const FRAME_TYPE: &str = "profile.frame.type";

/// The name and the type that OpenTelemetry's conventions give one of pprof's labels.
fn conventional<'a>(name: &'a str, value: &str) -> (&'a str, AnyValue) {
    match name {
        "" => ("process.executable.build_id.gnu", text_value(value)),
        "process" => ("process.executable.name", text_value(value)),
        "pid" => ("process.pid", number_value(value)),
        "thread" => ("thread.name", text_value(value)),
        "tid" => ("thread.id", number_value(value)),
        other => (other, text_value(value)),
    }
}

/// The tables that all profiles of a request share.
struct Dictionary<'a> {
    /// The attribute that says which runtime a script is of, by the id of its mapping.
    frame_types: FxHashMap<u64, i32>,
    pprof: &'a schema::Profile,
    /// pprof's strings, then the conventional names of attributes. No two may be the same.
    strings: Vec<String>,
    /// The index of each attribute's name, by that of its name in pprof. It spares a search.
    attribute_names: FxHashMap<i64, i32>,
    /// By the string indexes of pprof's key and value.
    attribute_indexes: Interner<(i64, i64), usize>,
    attributes: Vec<otlp::KeyValueAndUnit>,
    /// By their locations.
    stack_indexes: Interner<&'a [u64], usize>,
    stacks: Vec<otlp::Stack>,
}

impl<'a> Dictionary<'a> {
    fn new(pprof: &'a schema::Profile, code: &Code) -> Self {
        let strings = pprof.string_table.iter().map(|bytes| String::from_utf8_lossy(bytes).into());
        let mut dictionary = Self {
            frame_types: FxHashMap::default(),
            pprof,
            strings: strings.collect(),
            attribute_names: FxHashMap::default(),
            attribute_indexes: Interner::default(),
            attributes: Vec::new(),
            stack_indexes: Interner::default(),
            stacks: Vec::new(),
        };
        dictionary.add_frame_types(code);
        dictionary
    }

    /// The index of a string, which is added if it is new.
    fn string(&mut self, text: &str) -> i32 {
        position_or_push(&mut self.strings, |known| known == text, || text.to_owned()) as i32
    }

    /// The profile of the event whose values are in `column` of pprof's samples.
    fn profile(&mut self, column: usize) -> otlp::Profile {
        let schema::ValueType { kind, unit } = self.pprof.sample_type[column];
        let value_type = otlp::ValueType { type_strindex: kind as i32, unit_strindex: unit as i32 };
        let of_event = self.pprof.sample.iter().filter(|sample| sample.value[column] != 0);
        otlp::Profile {
            sample_type: Some(value_type),
            samples: of_event.map(|sample| self.sample(sample, column)).collect(),
            time_unix_nano: self.pprof.time_nanos as u64,
            duration_nano: self.pprof.duration_nanos as u64,
            period_type: Some(value_type),
            ..otlp::Profile::default()
        }
    }

    /// One of pprof's samples with only the value in `column`, since a profile here has one type.
    fn sample(&mut self, sample: &'a schema::Sample, column: usize) -> otlp::Sample {
        let labels = sample.label.iter();
        otlp::Sample {
            stack_index: self.stack(&sample.location_id),
            attribute_indices: labels.map(|label| self.attribute(label.key, label.text)).collect(),
            values: vec![sample.value[column]],
            ..otlp::Sample::default()
        }
    }

    /// The index that a stack will have once the zero entry is in front.
    fn stack(&mut self, locations: &'a [u64]) -> i32 {
        let index = self.stack_indexes.intern(locations, |_| {
            let location_indices = locations.iter().map(|id| *id as i32).collect();
            self.stacks.push(otlp::Stack { location_indices });
        });
        index as i32 + 1
    }

    /// The index that the attribute for one of pprof's labels will have once the zero entry is in
    /// front.
    fn attribute(&mut self, key: i64, value: i64) -> i32 {
        if let Some(index) = self.attribute_indexes.get(&(key, value)) {
            return index as i32 + 1;
        }
        let pprof = self.pprof;
        let (name, typed_value) = conventional(string_at(pprof, key), string_at(pprof, value));
        let key_strindex = match self.attribute_names.get(&key).copied() {
            Some(index) => index,
            None => {
                let index = self.string(name);
                self.attribute_names.insert(key, index);
                index
            }
        };
        let attribute =
            otlp::KeyValueAndUnit { key_strindex, value: Some(typed_value), unit_strindex: 0 };
        self.attribute_indexes.intern((key, value), |_| self.attributes.push(attribute)) as i32 + 1
    }

    /// Gives the frames of scripts the attribute that says which runtime they are of.
    fn add_frame_types(&mut self, code: &Code) {
        let scripts = code
            .binaries
            .iter()
            .filter_map(|binary| Some((binary.path.as_str(), binary.language()?)));
        let languages: FxHashMap<&str, Language> = scripts.collect();
        let mut attributes: FxHashMap<Language, i32> = FxHashMap::default();
        for mapping in &self.pprof.mapping {
            let Some(&language) = languages.get(string_at(self.pprof, mapping.filename)) else {
                continue;
            };
            let attribute = attributes.entry(language).or_insert_with(|| {
                let key = self.string(FRAME_TYPE);
                self.attributes.push(otlp::KeyValueAndUnit {
                    key_strindex: key,
                    value: Some(text_value(language.frame_type())),
                    unit_strindex: 0,
                });
                self.attribute_indexes.fresh() as i32 + 1
            });
            self.frame_types.insert(mapping.id, *attribute);
        }
    }

    /// A mapping, whose build id is an attribute here and not a field.
    fn mapping(&mut self, mapping: &schema::Mapping) -> otlp::Mapping {
        let mut attribute_indices = Vec::new();
        if mapping.build_id != 0 {
            attribute_indices.push(self.attribute(BUILD_ID_KEY, mapping.build_id));
        }
        otlp::Mapping {
            memory_start: mapping.memory_start,
            memory_limit: mapping.memory_limit,
            file_offset: mapping.file_offset,
            filename_strindex: mapping.filename as i32,
            attribute_indices,
        }
    }

    /// Adds the tables that need no interning, and puts the zero entry in front of each.
    fn finish(mut self) -> otlp::ProfilesDictionary {
        let pprof = self.pprof;
        // Mappings add attributes and strings, so they come first.
        let mapping_table = with_zero(pprof.mapping.iter().map(|mapping| self.mapping(mapping)));
        otlp::ProfilesDictionary {
            mapping_table,
            location_table: with_zero(
                pprof.location.iter().map(|at| location(at, self.frame_types.get(&at.mapping_id))),
            ),
            function_table: with_zero(pprof.function.iter().map(function)),
            link_table: with_zero([]),
            attribute_table: with_zero(self.attributes),
            string_table: self.strings,
            stack_table: with_zero(self.stacks),
        }
    }
}

/// A table with the zero entry in front, which the protocol demands so that index 0 can mean none.
fn with_zero<T: Default>(entries: impl IntoIterator<Item = T>) -> Vec<T> {
    iter::once(T::default()).chain(entries).collect()
}

fn location(location: &schema::Location, frame_type: Option<&i32>) -> otlp::Location {
    let line = |line: &schema::Line| otlp::Line {
        function_index: line.function_id as i32,
        line: line.line,
        column: 0,
    };
    otlp::Location {
        mapping_index: location.mapping_id as i32,
        address: location.address,
        lines: location.line.iter().map(line).collect(),
        attribute_indices: Vec::from_iter(frame_type.copied()),
    }
}

fn function(function: &schema::Function) -> otlp::Function {
    otlp::Function {
        name_strindex: function.name as i32,
        system_name_strindex: function.system_name as i32,
        filename_strindex: function.filename as i32,
        start_line: function.start_line,
    }
}
