//! What every check can look at.

use palpatine_profile::{EventId, Profile};

use crate::instructions::Annotated;
use crate::summary::Summary;

/// A profile, with the analyses of it that several checks need.
pub(super) struct Run<'a> {
    pub profile: &'a Profile,
    pub summary: &'a Summary,
    /// The hottest functions whose code the profile holds.
    pub hot: &'a [Annotated],
}

impl Run<'_> {
    /// A weight of the first sampled event as a share of all of that event.
    pub fn share(&self, weight: f64) -> f64 {
        weight / self.summary.events[EventId::FIRST].weight as f64
    }
}
