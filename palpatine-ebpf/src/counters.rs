//! Turns running totals into deltas for each thread.

use aya_ebpf::bindings::BPF_F_CURRENT_CPU;
use aya_ebpf::helpers::generated::{bpf_perf_event_read, bpf_perf_event_read_value};
use aya_ebpf::macros::map;
use aya_ebpf::maps::{PerCpuArray, PerfEventArray};
use palpatine_common::config::MAX_COUNTERS;
use palpatine_common::maps::{Delta, Thread};

use crate::buffers::BufferGuard;
use crate::maps::{config, local};
use crate::task::Usage;
use crate::verifier::{CONTINUE, repeat, slot};
use crate::{helpers, threads};

/// A `bpf_perf_event_value`: the count, the enabled time and the running time.
type Reading = [u64; 3];

/// This CPU's perf counters.
#[repr(C)]
struct Readings {
    /// The task that has been running since `last` was read.
    owner: u64,
    last: [Reading; MAX_COUNTERS],
    fresh: [Reading; MAX_COUNTERS],
}

#[map]
static READINGS: PerCpuArray<Readings> = PerCpuArray::with_max_entries(1, 0);

/// aya sizes a perf event array by the CPU count, so each counter has a map of its own.
macro_rules! counters {
    ($($index:literal $name:ident)*) => {
        $(#[map] static $name: PerfEventArray<u32> = PerfEventArray::new(0);)*

        #[inline(always)]
        fn read_all(readings: &mut Readings) {
            $(if $index < config!(counters) {
                read(&$name, &mut readings.fresh[$index], &readings.last[$index]);
            })*
        }
    };
}

counters!(0 COUNTER_0 1 COUNTER_1 2 COUNTER_2 3 COUNTER_3 4 COUNTER_4 5 COUNTER_5 6 COUNTER_6
    7 COUNTER_7 8 COUNTER_8 9 COUNTER_9 10 COUNTER_10 11 COUNTER_11 12 COUNTER_12 13 COUNTER_13
    14 COUNTER_14 15 COUNTER_15);

/// Reads one counter on this CPU. One that can't be read keeps its `last` value.
#[inline(always)]
fn read(map: &PerfEventArray<u32>, into: &mut Reading, last: &Reading) {
    let map = (&raw const *map).cast_mut().cast();
    let cpu = BPF_F_CURRENT_CPU;
    let failed = if config!(has_counter_times) != 0 {
        // SAFETY: `bpf_perf_event_value` is three `u64`s.
        unsafe { bpf_perf_event_read_value(map, cpu, into.as_mut_ptr().cast(), 24) != 0 }
    } else {
        // SAFETY: the helper has no preconditions.
        into[0] = unsafe { bpf_perf_event_read(map, cpu) };
        (into[0] as i64) < 0
    };
    if failed {
        *into = *last;
    }
}

/// Reads the perf counters, gives what they counted to `thread` if its `task` has been running
/// since the last reading, and notes that `next` runs from now on.
#[inline(always)]
pub fn book_perf_counters(
    buffers: &mut BufferGuard,
    task: u64,
    thread: Option<&Thread>,
    next: u64,
) {
    if config!(counters) == 0 || buffers.is_nested {
        return;
    }
    let Some(readings) = local(&READINGS) else { return };
    read_all(readings);
    if let Some(thread) = thread
        && readings.owner == task
        && thread.before_exec == 0
        && buffers.is_enabled()
    {
        repeat(config!(counters), &mut (buffers, thread, readings), credit);
    } else {
        repeat(config!(counters), &mut &mut *readings, rebase);
    }
    if let Some(readings) = local(&READINGS) {
        readings.owner = next;
    }
}

/// Drops what a counter gained, since no thread of the target is to get it.
extern "C" fn rebase(index: u64, readings: &mut &mut Readings) -> u64 {
    *slot(&mut readings.last, index) = *slot(&mut readings.fresh, index);
    CONTINUE
}

/// Books what a counter gained to the thread.
extern "C" fn credit(
    index: u64,
    (buffers, thread, readings): &mut (&mut BufferGuard, &Thread, &mut Readings),
) -> u64 {
    let fresh = slot(&mut readings.fresh, index);
    let last = slot(&mut readings.last, index);
    // A counter starts again when its CPU has been offline.
    if fresh[0] < last[0] || fresh[1] < last[1] {
        *last = [0; 3];
    }
    let delta = [fresh[0] - last[0], fresh[1] - last[1], fresh[2] - last[2]];
    *last = *fresh;
    if !buffers.add_delta(thread, buffers.now, index as u32, &delta) {
        buffers.cpu.tallies.readings_lost += 1;
    }
    CONTINUE
}

/// Books what `usage` gained since the thread's last reading, at `time`. `running` says that the
/// task is the one on this CPU. Returns false if the reading had to be put off.
#[inline(always)]
pub fn book_usage(
    buffers: &mut BufferGuard,
    thread: &mut Thread,
    usage: &Usage,
    time: u64,
    running: bool,
) -> bool {
    if buffers.is_nested {
        return false;
    }
    if running && threads::target_is_cgroup_or_machine() {
        thread.cgroup = helpers::current_cgroup();
        thread.user = helpers::current_user();
    }
    let switches = usage.switches - thread.switches;
    let stayed_on_cpu = running && usage.time_off_cpu == thread.time_off_cpu;
    let ran = if stayed_on_cpu { time - thread.read_time } else { 0 };
    let cpu_time = thread.cpu_time.advance(usage.cpu_time, ran);
    let delta =
        [cpu_time.estimate - thread.cpu_time.estimate, usage.faults - thread.faults, switches];
    let wanted =
        delta[0] | delta[1] | delta[2] != 0 && thread.before_exec == 0 && buffers.is_enabled();
    if wanted && !buffers.add_delta(thread, time, Delta::TASK, &delta) {
        buffers.cpu.tallies.readings_deferred += 1;
        return false;
    }
    thread.read_time = time;
    thread.cpu_time = cpu_time;
    thread.faults = usage.faults;
    thread.switches = usage.switches;
    thread.time_off_cpu = usage.time_off_cpu;
    true
}
