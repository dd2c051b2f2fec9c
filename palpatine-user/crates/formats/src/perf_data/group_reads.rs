//! Samples with `PERF_SAMPLE_READ`, as `perf record -e '{a,b}:S'` writes them. Each holds the
//! counts of a whole group, and an event's weight is what its count rose by since the sample before.
//!
//! The parser mistakes the layout of those counts, so they are cut out of a sample before it gets it.

use linux_perf_data::AttributeDescription;
use linux_perf_data::linux_perf_event_reader::{
    AttrFlags, Endianness, RawEventRecord, SampleFormat,
};
use rustc_hash::FxHashMap;

/// The bits of `perf_event_attr.read_format`.
const TOTAL_TIME_ENABLED: u64 = 1;
const TOTAL_TIME_RUNNING: u64 = 1 << 1;
const ID: u64 = 1 << 2;
const GROUP: u64 = 1 << 3;
const LOST: u64 = 1 << 4;

/// The fields of a sample that come before its counts. Each takes one word.
const EARLIER_FIELDS: SampleFormat = SampleFormat::IDENTIFIER
    .union(SampleFormat::IP)
    .union(SampleFormat::TID)
    .union(SampleFormat::TIME)
    .union(SampleFormat::ADDR)
    .union(SampleFormat::ID)
    .union(SampleFormat::STREAM_ID)
    .union(SampleFormat::CPU)
    .union(SampleFormat::PERIOD);
const WORD_BYTES: usize = 8;

/// The 64-bit words of a record.
pub fn words(bytes: &[u8], endian: Endianness) -> impl Iterator<Item = u64> {
    bytes.as_chunks().0.iter().map(move |word| match endian {
        Endianness::LittleEndian => u64::from_le_bytes(*word),
        Endianness::BigEndian => u64::from_be_bytes(*word),
    })
}

/// What one member of a group had counted when a sample was taken.
pub struct Count {
    value: u64,
    /// The kernel's id for the event on one CPU or in one thread, if the read format has it.
    id: Option<u64>,
}

/// Takes a sample apart into its counts and the bytes of all its other fields. It is `None` if the
/// sample is too short.
pub fn split(sample: &RawEventRecord, read_format: u64) -> Option<(Vec<Count>, Vec<u8>)> {
    let bytes = sample.data.as_slice();
    let has = |bit: u64| usize::from(read_format & bit != 0);
    let earlier = (sample.parse_info.sample_format & EARLIER_FIELDS).bits().count_ones() as usize;
    let (before, from_counts) = bytes.split_at_checked(earlier * WORD_BYTES)?;
    let mut words = words(from_counts, sample.parse_info.endian);
    let times = has(TOTAL_TIME_ENABLED) + has(TOTAL_TIME_RUNNING);

    // A group has its size and then its times first. A single event has its times after its value.
    let is_group = read_format & GROUP != 0;
    let members = if is_group { words.next()? } else { 1 };
    let mut counts = Vec::new();
    for member in 0..members {
        let value = words.nth(if is_group && member == 0 { times } else { 0 })?;
        let rest = if is_group { 0 } else { times } + has(ID) + has(LOST);
        let rest: Vec<u64> = words.by_ref().take(rest).collect();
        let id = rest.iter().rev().nth(has(LOST)).copied().filter(|_| has(ID) != 0);
        counts.push(Count { value, id });
    }
    let length = has(GROUP) + times + counts.len() * (1 + has(ID) + has(LOST));
    Some((counts, [before, from_counts.get(length * WORD_BYTES..)?].concat()))
}

/// One of the kernel's counters.
#[derive(PartialEq, Eq, Hash)]
struct Counter {
    event: usize,
    id: Option<u64>,
    /// An inherited event counts for each thread apart, under one id.
    tid: Option<i32>,
    cpu: Option<u32>,
}

/// Where a sample was taken.
#[derive(Clone, Copy)]
pub struct Origin {
    /// The index of the event that took it.
    pub leader: usize,
    pub tid: Option<i32>,
    pub cpu: Option<u32>,
}

/// Turns the counts of samples, in the order of their times, into weights.
pub struct GroupReads {
    /// The index of the event with each id.
    events: FxHashMap<u64, usize>,
    is_inherited: Vec<bool>,
    last_values: FxHashMap<Counter, u64>,
}

impl GroupReads {
    pub fn new(events: &[AttributeDescription]) -> Self {
        let ids = (events.iter().enumerate())
            .flat_map(|(index, event)| event.event_ids.iter().map(move |id| (*id, index)));
        let is_inherited =
            |event: &AttributeDescription| event.attr.flags.contains(AttrFlags::INHERIT);
        Self {
            events: ids.collect(),
            is_inherited: events.iter().map(is_inherited).collect(),
            last_values: FxHashMap::default(),
        }
    }

    /// The index and the weight of each event that advanced. As in perf, the others get no sample.
    pub fn weights(&mut self, origin: Origin, counts: &[Count]) -> Vec<(usize, u64)> {
        let mut weights = Vec::new();
        for (position, count) in counts.iter().enumerate() {
            // The members of a group follow their leader in the file's list too.
            let listed = count.id.and_then(|id| self.events.get(&id).copied());
            let event = listed.unwrap_or(origin.leader + position);
            let Some(&is_inherited) = self.is_inherited.get(event) else { continue };
            let is_by_thread = is_inherited || (count.id.is_none() && origin.cpu.is_none());
            let counter = Counter {
                event,
                id: count.id,
                tid: origin.tid.filter(|_| is_by_thread),
                cpu: origin.cpu.filter(|_| count.id.is_none()),
            };
            let last = self.last_values.insert(counter, count.value).unwrap_or(0);
            // A count that fell is that of a new thread with an old id.
            let weight = count.value.checked_sub(last).unwrap_or(count.value);
            if weight != 0 {
                weights.push((event, weight));
            }
        }
        weights
    }
}
