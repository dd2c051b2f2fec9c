//! Which loops a thread's latest samples were in.

use palpatine_common::in_kernel;
use rustc_hash::{FxHashMap, FxHashSet};

use super::breakpoint::Watch;
use super::finder::{Finder, Function, Site};
use crate::events::records::TaskAt;
use crate::pipeline::{BatchBuilder, ThreadSightings};
use crate::runtimes::{Step, interleave};

/// Only a function that is in this share of the stacks is searched for loops.
const SEARCHED_SHARE: f64 = 0.1;
/// Only this many of a stack's outermost frames are looked at.
const OUTER_FRAMES: usize = 96;

/// Some samples, and the loops that they were in.
pub struct Position {
    pub time: u64,
    pub samples: u32,
    /// The address of the sampled instruction.
    pub leaf: u64,
    /// From the outermost in.
    pub loops: Vec<Watch>,
    /// If it is false, the samples may have been in further loops.
    pub is_complete: bool,
}

/// The frames of one stack whose loops are of interest, from the outermost in.
struct OuterFrames {
    places: Vec<(Step, Function)>,
    samples: u64,
}

#[derive(Default)]
pub struct Survey {
    /// In the order of time.
    pub positions: Vec<Position>,
    /// The loops that they refer to.
    pub sites: FxHashMap<Watch, Site>,
}

impl Survey {
    /// `at` is the thread at the time of its last sighting.
    pub fn new(
        sightings: &ThreadSightings,
        at: TaskAt,
        finder: &mut Finder,
        batch: &mut BatchBuilder,
    ) -> Self {
        // Most stacks share their callers, which are therefore looked up only once.
        let mut functions: FxHashMap<Step, Option<Function>> = FxHashMap::default();
        let mut stacks: FxHashMap<(u64, u64), OuterFrames> = FxHashMap::default();
        for sighting in &sightings.all {
            let OuterFrames { samples, .. } =
                stacks.entry((sighting.callers, sighting.leaf)).or_insert_with(|| {
                    let callers = sightings.callers[&sighting.callers].iter().copied();
                    let places = interleave([sighting.leaf].into_iter().chain(callers));
                    let in_user_code =
                        |place: &Step| !matches!(place, Step::Native(at) if in_kernel(*at));
                    let outer = places.into_iter().rev().filter(in_user_code).take(OUTER_FRAMES);
                    let known = outer.filter_map(|place| {
                        let function = functions.entry(place);
                        Some((
                            place,
                            (*function.or_insert_with(|| finder.function_of(place, at, batch)))?,
                        ))
                    });
                    OuterFrames { places: known.collect(), samples: 0 }
                });
            *samples += u64::from(sighting.samples);
        }

        let mut samples_in: FxHashMap<Function, u64> = FxHashMap::default();
        for OuterFrames { places, samples } in stacks.values() {
            for function in places.iter().map(|(_, function)| *function).collect::<FxHashSet<_>>() {
                *samples_in.entry(function).or_default() += samples;
            }
        }
        let least = SEARCHED_SHARE * sightings.samples() as f64;

        let mut survey = Self::default();
        let mut loops_at: FxHashMap<Step, Vec<Watch>> = FxHashMap::default();
        for sighting in &sightings.all {
            let places = &stacks[&(sighting.callers, sighting.leaf)].places;
            let mut loops = Vec::new();
            for (place, _) in places.iter().filter(|(_, f)| samples_in[f] as f64 >= least) {
                let around = loops_at.entry(*place).or_insert_with(|| {
                    let sites = finder.loops_at(*place, at, batch).into_iter();
                    sites.map(|site| survey.sites.entry(site.watch).or_insert(site).watch).collect()
                });
                // A recursive function is in its loop only once.
                for watch in around {
                    if !loops.contains(watch) {
                        loops.push(*watch);
                    }
                }
            }
            survey.positions.push(Position {
                time: sighting.time,
                samples: sighting.samples,
                leaf: sighting.leaf,
                loops,
                is_complete: sighting.is_complete,
            });
        }
        survey.positions.sort_by_key(|position| position.time);
        survey
    }
}
