//! The output of `palpatine phases`. Reports and the page show parts of it too.

mod json;
mod text;
mod timeline;

use std::io::{self, Write};

use palpatine_analysis::phases::{GroupId, Phase, Phases, Segment};
use palpatine_profile::Profile;

pub use self::json::PhaseJson;
use super::insights::Insights;
use super::quantities::seconds;

/// A source's phases, ready to be written in any format.
pub struct View<'a> {
    /// The selection that the phases describe.
    pub profile: &'a Profile,
    /// The phases that have time in that selection.
    pub phases: &'a Phases,
    /// The names, the time steps and the efficiencies of the same selection.
    pub insights: &'a Insights,
    /// Another source's phases, to match these with.
    pub other: Option<&'a Phases>,
}

impl<'a> View<'a> {
    /// Writes one row for each segment.
    pub fn csv(&self, out: &mut dyn Write) -> io::Result<()> {
        let header = ["start_s", "end_s", "phase", "name", "group"].map(String::from);
        let rows = self.phases.segmentation.segments.iter().map(|segment| {
            vec![
                seconds(segment.span.start).into(),
                seconds(segment.span.end).into(),
                segment.phase.number().into(),
                self.phase_of(segment).name.as_str().into(),
                self.group_name(segment.group).into(),
            ]
        });
        super::csv(out, header, rows)
    }

    /// A phase's name as text shows it.
    fn written(&self, phase: &Phase) -> String {
        self.insights.names.of_phase(&phase.name)
    }

    fn group_name(&self, group: GroupId) -> &'a str {
        &self.phases.segmentation.groups[group].name
    }

    fn phase_of(&self, segment: &Segment) -> &'a Phase {
        self.phases.get(segment.phase).expect("every phase that has a segment is described")
    }
}
