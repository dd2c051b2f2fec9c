//! Makes a profile of counter readings alone.

use palpatine_profile::statistics::median;
use palpatine_profile::{Data, Event, Interval, Labels, Meta, Profile, Thread};

/// How many of a trace's first intervals its usual interval is told from.
const MEASURED_INTERVALS: usize = 2000;

/// A profile without stacks that ends at `end_ns`. It counts as having no times until the caller
/// sets its [`usual_interval`].
pub fn counters_only(target: String, counters: Vec<Event>, data: Data, end_ns: u64) -> Profile {
    let start = data.intervals.iter().next().map_or(0, |first| first.start);
    let mut profile = Profile {
        meta: Meta { target, counters, ..Meta::default() },
        data,
        span: Interval { start, end: end_ns },
        ..Profile::default()
    };
    profile.accounts.finished = true;
    profile
}

/// The median length of the first intervals, for [`Meta::interval_ns`]. It is 0 only without any,
/// since 0 there means that the source has no times.
pub fn usual_interval(data: &Data) -> u64 {
    let first = data.intervals.iter().take(MEASURED_INTERVALS);
    let mut lengths: Vec<f64> = first.map(|interval| interval.length() as f64).collect();
    median(&mut lengths).map_or(0, |length| (length as u64).max(1))
}

/// Rounds to whole nanoseconds. A negative time becomes 0.
pub fn nanoseconds(seconds: f64) -> u64 {
    (seconds * 1e9).round() as u64
}

/// The thread that stands for a CPU, a core or a thread, after whose name may come a space and a
/// cgroup. The CPU and the cgroup become labels.
pub fn thread_for(owner: &str) -> Thread {
    let (place, cgroup) = owner.split_once(' ').unwrap_or((owner, ""));
    let mut labels = Labels::new();
    if let Some(cpu) = place.strip_prefix("CPU")
        && !cpu.is_empty()
    {
        labels.insert("cpu".into(), cpu.into());
    }
    if !cgroup.is_empty() {
        labels.insert("cgroup".into(), cgroup.into());
    }
    // `--per-thread` names a thread `COMM-TID`.
    let tid = place.rsplit_once('-').and_then(|(_, tid)| tid.parse().ok()).unwrap_or(0);
    Thread { process: None, tid, name: owner.trim().to_owned(), labels }
}
