//! The harness of the end-to-end tests and the benchmark: it runs the release binary on real
//! programs and reads its output. Everything here panics on failure, as a test should.

mod agent;
pub mod broken_bpf;
mod daemon;
pub mod fake;
mod fallback;
mod folded;
mod json;
mod loops;
mod machine;
mod made_up_fleet;
mod needs;
pub mod paths;
mod phases;
mod probes;
mod report;
mod servers;
pub mod simulations;
mod stalls;
mod tolerance;
pub mod variance;
mod workdir;

pub use agent::Agent;
pub use daemon::Daemon;
pub use folded::{Folded, Stack};
pub use json::Json;
pub use loops::check_planted_loop;
pub use machine::Machine;
pub use made_up_fleet::{MadeUpFleet, this_hour};
pub use needs::{Need, SKIPPED};
pub use phases::{Phases, Score, Segment};
pub use probes::{cpu_cgroup, room_for_mappings};
pub use report::Report;
pub use servers::{Cluster, Server};
pub use stalls::unstalled;
pub use tolerance::{assert_near, least_share, real_or_emulated};
pub use workdir::{Output, Workdir};

/// A prefix that gives a command its own PID namespace, where `-a`, `top` and the agent see only
/// the test's processes.
pub const NEW_PID_NAMESPACE: &str = "unshare --pid --fork --mount-proc";

/// A prefix that runs a command as a user without privileges, within the usual limits.
pub const AS_NOBODY: &str =
    "prlimit --memlock=8388608 setpriv --reuid 65534 --regid 65534 --clear-groups --inh-caps -all";

/// Expands, in a shell, to the folder of its own version 2 cgroup.
pub const OWN_CGROUP: &str =
    "$(findmnt -nft cgroup2 -o TARGET)$(sed -n 's/^0:://p' /proc/self/cgroup)";

/// The numbers in a text that holds nothing else but white space.
#[track_caller]
pub fn numbers(text: &str) -> Vec<f64> {
    let parse = |word: &str| word.parse().unwrap_or_else(|_| panic!("`{word}` in {text}"));
    text.split_whitespace().map(parse).collect()
}
