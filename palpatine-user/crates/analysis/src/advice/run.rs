//! What every check can look at.

use palpatine_profile::{EventId, Profile};

use crate::instructions::Annotated;
use crate::steps::Iterations;
use crate::summary::Summary;
use crate::written::WrittenNames;

/// A profile, with the analyses of it that several checks need.
pub struct Run<'a> {
    /// The selection to advise on.
    pub profile: &'a Profile,
    /// Its totals.
    pub summary: &'a Summary,
    /// The hottest functions whose code the profile holds.
    pub hot: &'a [Annotated],
    /// Its time steps, if it has any.
    pub main_loop: Option<&'a Iterations>,
    /// For the functions that evidence names.
    pub names: &'a WrittenNames,
}

impl Run<'_> {
    /// A weight of the first sampled event as a share of all of that event.
    pub(super) fn share(&self, weight: f64) -> f64 {
        weight / self.summary.events[EventId::FIRST].weight as f64
    }
}
