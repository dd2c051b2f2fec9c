//! Tells the system's code from the user's.

use palpatine_profile::{Code, FunctionId};

use crate::names::starts_with_any;

/// How the file names of the system's libraries start. Before glibc 2.34, they held its version.
const RUNTIME_LIBRARIES: &[&str] = &[
    "libc.so",
    "libc-2",
    "libm.so",
    "libm-2",
    "libmvec",
    "libstdc++",
    "libgomp",
    "libomp",
    "ld-",
    "[vdso]",
];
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

/// Whether a function is the kernel's or a system library's. Users can't change it, so its time is
/// its caller's to save.
pub(crate) fn is_runtime(code: &Code, function: FunctionId) -> bool {
    code.in_kernel(function) || starts_with_any(code.library_of(function), RUNTIME_LIBRARIES)
}

/// Whether a function is known by its name to wait by spinning.
pub(super) fn is_known_to_spin(code: &Code, function: FunctionId) -> bool {
    SPINNING_FUNCTIONS.iter().any(|part| code.names[function].contains(part))
}
