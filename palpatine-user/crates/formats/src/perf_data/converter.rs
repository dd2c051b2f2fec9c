//! Builds a profile from the records of a `perf.data`.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use linux_perf_data::PerfFile;
use linux_perf_data::linux_perf_event_reader::{
    EventRecord, Mmap2FileId, RawData, RawEventRecord, RecordType, SampleFormat, SampleRecord,
    SamplingPolicy,
};
use palpatine_profile::units::plural;
use palpatine_profile::{FrameId, Profile, ThreadId};
use rustc_hash::FxHashMap;

use super::chain::{self, ChainEntry};
use super::group_reads::{self, Count, GroupReads, Origin, words};
use super::header;
use super::spaces::Spaces;
use crate::builder::{Builder, Completeness, LOST_BY_PERF, RawSample, Task};

/// `PERF_RECORD_LOST_SAMPLES` and `PERF_RECORD_CALLCHAIN_DEFERRED`, which the parser passes on raw.
const LOST_SAMPLES: RecordType = RecordType(13);
const CALLCHAIN_DEFERRED: RecordType = RecordType(22);

/// What is needed of one of the file's events.
struct RecordedEvent {
    name: String,
    /// Samples needn't carry a period that never changes.
    fixed_period: u64,
    read_format: u64,
}

/// A sample whose stack may still lack its user's part.
struct OpenSample {
    time: Option<u64>,
    pid: i32,
    thread: ThreadId,
    /// Innermost first.
    chain: Vec<ChainEntry>,
    completeness: Completeness,
    /// The index and the weight of each event that it counts for.
    weights: Vec<(usize, u64)>,
}

/// Follows the records in the order of their times, and builds the profile.
pub struct Converter {
    builder: Builder,
    events: Vec<RecordedEvent>,
    spaces: Spaces,
    group_reads: GroupReads,
    /// The samples that wait for a [`CALLCHAIN_DEFERRED`] record, by its cookie.
    deferred: BTreeMap<u64, Vec<OpenSample>>,
    /// The current name of each thread, by tid.
    thread_names: FxHashMap<i32, String>,
    /// The sum of the `PERF_RECORD_LOST` records.
    lost_records: u64,
    /// The sum of the [`LOST_SAMPLES`] records.
    lost_samples: u64,
    /// How many records didn't parse.
    unreadable: usize,
    /// Whether samples have copies of their stacks, as with `--call-graph dwarf`.
    has_stack_copies: bool,
}

impl Converter {
    /// `read_formats` has each event's, with all of its bits.
    pub fn new(file: &PerfFile, read_formats: &[u64]) -> Self {
        let events =
            file.event_attributes().iter().enumerate().map(|(index, event)| RecordedEvent {
                name: header::event_name(event),
                fixed_period: match event.attr.sampling_policy {
                    SamplingPolicy::Period(period) => period.get(),
                    _ => 1,
                },
                read_format: read_formats
                    .get(index)
                    .copied()
                    .unwrap_or(event.attr.read_format.bits()),
            });
        Self {
            builder: Builder::default(),
            events: events.collect(),
            spaces: Spaces::new(file),
            group_reads: GroupReads::new(file.event_attributes()),
            deferred: BTreeMap::new(),
            thread_names: FxHashMap::default(),
            lost_records: 0,
            lost_samples: 0,
            unreadable: 0,
            has_stack_copies: false,
        }
    }

    pub fn warn(&mut self, warning: String) {
        self.builder.profile().warnings.push(warning);
    }

    /// Takes in a record that the event with this index wrote.
    pub fn add(&mut self, record: RawEventRecord, event: usize) {
        if self.parse_and_add(record, event).is_none() {
            self.unreadable += 1;
        }
    }

    fn parse_and_add(&mut self, record: RawEventRecord, event: usize) -> Option<()> {
        let read_format = self.events.get(event)?.read_format;
        let has_counts = record.parse_info.sample_format.contains(SampleFormat::READ);
        if record.record_type != RecordType::SAMPLE || !has_counts {
            self.add_record(record.parse().ok()?, event, None);
            return Some(());
        }
        let (counts, other_fields) = group_reads::split(&record, read_format)?;
        let mut record = RawEventRecord { data: RawData::Single(&other_fields), ..record };
        record.parse_info.sample_format.remove(SampleFormat::READ);
        self.add_record(record.parse().ok()?, event, Some(&counts));
        Some(())
    }

    fn add_record(&mut self, record: EventRecord, event: usize, counts: Option<&[Count]>) {
        match record {
            EventRecord::Sample(sample) => self.add_sample(&sample, event, counts),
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
                let count = words(&raw.data.as_slice(), raw.parse_info.endian).next();
                self.lost_samples = self.lost_samples.saturating_add(count.unwrap_or(0));
            }
            EventRecord::Raw(raw) if raw.record_type == CALLCHAIN_DEFERRED => {
                self.complete_deferred(&raw);
            }
            _ => {}
        }
    }

    /// Adds a sample under the names and the mappings that its process has at this point of the
    /// file.
    fn add_sample(&mut self, sample: &SampleRecord, event: usize, counts: Option<&[Count]>) {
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
        let origin = Origin { leader: event, tid: sample.tid, cpu: sample.cpu };
        let weights = match counts {
            Some(counts) => self.group_reads.weights(origin, counts),
            None => vec![(event, sample.period.unwrap_or(self.events[event].fixed_period))],
        };
        let (chain, completeness) = self.chain(sample, pid);
        let open = OpenSample { time: sample.timestamp, pid, thread, chain, completeness, weights };
        match chain::cookie(sample) {
            Some(cookie) => self.deferred.entry(cookie).or_default().push(open),
            None => self.close(open),
        }
    }

    /// Gives the samples that wait for it the user's part of their stacks. The record has a cookie,
    /// the length of the chain, and the chain.
    fn complete_deferred(&mut self, record: &RawEventRecord) {
        let words: Vec<u64> = words(&record.data.as_slice(), record.parse_info.endian).collect();
        let [cookie, length, rest @ ..] = &words[..] else { return };
        for mut sample in self.deferred.remove(cookie).unwrap_or_default() {
            sample.chain.extend(chain::entries(rest.iter().copied().take(*length as usize), false));
            self.close(sample);
        }
    }

    /// Adds a sample for each of its events.
    fn close(&mut self, sample: OpenSample) {
        let OpenSample { time, pid, thread, chain, completeness, weights } = sample;
        let frames: Vec<FrameId> = (chain.iter().rev())
            .map(|entry| self.spaces.frame(pid, entry.address, entry.in_kernel, &mut self.builder))
            .collect();
        let stack = self.builder.stack(completeness, frames);
        for (event, weight) in weights {
            let event = self.builder.event(&self.events[event].name);
            let attributes = None;
            let sample = RawSample { time, thread, attributes, stack, event, count: 1, weight };
            self.builder.sample(sample);
        }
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
    fn chain(&mut self, sample: &SampleRecord, pid: i32) -> (Vec<ChainEntry>, Completeness) {
        let mut addresses = chain::of_sample(sample);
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
            && chain::cookie(sample).is_none()
            && let Some(address) = sample.ip
        {
            addresses.push(ChainEntry { address, in_kernel: chain::ends_in_kernel(sample) });
        }
        (addresses, completeness)
    }

    /// Adds what the header says, and names the frames, all of which are known only by now.
    pub fn finish(mut self, file: &PerfFile) -> Result<Profile> {
        for sample in std::mem::take(&mut self.deferred).into_values().flatten() {
            self.close(OpenSample { completeness: Completeness::Truncated, ..sample });
        }
        let profile = self.builder.profile();
        if self.unreadable != 0 {
            let records = plural(self.unreadable, "record");
            let remedy = "`perf script` may be able to read the file for palpatine";
            ensure!(
                !profile.data.samples.is_empty(),
                "it has {records} of an unknown layout; {remedy}"
            );
            profile.warnings.push(format!("passed over {records} of an unknown layout; {remedy}"));
        }
        ensure!(!profile.data.samples.is_empty(), "it is a perf.data file without samples");
        header::restore_event_order(profile, file);
        // Both kinds of record can report the same loss, so they aren't added up.
        let lost = self.lost_records.max(self.lost_samples);
        if lost != 0 {
            profile.accounts.lost.insert(LOST_BY_PERF.into(), lost);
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
