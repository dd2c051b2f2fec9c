//! Finds the short stretches in which a service does something else, such as an hourly job.
//!
//! They are no changes, and would hide the small ones that are. The median of the bins around a bin
//! follows a step but not a spike, so a bin far from it is in a spike.

use palpatine_profile::statistics::median;

use super::history::{History, Subject};
use crate::noise::robust_deviation;

/// A spike lasts for less than this part of the time, which is half an hour of a day.
const LONGEST_PART: usize = 48;
const SHORTEST_REACH: usize = 2;
/// A spike differs from the median by this many times the noise of a bin.
const HEIGHT: f64 = 6.0;

/// For each bin, whether it is in a spike of any series.
pub fn find(history: &History) -> Vec<bool> {
    let count = history.bins.count();
    let reach = (count / LONGEST_PART).max(SHORTEST_REACH);
    let mut is_spike = vec![false; count];
    for (subject, weights) in &history.series {
        let bins: Vec<usize> =
            (0..count).filter(|bin| history.base(*subject, *bin) > 0.0).collect();
        let values: Vec<f64> =
            bins.iter().map(|bin| weights[*bin] / history.base(*subject, *bin)).collect();
        let around = |index: usize| {
            let mut near =
                values[index.saturating_sub(reach)..values.len().min(index + reach + 1)].to_vec();
            median(&mut near).unwrap_or(0.0)
        };
        // A first look takes one median for several bins.
        let stride = reach.div_ceil(2);
        let rough: Vec<f64> = (0..values.len()).step_by(stride).map(around).collect();
        let mut distances: Vec<f64> = values
            .iter()
            .enumerate()
            .map(|(index, value)| (value - rough[index / stride]).abs())
            .collect();
        let usual = robust_deviation(&mut distances);

        let is_far = |index: usize, level: f64| {
            let middle = values[index].midpoint(level);
            let sampling = match subject {
                Subject::Whole => middle * history.period / history.base(*subject, bins[index]),
                Subject::Share(_) => middle * (1.0 - middle) / history.counts[bins[index]],
            };
            (values[index] - level).abs() > HEIGHT * sampling.sqrt().max(usual).max(1e-9)
        };
        let is_in_spike =
            |index: &usize| is_far(*index, rough[index / stride]) && is_far(*index, around(*index));
        let spikes: Vec<usize> = (0..values.len()).filter(is_in_spike).collect();
        // In a series that has had no spike, what has just begun may be a change.
        if spikes.first().is_some_and(|first| first + reach < values.len()) {
            for index in spikes {
                is_spike[bins[index]] = true;
            }
        }
    }
    is_spike
}
