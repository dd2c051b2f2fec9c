//! The output of `phases`.

mod data;
mod text;

use palpatine_analysis::phases::{Phase, Phases};
use palpatine_profile::Profile;

pub struct View<'a> {
    pub profile: &'a Profile,
    pub phases: &'a Phases,
    /// Another source's phases, to match these with.
    pub other: Option<&'a Phases>,
}

impl View<'_> {
    fn group(&self, group: u32) -> &str {
        &self.phases.segmentation.groups[group as usize].name
    }

    /// The phase with this index, which must have time in the selection.
    fn phase(&self, index: u32) -> &Phase {
        let list = &self.phases.phases;
        &list[list.partition_point(|phase| phase.id <= index)]
    }
}
