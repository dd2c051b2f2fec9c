//! `perf.data`, in file and pipe mode.
//!
//! The file has addresses and mappings but no names, so those come from the binaries on this
//! machine.

mod files;
mod header;
mod sizes;
mod spaces;

use std::io::{BufReader, Read};
use std::panic::{self, AssertUnwindSafe};

use anyhow::{Context, Result, bail, ensure};
use linux_perf_data::linux_perf_event_reader::{
    CpuMode, EventRecord, Mmap2FileId, RawData, RecordType, SampleRecord, SamplingPolicy,
};
use linux_perf_data::{AttributeDescription, PerfFile, PerfFileReader, PerfFileRecord};
use palpatine_profile::{FrameId, Profile, StackId};
use rustc_hash::FxHashMap;

use self::header::{Layout, Mode};
use self::spaces::Spaces;
use crate::builder::{Builder, Completeness, RawSample, Task};
use crate::input::{BUFFER_BYTES, Input};

/// `PERF_CONTEXT_MAX`. Entries of a call chain from here up aren't addresses, but mark whose
/// addresses follow.
const CONTEXT_MARKS: u64 = -4095_i64 as u64;
/// `PERF_CONTEXT_KERNEL`.
const CONTEXT_KERNEL: u64 = -128_i64 as u64;
/// `PERF_RECORD_LOST_SAMPLES`, which the parser passes on raw.
const LOST_SAMPLES: RecordType = RecordType(13);
const DAMAGED: &str =
    "it is a perf.data file that is damaged or unfinished; let `perf record` end first";

/// Loads the file if it is `perf.data`.
pub fn read(input: &mut Input) -> Result<Option<Profile>> {
    let Some(layout) = Layout::of(&input.start) else { return Ok(None) };
    sizes::check(input.file, layout).context(DAMAGED)?;
    let file = BufReader::with_capacity(BUFFER_BYTES, &mut input.file);
    // The parser indexes with numbers from the file, and so may panic.
    let parsed = catch_panic_quietly(|| {
        let reader = match layout.mode {
            Mode::File => PerfFileReader::parse_file(file),
            Mode::Pipe => PerfFileReader::parse_pipe(file),
        };
        convert(reader.context(DAMAGED)?)
    });
    let Some(profile) = parsed else { bail!("it is a damaged perf.data file; record it again") };
    profile.map(Some)
}

/// Runs `work`, and returns `None` if it panics, without the message that a panic prints.
fn catch_panic_quietly<T>(work: impl FnOnce() -> T) -> Option<T> {
    let hook = panic::take_hook();
    panic::set_hook(Box::new(|_| {}));
    let result = panic::catch_unwind(AssertUnwindSafe(work));
    panic::set_hook(hook);
    result.ok()
}

/// Reads all records. One that doesn't parse is skipped, and damage between records ends the file
/// with a warning.
fn convert<R: Read>(reader: PerfFileReader<R>) -> Result<Profile> {
    let PerfFileReader { mut perf_file, mut record_iter } = reader;
    let mut converter = Converter::new(&perf_file);
    loop {
        match record_iter.next_record(&mut perf_file) {
            Ok(Some(PerfFileRecord::EventRecord { attr_index, record })) => {
                if let Ok(record) = record.parse() {
                    converter.add_record(record, perf_file.event_attributes().get(attr_index));
                }
            }
            Ok(Some(PerfFileRecord::UserRecord(_))) => {}
            Ok(None) => break,
            Err(error) => {
                converter.builder.profile().warnings.push(format!(
                    "the file is cut off or damaged ({error}); showing what came before"
                ));
                break;
            }
        }
    }
    converter.finish(&perf_file)
}

/// Follows the records in the order of their times, and builds the profile.
struct Converter {
    builder: Builder,
    spaces: Spaces,
    /// The current name of each thread, by tid.
    thread_names: FxHashMap<i32, String>,
    /// The sum of the `PERF_RECORD_LOST` records.
    lost_records: u64,
    /// The sum of the [`LOST_SAMPLES`] records.
    lost_samples: u64,
    /// Whether samples have copies of their stacks, as with `--call-graph dwarf`.
    has_stack_copies: bool,
}

impl Converter {
    fn new(file: &PerfFile) -> Self {
        Self {
            builder: Builder::default(),
            spaces: Spaces::new(file),
            thread_names: FxHashMap::default(),
            lost_records: 0,
            lost_samples: 0,
            has_stack_copies: false,
        }
    }

    /// `event` describes the event that wrote the record, unless the file is damaged.
    fn add_record(&mut self, record: EventRecord, event: Option<&AttributeDescription>) {
        match record {
            EventRecord::Sample(sample) => {
                if let Some(event) = event {
                    self.add_sample(&sample, event);
                }
            }
            EventRecord::Comm(comm) => {
                if comm.is_execve {
                    self.spaces.clear(comm.pid);
                }
                self.thread_names.insert(comm.tid, text(comm.name));
            }
            EventRecord::Fork(fork) => {
                self.spaces.fork(fork.ppid, fork.pid);
                if let Some(name) = self.thread_names.get(&fork.ptid) {
                    self.thread_names.insert(fork.tid, name.clone());
                }
            }
            EventRecord::Mmap(map) if map.is_executable => {
                let addresses = map.address..map.address.saturating_add(map.length);
                self.spaces.map(map.pid, addresses, map.page_offset, text(map.path), None);
            }
            EventRecord::Mmap2(map) if may_be_code(map.protection) => {
                let addresses = map.address..map.address.saturating_add(map.length);
                let build_id = match map.file_id {
                    Mmap2FileId::BuildId(id) => Some(id),
                    Mmap2FileId::InodeAndVersion(_) => None,
                };
                self.spaces.map(map.pid, addresses, map.page_offset, text(map.path), build_id);
            }
            EventRecord::Lost(lost) => {
                self.lost_records = self.lost_records.saturating_add(lost.count);
            }
            EventRecord::Raw(raw) if raw.record_type == LOST_SAMPLES => {
                if let Some(count) = raw.data.as_slice().first_chunk() {
                    self.lost_samples =
                        self.lost_samples.saturating_add(u64::from_le_bytes(*count));
                }
            }
            _ => {}
        }
    }

    /// Adds a sample under the names and the mappings that its process has at this point of the
    /// file.
    fn add_sample(&mut self, sample: &SampleRecord, event: &AttributeDescription) {
        let pid = sample.pid.unwrap_or(0);
        let tid = sample.tid.unwrap_or(0);
        let thread = self.builder.thread(Task {
            pid: pid.max(0) as u32,
            tid: tid.max(0) as u32,
            process_name: self.thread_name(pid),
            thread_name: self.thread_name(tid),
            ..Task::default()
        });
        self.has_stack_copies |= sample.user_stack.is_some();
        // Samples needn't carry a period that never changes.
        let fixed_period = match event.attr.sampling_policy {
            SamplingPolicy::Period(period) => period.get(),
            _ => 1,
        };
        let sample = RawSample {
            time: sample.timestamp,
            thread,
            attributes: None,
            stack: self.stack(sample, pid),
            event: self.builder.event(&header::event_name(event)),
            count: 1,
            weight: sample.period.unwrap_or(fixed_period),
        };
        self.builder.sample(sample);
    }

    /// A thread's name, or what `perf report` shows for one that no record has named.
    fn thread_name(&self, tid: i32) -> String {
        match self.thread_names.get(&tid) {
            Some(name) => name.clone(),
            None if tid == 0 => "swapper".into(),
            None => format!(":{tid}"),
        }
    }

    /// A sample's stack. Its user part is unwound from the copy of the stack if there is one, and
    /// else is what the kernel found.
    fn stack(&mut self, sample: &SampleRecord, pid: i32) -> StackId {
        let mut addresses = call_chain(sample);
        let mut completeness = Completeness::Complete;
        if let Some((unwound, is_complete)) = self.spaces.unwind(pid, sample) {
            addresses.retain(|entry| entry.in_kernel);
            addresses.extend(
                unwound.into_iter().map(|address| ChainEntry { address, in_kernel: false }),
            );
            if !is_complete {
                completeness = Completeness::Truncated;
            }
        }
        if addresses.is_empty()
            && let Some(address) = sample.ip
        {
            addresses.push(ChainEntry { address, in_kernel: ends_in_kernel(sample) });
        }
        let frames: Vec<FrameId> = (addresses.iter().rev())
            .map(|entry| self.spaces.frame(pid, entry.address, entry.in_kernel, &mut self.builder))
            .collect();
        self.builder.stack(completeness, frames)
    }

    /// Adds what the header says, and names the frames, all of which are known only by now.
    fn finish(mut self, file: &PerfFile) -> Result<Profile> {
        let profile = self.builder.profile();
        ensure!(!profile.data.samples.is_empty(), "it is a perf.data file without samples");
        header::restore_event_order(profile, file);
        // Both kinds of record can report the same loss, so they aren't added up.
        let lost = self.lost_records.max(self.lost_samples);
        if lost != 0 {
            profile.accounts.lost.insert("lost by perf".into(), lost);
        }
        profile.meta.labels = header::host_labels(file);
        if self.has_stack_copies {
            profile.meta.unwind = "user".into();
        }
        self.spaces.name_frames(profile);
        Ok(self.builder.finish("perf.data"))
    }
}

/// Whether a mapping is executable, or its record doesn't state a protection.
fn may_be_code(protection: u32) -> bool {
    protection & libc::PROT_EXEC as u32 != 0 || protection == 0
}

/// A name or a path from a record. The kernel doesn't demand that those are UTF-8.
fn text(data: RawData) -> String {
    String::from_utf8_lossy(&data.as_slice()).into_owned()
}

/// An address of a stack: the sampled instruction, or the last byte of a call.
struct ChainEntry {
    address: u64,
    /// The address alone doesn't tell, since a 32-bit kernel isn't in the upper half of 64 bits.
    in_kernel: bool,
}

/// The entries of a sample's call chain as they are stored, with the marks of contexts.
fn raw_chain<'a>(sample: &'a SampleRecord) -> impl Iterator<Item = u64> + 'a {
    sample.callchain.iter().flat_map(|chain| (0..chain.len()).filter_map(|index| chain.get(index)))
}

/// The addresses that the kernel found, innermost first.
fn call_chain(sample: &SampleRecord) -> Vec<ChainEntry> {
    let mut entries = Vec::new();
    let mut in_kernel = sample.cpu_mode == CpuMode::Kernel;
    // All but the first address of a context are return addresses.
    let mut is_return_address = false;
    for entry in raw_chain(sample) {
        if entry >= CONTEXT_MARKS {
            in_kernel = entry == CONTEXT_KERNEL;
            is_return_address = false;
            continue;
        }
        let address = if is_return_address { entry.saturating_sub(1) } else { entry };
        entries.push(ChainEntry { address, in_kernel });
        is_return_address = true;
    }
    entries
}

/// Whether the last context of a sample's call chain is the kernel, or without one, its CPU's mode.
fn ends_in_kernel(sample: &SampleRecord) -> bool {
    match raw_chain(sample).filter(|entry| *entry >= CONTEXT_MARKS).last() {
        Some(context) => context == CONTEXT_KERNEL,
        None => sample.cpu_mode == CpuMode::Kernel,
    }
}
