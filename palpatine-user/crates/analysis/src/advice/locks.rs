//! Threads that wait for a lock.

use palpatine_profile::units::{duration, percent, plural};

use super::finding::{Finding, Gain, Kind, UNBOUNDED};
use super::run::Run;
use crate::place::Place;
use crate::resources::{Contention, GIL, Holder, contentions};

/// How many locks can have a finding.
const MOST_LOCKS: usize = 3;
/// A lock must have been waited for this many nanoseconds.
const LEAST_TIME: u64 = 10_000_000;

pub(super) fn findings(run: &Run) -> Vec<Finding> {
    let all = contentions(run.profile);
    // Idle workers and joins aren't part of this, so they can't make a lock look small.
    let busy_time = run.cpu_time() + all.iter().map(|lock| lock.time as f64).sum::<f64>();
    let notable = all.iter().take(MOST_LOCKS).filter(|lock| lock.time >= LEAST_TIME);
    notable.map(|lock| finding(run, lock, lock.time as f64 / busy_time)).collect()
}

fn finding(run: &Run, contention: &Contention, share: f64) -> Finding {
    let Contention { lock, time, threads, waiter, holder } = contention;
    let is_gil = lock == GIL;
    let name = if is_gil { lock.clone() } else { format!("`{lock}`") };
    let mut evidence =
        format!("{} waited {} for {name}", plural(*threads, "thread"), duration(*time as f64));
    if let Some(waiter) = waiter {
        evidence += &format!(", most in `{}`", run.names.of(&waiter.function));
    }
    evidence +=
        &format!(", which is {} of the time that threads ran or waited for locks", percent(share));
    if let Some(Holder { function, time: ended, waits }) = holder {
        let part = percent(*ended as f64 / *time as f64);
        evidence += &format!("; `{}` held it for {part} of that", run.names.of(function));
        // A wait for the GIL is cut into several by timeouts.
        if !is_gil {
            evidence += &format!(
                ", and kept a thread waiting {} at a time",
                duration(*ended as f64 / *waits as f64)
            );
        }
    }
    let remedy = if is_gil {
        "use processes in place of threads, move the work into code that lets go of the GIL (NumPy, \
         Numba's `nogil`), or use a free-threaded Python"
    } else {
        "move work out of the locked section, split the lock, or give each thread its own data"
    };
    Finding {
        kind: Kind::LockContention,
        title: if is_gil { "Threads wait for Python's GIL" } else { "Threads wait for a lock" },
        evidence,
        place: holder
            .as_ref()
            .map(|holder| Place::in_function(holder.function.clone()))
            .or(waiter.clone()),
        remedy: remedy.into(),
        share,
        gain: Gain::AtMost(UNBOUNDED),
    }
}
