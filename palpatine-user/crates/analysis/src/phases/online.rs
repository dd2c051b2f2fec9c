//! Labels each of an agent's windows with its services' phases, which it remembers between windows.

use palpatine_profile::{Code, FunctionId, IdVec, Owner, Profile, StackId, ThreadId};
use rustc_hash::FxHashMap;

use super::features::Feature;
use super::ids::PhaseId;
use super::piece::Piece;
use super::segmentation::Segmentation;
use super::settings::Settings;
use crate::own::is_runtime;
use crate::table::PHASE;

/// The fewest samples that found a phase. Fewer can still be recognised as a known one.
const FEWEST_SAMPLES: f64 = 12.0;
/// A piece with few samples contrasts with nothing, so it also has to be nearer than this.
const MOST_DISTANCE: f64 = 0.75;
/// How many phases are remembered for a service.
const MOST_KNOWN: usize = 16;
/// For how many windows a service is remembered after it last ran.
const REMEMBERED_WINDOWS: u64 = 360;
/// About how many of a phase's stacks are searched for its name.
const SEARCHED_STACKS: usize = 64;

/// Gives a phase the same name in every window that it occurs in.
#[derive(Default)]
pub struct Recogniser {
    services: FxHashMap<String, Service>,
    /// How many windows it has seen, which is its clock.
    windows: u64,
}

#[derive(Default)]
struct Service {
    /// The most recently seen first.
    known: Vec<KnownPhase>,
    /// The number of the last window in which it had samples.
    last_window: u64,
}

struct KnownPhase {
    name: String,
    /// Its sums over all windows so far.
    piece: Piece,
}

impl Recogniser {
    /// Gives the next window's threads the label `phase`. A thread that changes its phase becomes
    /// several entries. What is idle, or too short to tell, gets no label.
    pub fn label(&mut self, window: &mut Profile) {
        self.windows += 1;
        self.services.retain(|_, service| service.last_window + REMEMBERED_WINDOWS > self.windows);
        let Ok(segmentation) = Segmentation::new(window, &Settings::default()) else { return };

        let stacks = stacks_by_phase(window, &segmentation);
        let mut names = IdVec::default();
        for (phase, prototype) in segmentation.prototypes.enumerate() {
            let service = &segmentation.groups[prototype.group].name;
            let new_name = || name(&window.code, &prototype.whole, &stacks[phase]);
            names.push(self.recognise(service, &prototype.whole, new_name));
        }
        split_threads(window, &segmentation, &names);
    }

    /// The name of one of a service's phases in this window.
    fn recognise(
        &mut self,
        service: &str,
        piece: &Piece,
        new_name: impl FnOnce() -> String,
    ) -> Option<String> {
        // A busy host has many services that hardly run, and those take no memory.
        let is_negligible =
            piece.code.samples < FEWEST_SAMPLES && !self.services.contains_key(service);
        if piece.code.is_empty() || is_negligible {
            return None;
        }
        let service = self.services.entry(service.to_owned()).or_default();
        service.last_window = self.windows;

        let mut phase = match service.nearest(piece) {
            Some(index) => service.known.remove(index),
            None if piece.code.samples < FEWEST_SAMPLES => return None,
            None => KnownPhase { name: new_name(), piece: Piece::default() },
        };
        phase.piece.add(piece);
        let name = phase.name.clone();
        service.known.insert(0, phase);
        service.known.truncate(MOST_KNOWN);
        Some(name)
    }
}

impl Service {
    /// The index of the nearest known phase whose code is like that of `piece`.
    fn nearest(&self, piece: &Piece) -> Option<usize> {
        let alike = self.known.iter().enumerate().filter_map(|(index, known)| {
            let distance = known.piece.code.distance(&piece.code);
            let is_alike = distance < MOST_DISTANCE && known.piece.code_contrast(piece).is_alike();
            is_alike.then_some((index, distance))
        });
        alike.min_by(|(_, a), (_, b)| a.total_cmp(b)).map(|(index, _)| index)
    }
}

fn stacks_by_phase(window: &Profile, segmentation: &Segmentation) -> IdVec<PhaseId, Vec<StackId>> {
    let mut stacks = segmentation.prototypes.map(|_| Vec::new());
    let mut locator = segmentation.locator();
    for sample in &window.data.samples {
        if let Some(phase) = locator.phase_of(&window.data, sample) {
            stacks[phase].push(sample.stack);
        }
    }
    stacks
}

/// Moves the samples and rows of each named phase to a copy of their thread that has the label.
fn split_threads(
    window: &mut Profile,
    segmentation: &Segmentation,
    names: &IdVec<PhaseId, Option<String>>,
) {
    let Profile { data, threads, .. } = window;
    let mut locator = segmentation.locator();
    let mut copies: FxHashMap<(ThreadId, &str), ThreadId> = FxHashMap::default();
    data.move_owners(|interval, owner| {
        let Some(thread) = owner.thread else { return owner };
        let phase = locator.phase_at(interval, owner.thread);
        let Some(name) = phase.and_then(|phase| names[phase].as_deref()) else { return owner };
        let copy = copies.entry((thread, name)).or_insert_with(|| {
            let mut copy = threads[thread].clone();
            copy.labels.insert(PHASE.into(), name.into());
            threads.push(copy)
        });
        Owner { thread: Some(*copy), ..owner }
    });
}

/// The innermost function that has most of a phase's time, and one of the program's own if there is
/// any. Unlike a name by contrast with other phases, it doesn't depend on what a host has seen
/// before, so hosts agree on it.
fn name(code: &Code, piece: &Piece, stacks: &[StackId]) -> String {
    let searched = stacks.iter().step_by(stacks.len() / SEARCHED_STACKS + 1);
    let calls = searched.flat_map(|stack| {
        let depths = (1..=code.calls(*stack).count()).rev();
        code.calls(*stack).map(|line| line.function).zip(depths)
    });
    let has_most =
        |function: FunctionId| piece.code.share(Feature::of_name(&code.names[function])) > 0.5;
    let is_telling = |function: FunctionId| {
        !is_runtime(code, function) && !code.functions[function].symbol.is_empty()
    };
    let best = calls
        .filter(|(function, _)| has_most(*function))
        .max_by_key(|(function, depth)| (is_telling(*function), *depth));
    match best {
        Some((function, _)) => code.names[function].clone(),
        None => "mixed".into(),
    }
}
