//! Everything that talks to the kernel. A [`Session`] turns a target into batches of profile data,
//! and a [`Pipeline`] names their frames.
//!
//! Each module uses only those before it in this list, except that `runtimes` reads a process's
//! files and memory through `process`:
//!
//! - `host`: this machine, `/proc` and system calls.
//! - `events`: perf events, their records, and the registry of a recording's events.
//! - `settings`: what a session is to record.
//! - `runtimes`: the languages whose frames aren't on the native stack.
//! - `process`: the target's processes, files and unwind tables.
//! - `pipeline`: from the kernel's data to batches, and from those to names.
//! - `bpf`: the kernel programs and their maps.
//! - `sources`: each kind of data that the kernel delivers.
//! - `session`: the choice of sources, and the loop that reads them.
//! - `stat`: counting without keeping samples.
//! - `doctor`: the checks of what a recording needs.
//! - `known`: work whose counts and profile are known, for the self-test.

mod bpf;
pub mod doctor;
mod events;
#[cfg(feature = "fuzz")]
pub mod fuzz;
mod host;
pub mod known;
mod pipeline;
mod process;
#[cfg(test)]
mod replay;
mod runtimes;
mod session;
mod settings;
mod sources;
pub mod stat;

pub use self::events::names::{
    EventList, EventOrigin, UsableEvent, add_vendor_events, usable_events,
};
pub use self::events::perf::{can_sample, has_pmu, is_shortage};
pub use self::events::sockets::SocketPreset;
pub use self::events::spec::EventSpec;
pub use self::host::cgroup::Cgroup;
pub use self::host::command::{StartError, Supervisor, exit_like};
pub use self::host::labels::{local_ranks, own_job};
pub use self::host::machine;
pub use self::host::procfs::{own_cpu_time, own_usage};
pub use self::host::sys::{drop_capabilities, survive_truncation, trim_heap};
pub use self::host::target::Target;
pub use self::pipeline::{DebugInfo, Named, NamedBatches, Pipeline, Unnamed};
pub use self::session::{Pace, Session, describe};
pub use self::settings::{Settings, Unwind};
