//! Threads that are ready to run, but have no CPU.

use palpatine_profile::units::{duration, percent, plural, significant};
use palpatine_profile::{RUN_DELAY, RUN_QUEUE, Scheduling, find_event};

use super::finding::{Finding, Gain, Kind, UNBOUNDED};
use super::run::Run;

/// Threads must have waited for this share of the time in which they wanted a CPU.
const MIN_SHARE: f64 = 0.25;
/// They must have waited for this many nanoseconds in all.
const MIN_DELAY: f64 = 1e8;
/// A wait that is shorter than this on average is the time that a wake-up takes on a free CPU.
const MIN_MEAN_WAIT: f64 = 5e4;

pub(super) fn finding(run: &Run) -> Option<Finding> {
    let meta = &run.profile.meta;
    let count = |name| run.summary.counters[find_event(&meta.counters, name)?].value();
    let of_waits = meta.event(RUN_QUEUE).map(|event| run.summary.events[event].weight as f64);
    let delay = of_waits.or_else(|| count(RUN_DELAY))?;
    let running = count("task-clock")?;
    let share = delay / (delay + running);
    let switches = count("context-switches").unwrap_or(0.0);
    if delay < MIN_DELAY.max(MIN_MEAN_WAIT * switches) || share < MIN_SHARE {
        return None;
    }
    let machine = meta.labels.get("cpus").and_then(|cpus| cpus.parse().ok());
    let used = running / run.profile.duration().max(1) as f64;
    let (cause, remedy) = explain(run, machine, used);
    Some(Finding {
        kind: Kind::Starved,
        title: "Threads are ready to run but have no CPU",
        evidence: format!(
            "they ran for {} and waited for a CPU for {}, which is {} of the time that they wanted one{cause}",
            duration(running),
            duration(delay),
            percent(share)
        ),
        place: None,
        remedy: remedy.into(),
        share,
        gain: Gain::AtMost(UNBOUNDED),
    })
}

/// The end of the evidence, and the remedy. The target has `used` so many of the `machine`'s CPUs.
fn explain(run: &Run, machine: Option<u32>, used: f64) -> (String, &'static str) {
    let scheduling = run.profile.accounts.scheduling.as_ref();
    let Some(Scheduling { threads, allowed_cpus, allowed_count, quota_cpus }) = scheduling else {
        let remedy = "run fewer threads or ranks, and check their binding, the cgroup's CPU quota and \
                      what else runs on the machine";
        return (String::new(), remedy);
    };
    let is_pinned = machine.is_some_and(|cpus| *allowed_count < cpus);
    let is_crowded = threads > allowed_count;
    let threads = plural(*threads as usize, "busy thread");
    let cpus = plural(*allowed_count as usize, "CPU");
    if *quota_cpus != 0.0 {
        let cause =
            format!("; their cgroup is throttled at a quota of {} CPUs", significant(*quota_cpus));
        (
            cause,
            "raise the CPU quota (cpu.max, docker --cpus, a pod's limit), or run no more threads than it allows",
        )
    } else if is_crowded && is_pinned {
        let cause = format!(
            "; {threads} are pinned to {cpus} ({allowed_cpus}) of the machine's {}",
            machine.unwrap_or(0)
        );
        (
            cause,
            "widen the binding (taskset, mpirun --bind-to, srun -c, OMP_PLACES), or run fewer threads",
        )
    } else if is_crowded && let Some(language) = run.managed_language() {
        let runtime = language.runtime();
        let cause = format!(
            "; {threads} share {cpus}, counting those in which {runtime} compiles and collects garbage"
        );
        (cause, "give it more CPUs, or run fewer threads; `--by thread-role` tells whose they are")
    } else if is_crowded {
        let cause = format!("; {threads} are oversubscribed on {cpus}");
        (cause, "run no more threads and ranks than there are CPUs (OMP_NUM_THREADS, mpirun -n)")
    } else if is_pinned {
        let cause =
            format!("; they are pinned to {cpus} ({allowed_cpus}) that other work competes for");
        (cause, "pin them to CPUs that are free, or move the other work away")
    } else {
        let cause = format!(
            "; they got {} of the {cpus}, and other work competes for those",
            significant(used)
        );
        (
            cause,
            "run it on a machine that is free, or give it a higher priority than the other work",
        )
    }
}
