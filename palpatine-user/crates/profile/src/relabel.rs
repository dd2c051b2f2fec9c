//! Gives samples attributes that follow from their time or their stack.

use rustc_hash::FxHashMap;

use crate::{AttributesId, IdVec, Interval, Labels, Owner, Profile, Sample};

/// Adds one label to sets of attributes, and makes each resulting set only once.
pub(crate) struct Labeller<'a> {
    name: &'a str,
    sets: &'a mut IdVec<AttributesId, Labels>,
    /// By the old set, and then by the label's value.
    made: FxHashMap<Option<AttributesId>, FxHashMap<String, AttributesId>>,
}

impl<'a> Labeller<'a> {
    /// Adds the label `name`. The sets that it makes are appended to `sets`.
    pub fn new(name: &'a str, sets: &'a mut IdVec<AttributesId, Labels>) -> Self {
        Self { name, sets, made: FxHashMap::default() }
    }

    /// The set `old` with the label at `value`, or `old` itself without a value.
    pub fn add(&mut self, old: Option<AttributesId>, value: Option<&str>) -> Option<AttributesId> {
        let Some(value) = value else { return old };
        let made = self.made.entry(old).or_default();
        if let Some(known) = made.get(value) {
            return Some(*known);
        }
        let mut labels = old.map(|id| self.sets[id].clone()).unwrap_or_default();
        labels.insert(self.name.into(), value.into());
        let id = self.sets.push(labels);
        made.insert(value.into(), id);
        Some(id)
    }
}

impl Profile {
    /// Gives the attribute `name` to each sample that `value_of` has a value for.
    pub fn label_samples<V: AsRef<str>>(
        &mut self,
        name: &str,
        mut value_of: impl FnMut(&Sample) -> Option<V>,
    ) {
        let mut labeller = Labeller::new(name, &mut self.attributes);
        for sample in &mut self.data.samples {
            let value = value_of(sample);
            sample.attributes = labeller.add(sample.attributes, value.as_ref().map(V::as_ref));
        }
        self.data.normalize();
    }

    /// Gives the attribute `name` to samples and counter readings alike, by their time and owner.
    pub fn label_times<V: AsRef<str>>(
        &mut self,
        name: &str,
        mut value_of: impl FnMut(Interval, Owner) -> Option<V>,
    ) {
        let mut labeller = Labeller::new(name, &mut self.attributes);
        self.data.move_owners(|interval, owner| {
            let value = value_of(interval, owner);
            let attributes = labeller.add(owner.attributes, value.as_ref().map(V::as_ref));
            Owner { attributes, ..owner }
        });
    }

    /// Cuts the intervals that cross a multiple of `step`, and shares their entries out by length.
    pub fn cut_intervals(&mut self, step: u64) {
        let span = self.span;
        let pieces = |whole: Interval| {
            let inside = whole.intersect(span);
            let whole = if inside.length() == 0 { whole } else { inside };
            let first = Interval::around(whole.start, step).intersect(whole);
            std::iter::successors(Some(first), move |piece| {
                (piece.end < whole.end).then(|| Interval::around(piece.end, step).intersect(whole))
            })
            .map(move |piece| (piece, Share::of(piece, whole)))
        };
        let old = std::mem::take(&mut self.data);
        let new = &mut self.data;
        new.columns.resize(old.columns.len(), Default::default());
        for (index, sample) in old.samples.iter().enumerate() {
            for (piece, share) in pieces(old.intervals.get(sample.interval)) {
                let interval = new.intervals.push(piece);
                let count = share.of_count(sample.count, index);
                let weight = share.of_count(sample.weight, index);
                new.samples.push(Sample { interval, count, weight, ..*sample });
            }
        }
        for (index, row) in old.rows().enumerate() {
            for (piece, share) in pieces(old.intervals.get(row.interval)) {
                let interval = new.intervals.push(piece);
                let to = new.push_row(interval, row.owner);
                for (from, column) in old.columns.iter().zip(&mut new.columns) {
                    column.set(to, from.get(index).part(share.to - share.from));
                }
            }
        }
        new.normalize();
    }
}

/// A part of an interval, whose ends run from 0 to 1.
#[derive(Clone, Copy)]
struct Share {
    from: f64,
    to: f64,
}

impl Share {
    fn of(piece: Interval, whole: Interval) -> Self {
        if whole.length() == 0 {
            return Self { from: 0.0, to: 1.0 };
        }
        let position = |time: u64| (time - whole.start) as f64 / whole.length() as f64;
        Self { from: position(piece.start), to: position(piece.end) }
    }

    /// Its part of a whole number. The parts of one entry add up to that number. Each `entry` rounds
    /// at another point, so that single samples don't all go to the middle piece.
    fn of_count(self, whole: u64, entry: usize) -> u64 {
        const GOLDEN_RATIO: f64 = 0.618_033_988_749_895;
        let dither = (entry as f64 * GOLDEN_RATIO).fract();
        let up_to = |position: f64| match position {
            1.0.. => whole,
            _ => ((whole as f64 * position + dither) as u64).min(whole),
        };
        up_to(self.to) - up_to(self.from)
    }
}

#[cfg(test)]
mod tests {
    use crate::{Data, EventId, Reading, StackId, ThreadId};

    use super::*;

    #[test]
    fn a_long_interval_is_shared_out_by_length_and_loses_nothing() {
        let whole = Interval { start: 50, end: 250 };
        let mut profile = Profile { data: Data::new(1), span: whole, ..Profile::default() };
        let interval = profile.data.intervals.push(whole);
        profile.data.samples.push(Sample {
            interval,
            thread: ThreadId::FIRST,
            attributes: None,
            stack: StackId::FIRST,
            event: EventId::FIRST,
            count: 8,
            weight: 800,
        });
        let row = profile.data.push_row(interval, Owner::WHOLE_TARGET);
        profile.data.columns[0].set(row, Reading::exact(40.0));

        profile.cut_intervals(100);
        let data = &profile.data;
        let samples = data.samples.iter().map(|sample| (sample.count, sample.weight));
        assert_eq!(Vec::from_iter(samples), [(2, 200), (4, 400), (2, 200)]);
        assert_eq!([0, 1, 2].map(|row| data.columns[0].get(row).value), [10.0, 20.0, 10.0]);
    }
}
