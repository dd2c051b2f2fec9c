//! How near is near enough, on a real CPU and on an emulated one.
//!
//! An emulator stretches start-ups and system calls, but not the planted work, which goes by the
//! clock. Tests state their tolerances for a real CPU, and only this module widens them.

/// How many times wider tolerances and timeouts are. The guests set `PALPATINE_SLACK`.
pub(crate) fn slack() -> u32 {
    std::env::var("PALPATINE_SLACK").ok().and_then(|text| text.parse().ok()).unwrap_or(1)
}

/// Chooses a workload's size, since the same work takes far longer on an emulated CPU.
pub fn real_or_emulated<T>(real: T, emulated: T) -> T {
    if slack() > 1 { emulated } else { real }
}

/// Whether `found` is within `tolerance` of `expected`. NaN is near nothing.
pub(crate) fn is_near(found: f64, expected: f64, tolerance: f64) -> bool {
    (found - expected).abs() <= tolerance * f64::from(slack())
}

#[track_caller]
pub fn assert_near(found: f64, expected: f64, tolerance: f64) {
    assert!(
        is_near(found, expected, tolerance),
        "found {found}, expected {expected} within {tolerance}"
    );
}

/// The least share that passes here, given the least that passes on a real CPU.
pub fn least_share(on_real_cpu: f64) -> f64 {
    on_real_cpu.powi(slack() as i32)
}
