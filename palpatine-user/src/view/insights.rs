//! The analyses that `report`, `phases` and the page have in common.

use std::collections::BTreeMap;

use palpatine_analysis::balance::{Efficiencies, ParallelRun};
use palpatine_analysis::phases::{PhaseId, Phases};
use palpatine_analysis::steps::{Iterations, iterations};
use palpatine_analysis::written::WrittenNames;
use palpatine_profile::{Interval, Profile};

/// A profile in its author's terms.
#[derive(Default)]
pub struct Insights {
    pub names: WrittenNames,
    /// The main loop first.
    pub iterations: Vec<Iterations>,
    /// Of the whole selection.
    pub efficiencies: Efficiencies,
    pub phase_efficiencies: BTreeMap<PhaseId, Efficiencies>,
    /// As [`ParallelRun::unseen_share`] gives it.
    pub unseen_share: f64,
}

impl Insights {
    /// `phases` must be of `profile`.
    pub fn new(profile: &Profile, phases: Option<&Phases>) -> Self {
        let mut insights = Self {
            names: WrittenNames::new(&profile.code),
            iterations: iterations(profile),
            ..Self::default()
        };
        // The services of a machine are no one parallel run.
        if let Some(phases) = phases.filter(|phases| phases.busiest_groups().len() == 1)
            && let Some(run) = ParallelRun::new(profile)
        {
            let spans = |is_wanted: &dyn Fn(PhaseId) -> bool| -> Vec<Interval> {
                let segments = phases.segmentation.segments.iter();
                segments
                    .filter(|segment| is_wanted(segment.phase))
                    .map(|segment| segment.span)
                    .collect()
            };
            insights.efficiencies = run.efficiencies(&spans(&|_| true));
            for phase in &phases.phases {
                let spans = spans(&|id| id == phase.id);
                if run.covers(&spans) {
                    insights.phase_efficiencies.insert(phase.id, run.efficiencies(&spans));
                }
            }
            if profile.left_out == 0 {
                insights.unseen_share = run.unseen_share();
            }
        }
        insights
    }
}
