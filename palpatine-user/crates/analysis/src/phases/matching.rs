//! Pairs the phases of two sources by what they do, since their numbers and names can differ.

use super::describe::{Phase, Phases};
use super::piece::{Level, Piece};

/// Phases of two sources match up to this distance: a difference of 50 points in some function's
/// share, or without stacks, of a quarter in a signal.
const MOST_MATCH_DISTANCE: f64 = 0.5;

/// The phase of another source that is most like one of this source.
pub struct Counterpart<'a> {
    /// A phase of the other source.
    pub phase: &'a Phase,
    /// Up to 1, which means that the two can't be told apart.
    pub likeness: f64,
}

impl Phases {
    /// The phase of `other` that is most like `phase`, if any is near enough.
    pub fn counterpart<'a>(&self, phase: &Phase, other: &'a Self) -> Option<Counterpart<'a>> {
        let wanted = self.fingerprint(phase);
        let distance_to = |candidate| (candidate, wanted.distance(&other.fingerprint(candidate)));
        let distances = other.phases.iter().map(distance_to);
        let (phase, distance) = distances.min_by(|(_, a), (_, b)| a.total_cmp(b))?;
        (distance <= MOST_MATCH_DISTANCE).then_some(Counterpart { phase, likeness: 1.0 - distance })
    }

    fn fingerprint(&self, phase: &Phase) -> Fingerprint<'_> {
        Fingerprint {
            piece: &self.segmentation.prototypes[phase.id].whole,
            signals: &self.segmentation.groups[phase.group].signals,
        }
    }
}

/// A phase in terms that hold in any source: functions by name, and signals by name.
struct Fingerprint<'a> {
    piece: &'a Piece,
    /// What each of the piece's levels measures.
    signals: &'a [String],
}

impl Fingerprint<'_> {
    /// 0 for phases that are the same, and 1 or more for those that have nothing in common.
    fn distance(&self, other: &Fingerprint) -> f64 {
        if self.piece.is_idle() || other.piece.is_idle() {
            return f64::from(self.piece.is_idle() != other.piece.is_idle());
        }
        if !self.piece.code.is_empty() && !other.piece.code.is_empty() {
            return self.piece.code.distance(&other.piece.code);
        }
        // Without stacks, the first signal that both have decides.
        let change_in = |(signal, level): (&String, &Level)| {
            let a = level.mean()?;
            let b = other.level(signal)?;
            Some((a - b).abs() / a.abs().max(b.abs()).max(f64::MIN_POSITIVE))
        };
        let change = self.signals.iter().zip(&self.piece.levels).find_map(change_in);
        change.map_or(1.0, |change| 2.0 * change)
    }

    fn level(&self, signal: &str) -> Option<f64> {
        self.piece.levels[self.signals.iter().position(|name| name == signal)?].mean()
    }
}
