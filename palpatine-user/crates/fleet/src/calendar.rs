//! The date by which a store's data ages. A clock that jumps ahead and back mustn't make it all too old.

/// Seconds for which a jump ahead must last before it is believed. A suspend looks like one too.
const PROBATION: u64 = 3600;

/// Times are in seconds. `elapsed` is from a clock that doesn't jump.
#[derive(Default)]
pub struct Calendar {
    /// `elapsed` and the date, when the wall clock was last believed.
    believed: Option<(u64, u64)>,
}

impl Calendar {
    pub fn date(&mut self, elapsed: u64, wall_clock: u64) -> u64 {
        let (then, date) = *self.believed.get_or_insert((elapsed, wall_clock));
        let expected = date + (elapsed - then);
        // Both clocks are rounded.
        if wall_clock.abs_diff(expected) <= 1 || elapsed - then >= PROBATION {
            self.believed = Some((elapsed, wall_clock));
            return wall_clock;
        }
        expected.min(wall_clock)
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_jump_ahead_counts_once_it_has_lasted() {
        let mut calendar = super::Calendar::default();
        let readings = [(0, 100), (10, 90_010), (20, 120), (30, 90_030), (3620, 93_620)];
        assert_eq!(
            readings.map(|(elapsed, wall_clock)| calendar.date(elapsed, wall_clock)),
            [100, 110, 120, 130, 93_620]
        );
    }
}
