//! The timeline's bands, which show the phases of one group each.

use palpatine_analysis::phases::{PhaseId, Phases, Segment};
use palpatine_profile::Interval;
use serde::{Serialize, Serializer};

use crate::view::quantities::seconds;

/// How many of the busiest groups get a band.
const MOST_BANDS: usize = 6;
/// A stay is too short to see if this many would fit in the timeline. It bounds a band's size too.
const RESOLUTION: u64 = 2400;

/// One group's phases over time.
#[derive(Serialize)]
pub struct Band<'a> {
    /// The group's name.
    name: &'a str,
    /// In the order of time.
    stays: Vec<Stay>,
}

/// A segment, or several that are too short to see. In JSON it is `[start_s, end_s, phase]`.
struct Stay {
    span: Interval,
    phase: PhaseId,
}

impl Serialize for Stay {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        (seconds(self.span.start), seconds(self.span.end), self.phase).serialize(serializer)
    }
}

/// The bands of the busiest groups, cut to `span`.
pub fn bands(phases: &Phases, span: Interval) -> Vec<Band<'_>> {
    let segmentation = &phases.segmentation;
    let band = |group| Band {
        name: &segmentation.groups[group].name,
        stays: visible_stays(segmentation.segments_of(group), span),
    };
    phases.busiest_groups().into_iter().take(MOST_BANDS).map(band).collect()
}

/// A stay that is too short takes in the next segment, and keeps the phase of the longer of the two.
fn visible_stays(segments: &[Segment], span: Interval) -> Vec<Stay> {
    let shortest = span.length() / RESOLUTION;
    let mut stays: Vec<Stay> = Vec::new();
    for segment in segments {
        let part = segment.span.intersect(span);
        if part.length() == 0 {
            continue;
        }
        match stays.last_mut() {
            Some(last) if last.span.length() < shortest => {
                if part.length() > last.span.length() {
                    last.phase = segment.phase;
                }
                last.span.end = part.end;
            }
            _ => stays.push(Stay { span: part, phase: segment.phase }),
        }
    }
    stays
}
