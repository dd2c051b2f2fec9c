//! `perf.data`, in file and pipe mode. Names come from the binaries on this machine.

mod sizes;
mod spaces;

use std::io::{BufReader, Read, Seek};

use anyhow::{Context, Result, anyhow};
use linux_perf_data::linux_perf_event_reader::{
    CpuMode, EventRecord, Mmap2FileId, PerfEventType, RawData, RecordType, SampleRecord,
    SamplingPolicy,
};
use linux_perf_data::{AttributeDescription, PerfFileReader, PerfFileRecord};
use palpatine_profile::{Event, Profile, Sample};
use rustc_hash::FxHashMap;

use self::spaces::Spaces;
use super::builder::{Builder, Owner};

/// Call chain entries from here up mark a context and aren't addresses.
const CONTEXT_MARKS: u64 = -4095_i64 as u64;
const CONTEXT_KERNEL: u64 = -128_i64 as u64;
const LOST_SAMPLES: RecordType = RecordType(13);
/// The header of pipe mode has only the mark and its own size.
const PIPE_HEADER: u8 = 16;
const DAMAGED: &str =
    "it is a perf.data file that is damaged or unfinished; let `perf record` end first";

pub fn is_perf_data(start: &[u8]) -> bool {
    start.starts_with(b"PERFILE2") || start.starts_with(b"2ELIFREP")
}

/// `start` is the file's first 16 bytes.
pub fn read(mut input: impl Read + Seek, start: &[u8]) -> Result<Profile> {
    let is_pipe = start
        .get(8..16)
        .is_some_and(|size| size.iter().filter(|byte| **byte != 0).eq([&PIPE_HEADER]));
    sizes::check(&mut input, is_pipe, start.starts_with(b"2")).context(DAMAGED)?;
    let input = BufReader::with_capacity(1 << 16, input);
    let parse = || {
        let reader = if is_pipe {
            PerfFileReader::parse_pipe(input)
        } else {
            PerfFileReader::parse_file(input)
        };
        convert(reader.context(DAMAGED)?)
    };
    // The parser indexes with numbers from the file.
    quietly(parse)
        .unwrap_or_else(|| Err(anyhow!("it is a damaged perf.data file; record it again")))
}

/// A file in pipe mode may not name its events.
fn event_name(description: &AttributeDescription) -> String {
    let hyphenated = |name: String| {
        name.chars()
            .flat_map(|c| [c.is_uppercase().then_some('-'), Some(c.to_ascii_lowercase())])
            .flatten()
            .skip(1)
            .collect()
    };
    description.name.clone().unwrap_or_else(|| match description.attr.type_ {
        PerfEventType::Hardware(id, _) => hyphenated(format!("{id:?}")),
        PerfEventType::Software(id) => hyphenated(format!("{id:?}")),
        other => format!("{other:?}"),
    })
}

fn text(data: RawData) -> String {
    String::from_utf8_lossy(&data.as_slice()).into_owned()
}

fn convert<R: Read>(
    PerfFileReader { mut perf_file, mut record_iter }: PerfFileReader<R>,
) -> Result<Profile> {
    let (mut builder, mut spaces) = (Builder::default(), Spaces::new(&perf_file));
    let mut names: FxHashMap<i32, String> = FxHashMap::default();
    let (mut lost_records, mut lost_samples, mut has_copies) = (0u64, 0u64, false);
    loop {
        let (index, record) = match record_iter.next_record(&mut perf_file) {
            Ok(Some(PerfFileRecord::EventRecord { attr_index, record })) => (attr_index, record),
            Ok(Some(PerfFileRecord::UserRecord(_))) => continue,
            Ok(None) => break,
            Err(error) => {
                builder.profile().warnings.push(format!(
                    "the file is cut off or damaged ({error}); showing what came before"
                ));
                break;
            }
        };
        match record.parse() {
            Ok(EventRecord::Sample(sample)) => {
                let Some(description) = perf_file.event_attributes().get(index) else { continue };
                let fixed = if let SamplingPolicy::Period(period) = description.attr.sampling_policy
                {
                    period.get()
                } else {
                    1
                };
                let (pid, tid) = (sample.pid.unwrap_or(0), sample.tid.unwrap_or(0));
                let name = |id: i32| {
                    names.get(&id).cloned().unwrap_or_else(|| {
                        if id == 0 { "swapper".into() } else { format!(":{id}") }
                    })
                };
                let thread = builder.thread(Owner {
                    pid: pid.max(0) as u32,
                    tid: tid.max(0) as u32,
                    process: name(pid),
                    thread: name(tid),
                    ..Owner::default()
                });
                has_copies |= sample.user_stack.is_some();
                let (stack, event) = (
                    stack(&sample, pid, &mut spaces, &mut builder),
                    builder.event(&event_name(description)),
                );
                builder.sample(
                    sample.timestamp,
                    Sample {
                        interval: 0,
                        thread,
                        stack,
                        event,
                        count: 1,
                        weight: sample.period.unwrap_or(fixed),
                    },
                );
            }
            Ok(EventRecord::Comm(comm)) => {
                if comm.is_execve {
                    spaces.clear(comm.pid);
                }
                names.insert(comm.tid, text(comm.name));
            }
            Ok(EventRecord::Fork(fork)) => {
                spaces.fork(fork.ppid, fork.pid);
                names.extend(names.get(&fork.ptid).cloned().map(|name| (fork.tid, name)));
            }
            Ok(EventRecord::Mmap(map)) if map.is_executable => spaces.map(
                map.pid,
                map.address..map.address.saturating_add(map.length),
                map.page_offset,
                text(map.path),
                None,
            ),
            Ok(EventRecord::Mmap2(map))
                if map.protection & libc::PROT_EXEC as u32 != 0 || map.protection == 0 =>
            {
                let id = if let Mmap2FileId::BuildId(id) = map.file_id { Some(id) } else { None };
                spaces.map(
                    map.pid,
                    map.address..map.address.saturating_add(map.length),
                    map.page_offset,
                    text(map.path),
                    id,
                );
            }
            Ok(EventRecord::Lost(lost)) => lost_records = lost_records.saturating_add(lost.count),
            Ok(EventRecord::Raw(raw)) if raw.record_type == LOST_SAMPLES => {
                lost_samples = lost_samples.saturating_add(
                    raw.data.as_slice().first_chunk().map_or(0, |count| u64::from_le_bytes(*count)),
                );
            }
            _ => {}
        }
    }
    anyhow::ensure!(
        !builder.profile().data.samples.is_empty(),
        "it is a perf.data file without samples"
    );
    let Profile { meta, accounts, data, .. } = builder.profile();
    // Events keep the order that they were asked for in.
    let asked: Vec<String> = perf_file.event_attributes().iter().map(event_name).collect();
    let mut events: Vec<Event> = meta.events.clone();
    events.sort_by_key(|event| asked.iter().position(|name| *name == event.name));
    let moved: Vec<u32> = meta
        .events
        .iter()
        .map(|event| events.iter().take_while(|other| other.name != event.name).count() as u32)
        .collect();
    data.samples.iter_mut().for_each(|sample| sample.event = moved[sample.event as usize]);
    meta.events = events;
    accounts.lost.extend(
        Some(lost_records.max(lost_samples))
            .filter(|lost| *lost != 0)
            .map(|lost| ("lost by perf".into(), lost)),
    );
    let facts = [
        ("host", perf_file.hostname()),
        ("kernel", perf_file.os_release()),
        ("arch", perf_file.arch()),
        ("cpu_model", perf_file.cpu_desc()),
        ("cpu_id", perf_file.cpu_id()),
    ];
    meta.labels = facts
        .into_iter()
        .filter_map(|(name, value)| {
            Some((
                name.into(),
                if name == "cpu_id" { value.ok()??.replace(',', "-") } else { value.ok()??.into() },
            ))
        })
        .collect();
    meta.unwind = if has_copies { "user" } else { "" }.into();
    spaces.name_frames(builder.profile());
    Ok(builder.finish("perf.data"))
}

fn stack(sample: &SampleRecord, pid: i32, spaces: &mut Spaces, builder: &mut Builder) -> u32 {
    // Each address, and whether it is the kernel's. A 32-bit kernel's aren't in the upper half.
    let mut addresses: Vec<(u64, bool)> = Vec::new();
    let (mut in_kernel, mut is_first) = (sample.cpu_mode == CpuMode::Kernel, true);
    for address in
        sample.callchain.iter().flat_map(|chain| (0..chain.len()).filter_map(|at| chain.get(at)))
    {
        if address >= CONTEXT_MARKS {
            (in_kernel, is_first) = (address == CONTEXT_KERNEL, true);
        } else {
            // All but the first of a context are return addresses.
            addresses.push((
                address.saturating_sub(u64::from(!std::mem::take(&mut is_first))),
                in_kernel,
            ));
        }
    }
    let unwound = spaces.unwind(pid, sample);
    if let Some((user, _)) = &unwound {
        addresses.retain(|address| address.1);
        addresses.extend(user.iter().map(|address| (*address, false)));
    }
    addresses.extend(sample.ip.filter(|_| addresses.is_empty()).map(|ip| (ip, in_kernel)));
    let frames: Vec<u32> = addresses
        .iter()
        .rev()
        .map(|(address, in_kernel)| spaces.frame(pid, *address, *in_kernel, builder))
        .collect();
    builder.stack(unwound.is_none_or(|(_, is_complete)| is_complete), frames.into_iter())
}

/// Runs a parser that may panic on damaged input. `None` if it did.
fn quietly<T>(parse: impl FnOnce() -> T) -> Option<T> {
    let hook = std::panic::take_hook();
    std::panic::set_hook(Box::new(|_| {}));
    let parsed = std::panic::catch_unwind(std::panic::AssertUnwindSafe(parse));
    std::panic::set_hook(hook);
    parsed.ok()
}
