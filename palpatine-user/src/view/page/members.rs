//! A store's or a fleet's rankings by label, and the members that are unlike their peers. Both are
//! about the first event.

use std::collections::BTreeMap;

use palpatine_analysis::peers::{Outlier, outliers_among};
use palpatine_analysis::table::first_event_samples;
use palpatine_profile::{Owner, Profile, Sample};
use serde::Serialize;

use super::overview::by_service;

const MOST_RANKED: usize = 50;
const MOST_OUTLIERS: usize = 20;
/// The labels that tell a service's peers apart. The first that shows an odd one counts.
const PEER_LABELS: [&str; 4] = ["host", "pod", "rank", "container_id"];

/// Who has the cost, by each label.
#[derive(Serialize)]
pub struct Members {
    /// The cost of all, as in an [`Overview`](super::Overview).
    whole: f64,
    rankings: BTreeMap<String, Ranking>,
    /// The members that are unlike the others of their service, for the costliest services first.
    outliers: Vec<OutlierJson>,
}

#[derive(Serialize)]
struct Ranking {
    /// The costliest values with their costs.
    rows: Vec<(String, f64)>,
    /// How many other values there are.
    more: usize,
}

#[derive(Serialize)]
struct OutlierJson {
    service: String,
    label: &'static str,
    name: String,
    /// The function whose share differs, or null if the whole cost does.
    function: Option<String>,
    /// That share or that cost.
    value: f64,
    median: f64,
}

impl Members {
    pub fn new(profile: &Profile) -> Self {
        let time = profile.duration().max(1) as f64;
        let mut by_owner: BTreeMap<Owner, f64> = BTreeMap::new();
        for sample in first_event_samples(profile) {
            *by_owner.entry(sample.owner()).or_default() += sample.weight as f64 / time;
        }
        let mut by_label: BTreeMap<String, BTreeMap<String, f64>> = BTreeMap::new();
        for (owner, cost) in &by_owner {
            let mut labels = profile.meta.labels.clone();
            labels.extend(profile.own_labels(*owner));
            for (name, value) in labels {
                *by_label.entry(name).or_default().entry(value).or_default() += cost;
            }
        }
        let rank = |(label, costs): (String, BTreeMap<String, f64>)| {
            let mut rows: Vec<(String, f64)> = costs.into_iter().collect();
            rows.sort_by(|(_, a), (_, b)| b.total_cmp(a));
            let more = rows.len().saturating_sub(MOST_RANKED);
            rows.truncate(MOST_RANKED);
            (label, Ranking { rows, more })
        };
        let outliers = by_service(profile)
            .into_iter()
            .flat_map(|(service, samples)| odd_members(profile, service, &samples));
        Self {
            whole: by_owner.values().sum(),
            rankings: by_label.into_iter().map(rank).collect(),
            outliers: outliers.take(MOST_OUTLIERS).collect(),
        }
    }
}

fn odd_members(profile: &Profile, service: String, samples: &[&Sample]) -> Vec<OutlierJson> {
    let found = PEER_LABELS
        .into_iter()
        .map(|label| (label, outliers_among(profile, samples.iter().copied(), label)));
    let Some((label, outliers)) = found.into_iter().find(|(_, outliers)| !outliers.is_empty())
    else {
        return Vec::new();
    };
    let json = |Outlier { name, function, value, median, .. }: Outlier| {
        let time = if function.is_some() { 1.0 } else { profile.duration().max(1) as f64 };
        OutlierJson {
            service: service.clone(),
            label,
            name,
            function,
            value: value / time,
            median: median / time,
        }
    };
    outliers.into_iter().map(json).collect()
}
