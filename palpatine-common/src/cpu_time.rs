//! A thread's CPU time at the moment of a sample.

/// The scheduler adds to `sum_exec_runtime` only at ticks and switches, up to 10 ms apart. This
/// fills in the time since then, so that intervals as short as the sampling period come out right.
#[derive(Clone, Copy, Debug, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub struct CpuTime {
    /// The scheduler's figure at the last reading.
    pub scheduled: u64,
    /// The estimate at the last reading.
    pub estimate: u64,
    /// The most that the true figure can be. It keeps stolen time from adding up in the estimate.
    ceiling: u64,
}

impl CpuTime {
    /// Starts from the scheduler's figure.
    #[inline(always)]
    pub const fn new(scheduled: u64) -> Self {
        Self { scheduled, estimate: scheduled, ceiling: scheduled }
    }

    /// Takes a new reading. `ran` is the time since the last one if the thread stayed on the CPU
    /// throughout, and otherwise 0.
    #[inline(always)]
    pub fn advance(self, scheduled: u64, ran: u64) -> Self {
        // A new figure of the scheduler's is at most `ran` old.
        let ceiling =
            if scheduled == self.scheduled { self.ceiling } else { scheduled }.wrapping_add(ran);
        let estimate = self.estimate.wrapping_add(ran).min(ceiling);
        Self { scheduled, estimate: estimate.max(scheduled).max(self.estimate), ceiling }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const START: CpuTime = CpuTime::new(0);

    #[test]
    fn time_between_ticks_is_filled_in() {
        let mut cpu_time = START;
        for now in (1000..50_000).step_by(1000) {
            cpu_time = cpu_time.advance(now / 4000 * 4000, 1000);
            assert_eq!(cpu_time.estimate, now);
        }
    }

    #[test]
    fn stolen_time_does_not_accumulate() {
        let mut cpu_time = START;
        for now in (1000..=400_000).step_by(1000) {
            cpu_time = cpu_time.advance(now / 4000 * 2000, 1000);
        }
        assert!((200_000..=202_000).contains(&cpu_time.estimate), "{cpu_time:?}");
    }
}
