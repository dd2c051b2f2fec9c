//! A source's intervals as CSV.

use std::io::{self, Write};

use palpatine_analysis::metrics::{Metrics, value_of};
use palpatine_analysis::phases::Phases;
use palpatine_analysis::phases::Timeline;
use palpatine_profile::{NONE, Profile};
use serde_json::Value;

use super::quantities::{number, seconds};

/// One row for each interval or gap, with all threads together. `time` is its end.
pub fn csv(out: &mut dyn Write, profile: &Profile, phases: Option<&Phases>) -> io::Result<()> {
    let Profile { meta, data, span, .. } = profile;
    let (metrics, timelines) = (
        Metrics::new(meta, &meta.counters),
        Timeline::split(data, &vec![0; profile.threads.len()], *span),
    );
    let counters = || meta.counters.iter().enumerate().filter(|(_, event)| event.is_plain());
    // Several groups have several phases at once.
    let phases = phases.filter(|phases| phases.segmentation.groups.len() == 1);
    let mut locate = phases.map(|phases| phases.segmentation.locator());
    let header =
        (["time".to_owned()].into_iter().chain(counters().map(|(_, event)| event.name.clone())))
            .chain(meta.events.iter().map(|event| format!("sampled {}", event.name)))
            .chain(metrics.known().map(|metric| metric.name.clone()))
            .chain(phases.map(|_| "phase".into()));
    let timeline = &timelines[0];
    let row = |step: usize| {
        let (span, mut weights) = (timeline.span(step), vec![0u64; meta.events.len()]);
        timeline.samples(step).for_each(|sample| {
            weights[sample.event as usize] =
                weights[sample.event as usize].saturating_add(sample.weight)
        });
        let values = metrics.values(|counter| timeline.count(step, counter), span.length());
        let phase = locate.as_mut().zip(phases).map(|(locate, phases)| {
            let id = locate(span, NONE).wrapping_add(1);
            phases
                .phases
                .iter()
                .find(|phase| phase.id == id)
                .map(|phase| format!("{id} {}", phase.name))
                .into()
        });
        ([seconds(span.end).into()]
            .into_iter()
            .chain(counters().map(|(counter, _)| timeline.count(step, counter).map(number).into())))
        .chain(weights.into_iter().map(Value::from))
        .chain(metrics.known().map(|metric| value_of(&values, &metric.name).into()))
        .chain(phase)
        .collect()
    };
    super::csv(out, header, (0..timeline.len()).map(row))
}
