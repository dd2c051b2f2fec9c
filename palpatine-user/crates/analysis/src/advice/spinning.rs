//! The functions that are known to wait by spinning.

use palpatine_profile::{Code, FunctionId};

/// Parts of the names of functions that wait by spinning, in glibc, OpenMP, MPI and the kernel.
const SPINNING_FUNCTIONS: &[&str] = &[
    "pthread_spin_lock",
    "gomp_barrier_wait",
    "gomp_team_barrier_wait",
    "do_spin",
    "do_wait",
    "__kmp_wait",
    "kmp_flag",
    "opal_progress",
    "MPIDI_CH3I_Progress",
    "sched_yield",
    "queued_spin_lock_slowpath",
];

/// Whether a function is known by its name to wait by spinning.
pub(super) fn is_known_to_spin(code: &Code, function: FunctionId) -> bool {
    SPINNING_FUNCTIONS.iter().any(|part| code.names[function].contains(part))
}
