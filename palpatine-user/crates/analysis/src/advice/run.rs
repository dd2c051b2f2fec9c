//! What every check can look at.

use palpatine_profile::{EventId, Language, Profile, find_event};

use crate::instructions::Annotated;
use crate::sampled::sampled_frames;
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
    /// The run's language, if its runtime sizes a heap and starts threads by rules of its own.
    pub(super) fn managed_language(&self) -> Option<Language> {
        let code = &self.profile.code;
        let frames = sampled_frames(self.profile).into_iter();
        let mut languages =
            frames.filter_map(|frame| code.binaries[code.frames[frame].binary?].runtime_of());
        languages.find(|language| matches!(language, Language::Java | Language::JavaScript))
    }

    /// Nanoseconds as a share of the run: of its CPU time, or of its length if that is more.
    pub(super) fn share_of_time(&self, time: u64) -> f64 {
        (time as f64 / self.cpu_time().max(self.profile.duration() as f64).max(1.0)).min(1.0)
    }

    /// In nanoseconds, and 0 if it wasn't counted.
    pub(super) fn cpu_time(&self) -> f64 {
        let counter = find_event(&self.profile.meta.counters, "task-clock");
        counter.and_then(|counter| self.summary.counters[counter].value()).unwrap_or(0.0)
    }

    /// A weight of the first sampled event as a share of all of that event.
    pub(super) fn share(&self, weight: f64) -> f64 {
        weight / self.summary.events[EventId::FIRST].weight as f64
    }
}
