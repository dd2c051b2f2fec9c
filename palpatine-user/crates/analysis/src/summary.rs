//! The totals of a profile.

use palpatine_profile::{Profile, Total};

use super::metrics::Metrics;
use super::table::Cost;

pub struct Summary {
    /// For each sampled event.
    pub events: Vec<Cost>,
    pub samples: u64,
    /// Samples whose stack reaches its root.
    complete: u64,
    knows_endings: bool,
    /// The others by cause, most first.
    pub truncated: Vec<(String, u64)>,
    pub counters: Vec<Total>,
    /// Of the counters.
    pub metrics: Metrics,
}

impl Summary {
    pub fn new(profile: &Profile) -> Self {
        let Profile { meta, data, code, .. } = profile;
        let mut events = vec![Cost::default(); meta.events.len()];
        let mut by_ending = vec![0u64; meta.endings.len().max(1)];
        let endings = code.endings();
        for sample in &data.samples {
            events[sample.event as usize] += Cost::of(sample);
            let count = &mut by_ending[endings[sample.stack as usize] as usize];
            *count = count.saturating_add(sample.count);
        }
        let causes = meta.endings.iter().cloned().zip(by_ending.iter().copied());
        let mut truncated: Vec<_> = causes.skip(1).filter(|(_, count)| *count != 0).collect();
        truncated.sort_by_key(|(_, count)| std::cmp::Reverse(*count));
        Self {
            samples: by_ending.iter().fold(0, |sum, count| sum.saturating_add(*count)),
            events,
            complete: by_ending[0],
            knows_endings: !meta.unwind.is_empty(),
            truncated,
            counters: data.totals(0..data.row_count()),
            metrics: Metrics::new(meta, &meta.counters),
        }
    }

    /// The share of samples whose stack reaches its root.
    pub fn complete_stacks(&self) -> Option<f64> {
        (self.samples != 0 && self.knows_endings)
            .then(|| self.complete as f64 / self.samples as f64)
    }
}

/// The standard deviation needs two values or more.
pub fn mean_and_deviation(values: &[f64]) -> Option<(f64, Option<f64>)> {
    let count = Some(values.len() as f64).filter(|count| *count != 0.0)?;
    let mean = values.iter().sum::<f64>() / count;
    Some((
        mean,
        (count > 1.0).then(|| {
            (values.iter().map(|value| (value - mean).powi(2)).sum::<f64>() / (count - 1.0)).sqrt()
        }),
    ))
}
