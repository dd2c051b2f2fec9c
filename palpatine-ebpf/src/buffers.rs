//! Aggregation into this CPU's buffers.
//!
//! A buffer is an append-only list with a small direct-mapped index of its recent entries. A miss
//! in the index costs a second entry with the same key, which the collector merges: nothing is
//! lost to collisions, and no lock is taken.

use aya_ebpf::macros::map;
use aya_ebpf::maps::PerCpuArray;
use palpatine_common::maps::{Buffer, Buffers, Control, Count, Cpu, Delta, Thread};
use palpatine_common::mix;

use crate::frames::Frames;
use crate::helpers;
use crate::maps::{CHAINS, CONTROL, COUNTS, CPUS, DELTAS, DOORBELL, config, entry, local};
use crate::verifier::{CONTINUE, STOP, fetch_add, load, repeat, slot};

/// Direct-mapped caches of what this CPU wrote lately.
#[repr(C)]
struct Index {
    /// Positions in `COUNTS`, by the hash of their key.
    counts: [u32; 256],
    /// Positions in `DELTAS`, by the hash of their key.
    deltas: [u32; 256],
    /// Hashes of chains that the collector already has.
    chains: [u64; 2048],
}

#[map]
static INDEX: PerCpuArray<Index> = PerCpuArray::with_max_entries(1, 0);

/// Access to this CPU's active buffers. The collector doesn't drain them until it is dropped.
pub struct BufferGuard {
    pub control: &'static mut Control,
    pub cpu: &'static mut Cpu,
    index: &'static mut Index,
    side: u64,
    /// Whether this program interrupted another of ours, which may be updating counters.
    pub is_nested: bool,
    /// The time at which the guard was acquired. All that one program books has this one time.
    pub now: u64,
}

impl BufferGuard {
    #[inline(always)]
    pub fn acquire() -> Option<Self> {
        let control = entry(&CONTROL, 0)?;
        let cpu = entry(&CPUS, helpers::current_cpu())?;
        let index = local(&INDEX)?;
        // Either the collector sees `busy`, or we see its new `side`.
        let is_nested = fetch_add(&mut cpu.busy, 1) != 0;
        let side = load(&control.side);
        // A sample that came before `busy` rose has booked its thread, and this must be later than that.
        let now = helpers::now();
        Some(Self { control, cpu, index, side, is_nested, now })
    }

    /// Whether the recording has begun and not yet ended.
    #[inline(always)]
    pub fn is_enabled(&self) -> bool {
        load(&self.control.enabled) != 0
    }

    /// The seed of the hashes of chains on this side.
    #[inline(always)]
    pub fn seed(&mut self) -> u64 {
        *slot(&mut self.control.seeds, self.side)
    }

    #[inline(always)]
    fn active(&mut self) -> &mut Buffers {
        slot(&mut self.cpu.sides, self.side)
    }

    /// Whether less than a quarter of the buffer of deltas is left.
    #[inline(always)]
    pub fn is_short_of_deltas(&mut self) -> bool {
        let deltas = self.active().deltas;
        deltas.used > deltas.capacity - deltas.capacity / 4
    }

    /// The earliest start of an entry that may take in what `thread` did at `time`.
    #[inline(always)]
    fn merge_from(&self, thread: &Thread, time: u64) -> u64 {
        let into_interval = time.wrapping_sub(self.control.origin) % config!(interval).max(1);
        (time - into_interval).max(thread.image_time).max(self.control.barrier)
    }

    /// Adds a sample to its count. Returns false if there is no room.
    #[inline(always)]
    pub fn add_count(&mut self, thread: &Thread, sample: &Count, may_merge: bool) -> bool {
        let owner = u64::from(sample.tid ^ (sample.event << 24)) ^ sample.attributes.bits();
        let key = mix(mix(sample.chain ^ sample.leaf, owner), 0);
        let recent = *slot(&mut self.index.counts, key);
        let from = self.merge_from(thread, sample.time);
        if let Some(old) = written(&self.active().counts, recent).and_then(|i| entry(&COUNTS, i)) {
            // One test of all fields, since every branch multiplies the verifier's work.
            let differs = (old.chain ^ sample.chain)
                | (old.leaf ^ sample.leaf)
                | u64::from((old.tid ^ sample.tid) | (old.event ^ sample.event))
                | u64::from((old.ending ^ sample.ending) | (old.copy ^ sample.copy))
                | (old.attributes.bits() ^ sample.attributes.bits());
            if differs == 0 && old.time >= from && may_merge {
                old.samples += 1;
                old.weight += sample.weight;
                return true;
            }
        }
        let Some(at) = reserve(&mut self.active().counts, 1) else { return false };
        let Some(new) = entry(&COUNTS, at) else { return false };
        *new = *sample;
        *slot(&mut self.index.counts, key) = at;
        true
    }

    /// Adds a count that a hook has made, and tallies it.
    #[inline(never)]
    pub fn book(&mut self, thread: &Thread, count: &Count, may_merge: bool) -> bool {
        let is_added = self.add_count(thread, count, may_merge);
        self.cpu.tallies.reached += 1;
        self.cpu.tallies.counts_full += u64::from(!is_added);
        is_added
    }

    /// Sends a chain unless the collector has it. Returns false if there is no room.
    #[inline(always)]
    pub fn add_chain(&mut self, hash: u64, frames: &mut Frames) -> bool {
        if *slot(&mut self.index.chains, hash) == hash {
            return true;
        }
        let length = frames.callers();
        let Some(at) = reserve(&mut self.active().chains, length + 2) else { return false };
        let Some(hash_word) = entry(&CHAINS, at) else { return false };
        let Some(length_word) = entry(&CHAINS, at + 1) else { return false };
        *hash_word = hash;
        *length_word = length.into();
        repeat(length, &mut (frames, at + 2), copy_caller);
        *slot(&mut self.index.chains, hash) = hash;
        true
    }

    /// Adds to a thread's counters. Returns false if there is no room.
    #[inline(never)]
    pub fn add_delta(
        &mut self,
        thread: &Thread,
        time: u64,
        source: u32,
        values: &[u64; 3],
    ) -> bool {
        let Some(delta) = self.delta(thread, time, source) else { return false };
        delta.values[0] += values[0];
        delta.values[1] += values[1];
        delta.values[2] += values[2];
        true
    }

    /// Books a reading of a level, as its last and its highest value. Returns false if there is no room.
    #[inline(never)]
    pub fn add_level(&mut self, thread: &Thread, source: u32, level: u64) -> bool {
        let Some(delta) = self.delta(thread, self.now, source) else { return false };
        delta.values[0] = level;
        delta.values[1] = delta.values[1].max(level);
        true
    }

    /// Books a change of resident memory, which is never merged with another.
    #[inline(never)]
    pub fn add_change(&mut self, thread: &Thread, source: u32, values: &[u64; 3]) {
        match self.new_delta(thread, self.now, source) {
            Some((_, delta)) => delta.values = *values,
            None => self.cpu.tallies.memory_changes_lost += 1,
        }
    }

    /// The entry for what a source gains in a thread at `time`.
    #[inline(always)]
    fn delta(&mut self, thread: &Thread, time: u64, source: u32) -> Option<&'static mut Delta> {
        let attributes = thread.attributes.bits();
        let key = mix(mix(attributes, source.into()), u64::from(thread.tid));
        let recent = *slot(&mut self.index.deltas, key);
        let from = self.merge_from(thread, time);
        if let Some(old) = written(&self.active().deltas, recent).and_then(|i| entry(&DELTAS, i))
            && u64::from((old.source ^ source) | (old.tid ^ thread.tid))
                | (old.attributes.bits() ^ attributes)
                | (old.cgroup ^ thread.cgroup)
                == 0
            && old.time >= from
        {
            return Some(old);
        }
        let (at, new) = self.new_delta(thread, time, source)?;
        *slot(&mut self.index.deltas, key) = at;
        Some(new)
    }

    /// A new entry whose values are 0, with its position.
    #[inline(always)]
    fn new_delta(
        &mut self,
        thread: &Thread,
        time: u64,
        source: u32,
    ) -> Option<(u32, &'static mut Delta)> {
        let at = reserve(&mut self.active().deltas, 1)?;
        let new = entry(&DELTAS, at)?;
        let Thread { pid, tid, cgroup, user, attributes, .. } = *thread;
        *new = Delta { time, values: [0; 3], pid, tid, source, user, cgroup, attributes };
        Some((at, new))
    }
}

impl Drop for BufferGuard {
    #[inline(always)]
    fn drop(&mut self) {
        // Adding the largest number subtracts 1.
        fetch_add(&mut self.cpu.busy, u64::MAX);
    }
}

extern "C" fn copy_caller(index: u64, (frames, at): &mut (&mut Frames, u32)) -> u64 {
    let Some(word) = entry(&CHAINS, *at + index as u32) else { return STOP };
    *word = frames.caller(index);
    CONTINUE
}

/// `position`, if it was written since the buffer was last drained.
#[inline(always)]
fn written(buffer: &Buffer, position: u32) -> Option<u32> {
    (position.wrapping_sub(buffer.start) < buffer.used).then_some(position)
}

/// Takes `entries` from the buffer and returns the position of the first.
#[inline(always)]
fn reserve(buffer: &mut Buffer, entries: u32) -> Option<u32> {
    let before = buffer.used;
    let half = buffer.capacity / 2;
    if before + entries > buffer.capacity {
        return None;
    }
    buffer.used = before + entries;
    if half.wrapping_sub(before) < entries {
        // The buffer has just become half full. If the ring has no room, the collector is due anyway.
        let _ = DOORBELL.output::<u64>(0, 0);
    }
    Some(buffer.start + before)
}
