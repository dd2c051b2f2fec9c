//! The phrases that the findings of loops share.

use palpatine_profile::units::{significant, size};

use super::build::Build;
use crate::advice::finding::{Finding, Gain, Kind};
use crate::advice::run::Run;
use crate::loops::gain::Factor;
use crate::loops::{Access, Figures, Study};
use crate::place::Place;

/// One loop, ready to be written about.
pub(super) struct Words<'s, 'a> {
    pub study: &'s Study<'a>,
    pub build: Build<'a>,
    pub place: Place,
    pub share: f64,
    pub figures: Figures,
}

impl<'s, 'a> Words<'s, 'a> {
    /// `blamed` is the access that the loop's limit is about, if it is about one.
    pub fn new(run: &Run, study: &'s Study<'a>, blamed: Option<&Access>) -> Self {
        let place = study.place();
        Self {
            study,
            build: Build::of(study, place.file.as_deref()),
            place,
            share: run.share(study.weight()),
            figures: study.figures(blamed),
        }
    }

    /// A finding that promises no gain. Its evidence is the `clauses` that are known.
    pub fn finding<const N: usize>(
        &self,
        kind: Kind,
        title: &'static str,
        clauses: [Option<String>; N],
        remedy: impl Into<String>,
    ) -> Finding {
        Finding {
            kind,
            title,
            evidence: clauses.into_iter().flatten().collect::<Vec<_>>().join("; "),
            place: Some(self.place.clone()),
            remedy: remedy.into(),
            share: self.share,
            gain: Gain::None,
        }
    }

    /// An access as in `` `mulsd (%rdx),%xmm0` in `b` ``.
    pub fn access(&self, access: &Access) -> String {
        let quoted = self.study.function.quoted(access.at);
        match access.object {
            Some(object) if object.contains(", ") => format!("{quoted} (in {object})"),
            Some(object) => format!("{quoted} (in `{object}`)"),
            None => quoted,
        }
    }

    /// Some cycles of a turn, as those of an iteration.
    pub fn cycles(&self, of_turn: f64) -> String {
        let cycles = of_turn / self.study.per_turn;
        format!("{cycles:.*} cycles", if cycles < 1.0 { 2 } else { usize::from(cycles < 20.0) })
    }

    /// What an iteration takes, if that was measured.
    pub fn pace(&self) -> Option<String> {
        let rate = self.figures.iterations_per_second?;
        let time = match self.study.ghz() {
            Some(ghz) => self.cycles(ghz * 1e9 * self.study.per_turn / rate),
            None => format!("{} ns", significant(1e9 / rate)),
        };
        Some(format!("an iteration takes {time}"))
    }

    /// What an iteration takes, beside what it would with all its data at hand.
    pub fn pace_against_floor(&self) -> Option<String> {
        Some(format!(
            "{}, where the core needs {}",
            self.pace()?,
            self.cycles(self.study.core_floor())
        ))
    }

    /// Some bytes, with the cache that they don't fit in.
    pub fn extent(&self, bytes: f64) -> String {
        match self.study.caches.outgrown_by(bytes) {
            Some((level, held)) => {
                format!("{}, more than the {} of L{level}", size(bytes as u64), size(held))
            }
            None => size(bytes as u64),
        }
    }
}

impl Finding {
    /// This finding with `factor` as its predicted gain. Without one, it keeps the gain that it has.
    pub(super) fn gaining(self, factor: Option<Factor>) -> Self {
        Self { gain: factor.map_or(self.gain, Gain::Predicted), ..self }
    }
}
