//! Which phase each group was in at each moment.

use std::ops::Range;

use anyhow::{Result, ensure};
use palpatine_profile::{Data, Gaps, IdVec, Interval, Profile, Residence, Sample, ThreadId};

use super::features::Features;
use super::groups::{Grouping, Groups};
use super::ids::{GroupId, PhaseId};
use super::prototype::{Prototype, prototypes};
use super::reader::Reader;
use super::settings::Settings;
use super::signals::Signals;
use super::timeline::{Stay, Timeline};
use super::{bottom_up, bursts, cluster, published};

/// One stay in a phase.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Segment {
    /// When it began and ended.
    pub span: Interval,
    /// The phase that it is a stay in.
    pub phase: PhaseId,
    /// The group that the phase belongs to.
    pub group: GroupId,
}

/// Threads that go through their phases together.
#[derive(Clone)]
pub struct Group {
    /// The name of its service, or that of the target if the source is one group.
    pub name: String,
    /// What each level of its phases' pieces measures.
    pub(super) signals: Vec<String>,
}

/// The segments of a source. They are found before the source is narrowed to a time or to some
/// phases, so that a phase has the same id in every selection.
#[derive(Clone)]
pub struct Segmentation {
    /// The services of a machine or a cgroup, or else one group for the whole target.
    pub groups: IdVec<GroupId, Group>,
    /// Sorted by group, and then by time.
    pub segments: Vec<Segment>,
    pub(super) prototypes: IdVec<PhaseId, Prototype>,
    group_of: IdVec<ThreadId, GroupId>,
}

impl Segmentation {
    /// Finds the segments of each group. It fails if the source has no times, or lacks a signal.
    pub fn new(profile: &Profile, settings: &Settings) -> Result<Self> {
        let meta = &profile.meta;
        ensure!(
            meta.interval_ns != 0,
            "this source has no times, so it has no phases; use `palpatine record` or `perf stat -I`"
        );
        let signals = Signals::new(meta, settings)?;
        let Grouping { names, group_of } = Grouping::new(profile);
        let gaps = profile.gaps();
        let timelines = Timeline::by_group(&profile.data, &group_of, profile.span, &gaps);
        let mut features = signals.uses_code.then(|| Features::of(profile));

        let mut segmentation = Self {
            groups: IdVec::default(),
            segments: Vec::new(),
            prototypes: IdVec::default(),
            group_of,
        };
        for (name, timeline) in names.into_iter().zip(timelines) {
            let mut reader = Reader::new(&timeline, meta, &signals, features.as_mut());
            let stays = match settings.rule {
                _ if timeline.is_empty() => Vec::new(),
                Some(rule) => {
                    let limits = settings.limits;
                    published::label(&timeline, meta.interval_ns, &signals.list, rule, limits)
                }
                None => automatic_stays(&mut reader),
            };
            segmentation.add_group(name, &mut reader, &stays, &gaps);
        }
        Ok(segmentation)
    }

    /// Appends a group, whose phases get the ids that follow those of the groups before.
    fn add_group(&mut self, name: String, reader: &mut Reader, stays: &[Stay], gaps: &Gaps) {
        let group = self.groups.push(Group { name, signals: reader.signal_names() });
        let first_phase = self.prototypes.len();
        for prototype in prototypes(reader, stays, group) {
            self.prototypes
                .push(Prototype { typical: gaps.reopen(prototype.typical), ..prototype });
        }
        for stay in stays {
            let phase = PhaseId::new(first_phase + stay.phase);
            let parts = gaps.recorded_parts(gaps.reopen(reader.timeline.span_of(&stay.steps)));
            self.segments.extend(parts.into_iter().map(|span| Segment { span, phase, group }));
        }
    }

    /// How many phases the whole source has, which is the length of a table by [`PhaseId`].
    pub fn phase_count(&self) -> usize {
        self.prototypes.len()
    }

    /// Where a group's segments are in [`segments`](Self::segments).
    pub fn segment_range(&self, group: GroupId) -> Range<usize> {
        let start = self.segments.partition_point(|segment| segment.group < group);
        let end = self.segments.partition_point(|segment| segment.group <= group);
        start..end
    }

    /// A group's segments, in the order of time.
    pub fn segments_of(&self, group: GroupId) -> &[Segment] {
        &self.segments[self.segment_range(group)]
    }

    /// A cursor that finds the phases of samples and rows.
    pub fn locator(&self) -> Locator<'_> {
        Locator { segmentation: self, cursor: 0 }
    }

    /// Leaves out the time outside `span`.
    pub fn clip(&mut self, span: Interval) {
        for segment in &mut self.segments {
            segment.span = segment.span.intersect(span);
        }
        self.segments.retain(|segment| segment.span.length() != 0);
    }

    /// Narrows the segments and `profile` to the phases with these [numbers](PhaseId::number).
    pub fn keep(&mut self, profile: &mut Profile, numbers: &[u32]) -> Result<()> {
        let count = self.phase_count();
        for number in numbers {
            ensure!(
                (1..=count).contains(&(*number as usize)),
                "there is no phase {number}; this source has {count}, which `palpatine phases` lists"
            );
        }
        let is_wanted = |phase: PhaseId| numbers.contains(&phase.number());
        let mut locator = self.locator();
        profile.data.keep(|interval, owner| {
            f64::from(locator.phase_at(interval, owner.thread).is_some_and(is_wanted))
        });
        self.segments.retain(|segment| is_wanted(segment.phase));
        let mut kept = Vec::new();
        for (group, residences) in self.residences_by_group(profile).enumerate() {
            let segments = self.segments_of(group);
            for residence in residences {
                let first =
                    segments.partition_point(|segment| segment.span.end <= residence.start_ns);
                let parts =
                    segments[first..].iter().map_while(|segment| residence.within(segment.span));
                kept.extend(parts);
            }
        }
        profile.residences = kept;
        let recorded = profile.gaps().recorded_time(profile.span);
        profile.left_out = recorded.saturating_sub(self.covered_time());
        Ok(())
    }

    /// The resident memory of each group's processes.
    pub(super) fn residences_by_group(&self, profile: &Profile) -> IdVec<GroupId, Vec<Residence>> {
        let mut groups = profile.processes.map(|_| GroupId::FIRST);
        for (id, thread) in profile.threads.enumerate() {
            if let Some(process) = thread.process {
                groups[process] = self.group_of.of(Some(id));
            }
        }
        let mut residences = self.groups.map(|_| Vec::new());
        for residence in &profile.residences {
            if let Some(own) = residences.get_mut(groups[residence.process_id()]) {
                own.push(*residence);
            }
        }
        residences
    }

    /// The time that is in at least one segment. Those of different groups overlap.
    fn covered_time(&self) -> u64 {
        let mut spans: Vec<Interval> = self.segments.iter().map(|segment| segment.span).collect();
        spans.sort();
        let mut covered = 0;
        let mut reached = 0;
        for span in spans {
            covered += span.end.saturating_sub(span.start.max(reached));
            reached = span.end.max(reached);
        }
        covered
    }
}

fn automatic_stays(reader: &mut Reader) -> Vec<Stay> {
    let mut pieces = bottom_up::segment(reader);
    if reader.has_code() {
        pieces = bursts::cut_out(reader, pieces);
    }
    cluster::label(reader, &pieces)
}

/// Finds the phases of samples and rows. It is fastest if they come in the order of time.
pub struct Locator<'a> {
    segmentation: &'a Segmentation,
    /// The index of the segment that was found last, which is tried first.
    cursor: usize,
}

impl Locator<'_> {
    /// The phase of one of `data`'s samples, unless its group has no segments.
    #[inline]
    pub fn phase_of(&mut self, data: &Data, sample: &Sample) -> Option<PhaseId> {
        self.phase_at(data.intervals.get(sample.interval), Some(sample.thread))
    }

    /// The phase that a thread was in at the start of `interval`, unless its group has no segments.
    /// No thread stands for the whole target.
    #[inline]
    pub fn phase_at(&mut self, interval: Interval, thread: Option<ThreadId>) -> Option<PhaseId> {
        let segments = &self.segmentation.segments;
        let group = self.segmentation.group_of.of(thread);
        let holds = |segment: &Segment| {
            segment.group == group
                && (segment.span.start..segment.span.end).contains(&interval.start)
        };
        if !segments.get(self.cursor).is_some_and(holds) {
            self.seek(group, interval.start);
        }
        let segment = segments.get(self.cursor)?;
        (segment.group == group).then_some(segment.phase)
    }

    /// Moves to the group's first segment that ends after `time`, or else to its last. That segment
    /// need not hold `time`: the first interval may start before the recording does.
    fn seek(&mut self, group: GroupId, time: u64) {
        let segments = &self.segmentation.segments;
        self.cursor =
            segments.partition_point(|segment| (segment.group, segment.span.end) <= (group, time));
        let is_past_group = segments.get(self.cursor).is_none_or(|next| next.group != group);
        if is_past_group {
            self.cursor = self.cursor.saturating_sub(1);
        }
    }
}
