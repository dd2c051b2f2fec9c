//! What the header of a `perf.data` file says: its layout, its events and its host.

use std::io::SeekFrom;

use anyhow::Result;
use linux_perf_data::linux_perf_event_reader::PerfEventType;
use linux_perf_data::{AttributeDescription, PerfFile};
use palpatine_profile::{EventId, IdVec, Labels, Profile};

use crate::input::ReadSeek;

/// The size of the header in pipe mode, which has only the magic number and this size.
pub const PIPE_HEADER_BYTES: u8 = 16;

/// How perf wrote a file.
#[derive(Clone, Copy)]
pub enum Mode {
    /// The header points to sections, some of which perf wrote at the end.
    File,
    /// With `-o -` perf can't seek, so what the header would point to comes as records.
    Pipe,
}

/// What has to be known of a file before it can be parsed.
#[derive(Clone, Copy)]
pub struct Layout {
    pub mode: Mode,
    pub is_big_endian: bool,
}

impl Layout {
    /// The layout of a file with these first bytes, or `None` if it isn't `perf.data`.
    pub fn of(start: &[u8]) -> Option<Self> {
        // The magic is one 64-bit number in the writer's byte order.
        let is_big_endian = match start.get(..8)? {
            b"PERFILE2" => false,
            b"2ELIFREP" => true,
            _ => return None,
        };
        // The header's size follows. Leaving out its zero bytes makes the byte order irrelevant.
        let size = start.get(8..16).unwrap_or_default();
        let is_pipe = size.iter().filter(|byte| **byte != 0).eq([&PIPE_HEADER_BYTES]);
        Some(Self { mode: if is_pipe { Mode::Pipe } else { Mode::File }, is_big_endian })
    }

    /// The unsigned number of this many `bytes` at `offset`.
    pub fn number(self, file: &mut dyn ReadSeek, offset: u64, bytes: usize) -> Result<u64> {
        let mut buffer = [0; 8];
        file.seek(SeekFrom::Start(offset))?;
        file.read_exact(&mut buffer[..bytes])?;
        if self.is_big_endian {
            buffer[..bytes].reverse();
        }
        Ok(u64::from_le_bytes(buffer))
    }
}

/// The `read_format` of the `perf_event_attr` at each of the offsets `attributes`. The parser drops
/// the bits that it doesn't know.
pub fn read_formats(
    file: &mut dyn ReadSeek,
    layout: Layout,
    attributes: &[u64],
) -> Result<Vec<u64>> {
    const READ_FORMAT_AT: u64 = 32;
    attributes.iter().map(|start| layout.number(file, start + READ_FORMAT_AT, 8)).collect()
}

/// An event's name. A file in pipe mode may not have it, and then it is made from the event's type.
pub fn event_name(event: &AttributeDescription) -> String {
    event.name.clone().unwrap_or_else(|| match event.attr.type_ {
        PerfEventType::Hardware(id, _) => hyphenated(&format!("{id:?}")),
        PerfEventType::Software(id) => hyphenated(&format!("{id:?}")),
        other => format!("{other:?}"),
    })
}

/// Turns the parser's name for an event, such as `CpuClock`, into perf's: `cpu-clock`.
fn hyphenated(camel_case: &str) -> String {
    let mut name = String::new();
    for letter in camel_case.chars() {
        if letter.is_uppercase() && !name.is_empty() {
            name.push('-');
        }
        name.push(letter.to_ascii_lowercase());
    }
    name
}

/// Puts the events in the order in which the user asked for them, since the first is the default.
/// They were numbered in the order of their first samples.
pub fn restore_event_order(profile: &mut Profile, file: &PerfFile) {
    let asked: Vec<String> = file.event_attributes().iter().map(event_name).collect();
    let before = IdVec::<EventId, _>::from(profile.meta.events.clone());
    let events = &mut profile.meta.events;
    events.sort_by_key(|event| asked.iter().position(|name| *name == event.name));
    let new_ids = before.map(|event| {
        EventId::new(events.iter().take_while(|other| other.name != event.name).count())
    });
    for sample in &mut profile.data.samples {
        sample.event = new_ids[sample.event];
    }
}

/// The facts of the recording host that the file has, under the names that a recording uses.
pub fn host_labels(file: &PerfFile) -> Labels {
    let mut labels = Labels::new();
    for (name, value) in [
        ("host", file.hostname()),
        ("kernel", file.os_release()),
        ("arch", file.arch()),
        ("cpu_model", file.cpu_desc()),
    ] {
        if let Ok(Some(value)) = value {
            labels.insert(name.into(), value.into());
        }
    }
    // perf may put commas between the vendor, the family and the model.
    if let Ok(Some(cpu_id)) = file.cpu_id() {
        labels.insert("cpu_id".into(), cpu_id.replace(',', "-"));
    }
    labels
}
