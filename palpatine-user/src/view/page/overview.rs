//! The top of the page of a store or a fleet: who costs what, and when. It is about the first event.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use palpatine_analysis::phases::service_of_threads;
use palpatine_analysis::table::first_event_samples;
use palpatine_profile::{Profile, Sample};
use serde::Serialize;

use crate::view::bins::Bins;
use crate::view::quantities::seconds;

const MOST_BINS: u64 = 240;
/// How many of the costliest services have a band of their own, which is as many as have a colour.
const MOST_SERVICES: usize = 7;

/// Cost over clock time, by service. Costs are in the event's unit a nanosecond, so CPU time is in CPUs.
#[derive(Serialize)]
pub struct Overview<'a> {
    event: &'a str,
    unit: &'a str,
    /// The edges of the bins, in seconds since 1970.
    edges: Vec<f64>,
    /// The costliest first. All others share the last, which has no name.
    services: Vec<Band>,
}

#[derive(Serialize)]
struct Band {
    name: Option<String>,
    /// The mean over all recorded time.
    mean: f64,
    /// One for each bin, and null where nothing recorded.
    costs: Vec<Option<f32>>,
}

fn weight_of(samples: &[&Sample]) -> u128 {
    samples.iter().map(|sample| u128::from(sample.weight)).sum()
}

/// Each service's samples of the first event, the costliest service first.
pub(super) fn by_service(profile: &Profile) -> Vec<(String, Vec<&Sample>)> {
    let services = service_of_threads(profile);
    let mut samples: BTreeMap<&str, Vec<&Sample>> = BTreeMap::new();
    for sample in first_event_samples(profile) {
        samples.entry(&services[sample.thread]).or_default().push(sample);
    }
    let mut ranked: Vec<_> =
        samples.into_iter().map(|(name, samples)| (name.to_owned(), samples)).collect();
    ranked.sort_by_cached_key(|(_, samples)| Reverse(weight_of(samples)));
    ranked
}

impl<'a> Overview<'a> {
    /// `None` if the profile has no samples or no times.
    pub fn new(profile: &'a Profile) -> Option<Self> {
        let Profile { meta, span, data, .. } = profile;
        let event = meta.events.first()?;
        let bins = Bins::new(
            *span,
            span.length().checked_div(meta.interval_ns)?.clamp(1, MOST_BINS) as usize,
        );
        let gaps = profile.gaps();
        let band = |name: Option<String>, samples: &[&Sample]| {
            let mut weights = vec![0.0; bins.count()];
            for sample in samples {
                let interval = data.intervals.get(sample.interval).intersect(*span);
                let parts = gaps.recorded_parts(interval);
                let rate = sample.weight as f64 / gaps.recorded_time(interval) as f64;
                for part in parts {
                    for (bin, share) in bins.spread(part, *span) {
                        weights[bin] += rate * share * part.length() as f64;
                    }
                }
            }
            let cost = |(bin, weight): (_, f64)| {
                let time = gaps.recorded_time(bin);
                (time != 0).then(|| (weight / time as f64) as f32)
            };
            let mean = weight_of(samples) as f64 / profile.duration().max(1) as f64;
            Band { name, mean, costs: bins.iter().zip(weights).map(cost).collect() }
        };

        let mut ranked = by_service(profile).into_iter();
        let mut services: Vec<Band> = ranked
            .by_ref()
            .take(MOST_SERVICES)
            .map(|(name, samples)| band(Some(name), &samples))
            .collect();
        let others: Vec<&Sample> = ranked.flat_map(|(_, samples)| samples).collect();
        if !others.is_empty() {
            services.push(band(None, &others));
        }
        let edges = bins.iter().map(|bin| bin.start).chain([span.end]);
        let edges = edges.map(|time| seconds(meta.start_unix_ns + time)).collect();
        Some(Self { event: &event.name, unit: &event.unit, edges, services })
    }
}
