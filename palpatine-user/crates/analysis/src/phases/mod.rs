//! Phases: kinds of behaviour, and the segments of time spent in each. `docs/phases.md` explains
//! the methods.

mod bursts;
mod cluster;
mod cycles;
mod describe;
mod features;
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
pub use self::describe::{Phase, Phases};
pub use self::features::Features;
pub use self::merging::Merger;
pub use self::online::Recogniser;
pub use self::pacing::Pacer;
use self::piece::Piece;
pub use self::published::{Limits, Rule};
use self::reader::Reader;
pub use self::timeline::Timeline;
use super::metrics::Metrics;
use palpatine_profile::{Interval, NONE, Profile};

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
    /// Counts from 0 through all groups. Users see it plus one.
    pub phase: u32,
    pub group: u32,
}

/// What detection knows of a phase.
pub struct Kind {
    pub group: u32,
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
    pub groups: Vec<Group>,
    /// By thread.
    group_of: Vec<u32>,
    pub kinds: Vec<Kind>,
    /// By group, and then by time.
    pub segments: Vec<Segment>,
}

/// Whether each service has phases of its own. A command or a set of pids is one group.
pub fn has_services(scope: &str) -> bool {
    matches!(scope, "machine" | "cgroup")
}

/// Each group's name, and each thread's group.
fn groups(profile: &Profile) -> (Vec<String>, Vec<u32>) {
    if !has_services(&profile.meta.scope) {
        let first = profile.processes.first().filter(|_| profile.meta.scope == "process");
        return (
            vec![first.map_or(&profile.meta.target, |process| &process.name).clone()],
            vec![0; profile.threads.len()],
        );
    }
    let (mut names, mut index) = (Vec::new(), FxHashMap::default());
    let group = |thread| {
        *index.entry(profile.label(thread, "service").unwrap_or_default()).or_insert_with_key(
            |name| {
                names.push(name.to_string());
                names.len() as u32 - 1
            },
        )
    };
    let group_of = (0..profile.threads.len() as u32).map(group).collect();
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
        let (mut groups, mut kinds, mut segments) = (Vec::new(), Vec::new(), Vec::new());
        for (group, (name, timeline)) in
            (0..).zip(names.into_iter().zip(Timeline::split(data, &group_of, profile.span)))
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
            let first = kinds.len() as u32;
            kinds.extend(describe::kinds(&mut reader, &labelled, group));
            segments.extend(labelled.iter().map(|(steps, label)| Segment {
                span: timeline.span_of(steps),
                phase: first + label,
                group,
            }));
            groups.push(Group { name, signals: reader.signal_names() });
        }
        Ok(Self { groups, group_of, kinds, segments })
    }

    /// Finds the phase of a thread's entry in an interval. It is fastest in the order of time.
    pub fn locator(&self) -> impl FnMut(Interval, u32) -> u32 {
        let mut last = 0;
        move |interval, thread| {
            let group = self.group_of.get(thread as usize).copied().unwrap_or(0);
            let holds = |segment: &Segment| {
                segment.group == group
                    && (segment.span.start..segment.span.end).contains(&interval.start)
            };
            if !self.segments.get(last).is_some_and(holds) {
                // The first interval may start before the recording does.
                last = self.segments.partition_point(|segment| {
                    (segment.group, segment.span.end) <= (group, interval.start)
                });
                last -= usize::from(
                    last != 0 && self.segments.get(last).is_none_or(|next| next.group != group),
                );
            }
            self.segments
                .get(last)
                .filter(|segment| segment.group == group)
                .map_or(NONE, |segment| segment.phase)
        }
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
        let (mut locate, is_wanted) =
            (self.locator(), |phase: u32| ids.contains(&phase.wrapping_add(1)));
        profile.data.keep(|interval, thread| f64::from(is_wanted(locate(interval, thread))));
        drop(locate);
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
