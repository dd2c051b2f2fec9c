//! Phases: kinds of behaviour, and the segments of time spent in each. `docs/phases.md` explains
//! the methods.

mod bursts;
mod cluster;
mod cycles;
mod describe;
mod features;
mod ids;
mod merging;
mod online;
mod pacing;
mod piece;
mod published;
mod reader;
mod segment;
mod signals;
#[cfg(test)]
mod tests;
mod timeline;

use anyhow::{Result, ensure};
use rustc_hash::FxHashMap;

pub use self::cycles::Cycle;
pub use self::describe::{Counterpart, Phase, Phases};
pub use self::features::Features;
pub use self::ids::{GroupId, PhaseId};
pub use self::merging::Merger;
pub use self::online::Recogniser;
pub use self::pacing::Pacer;
use self::piece::Piece;
pub use self::published::{Limits, Rule};
use self::reader::Reader;
pub use self::timeline::Timeline;
use super::metrics::Metrics;
use palpatine_profile::{Data, IdVec, Interval, Profile, Sample, ThreadId};

#[derive(Clone, Default)]
pub struct Settings {
    /// `None` for the automatic method.
    pub rule: Option<Rule>,
    /// Counters, metrics, formulas or `code`. Empty for the method's own choice.
    pub signals: Vec<String>,
    pub limits: Limits,
}

/// One stay in a phase.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Segment {
    pub span: Interval,
    pub phase: PhaseId,
    pub group: GroupId,
}

/// What detection knows of a phase.
struct Kind {
    pub group: GroupId,
    /// All its segments together.
    whole: Piece,
    /// The stretch that is most like the whole.
    pub typical: Interval,
}

/// Threads that go through their phases together.
pub struct Group {
    pub name: String,
    /// What each level of its pieces measures.
    signals: Vec<String>,
}

pub struct Segmentation {
    pub groups: IdVec<GroupId, Group>,
    /// By thread.
    group_of: IdVec<ThreadId, GroupId>,
    kinds: IdVec<PhaseId, Kind>,
    /// By group, and then by time.
    pub segments: Vec<Segment>,
}

/// Whether each service has phases of its own. A command or a set of pids is one group.
pub fn has_services(scope: &str) -> bool {
    matches!(scope, "machine" | "cgroup")
}

/// Each group's name, and each thread's group.
fn groups(profile: &Profile) -> (Vec<String>, IdVec<ThreadId, GroupId>) {
    if !has_services(&profile.meta.scope) {
        let first = profile.processes.first().filter(|_| profile.meta.scope == "process");
        return (
            vec![first.map_or(&profile.meta.target, |process| &process.name).clone()],
            profile.threads.map(|_| GroupId::FIRST),
        );
    }
    let (mut names, mut index) = (Vec::new(), FxHashMap::default());
    let group = |thread| {
        *index.entry(profile.label(thread, "service").unwrap_or_default()).or_insert_with_key(
            |name| {
                names.push(name.to_string());
                GroupId::new(names.len() - 1)
            },
        )
    };
    let group_of = profile.threads.ids().map(group).collect();
    (names, group_of)
}

impl Segmentation {
    pub fn new(profile: &Profile, settings: &Settings) -> Result<Self> {
        let Profile { meta, code, data, .. } = profile;
        ensure!(
            meta.interval_ns != 0,
            "this source has no times, so it has no phases; use `palpatine record` or `perf stat -I`"
        );
        let metrics = Metrics::new(meta, &meta.counters);
        let (signals, uses_code) = signals::resolve(meta, &metrics, settings)?;
        let (names, group_of) = groups(profile);
        let mut features = Features::of(code);
        let (mut groups, mut kinds, mut segments) =
            (IdVec::default(), IdVec::default(), Vec::new());
        for (group, (name, timeline)) in (0..)
            .map(GroupId::new)
            .zip(names.into_iter().zip(Timeline::split(data, &group_of, profile.span)))
        {
            let mut reader = Reader::new(
                &timeline,
                meta,
                uses_code.then_some(&mut features),
                &signals,
                settings.signals.is_empty(),
            );
            let labelled = match settings.rule {
                _ if timeline.len() == 0 => Vec::new(),
                Some(rule) => {
                    published::run(&timeline, meta.interval_ns, &signals, rule, settings.limits)
                }
                None => {
                    let pieces = segment::run(&mut reader, true);
                    cluster::run(&reader, pieces)
                }
            };
            let first = kinds.len();
            kinds.extend(describe::kinds(&mut reader, &labelled, group));
            segments.extend(labelled.iter().map(|(steps, label)| Segment {
                span: timeline.span_of(steps),
                phase: PhaseId::new(first + *label as usize),
                group,
            }));
            groups.push(Group { name, signals: reader.signal_names() });
        }
        Ok(Self { groups, group_of, kinds, segments })
    }

    /// How many phases the whole source has, which is the length of a table by [`PhaseId`].
    pub fn phase_count(&self) -> usize {
        self.kinds.len()
    }

    /// A cursor that finds the phases of samples and rows.
    pub fn locator(&self) -> Locator<'_> {
        Locator { segmentation: self, cursor: 0 }
    }

    /// Leaves out the time outside `span`.
    pub fn clip(&mut self, span: Interval) {
        self.segments.iter_mut().for_each(|segment| segment.span = segment.span.intersect(span));
        self.segments.retain(|segment| segment.span.length() != 0);
    }

    /// Narrows both to the phases with these ids.
    pub fn keep(&mut self, profile: &mut Profile, ids: &[u32]) -> Result<()> {
        let count = self.kinds.len();
        if let Some(id) = ids.iter().find(|id| !(1..=count).contains(&(**id as usize))) {
            anyhow::bail!(
                "there is no phase {id}; this source has {count}, which `palpatine phases` lists"
            );
        }
        let is_wanted = |phase: PhaseId| ids.contains(&phase.number());
        let mut locator = self.locator();
        profile.data.keep(|interval, owner| {
            f64::from(locator.phase_at(interval, owner.thread).is_some_and(is_wanted))
        });
        self.segments.retain(|segment| is_wanted(segment.phase));
        let mut spans: Vec<Interval> = self.segments.iter().map(|segment| segment.span).collect();
        spans.sort();
        let (covered, _) = spans.iter().fold((0, 0), |(sum, end), span| {
            (sum + span.end.saturating_sub(span.start.max(end)), span.end.max(end))
        });
        profile.left_out = profile.span.length().saturating_sub(covered);
        Ok(())
    }
}

/// Finds the phases of samples and rows. It is fastest if they come in the order of time.
pub struct Locator<'a> {
    segmentation: &'a Segmentation,
    /// The index of the segment that was found last.
    cursor: usize,
}

impl Locator<'_> {
    /// The phase of one of `data`'s samples.
    pub fn phase_of(&mut self, data: &Data, sample: &Sample) -> Option<PhaseId> {
        self.phase_at(data.intervals.get(sample.interval), Some(sample.thread))
    }

    /// The phase that a thread was in at the start of `interval`. No thread stands for the whole target.
    pub fn phase_at(&mut self, interval: Interval, thread: Option<ThreadId>) -> Option<PhaseId> {
        let Segmentation { segments, group_of, .. } = self.segmentation;
        let group =
            thread.and_then(|thread| group_of.get(thread).copied()).unwrap_or(GroupId::FIRST);
        let holds = |segment: &Segment| {
            segment.group == group
                && (segment.span.start..segment.span.end).contains(&interval.start)
        };
        if !segments.get(self.cursor).is_some_and(holds) {
            self.cursor = segments.partition_point(|segment| {
                (segment.group, segment.span.end) <= (group, interval.start)
            });
            if self.cursor != 0 && segments.get(self.cursor).is_none_or(|next| next.group != group)
            {
                self.cursor -= 1;
            }
        }
        segments
            .get(self.cursor)
            .filter(|segment| segment.group == group)
            .map(|segment| segment.phase)
    }
}
