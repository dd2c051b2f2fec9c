//! The date by which a store's data ages. A clock that jumps ahead and back mustn't make it all too
//! old.

/// Seconds for which a jump ahead must last before it is believed. A suspend looks like one too.
const PROBATION_S: u64 = 3600;
/// Both clocks are read in whole seconds, so they may seem to drift apart by this much.
const ROUNDING_S: u64 = 1;

/// Checks the wall clock against a monotonic one. It holds both clocks' readings from the last time
/// that the wall clock was believed.
pub struct Calendar {
    elapsed_s: u64,
    date_s: u64,
}

impl Calendar {
    /// Takes the wall-clock time at which the monotonic clock read 0, in seconds since 1970.
    pub fn starting_at(date_s: u64) -> Self {
        Self { elapsed_s: 0, date_s }
    }

    /// The date to go by, in seconds since 1970. While the clocks disagree it is the earlier of the
    /// two dates, since that deletes less.
    pub fn date(&mut self, elapsed_s: u64, wall_clock_s: u64) -> u64 {
        let since_believed = elapsed_s - self.elapsed_s;
        let expected = self.date_s + since_believed;
        if wall_clock_s.abs_diff(expected) <= ROUNDING_S || since_believed >= PROBATION_S {
            *self = Self { elapsed_s, date_s: wall_clock_s };
            return wall_clock_s;
        }
        expected.min(wall_clock_s)
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_jump_ahead_counts_once_it_has_lasted() {
        let mut calendar = super::Calendar::starting_at(100);
        let readings = [(0, 100), (10, 90_010), (20, 120), (30, 90_030), (3620, 93_620)];
        assert_eq!(
            readings.map(|(elapsed, wall_clock)| calendar.date(elapsed, wall_clock)),
            [100, 110, 120, 130, 93_620]
        );
    }
}
