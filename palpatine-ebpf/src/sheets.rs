//! Aggregation into this CPU's sheets.
//!
//! A sheet is an append-only list with a small direct-mapped index of its recent entries. A miss
//! in the index costs a second entry with the same key, which the collector merges: nothing is
//! lost to collisions, and no lock is taken.

use aya_ebpf::helpers::generated::{bpf_get_smp_processor_id, bpf_ktime_get_ns};
use aya_ebpf::macros::map;
use aya_ebpf::maps::PerCpuArray;
use palpatine_common::maps::{Control, Count, Cpu, Delta, Sheet, Sheets, Thread};
use palpatine_common::mix;

use crate::maps::{CHAINS, CONTROL, COUNTS, CPUS, DELTAS, DOORBELL, config, entry, local};
use crate::verifier::{CONTINUE, STOP, fetch_add, load, repeat, slot};
use crate::walk::Frames;

#[repr(C)]
struct Index {
    counts: [u32; 256],
    deltas: [u32; 256],
    /// Hashes of chains that the collector already has.
    chains: [u64; 2048],
}

#[map]
static INDEX: PerCpuArray<Index> = PerCpuArray::with_max_entries(1, 0);

/// The right to write to this CPU's active sheets. The collector waits until it is dropped.
pub struct Pen {
    pub control: &'static mut Control,
    pub cpu: &'static mut Cpu,
    index: &'static mut Index,
    side: u64,
    /// Whether this program interrupted another of ours, which may be updating counters.
    pub nested: bool,
    pub now: u64,
}

impl Pen {
    #[inline(always)]
    pub fn take() -> Option<Self> {
        let control = entry(&CONTROL, 0)?;
        // SAFETY: these helpers have no preconditions.
        let (cpu, now) = unsafe { (bpf_get_smp_processor_id(), bpf_ktime_get_ns()) };
        let cpu = entry(&CPUS, cpu)?;
        let index = local(&INDEX)?;
        // Either the collector sees `busy`, or we see its new `side`.
        let nested = fetch_add(&mut cpu.busy, 1) != 0;
        let side = load(&control.side);
        Some(Self { control, cpu, index, side, nested, now })
    }

    #[inline(always)]
    pub fn enabled(&self) -> bool {
        load(&self.control.enabled) != 0
    }

    #[inline(always)]
    pub fn seed(&mut self) -> u64 {
        *slot(&mut self.control.seeds, self.side)
    }

    #[inline(always)]
    fn sheets(&mut self) -> &mut Sheets {
        slot(&mut self.cpu.sides, self.side)
    }

    /// The earliest start of an entry that may take in what `thread` did at `time`.
    #[inline(always)]
    fn merge_from(&self, thread: &Thread, time: u64) -> u64 {
        let into_interval = time.wrapping_sub(self.control.origin) % config!(interval).max(1);
        (time - into_interval).max(thread.image_time).max(self.control.barrier)
    }

    /// Adds a sample to its count. Returns false if there is no room.
    #[inline(always)]
    pub fn count(&mut self, thread: &Thread, sample: &Count, may_merge: bool) -> bool {
        let key = mix(
            sample.chain ^ sample.leaf,
            u64::from(sample.tid ^ sample.region ^ (sample.event << 24)),
        );
        let recent = *slot(&mut self.index.counts, key);
        let from = self.merge_from(thread, sample.time);
        if let Some(old) = written(&self.sheets().counts, recent).and_then(|i| entry(&COUNTS, i)) {
            let differs = (old.chain ^ sample.chain)
                | (old.leaf ^ sample.leaf)
                | u64::from((old.tid ^ sample.tid) | (old.event ^ sample.event))
                | u64::from(
                    (old.ending ^ sample.ending)
                        | (old.copy ^ sample.copy)
                        | (old.region ^ sample.region),
                );
            if differs == 0 && old.time >= from && may_merge {
                old.samples += 1;
                old.weight += sample.weight;
                return true;
            }
        }
        let Some(at) = reserve(&mut self.sheets().counts, 1) else { return false };
        let Some(new) = entry(&COUNTS, at) else { return false };
        *new = *sample;
        *slot(&mut self.index.counts, key) = at;
        true
    }

    /// Sends a chain unless the collector has it. Returns false if there is no room.
    #[inline(always)]
    pub fn chain(&mut self, hash: u64, frames: &mut Frames) -> bool {
        if *slot(&mut self.index.chains, hash) == hash {
            return true;
        }
        let length = frames.callers();
        let Some(at) = reserve(&mut self.sheets().chains, length + 2) else { return false };
        let (Some(first), Some(second)) = (entry(&CHAINS, at), entry(&CHAINS, at + 1)) else {
            return false;
        };
        (*first, *second) = (hash, u64::from(length));
        repeat(length, &mut (frames, at + 2), copy_caller);
        *slot(&mut self.index.chains, hash) = hash;
        true
    }

    /// Adds to a thread's counters. Returns false if there is no room.
    #[inline(never)]
    pub fn delta(&mut self, thread: &Thread, time: u64, source: u32, values: &[u64; 3]) -> bool {
        let key = mix(u64::from(source ^ thread.region) << 32, u64::from(thread.tid));
        let recent = *slot(&mut self.index.deltas, key);
        let from = self.merge_from(thread, time);
        if let Some(old) = written(&self.sheets().deltas, recent).and_then(|i| entry(&DELTAS, i))
            && u64::from(
                (old.source ^ source) | (old.tid ^ thread.tid) | (old.region ^ thread.region),
            ) | (old.cgroup ^ thread.cgroup)
                == 0
            && old.time >= from
        {
            old.values[0] += values[0];
            old.values[1] += values[1];
            old.values[2] += values[2];
            return true;
        }
        let Some(at) = reserve(&mut self.sheets().deltas, 1) else { return false };
        let Some(new) = entry(&DELTAS, at) else { return false };
        let Thread { pid, tid, cgroup, user, region, .. } = *thread;
        *new = Delta { time, values: *values, pid, tid, source, user, cgroup, region, reserved: 0 };
        *slot(&mut self.index.deltas, key) = at;
        true
    }
}

impl Drop for Pen {
    #[inline(always)]
    fn drop(&mut self) {
        fetch_add(&mut self.cpu.busy, u64::MAX);
    }
}

extern "C" fn copy_caller(index: u64, (frames, at): &mut (&mut Frames, u32)) -> u64 {
    let Some(word) = entry(&CHAINS, *at + index as u32) else { return STOP };
    *word = frames.caller(index);
    CONTINUE
}

/// `position`, if it was written since the sheet was last drained.
#[inline(always)]
fn written(sheet: &Sheet, position: u32) -> Option<u32> {
    (position.wrapping_sub(sheet.start) < sheet.used).then_some(position)
}

/// Takes `entries` from the sheet and returns the position of the first.
#[inline(always)]
fn reserve(sheet: &mut Sheet, entries: u32) -> Option<u32> {
    let (before, half) = (sheet.used, sheet.capacity / 2);
    if before + entries > sheet.capacity {
        return None;
    }
    sheet.used = before + entries;
    if half.wrapping_sub(before) < entries {
        // If the bell is full, it is already ringing.
        let _ = DOORBELL.output::<u64>(0, 0);
    }
    Some(sheet.start + before)
}
