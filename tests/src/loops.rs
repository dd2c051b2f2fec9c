//! Compares a measured loop with what its planted program says of it.

use serde_json::Value;

/// Each figure that the programs print, and the relative error that it may have.
const TOLERANCES: [(&str, f64); 5] = [
    ("trip_count", 0.01),
    ("stride_bytes", 0.01),
    ("footprint_bytes", 0.2),
    ("iterations_per_s", 0.15),
    ("gflops", 0.15),
];

/// `found` is an entry of a report's `loops`. A figure that `truth` gives as 0 must be left out.
pub fn check_planted_loop(found: &Value, truth: &Value) -> Result<(), String> {
    for (figure, tolerance) in TOLERANCES {
        let Some(expected) = truth[figure].as_f64() else { continue };
        let is_right = match found[figure].as_f64() {
            Some(measured) => (measured / expected - 1.0).abs() <= tolerance,
            None => expected == 0.0,
        };
        if !is_right {
            return Err(format!("{figure} is wrong: found {found}, planted {truth}"));
        }
    }
    truth.get("trip_count").map(drop).ok_or(format!("the program printed {truth}"))
}
