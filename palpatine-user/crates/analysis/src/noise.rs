//! Estimates of noise that a few outliers don't move.

use palpatine_profile::statistics::median;

/// A normal distribution's standard deviation over its median absolute deviation.
const DEVIATION_PER_MAD: f64 = 1.4826;

/// The standard deviation that the median of some absolute deviations suggests, or 0 if there are
/// none. It leaves them in another order.
pub(crate) fn robust_deviation(absolute_deviations: &mut [f64]) -> f64 {
    DEVIATION_PER_MAD * median(absolute_deviations).unwrap_or(0.0)
}
