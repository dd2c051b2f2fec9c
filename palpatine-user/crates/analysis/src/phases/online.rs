//! Labels each of an agent's windows with its services' phases, which it remembers between windows.

use palpatine_profile::{Code, FunctionId, Owner, Profile, StackId};
use rustc_hash::FxHashMap;

use super::features::feature;
use super::piece::Piece;
use super::{Segmentation, Settings};
use crate::advice::is_runtime;

/// Samples that it takes to found a phase.
const TO_FOUND: f64 = 12.0;
/// Phases remembered for a service, and for how many windows after it last ran.
const MOST_KNOWN: usize = 16;
const MEMORY: u64 = 360;
/// Stacks that a name is chosen from.
const TRIED: usize = 64;

#[derive(Default)]
struct Service {
    /// The latest first.
    known: Vec<(String, Piece)>,
    last_seen: u64,
}

#[derive(Default)]
pub struct Recogniser {
    services: FxHashMap<String, Service>,
    windows: u64,
}

impl Recogniser {
    /// Gives threads the label `phase`. A thread that changes its phase becomes several entries.
    pub fn label(&mut self, window: &mut Profile) {
        self.windows += 1;
        self.services.retain(|_, service| service.last_seen + MEMORY > self.windows);
        let Ok(found) = Segmentation::new(window, &Settings::default()) else { return };
        let (Profile { code, data, threads, .. }, mut locator) = (window, found.locator());
        let mut stacks = vec![Vec::new(); found.kinds.len()];
        for sample in &data.samples {
            if let Some(phase) = locator.phase_of(data, sample) {
                stacks[phase.index()].push(sample.stack);
            }
        }
        let recognise = |(kind, stacks): (&super::Kind, &Vec<StackId>)| {
            let piece = Some(&kind.whole).filter(|piece| piece.code.samples != 0.0)?;
            let service = &found.groups[kind.group].name;
            if piece.code.samples < TO_FOUND && !self.services.contains_key(service) {
                return None;
            }
            let service = self.services.entry(service.clone()).or_default();
            service.last_seen = self.windows;
            service.recognise(piece, || name(code, piece, stacks))
        };
        let names: Vec<Option<String>> = found.kinds.iter().zip(&stacks).map(recognise).collect();
        let mut split = FxHashMap::default();
        data.move_owners(|interval, owner| {
            let name = locator
                .phase_at(interval, owner.thread)
                .and_then(|phase| names[phase.index()].as_ref());
            let (Some(thread), Some(name)) = (owner.thread, name) else { return owner };
            let labelled = split.entry((thread, name)).or_insert_with(|| {
                let mut entry = threads[thread].clone();
                entry.labels.insert("phase".into(), name.clone());
                threads.push(entry)
            });
            Owner { thread: Some(*labelled), ..owner }
        });
    }
}

impl Service {
    fn recognise(&mut self, piece: &Piece, name: impl FnOnce() -> String) -> Option<String> {
        let distances = self
            .known
            .iter()
            .enumerate()
            .map(|(at, (_, known))| (at, known.code.distance(&piece.code), known));
        // A few samples contrast with nothing, so they have to be near as well.
        let alike = distances
            .filter(|(_, distance, known)| *distance < 0.75 && known.code_contrast(piece).0 < 1.0);
        let mut phase = match alike.min_by(|a, b| a.1.total_cmp(&b.1)).map(|nearest| nearest.0) {
            Some(at) => self.known.remove(at),
            None if piece.code.samples >= TO_FOUND => (name(), Piece::default()),
            None => return None,
        };
        phase.1.add(piece);
        self.known.insert(0, phase);
        self.known.truncate(MOST_KNOWN);
        Some(self.known[0].0.clone())
    }
}

/// The innermost function that has most of the time. Unlike a name by contrast with the other
/// phases, it doesn't depend on what a host has seen before.
fn name(code: &Code, piece: &Piece, stacks: &[StackId]) -> String {
    let candidates = stacks.iter().step_by(stacks.len() / TRIED + 1).flat_map(|stack| {
        let depth = code.calls(*stack).count();
        code.calls(*stack).enumerate().map(move |(above, line)| (line.function, depth - above))
    });
    let rank = |(function, depth): &(FunctionId, usize)| {
        let is_helpful =
            !is_runtime(code, *function) && !code.functions[*function].symbol.is_empty();
        (is_helpful, *depth)
    };
    let holds_most = |(function, _): &(FunctionId, usize)| {
        piece.code.share(feature(&code.names[*function])) > 0.5
    };
    candidates
        .filter(holds_most)
        .max_by_key(rank)
        .map_or("mixed".into(), |(function, _)| code.names[function].clone())
}
