//! What the measurement of loops needs of the kernel: the registers at samples, and the mappings of data.

mod mappings;
mod snapshots;

use anyhow::Result;

use super::plan::Plan;
use crate::events::perf::Rate;
use crate::pipeline::Observations;
use crate::settings::Settings;

pub fn plan_with_bpf(plan: &mut Plan) -> Result<()> {
    if observations(plan.settings).is_some() {
        snapshots::plan(plan);
        plan.add(|opening| Ok(mappings::DataMappingSource::of_machine(opening)));
    }
    Ok(())
}

/// perf's own samples have the registers, so the collector makes the snapshots.
pub fn plan_without_bpf(plan: &mut Plan) -> Result<()> {
    if observations(plan.settings).is_some() {
        plan.add(|opening| {
            opening.collector.observations = observations(opening.settings);
            Ok(mappings::DataMappingSource::of_target(opening))
        });
    }
    Ok(())
}

/// `None` unless loops are to be measured, and the first event's samples are spread evenly in time.
fn observations(settings: &Settings) -> Option<Observations> {
    let event = settings.events.first().filter(|_| settings.measures_loops)?;
    let period = match Rate::of(event, settings.frequency) {
        Rate::Frequency(frequency) => Some(palpatine_profile::units::SECOND / frequency),
        Rate::Period(_) => None,
    };
    event.describe().stands_for_time().then(|| Observations::new(event.is_clock(), period))
}
