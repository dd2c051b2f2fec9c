//! What a reader has picked on a page: a phase, a thread and a time.

use anyhow::{Context, Result};
use palpatine_analysis::phases::Phases;
use palpatine_profile::{Interval, Profile, Window};

use super::data::Source;
use super::lanes::threads_of;

/// What is `None` isn't narrowed.
#[derive(Default, PartialEq)]
pub struct Choice {
    /// A phase's number.
    pub phase: Option<u32>,
    /// One of the [`lane_keys`](super::lanes::Lanes::lane_keys).
    pub lane: Option<String>,
    pub time: Option<Interval>,
}

impl Source<'_> {
    /// Calls `work` with the chosen part of this source.
    pub fn with_part<T>(&self, choice: &Choice, work: impl FnOnce(Source) -> T) -> Result<T> {
        if *choice == Choice::default() {
            return Ok(work(*self));
        }
        let mut profile = self.profile.clone();
        let mut segmentation = self.phases.map(|phases| phases.segmentation.clone());
        if let Some(time) = choice.time {
            profile.keep_window(Window { from: Some(time.start), to: Some(time.end) })?;
        }
        if let Some(segmentation) = &mut segmentation {
            segmentation.clip(profile.span);
        }
        if let Some(phase) = choice.phase {
            segmentation
                .as_mut()
                .context("this source has no phases")?
                .keep(&mut profile, &[phase])?;
        }
        if let Some(lane) = &choice.lane {
            keep_lane(&mut profile, lane);
        }
        let phases = segmentation.map(|segmentation| Phases::new(&profile, segmentation));
        Ok(work(Source { profile: &profile, phases: phases.as_ref(), ..*self }))
    }
}

fn keep_lane(profile: &mut Profile, key: &str) {
    let is_kept = threads_of(profile, key);
    profile.data.keep(|_, owner| f64::from(owner.thread.is_some_and(|thread| is_kept[thread])));
    // These belong to whole processes.
    profile.residences.clear();
    profile.steps.clear();
}
