//! Gathers the jumps that happen together.

use std::ops::Range;

use super::DAY;
use super::history::{History, Subject};
use super::jumps::{FEWEST_BLOCKS, SIGNIFICANT, Scan, is_short};
use super::sign::{ECHO_SCORE, Sign};

/// Load that takes longer blocks than this to see is its rhythm.
const LONGEST_LOAD_BLOCK: u64 = DAY / 144;

/// A time at which some series jump.
pub struct Moment {
    /// From the first bin that has changed to the first that has changed in full.
    pub bins: Range<usize>,
    /// The sharpest first, and one for each series.
    pub signs: Vec<Sign>,
}

impl Moment {
    fn add(&mut self, sign: Sign, history: &History) {
        let Some(index) = self.signs.iter().position(|known| known.series == sign.series) else {
            return self.signs.push(sign);
        };
        let known = &self.signs[index].jump;
        // Short blocks may have seen only a steep part of a long ramp.
        // A step on the slope of a rhythm looks the same, so a long source has to have shown a ramp.
        let may_be_ramp = !self.bins.is_empty() || is_short(history);
        if index == 0 && may_be_ramp && sign.jump.size / known.size >= 1.5 {
            let bins = sign.time(history);
            let holds_known = bins.start <= self.bins.start && self.bins.end <= bins.end;
            if holds_known && !bins.is_empty() && sign.is_no_rhythm(history, &bins) {
                self.bins = bins;
                self.signs = vec![sign];
            }
        } else if known.score < SIGNIFICANT.min(sign.jump.score) {
            self.signs[index] = sign;
        }
    }
}

/// A service's moments, in the order of time.
///
/// Short blocks come first, since they tell close moments apart. Longer ones then find smaller and slower
/// changes, and see those again that are known.
pub fn find(history: &History) -> Vec<Moment> {
    let mut moments: Vec<Moment> = Vec::new();
    let scales = (0..)
        .map(|power| 1 << power)
        .take_while(|scale| scale * FEWEST_BLOCKS <= history.bins.count());
    for scale in scales {
        let mut signs = Vec::new();
        for (series, (subject, _)) in history.series.iter().enumerate() {
            if *subject == Subject::Whole
                && scale > 1
                && scale as u64 * history.bins.length > LONGEST_LOAD_BLOCK
            {
                continue;
            }
            let jumps = Scan::new(history, series, scale).jumps(if *subject == Subject::Whole {
                SIGNIFICANT
            } else {
                ECHO_SCORE
            });
            signs.extend(jumps.into_iter().map(|jump| Sign {
                series,
                subject: *subject,
                scale,
                jump,
            }));
        }
        signs.sort_by(|a, b| b.jump.score.total_cmp(&a.jump.score));
        for sign in signs {
            let near =
                sign.jump.hole.start.saturating_sub(3 * scale)..sign.jump.hole.end + 3 * scale;
            let is_near = |moment: &&mut Moment| {
                moment.bins.start <= near.end && moment.bins.end >= near.start
            };
            let distance =
                |moment: &&mut Moment| moment.bins.start.abs_diff(sign.jump.hole.start + scale);
            match moments.iter_mut().filter(is_near).min_by_key(distance) {
                Some(moment) => moment.add(sign, history),
                // A weak sign only helps to explain a moment that is known.
                None if sign.jump.score < SIGNIFICANT => {}
                None => {
                    let bins = sign.time(history);
                    if sign.is_no_rhythm(history, &bins) {
                        moments.push(Moment { bins, signs: vec![sign] });
                    }
                }
            }
        }
    }
    moments.sort_by_key(|moment| moment.bins.start);
    moments
}
