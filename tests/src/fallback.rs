//! Catches palpatine falling back to the mode without BPF.
//!
//! `record` carries on when the verifier rejects its programs, and most tests would pass in that
//! mode too. So wherever this machine allows BPF, only a test's own choice may be the reason.

use crate::Need;

/// How palpatine's note begins, on standard error and in a recording. The reason follows.
const NOTE: &str = "recording without BPF (";
const CHOSEN: &str = "--unwind user)";

/// Panics if `text` has a note of a fallback that this machine gives no reason for.
#[track_caller]
pub fn assert_none(text: &str) {
    for reason in text.split(NOTE).skip(1) {
        assert!(
            reason.starts_with(CHOSEN) || Need::Bpf.probe().is_err(),
            "this machine allows BPF, but palpatine fell back to {NOTE}{}",
            reason.lines().next().unwrap_or_default()
        );
    }
}
