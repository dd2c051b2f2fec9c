//! The part of the page's data that depends on the span of time that is shown.

use palpatine_analysis::phases::{PhaseId, Phases};
use palpatine_profile::{Event, EventId, IdVec, Interval, Profile, ThreadId, find_event};
use serde::Serialize;

use super::bands::{Band, bands};
use super::cube::{Cell, Cube, CubeBuilder};
use super::curves::{Curve, curves};
use super::lanes::Lanes;
use super::tree::{Matching, ROOT, Tree, TreeBuilder};
use crate::view::bins::Bins;
use crate::view::quantities::seconds;

/// The most columns of the timeline. None is shorter than an interval.
const MOST_BINS: u64 = 600;
/// A cube with more entries gets coarser in time, which keeps a long recording's page small.
const MOST_ENTRIES: usize = 250_000;

/// The samples and the curves of a span of time. A page starts with that of its whole source, and
/// a served one can ask for a finer one.
#[derive(Serialize)]
pub struct Detail<'a> {
    /// The start and the end in seconds, or null if the source has no times.
    span: Option<[f64; 2]>,
    /// How many equal parts the span is cut into.
    bins: usize,
    /// How many of those parts make one bin of the cube.
    coarseness: u32,
    /// The phases of the busiest groups.
    bands: Vec<Band<'a>>,
    /// The metrics and the counters' rates.
    curves: Vec<Curve>,
    /// The start and the end in seconds of each stretch in which nothing recorded.
    gaps: Vec<[f64; 2]>,
    /// The lanes that the cube refers to.
    #[serde(flatten)]
    lanes: Lanes,
    /// The stacks that the cube refers to.
    tree: Tree,
    /// The samples.
    cube: Cube,
}

impl<'a> Detail<'a> {
    /// The part of `profile` in `span`, or all of it if it has no times.
    pub(super) fn new(profile: &Profile, phases: Option<&'a Phases>, span: Interval) -> Self {
        let has_times = profile.meta.interval_ns != 0;
        let span = if has_times { span.intersect(profile.span) } else { profile.span };
        let intervals = span.length().checked_div(profile.meta.interval_ns).unwrap_or(1);
        let bins = Bins::new(span, intervals.clamp(1, MOST_BINS) as usize);
        let lanes = Lanes::new(profile);
        let mut tree = TreeBuilder::new(Matching::Exact);
        let cube = fill_cube(profile, phases, bins, &lanes, &mut tree);
        Self {
            span: has_times.then(|| [seconds(span.start), seconds(span.end)]),
            bins: bins.count(),
            coarseness: cube.coarseness(),
            bands: phases.map(|phases| bands(phases, span)).unwrap_or_default(),
            curves: curves(profile, bins),
            gaps: profile.gaps().iter().map(|gap| [seconds(gap.start), seconds(gap.end)]).collect(),
            lanes,
            tree: tree.finish(),
            cube: cube.finish(),
        }
    }

    pub(super) fn lane_keys(&self) -> &[String] {
        &self.lanes.lane_keys
    }

    /// The samples of `events` in two sources, without times or threads. The source before is
    /// phase 1 of the cube, and the source after is phase 2.
    pub(super) fn of_comparison(sides: [&Profile; 2], events: &[Event]) -> Self {
        let mut tree = TreeBuilder::new(Matching::AcrossBuilds);
        let mut cube = CubeBuilder::default();
        for (phase, profile) in (1..).zip(sides) {
            let on_page = |event: &Event| find_event(events, &event.name).map(EventId::new);
            let page_events: IdVec<EventId, _> = profile.meta.events.iter().map(on_page).collect();
            let mut importer = tree.importer(&profile.code);
            for sample in &profile.data.samples {
                let Some(event) = page_events[sample.event] else { continue };
                let node = importer.node(ROOT, sample.stack);
                cube.add(Cell { bin: 0, phase, lane: 0, node, event }, sample.weight as f64);
            }
        }
        Self {
            span: None,
            bins: 1,
            coarseness: cube.coarseness(),
            bands: Vec::new(),
            curves: Vec::new(),
            gaps: Vec::new(),
            lanes: Lanes::default(),
            tree: tree.finish(),
            cube: cube.finish(),
        }
    }
}

/// Sums the samples that fall in `bins`, and adds their stacks to `tree`.
fn fill_cube(
    profile: &Profile,
    phases: Option<&Phases>,
    bins: Bins,
    lanes: &Lanes,
    tree: &mut TreeBuilder,
) -> CubeBuilder {
    let data = &profile.data;
    let bases = bases(profile, tree);
    let mut importer = tree.importer(&profile.code);
    let mut locator = phases.map(|phases| phases.segmentation.locator());
    let mut cube = CubeBuilder::default();
    for sample in &data.samples {
        let mut parts = bins.spread(data.intervals.get(sample.interval), profile.span).peekable();
        if parts.peek().is_none() {
            continue;
        }
        let phase = locator.as_mut().and_then(|locator| locator.phase_of(data, sample));
        let phase = phase.map_or(0, PhaseId::number);
        let lane = lanes.lane_of(sample);
        let node = importer.node(bases[sample.thread], sample.stack);
        for (bin, share) in parts {
            let cell = Cell { bin: bin as u32, phase, lane, node, event: sample.event };
            cube.add(cell, share * sample.weight as f64);
        }
        if cube.entry_count() > MOST_ENTRIES && (cube.coarseness() as usize) < bins.count() {
            cube.coarsen();
        }
    }
    cube
}

/// The node that each thread's stacks start below: that of its program, if there are several.
fn bases(profile: &Profile, tree: &mut TreeBuilder) -> IdVec<ThreadId, u32> {
    let program = |thread| profile.process_of(thread).map_or("", |process| &process.name);
    let mut programs = profile.data.samples.iter().map(|sample| program(sample.thread));
    let first = programs.next();
    if programs.all(|name| Some(name) == first) {
        return profile.threads.map(|_| ROOT);
    }
    profile.threads.ids().map(|thread| tree.program(program(thread))).collect()
}
