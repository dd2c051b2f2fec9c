//! The functions that are known to wait by spinning.

use palpatine_profile::{Code, FunctionId};

use crate::names::stable;

/// Parts of the names of functions that wait by spinning, in glibc, OpenMP, MPI and the kernel.
const SPINNING_FUNCTIONS: &[&str] = &[
    "pthread_spin_lock",
    "gomp_barrier_wait",
    "gomp_team_barrier_wait",
    "__kmp_wait",
    "kmp_flag",
    "opal_progress",
    "MPIDI_CH3I_Progress",
    "sched_yield",
    "queued_spin_lock_slowpath",
];
/// The whole names of libgomp's spin loops. As parts, they would match a user's `do_spin_flips`.
const LIBGOMP_LOOPS: &[&str] = &["do_spin", "do_wait"];

/// Whether a function is known by its name to wait by spinning.
pub(super) fn is_known_to_spin(code: &Code, function: FunctionId) -> bool {
    let name = code.names[function].as_str();
    LIBGOMP_LOOPS.contains(&stable(name))
        || SPINNING_FUNCTIONS.iter().any(|part| name.contains(part))
}
