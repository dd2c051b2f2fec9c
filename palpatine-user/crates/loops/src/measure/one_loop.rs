//! Puts together all that is measured of one loop.

use std::collections::BTreeMap;
use std::ops::Range;

use palpatine_profile::statistics::median;
use palpatine_profile::{MeasuredAccess, MeasuredLoop};

use super::footprint::{Dimension, Region, union_bytes};
use super::frame::Frame;
use super::trips::{self, PassLength, Progress};
use super::unrolling::{self, Moving};
use super::{MIN_SNAPSHOTS, Object, Process, Sample, rate};
use crate::CACHE_LINE;
use crate::flow::LoopId;
use crate::instruction::Operation;
use crate::routine::Pattern;

/// How many snapshots strides and footprints are worked out in.
const PROBES: usize = 12;
/// How many snapshots the range of an access's addresses is taken from.
const RANGE_PROBES: usize = 96;
/// The addresses that are worked out for all ranges of a nest. With many accesses, each gets fewer.
const MOST_ADDRESSES: usize = 2048;
/// How many snapshots the length of passes is taken from.
const PASS_PROBES: usize = 512;
/// Further accesses of a loop aren't measured.
const MOST_ACCESSES: usize = 128;

/// Measures a loop from its `own` samples. `function` has all samples of its function.
pub(super) fn measure(
    id: LoopId,
    own: &[&Sample],
    function: &[Sample],
    process: &mut dyn Process,
) -> Option<MeasuredLoop> {
    let routine = own[0].frame.routine();
    // An instruction that isn't understood may change any register.
    if routine
        .graph
        .own_instructions(id)
        .any(|at| routine.instructions[at].operation == Operation::Unknown)
    {
        return None;
    }
    let nest = Nest::new(id, own, process);
    let pass = nest.passes[0];
    let per_turn = nest.iterations_per_turn(process);
    let in_iterations = |turns: f64| Some(turns * f64::from(per_turn?));

    let exact_counts = nest.probes.iter().filter_map(|frame| {
        let turns = pass?
            .turns_of(Progress::of(frame, id))
            .filter(|turns| Some(*turns) == pass.map(PassLength::turns))?;
        trips::source_count(frame, id, turns as i64, per_turn.filter(|n| *n > 1)?.into())
    });
    let exact_count = exact_counts.map(|count| count as f64).next();
    let (footprint, accesses) = nest.describe(per_turn.unwrap_or(1));
    Some(MeasuredLoop {
        head: routine.offset_of(routine.graph.head_of(id)),
        iterations_per_turn: per_turn.unwrap_or(0),
        trip_count: exact_count.or(pass.and_then(|pass| in_iterations(pass.turns()))),
        rate: rate::turns_per_second(id, own, function, process).and_then(in_iterations),
        footprint,
        accesses,
    })
}

/// Up to `count` of the samples, evenly spread.
fn spread<'s, 'a>(samples: &[&'s Sample<'a>], count: usize) -> impl Iterator<Item = &'s Frame<'a>> {
    samples.iter().step_by(samples.len().div_ceil(count)).map(|sample| &sample.frame)
}

/// A load or a store of a loop, or of the own code of a loop around it.
struct Track {
    at: usize,
    /// How many loops further out than the measured one it is.
    depth: usize,
    /// The object that it goes to most often.
    object: Option<Object>,
    /// Where it was seen to go in that object.
    range: Option<Region>,
}

/// One access in one snapshot.
struct Sweep {
    address: u64,
    bytes: u32,
    /// For each loop of the nest from the inside out, as far as they are known.
    dimensions: Vec<Dimension>,
}

/// A loop with the loops around it.
struct Nest<'s, 'a> {
    /// From the inside out.
    loops: Vec<LoopId>,
    /// The length of each one's passes.
    passes: Vec<Option<PassLength>>,
    probes: Vec<&'s Frame<'a>>,
    tracks: Vec<Track>,
}

impl<'s, 'a> Nest<'s, 'a> {
    fn new(id: LoopId, own: &[&'s Sample<'a>], process: &mut dyn Process) -> Self {
        let routine = own[0].frame.routine();
        let loops: Vec<LoopId> = routine.graph.nest(Some(id)).collect();
        let instructions = loops
            .iter()
            .enumerate()
            .flat_map(|(depth, id)| routine.graph.own_instructions(*id).map(move |at| (at, depth)));
        let accesses: Vec<(usize, usize)> = instructions
            .filter(|(at, _)| routine.pattern(*at).is_some_and(|own| own != Pattern::Local))
            .take(MOST_ACCESSES)
            .collect();
        let range_probes = RANGE_PROBES.min(MOST_ADDRESSES / accesses.len().max(1));
        let track = |&(at, depth): &(usize, usize)| {
            let is_fixed = depth == 0 && routine.pattern(at) == Some(Pattern::Fixed);
            let probes = if is_fixed { PROBES } else { range_probes };
            Track::new(at, depth, spread(own, probes).collect(), process)
        };
        let tracks = accesses.iter().map(track).collect();
        let pass_of = |id: &LoopId| {
            let progress: Vec<Progress> =
                spread(own, PASS_PROBES).map(|frame| Progress::of(frame, *id)).collect();
            let may_break = routine.facts[*id].may_break;
            let long_pass = || {
                let left = progress
                    .iter()
                    .filter_map(|progress| progress.left)
                    .filter(|_| *id != loops[0] && !may_break);
                let Frame { function, snapshot, .. } = &own[0].frame;
                let turns =
                    function.code.long_pass(*id, snapshot.pid, left.clone().min()?..=left.max()?);
                Some(PassLength::Constant(turns as f64))
            };
            PassLength::of(&progress, may_break).or_else(long_pass)
        };
        Self {
            passes: loops.iter().map(pass_of).collect(),
            loops,
            probes: spread(own, PROBES).collect(),
            tracks,
        }
    }

    fn own_tracks(&self) -> impl Iterator<Item = &Track> {
        self.tracks.iter().take_while(|track| track.depth == 0)
    }

    /// Uses the snapshot that knows the most addresses.
    fn iterations_per_turn(&self, process: &mut dyn Process) -> Option<u32> {
        let id = self.loops[0];
        let moving_in = |frame: &Frame| -> Vec<Moving> {
            let moving = |&Track { at, .. }: &Track| {
                let stride = frame.stride(at, id).filter(|stride| *stride != 0)?;
                Some(Moving {
                    at,
                    stride,
                    address: frame.value(frame.routine().values.addresses[at]?)? as u64,
                })
            };
            self.own_tracks().filter_map(moving).collect()
        };
        let moving = self.probes.iter().map(|frame| moving_in(frame)).max_by_key(Vec::len)?;
        let frame = self.probes[0];
        let mut position =
            |at: usize| process.source_position(frame.address_of(at), frame.snapshot.time);
        unrolling::iterations_per_turn(frame.routine(), id, &moving, &mut position)
    }

    /// The stride that most snapshots have, in a turn of one loop of the nest.
    fn usual_stride(&self, track: &Track, depth: usize) -> Option<i64> {
        let strides =
            self.probes.iter().filter_map(|frame| frame.stride(track.at, self.loops[depth]));
        median(&mut strides.map(|stride| stride as f64).collect::<Vec<_>>())
            .map(|stride| stride as i64)
    }

    /// Each track's sweep in one snapshot.
    fn sweeps(&self, frame: &Frame, per_turn: u32) -> Vec<Option<Sweep>> {
        let progress: Vec<Progress> =
            self.loops.iter().map(|id| Progress::of(frame, *id)).collect();
        let sweep = |track: &Track| {
            let dimension = |depth: usize| {
                let id = self.loops[depth];
                let stride = if depth < track.depth { 0 } else { frame.stride(track.at, id)? };
                if stride == 0 {
                    return Some(Dimension { stride: 0.0, done: 0.0, iterations: 1.0 });
                }
                let turns = self.passes[depth]?.turns_of(progress[depth])?;
                let done = progress[depth].done_of(turns)?;
                let is_bounded = !frame.wraps(track.at, id);
                // The copies of an unrolled access fill the gaps between each other.
                let copies = if depth == 0 { f64::from(per_turn) } else { 1.0 };
                is_bounded.then_some(Dimension {
                    stride: stride as f64 / copies,
                    done: done * copies,
                    iterations: turns * copies,
                })
            };
            Some(Sweep {
                address: frame.data_address(track.at)?,
                bytes: frame.routine().instructions[track.at].access.as_ref()?.bytes,
                dimensions: (0..self.loops.len()).map_while(dimension).collect(),
            })
        };
        self.tracks.iter().map(sweep).collect()
    }

    /// What each track touches while the innermost `depth` loops run. Where its strides don't say,
    /// that is all that it was seen to touch.
    fn regions(&self, sweeps: &[Option<Sweep>], depth: usize) -> Vec<Option<Region>> {
        let region = |(track, sweep): (&Track, &Option<Sweep>)| match sweep {
            Some(sweep) if sweep.dimensions.len() >= depth => {
                Some(Region::swept(sweep.address, sweep.bytes, &sweep.dimensions[..depth]))
            }
            _ if track.depth >= depth => None,
            _ => track.range,
        };
        self.tracks.iter().zip(sweeps).map(region).collect()
    }

    /// The nest's footprint, and the accesses of its innermost loop.
    fn describe(&self, per_turn: u32) -> (Option<f64>, Vec<MeasuredAccess>) {
        let routine = self.probes[0].routine();
        let sweeps: Vec<_> = self.probes.iter().map(|frame| self.sweeps(frame, per_turn)).collect();
        let bytes_of = |regions: &[Option<Region>]| {
            union_bytes(&Vec::from_iter(regions.iter().flatten().copied()))
        };
        let touched_within = |depth: usize| {
            median(&mut Vec::from_iter(
                sweeps.iter().map(|one| bytes_of(&self.regions(one, depth))),
            ))
        };
        let touched: Vec<Option<f64>> = (1..=self.loops.len()).map(touched_within).collect();
        let best = sweeps.iter().max_by_key(|one| one.iter().flatten().count());
        let whole = best.map(|one| self.regions(one, self.loops.len())).unwrap_or_default();

        let own_count = self.own_tracks().count();
        let is_complete = own_count != 0 && whole[..own_count].iter().all(Option::is_some);
        let footprint = touched[self.loops.len() - 1].filter(|_| is_complete);
        // Callers may move the whole nest through a larger array.
        let seen_by = |(track, swept): (&Track, &Option<Region>)| {
            Some(Region { density: swept.map_or(1.0, |own| own.density), ..track.range? })
        };
        let seen = bytes_of(&Vec::from_iter(self.tracks.iter().zip(&whole).map(seen_by)));
        let beyond_nest = touched[self.loops.len() - 1].unwrap_or(0.0).max(seen);

        let strides: Vec<Option<i64>> =
            self.own_tracks().map(|track| self.usual_stride(track, 0)).collect();
        let describe = |(index, track): (usize, &Track)| {
            let outer_strides: Vec<i64> =
                (1..self.loops.len()).map_while(|depth| self.usual_stride(track, depth)).collect();
            let returns =
                outer_strides.iter().position(|stride| stride.unsigned_abs() < CACHE_LINE);
            let shares_lines = |other: &usize| {
                strides[*other] == strides[index]
                    && whole[*other].zip(whole[index]).is_some_and(|(a, b)| a.coincides_with(b))
            };
            MeasuredAccess {
                offset: routine.offset_of(track.at),
                stride: strides[index].map(|stride| match stride % i64::from(per_turn) {
                    0 => stride / i64::from(per_turn),
                    _ => stride,
                }),
                outer_strides,
                reuse_distance: whole[index]
                    .and(returns.map_or(Some(beyond_nest), |depth| touched[depth])),
                stream: (0..index).find(shares_lines).unwrap_or(index) as u32,
                object: track
                    .object
                    .as_ref()
                    .map(|object| object.name.to_string())
                    .unwrap_or_default(),
            }
        };
        (footprint, self.own_tracks().enumerate().map(describe).collect())
    }
}

impl Track {
    fn new(at: usize, depth: usize, frames: Vec<&Frame>, process: &mut dyn Process) -> Self {
        let is_gather =
            frames[0].routine().instructions[at].access.as_ref().is_some_and(|a| a.is_gather);
        // By the object's start, which is `None` for memory that nothing is known of.
        let mut seen: BTreeMap<Option<u64>, (Option<Object>, Vec<u64>)> = BTreeMap::new();
        let mut last: Option<Object> = None;
        for frame in frames.iter().filter(|_| !is_gather) {
            let Some(address) = frame.data_address(at) else { continue };
            if !last.as_ref().is_some_and(|object| object.addresses.contains(&address)) {
                last = process.object_at(address, frame.snapshot.time);
            }
            let start = last.as_ref().map(|object| object.addresses.start);
            seen.entry(start).or_insert_with(|| (last.clone(), Vec::new())).1.push(address);
        }
        let most = seen.into_values().max_by_key(|(_, addresses)| addresses.len());
        if let Some((object, addresses)) =
            most.filter(|(_, addresses)| addresses.len() >= MIN_SNAPSHOTS / 2)
        {
            let range = Region::around(&addresses);
            let within =
                |Range { start, end }: &Range<u64>| Some(range?.within(*start as f64, *end as f64));
            let range = object.as_ref().map_or(range, |object| within(&object.addresses));
            return Self { at, depth, object, range };
        }
        // An access that overwrites its own index can go anywhere in its array.
        let object = frames.iter().take(PROBES).find_map(|frame| frame.object_of(at, process));
        let range =
            object.as_ref().filter(|object| object.is_single && depth == 0).map(|object| Region {
                start: object.addresses.start as f64,
                end: object.addresses.end as f64,
                density: 1.0,
            });
        Self { at, depth, object, range }
    }
}
