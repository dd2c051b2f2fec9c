//! What the page shows, as JSON. `model.js` describes it.

use palpatine_analysis::diff::Diff;
use palpatine_analysis::instructions::hot_functions;
use palpatine_analysis::metrics::{Metrics, Style};
use palpatine_analysis::phases::Phases;
use palpatine_analysis::table::{By, Table};
use palpatine_profile::{Event, Interval, NONE, Profile, Total, find_event};
use rustc_hash::FxHashMap;
use serde_json::{Map, Value, json};

use super::tree::{Seen, Tree};
use crate::view::quantities::seconds;
use crate::view::report::Report;
use crate::view::{annotate, diff, phases};

/// Columns of the timeline. The samples' are coarser if there would be more entries than this.
const BINS: u64 = 600;
const MOST_ENTRIES: usize = 250_000;
/// Threads with a lane of their own; the rest share one.
const LANES: usize = 12;
/// Functions whose instructions are in a page that has no server.
const ANNOTATED: usize = 30;

/// The roofline's limits, in GFLOP/s and GB/s.
#[derive(Clone, Copy, Default)]
pub struct Ceilings {
    pub gflops: Option<f64>,
    pub bandwidth: Option<f64>,
}

pub struct Source<'a> {
    pub profile: &'a Profile,
    pub phases: Option<&'a Phases>,
    pub ceilings: Ceilings,
}

/// Equal parts of a span of time.
#[derive(Clone, Copy)]
struct Bins {
    span: Interval,
    count: u64,
}

impl Bins {
    fn get(self, bin: u64) -> Interval {
        let edge = |bin: u64| {
            self.span.start
                + (u128::from(self.span.length()) * u128::from(bin) / u128::from(self.count)) as u64
        };
        Interval { start: edge(bin), end: edge(bin + 1) }
    }

    /// The bins that a part of `whole` falls in, each with its share of the interval.
    fn spread(self, interval: Interval, whole: Interval) -> impl Iterator<Item = (u32, f64)> {
        let interval = interval.intersect(whole);
        let bin = move |time: u64| {
            ((u128::from(time.saturating_sub(self.span.start)) * u128::from(self.count)
                / u128::from(self.span.length().max(1))) as u64)
                .min(self.count - 1)
        };
        let share = move |bin: u64| {
            if interval.length() == 0 {
                f64::from(self.span == whole)
            } else {
                self.get(bin).intersect(interval).length() as f64 / interval.length() as f64
            }
        };
        (bin(interval.start)..=bin(interval.end))
            .map(move |bin| (bin as u32, share(bin)))
            .filter(|part| part.1 > 0.0)
    }
}

/// Weights by (bin, phase, lane, node, event).
type Cube = FxHashMap<[u32; 5], f64>;

fn cube_json(cube: Cube) -> Value {
    let mut entries: Vec<_> = cube.into_iter().collect();
    entries.sort_unstable_by_key(|entry| entry.0);
    let mut columns: Map<_, _> = ["bin", "phase", "lane", "node", "event"]
        .iter()
        .enumerate()
        .map(|(at, name)| (name.to_string(), entries.iter().map(|entry| entry.0[at]).collect()))
        .collect();
    columns.insert(
        "weight".into(),
        entries
            .iter()
            .map(|entry| {
                if entry.1 < 100.0 {
                    json!((entry.1 * 100.0).round() / 100.0)
                } else {
                    json!(entry.1.round() as u64)
                }
            })
            .collect(),
    );
    columns.into()
}

fn events_json(events: &[Event]) -> Value {
    events.iter().map(|event| json!({"name": event.name, "isTime": event.is_time()})).collect()
}

impl Source<'_> {
    /// All of the page. With `is_served`, instructions are left for the page to ask for.
    pub fn page(&self, is_served: bool) -> Value {
        let profile = self.profile;
        let report =
            Report::new(profile, Table { by: By::Function, rows: Vec::new() }, None).json();
        let view = self.phases.map(|phases| phases::View { profile, phases, other: None });
        let hot = hot_functions(profile);
        let names = hot
            .iter()
            .filter(|hot| !is_served && profile.code.bodies.contains_key(&hot.function))
            .take(ANNOTATED)
            .map(|hot| &profile.code.names[hot.function as usize]);
        json!({
            "summary": report["summary"],
            "findings": report["findings"],
            "phases": view.as_ref().map_or(json!([]), phases::View::phases_json),
            "cycles": view.as_ref().map_or(json!([]), phases::View::cycles_json),
            "events": events_json(&profile.meta.events),
            "ceilings": {"gflops": self.ceilings.gflops, "bandwidth": self.ceilings.bandwidth},
            "annotated": names.map(|name| (name.clone(), self.instructions(name))).collect::<Map<_, _>>(),
            "isServed": is_served,
            "detail": self.detail(profile.span),
        })
    }

    /// The annotated code of the functions with this name.
    pub fn instructions(&self, name: &str) -> Value {
        let hot = hot_functions(self.profile);
        let named = hot.iter().filter(|hot| self.profile.code.names[hot.function as usize] == name);
        annotate::View::new(
            self.profile,
            &named.filter_map(|hot| hot.annotate(self.profile)).collect::<Vec<_>>(),
        )
        .json_with_sources()
    }

    /// The samples and the curves of a span of time.
    pub fn detail(&self, span: Interval) -> Value {
        let Profile { meta, code, data, .. } = self.profile;
        let span = if meta.interval_ns == 0 {
            self.profile.span
        } else {
            span.intersect(self.profile.span)
        };
        let bins = Bins {
            span,
            count: span.length().checked_div(meta.interval_ns).unwrap_or(1).clamp(1, BINS),
        };
        let (lanes, lane_of) = self.lanes();
        let (mut tree, mut seen) = (Tree::new(false), Seen::new(code));
        let mut locate = self.phases.map(|phases| phases.segmentation.locator());
        let (mut cube, mut coarseness) = (Cube::default(), 1);
        for sample in &data.samples {
            let interval = data.intervals.get(sample.interval);
            let mut parts = bins.spread(interval, self.profile.span).peekable();
            if parts.peek().is_none() {
                continue;
            }
            let phase =
                locate.as_mut().map_or(0, |locate| locate(interval, sample.thread).wrapping_add(1));
            let node = tree.node(code, sample.stack, &mut seen);
            parts.for_each(|(bin, share)| {
                *cube
                    .entry([
                        bin / coarseness,
                        phase,
                        lane_of[sample.thread as usize],
                        node,
                        sample.event,
                    ])
                    .or_default() += share * sample.weight as f64
            });
            if cube.len() > MOST_ENTRIES && u64::from(coarseness) < bins.count {
                coarseness *= 2;
                std::mem::take(&mut cube).into_iter().for_each(|([bin, rest @ ..], weight)| {
                    *cube.entry([bin / 2, rest[0], rest[1], rest[2], rest[3]]).or_default() +=
                        weight
                });
            }
        }
        json!({
            "span": (meta.interval_ns != 0).then(|| [seconds(span.start), seconds(span.end)]),
            "bins": bins.count,
            "coarseness": coarseness,
            "bands": self.bands(span),
            "curves": self.curves(bins),
            "lanes": lanes,
            "tree": tree.json(),
            "cube": cube_json(cube),
        })
    }

    /// The lanes' names, and each thread's lane.
    fn lanes(&self) -> (Vec<String>, Vec<u32>) {
        let threads = &self.profile.threads;
        let mut weights: Vec<(f64, usize)> =
            (0..threads.len()).map(|thread| (0.0, thread)).collect();
        self.profile
            .data
            .samples
            .iter()
            .for_each(|sample| weights[sample.thread as usize].0 += sample.count as f64);
        weights.retain(|thread| thread.0 != 0.0);
        weights.sort_by(|a, b| b.0.total_cmp(&a.0));
        let rest = weights.split_off(LANES.min(weights.len()));
        let mut lane_of = vec![weights.len() as u32; threads.len()];
        (0..).zip(&weights).for_each(|(lane, (_, thread))| lane_of[*thread] = lane);
        let names = weights
            .iter()
            .map(|(_, thread)| format!("{} {}", threads[*thread].name, threads[*thread].tid));
        (names.chain((!rest.is_empty()).then(|| format!("{} more", rest.len()))).collect(), lane_of)
    }

    /// For the busiest groups, stays as `[start, end, id]`. Those that are too short to see are joined.
    fn bands(&self, span: Interval) -> Value {
        let Some(Phases { segmentation, phases, .. }) = self.phases else { return json!([]) };
        let mut groups: Vec<&[_]> =
            segmentation.segments.chunk_by(|a, b| a.group == b.group).collect();
        groups.sort_by_cached_key(|own| {
            std::cmp::Reverse(
                phases
                    .iter()
                    .filter(|phase| phase.group == own[0].group)
                    .filter_map(|phase| phase.events.first())
                    .map(|cost| u128::from(cost.weight))
                    .sum::<u128>(),
            )
        });
        let band = |own: &&[palpatine_analysis::phases::Segment]| {
            let mut stays: Vec<(Interval, u32)> = Vec::new();
            for (part, phase) in own
                .iter()
                .map(|segment| (segment.span.intersect(span), segment.phase + 1))
                .filter(|stay| stay.0.length() != 0)
            {
                match stays.last_mut().filter(|last| last.0.length() < span.length() / (4 * BINS)) {
                    Some(last) => {
                        *last = (
                            Interval { start: last.0.start, end: part.end },
                            if part.length() > last.0.length() { phase } else { last.1 },
                        )
                    }
                    None => stays.push((part, phase)),
                }
            }
            let stays: Value = stays
                .iter()
                .map(|(part, phase)| json!([seconds(part.start), seconds(part.end), phase]))
                .collect();
            json!({"name": segmentation.groups[own[0].group as usize].name, "stays": stays})
        };
        groups.iter().take(6).map(band).collect()
    }

    /// Each metric, and each counter as a rate a second, by bin.
    fn curves(&self, bins: Bins) -> Value {
        let Profile { meta, data, .. } = self.profile;
        let mut totals = vec![vec![Total::default(); data.columns.len()]; bins.count as usize];
        for row in 0..data.row_count() {
            for (bin, share) in
                bins.spread(data.intervals.get(data.owner(row).0), self.profile.span)
            {
                totals[bin as usize]
                    .iter_mut()
                    .zip(&data.columns)
                    .for_each(|(total, column)| *total += column.get(row).part(share));
            }
        }
        let metrics = Metrics::new(meta, &meta.counters);
        let by_bin =
            || (0..bins.count).zip(&totals).map(|(bin, totals)| (bins.get(bin).length(), totals));
        let values: Vec<_> =
            by_bin().map(|(length, totals)| metrics.of_totals(totals, length)).collect();
        let curve = |name: &str, points: &mut dyn Iterator<Item = Option<f64>>| json!({"name": name, "values": points.map(|point| point.map(|value| value as f32)).collect::<Value>()});
        let shown = metrics.known().filter(|metric| !matches!(metric.style, Style::Slots(2..)));
        let mut curves: Vec<Value> = shown
            .map(|metric| {
                curve(
                    &metric.label,
                    &mut values
                        .iter()
                        .map(|values| palpatine_analysis::metrics::value_of(values, &metric.name)),
                )
            })
            .collect();
        for (counter, event) in meta
            .counters
            .iter()
            .enumerate()
            .filter(|(_, event)| event.is_plain() && !event.is_time())
        {
            curves.push(curve(
                &format!("{}/s", event.name),
                &mut by_bin()
                    .map(|(length, totals)| Some(totals[counter].value()? * 1e9 / length as f64)),
            ));
        }
        curves.into()
    }
}

/// The page of `diff`. The two sides are its phases 1 and 2.
pub fn comparison(sides: [&Profile; 2], diff: &Diff) -> Value {
    let in_both = |event: &&Event| find_event(&sides[1].meta.events, &event.name).is_some();
    let mut events: Vec<Event> = sides[0].meta.events.iter().filter(in_both).cloned().collect();
    events.sort_by_key(|event| event.name != diff.event.name);
    let (mut tree, mut cube) = (Tree::new(true), Cube::default());
    for (side, Profile { meta, code, data, .. }) in (1..).zip(sides) {
        let (mut seen, moved): (_, Vec<u32>) = (
            Seen::new(code),
            meta.events
                .iter()
                .map(|event| find_event(&events, &event.name).map_or(NONE, |index| index as u32))
                .collect(),
        );
        for sample in data.samples.iter().filter(|sample| moved[sample.event as usize] != NONE) {
            *cube
                .entry([
                    0,
                    side,
                    0,
                    tree.node(code, sample.stack, &mut seen),
                    moved[sample.event as usize],
                ])
                .or_default() += sample.weight as f64;
        }
    }
    json!({
        "summary": {"target": format!("{} → {}", sides[0].meta.target, sides[1].meta.target), "notes": [], "metrics": {}, "counters": {}},
        "findings": [], "phases": [], "cycles": [], "ceilings": {}, "annotated": {}, "isServed": false,
        "events": events_json(&events),
        "diff": diff::View { diff, key: "function" }.json(),
        "detail": {"span": null, "bins": 1, "coarseness": 1, "bands": [], "curves": [], "lanes": [], "tree": tree.json(), "cube": cube_json(cube)},
    })
}
