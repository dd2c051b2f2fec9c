//! How often sources look at a program that has just started.

/// The least time between two looks, in nanoseconds.
pub const SHORTEST_PAUSE: u64 = 40_000_000;
/// The pause between looks is this part of the recording's age.
const PAUSES_IN_AGE: u64 = 8;
/// From a pause this long on, the looks at the ends of batches are enough.
const LONGEST_PAUSE: u64 = 400_000_000;

/// The look that follows the one at `now`, in a recording that began at `start`. What happens
/// between two looks is then a small part of the run, however short that turns out to be.
pub fn early_look_after(now: u64, start: u64) -> Option<u64> {
    let pause = (now.saturating_sub(start) / PAUSES_IN_AGE).max(SHORTEST_PAUSE);
    (pause < LONGEST_PAUSE).then_some(now + pause)
}
