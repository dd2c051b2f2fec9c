//! OpenTelemetry's profiles, as the body of an export request. They are pprof's tables with a zero
//! entry in front, which is how pprof's ids count already.

use std::collections::BTreeMap;

use opentelemetry_proto::tonic::common::v1::{AnyValue, InstrumentationScope, KeyValue, any_value};
use opentelemetry_proto::tonic::profiles::v1development as otlp;
use opentelemetry_proto::tonic::resource::v1::Resource;
use palpatine_profile::{Profile, position_or_push};
use prost::Message;
use rustc_hash::FxHashMap;

use super::{Marks, pprof};

fn text(value: &str) -> Option<AnyValue> {
    Some(AnyValue { value: Some(any_value::Value::StringValue(value.into())) })
}

fn with_zero<T: Default>(entries: impl Iterator<Item = T>) -> Vec<T> {
    [T::default()].into_iter().chain(entries).collect()
}

#[derive(Default)]
struct Attributes {
    table: Vec<otlp::KeyValueAndUnit>,
    index: FxHashMap<(i64, i64), i32>,
    strings: Vec<String>,
    /// Where each key is among the strings, of which no two may be the same.
    keys: FxHashMap<i64, usize>,
}

impl Attributes {
    /// The attribute for one of pprof's labels, under the name that OpenTelemetry's conventions give it.
    fn of(&mut self, key: i64, value: i64) -> i32 {
        *self.index.entry((key, value)).or_insert_with(|| {
            let own = self.strings[value as usize].clone();
            let number =
                || Some(AnyValue { value: own.parse().ok().map(any_value::Value::IntValue) });
            let (name, value) = match self.strings[key as usize].as_str() {
                "" => ("process.executable.build_id.gnu", text(&own)),
                "process" => ("process.executable.name", text(&own)),
                "pid" => ("process.pid", number()),
                "thread" => ("thread.name", text(&own)),
                "tid" => ("thread.id", number()),
                other => (other, text(&own)),
            };
            let name = name.to_owned();
            let place = *self.keys.entry(key).or_insert_with(|| {
                position_or_push(&mut self.strings, |text| *text == name, || name.clone())
            });
            self.table.push(otlp::KeyValueAndUnit {
                key_strindex: place as i32,
                value,
                unit_strindex: 0,
            });
            self.table.len() as i32
        })
    }
}

/// One profile for each event. The resource is the target, or with `by_service` each service.
pub fn encode(profile: &Profile, marks: &Marks, by_service: bool) -> Vec<u8> {
    let source = pprof::build(profile, marks);
    let mut attributes = Attributes {
        strings: source
            .string_table
            .iter()
            .map(|bytes| String::from_utf8_lossy(bytes).into())
            .collect(),
        ..Attributes::default()
    };
    let mut stacks: FxHashMap<&[u64], i32> = FxHashMap::default();
    let mut stack_table = vec![otlp::Stack::default()];
    let kind = |kind: &pprof::ValueType| otlp::ValueType {
        type_strindex: kind.kind as i32,
        unit_strindex: kind.unit as i32,
    };
    let text_at =
        |index: i64| str::from_utf8(&source.string_table[index as usize]).unwrap_or_default();
    let mut services: BTreeMap<&str, (Vec<_>, Vec<_>)> = BTreeMap::new();
    if !by_service {
        services.entry(&profile.meta.target).or_default();
    }
    for sample in &source.sample {
        let label = |key| {
            sample
                .label
                .iter()
                .find(|label| text_at(label.key) == key)
                .map(|label| text_at(label.text))
        };
        let service = profile
            .meta
            .labels
            .get("service")
            .map(String::as_str)
            .or(label("service"))
            .or(label("process"));
        services
            .entry(service.filter(|_| by_service).unwrap_or(&profile.meta.target))
            .or_default()
            .0
            .push(sample);
    }
    for (own, profiles) in services.values_mut() {
        for (column, event) in profile.meta.events.iter().enumerate() {
            let samples =
                own.iter().filter(|sample| sample.value[column] != 0).map(|sample| otlp::Sample {
                    stack_index: *stacks.entry(&sample.location_id).or_insert_with(|| {
                        stack_table.push(otlp::Stack {
                            location_indices: sample
                                .location_id
                                .iter()
                                .map(|id| *id as i32)
                                .collect(),
                        });
                        stack_table.len() as i32 - 1
                    }),
                    attribute_indices: sample
                        .label
                        .iter()
                        .map(|label| attributes.of(label.key, label.text))
                        .collect(),
                    values: vec![sample.value[column]],
                    ..otlp::Sample::default()
                });
            let sample_type = Some(kind(&source.sample_type[column]));
            let (time_unix_nano, duration_nano) =
                (source.time_nanos as u64, source.duration_nanos as u64);
            profiles.push(otlp::Profile {
                sample_type,
                samples: samples.collect(),
                time_unix_nano,
                duration_nano,
                period_type: sample_type,
                period: event.period as i64,
                ..otlp::Profile::default()
            });
        }
    }
    let mapping_table = with_zero(source.mapping.iter().map(|mapping| {
        otlp::Mapping {
            memory_start: mapping.memory_start,
            memory_limit: mapping.memory_limit,
            file_offset: mapping.file_offset,
            filename_strindex: mapping.filename as i32,
            attribute_indices: (mapping.build_id != 0)
                .then(|| attributes.of(0, mapping.build_id))
                .into_iter()
                .collect(),
        }
    }));
    let dictionary = otlp::ProfilesDictionary {
        mapping_table,
        location_table: with_zero(source.location.iter().map(|location| {
            otlp::Location {
                mapping_index: location.mapping_id as i32,
                address: location.address,
                lines: location
                    .line
                    .iter()
                    .map(|line| otlp::Line {
                        function_index: line.function_id as i32,
                        line: line.line,
                        column: 0,
                    })
                    .collect(),
                attribute_indices: Vec::new(),
            }
        })),
        function_table: with_zero(source.function.iter().map(|function| otlp::Function {
            name_strindex: function.name as i32,
            system_name_strindex: function.system_name as i32,
            filename_strindex: function.filename as i32,
            start_line: 0,
        })),
        link_table: vec![otlp::Link::default()],
        attribute_table: with_zero(attributes.table.into_iter()),
        string_table: attributes.strings,
        stack_table,
    };
    let resource = |(service, (_, profiles)): (&str, (_, _))| {
        let host = profile.meta.labels.iter().filter(|(name, _)| by_service || *name == "host");
        let host = host
            .map(|(name, value)| (if name == "host" { "host.name" } else { name }, value.as_str()));
        let attribute = |(key, value): (&str, &str)| KeyValue {
            key: key.into(),
            value: text(value),
            ..KeyValue::default()
        };
        let attributes =
            [("service.name", service)].into_iter().chain(host).map(attribute).collect();
        let scope = InstrumentationScope {
            name: "palpatine".into(),
            version: env!("CARGO_PKG_VERSION").into(),
            ..InstrumentationScope::default()
        };
        otlp::ResourceProfiles {
            resource: Some(Resource { attributes, ..Resource::default() }),
            scope_profiles: vec![otlp::ScopeProfiles {
                scope: Some(scope),
                profiles,
                schema_url: String::new(),
            }],
            schema_url: String::new(),
        }
    };
    otlp::ProfilesData {
        resource_profiles: services.into_iter().map(resource).collect(),
        dictionary: Some(dictionary),
    }
    .encode_to_vec()
}
