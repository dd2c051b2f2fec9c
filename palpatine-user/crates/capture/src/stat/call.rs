//! Counts a function of this process.

use anyhow::{Context, Result};
use palpatine_profile::{Data, Interval};

use super::plan::Plan;
use super::reader::Reader;
use crate::events::hybrid::CORE_PMUS;
use crate::events::perf;
use crate::events::spec::EventSpec;
use crate::events::trees::Trees;
use crate::host::cpus;

/// The CPU that [`count_call`] runs on: the last that this process may use, since the first takes
/// the most interrupts. Of a hybrid CPU it is one of the first kind, which is Intel's large one.
pub(crate) fn trial_cpu() -> usize {
    let allowed = cpus::affinity(0);
    let is_large =
        |cpu: &&usize| CORE_PMUS.all().first().is_none_or(|kind| kind.cpus.contains(cpu));
    allowed.iter().rfind(is_large).or(allowed.last()).copied().unwrap_or(0)
}

/// Calls `prepare` and then `work` once for each of the plan's passes, on one CPU, and counts what
/// `work` does in user mode. The result has a row for each pass.
pub fn count_call(
    plan: &Plan,
    prepare: &(dyn Fn() + Sync),
    work: &(dyn Fn() + Sync),
) -> Result<Data> {
    let count = || {
        cpus::bind_to(&[trial_cpu()])?;
        let mut data = Data::new(plan.counters.len());
        let mut start = 0;
        for pass in &plan.passes {
            let in_user_mode =
                |event: &EventSpec| EventSpec { exclude_kernel: true, ..event.clone() };
            let events: Vec<EventSpec> = pass.iter().map(in_user_mode).collect();
            let mut reader = Reader::open(&Trees::OwnThread, plan, &events)?;
            prepare();
            reader.read(Interval::default())?;
            let begun = perf::now();
            work();
            let end = start + perf::now() - begun;
            data.append(&reader.read(Interval { start, end })?);
            start = end;
        }
        Ok(data)
    };
    cpus::on_own_thread(count).context("can't start a thread")?
}
