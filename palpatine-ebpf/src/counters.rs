//! Turns running totals into deltas for each thread.

use aya_ebpf::helpers::generated::{bpf_perf_event_read, bpf_perf_event_read_value};
use aya_ebpf::macros::map;
use aya_ebpf::maps::{PerCpuArray, PerfEventArray};
use palpatine_common::config::MAX_COUNTERS;
use palpatine_common::maps::{Delta, Thread};
use palpatine_common::mix;

use crate::buffers::BufferGuard;
use crate::maps::{config, local};
use crate::task::Usage;
use crate::verifier::{CONTINUE, load, repeat, slot, store};
use crate::{helpers, threads};

/// A `bpf_perf_event_value`: the count, the enabled time and the running time.
type Reading = [u64; 3];

/// How many threads can have an [`Account`] on one CPU.
const ACCOUNTS: usize = 8;

/// What the perf counters have gained for a thread, and what isn't in the buffers yet. Threads that
/// hand a CPU to each other are counted here, which spares each switch the clock, the map of threads
/// and the buffers.
#[repr(C)]
struct Account {
    task: u64,
    /// The tick in which the task was known as the target's. Later, its address may be another's.
    tick: u64,
    /// A copy of its entry, since it may end on another CPU.
    thread: Thread,
    gained: [Reading; MAX_COUNTERS],
}

/// This CPU's perf counters.
#[repr(C)]
struct Readings {
    /// Not 0 while [`book_in_account`] is at work, which a sample can interrupt.
    is_taken: u64,
    /// Not 0 if some account has gained since the accounts were last emptied.
    has_gains: u64,
    /// The task that has been running since `last` was read.
    owner: u64,
    last: [Reading; MAX_COUNTERS],
    fresh: [Reading; MAX_COUNTERS],
    accounts: [Account; ACCOUNTS],
}

impl Readings {
    /// The place of a task's account, before it is masked. Each task has two to choose from, so that
    /// no pair of threads keeps evicting each other.
    #[inline(always)]
    fn place_of(&mut self, task: u64) -> u64 {
        let first = first_place(task);
        first ^ u64::from(slot(&mut self.accounts, first).task != task)
    }
}

#[inline(always)]
fn first_place(task: u64) -> u64 {
    mix(task, 0) >> 32
}

#[map]
static READINGS: PerCpuArray<Readings> = PerCpuArray::with_max_entries(1, 0);

/// Each CPU's counters, one CPU after the other. The collector replaces it by one of that size.
#[map]
static COUNTERS: PerfEventArray<u32> = PerfEventArray::new(0);

#[inline(always)]
fn read_all(readings: &mut Readings) {
    let first = helpers::current_cpu() * config!(counters);
    repeat(config!(counters), &mut (readings, first), read);
}

/// Reads one counter of this CPU. One that can't be read keeps its last value.
extern "C" fn read(index: u64, (readings, first): &mut (&mut Readings, u32)) -> u64 {
    let map = (&raw const COUNTERS).cast_mut().cast();
    let place = u64::from(*first + index as u32);
    let fresh = slot(&mut readings.fresh, index);
    let last = slot(&mut readings.last, index);
    let failed = if config!(has_counter_times) != 0 {
        // SAFETY: `bpf_perf_event_value` is three `u64`s.
        unsafe { bpf_perf_event_read_value(map, place, fresh.as_mut_ptr().cast(), 24) != 0 }
    } else {
        // SAFETY: the helper has no preconditions.
        fresh[0] = unsafe { bpf_perf_event_read(map, place) };
        (fresh[0] as i64) < 0
    };
    if failed {
        *fresh = *last;
    } else if fresh[0] < last[0] || fresh[1] < last[1] {
        // The collector has opened the counter anew.
        *last = [0; 3];
    }
    CONTINUE
}

/// Moves what one counter has gained since the last reading to an account.
extern "C" fn gain(index: u64, (readings, account): &mut (&mut Readings, u64)) -> u64 {
    let gained = slot(&mut slot(&mut readings.accounts, *account).gained, index);
    let fresh = slot(&mut readings.fresh, index);
    let last = slot(&mut readings.last, index);
    for part in 0..3 {
        gained[part] += fresh[part] - last[part];
    }
    *last = *fresh;
    CONTINUE
}

/// Counts a context switch between two tasks that have accounts. Returns false if either has none.
#[inline(always)]
pub fn book_in_account(previous: u64, next: u64) -> bool {
    let Some(readings) = local(&READINGS) else { return false };
    let tick = helpers::tick();
    let mut mismatch = |task: u64| {
        let place = readings.place_of(task);
        let account = slot(&mut readings.accounts, place);
        (account.task ^ task) | (account.tick ^ tick)
    };
    if mismatch(previous) | mismatch(next) | (readings.owner ^ previous) != 0 {
        return false;
    }
    store(&mut readings.is_taken, 1);
    read_all(readings);
    let place = readings.place_of(previous);
    repeat(config!(counters), &mut (&mut *readings, place), gain);
    store(&mut readings.owner, next);
    store(&mut readings.has_gains, 1);
    store(&mut readings.is_taken, 0);
    true
}

/// Gives a task an account for the rest of this tick. It must follow [`book_perf_counters`], which
/// has emptied the account that it replaces.
#[inline(always)]
pub fn open_account(buffers: &BufferGuard, task: u64, thread: &Thread) {
    // A copy of the thread's entry wouldn't follow its regions.
    let may_open = config!(has_regions) == 0 && thread.before_exec == 0 && !buffers.is_nested;
    if may_open && let Some(readings) = local(&READINGS) {
        let tick = helpers::tick();
        let first = first_place(task);
        let place = if slot(&mut readings.accounts, first).tick == tick {
            readings.place_of(task)
        } else {
            first
        };
        let account = slot(&mut readings.accounts, place);
        account.task = task;
        account.tick = tick;
        account.thread = *thread;
    }
}

/// Books what one counter of one account has gained.
extern "C" fn empty_account(
    index: u64,
    (buffers, readings): &mut (&mut BufferGuard, &mut Readings),
) -> u64 {
    let counter = index / ACCOUNTS as u64;
    let account = slot(&mut readings.accounts, index);
    let gained = slot(&mut account.gained, counter);
    if gained[0] | gained[1] != 0
        && buffers.is_enabled()
        && !buffers.add_delta(&account.thread, buffers.now, counter as u32, gained)
    {
        buffers.cpu.tallies.readings_lost += 1;
    }
    *gained = [0; 3];
    CONTINUE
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
    let Some(readings) = local(&READINGS).filter(|readings| load(&readings.is_taken) == 0) else {
        return;
    };
    if core::mem::take(&mut readings.has_gains) != 0 {
        let entries = ACCOUNTS as u32 * config!(counters);
        repeat(entries, &mut (&mut *buffers, &mut *readings), empty_account);
    }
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
    let ran = if stayed_on_cpu { time.saturating_sub(thread.read_time) } else { 0 };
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

    let [read, written] = usage.transferred;
    let delta = [read - thread.transferred[0], written - thread.transferred[1], 0];
    let wanted = delta[0] | delta[1] != 0 && thread.before_exec == 0 && buffers.is_enabled();
    if wanted && !buffers.add_delta(thread, time, Delta::TRANSFERS, &delta) {
        buffers.cpu.tallies.readings_deferred += 1;
        return false;
    }
    thread.transferred = usage.transferred;
    true
}
