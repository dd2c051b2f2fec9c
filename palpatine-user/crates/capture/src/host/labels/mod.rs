//! A process's labels: what its cgroups say of it, and the job variables in its environment.

mod cgroups;
mod identity;
mod job;

#[cfg(feature = "fuzz")]
pub use cgroups::of_cgroups;
pub use identity::{CgroupLabelCache, Identity, TaskIds};
pub use job::{local_ranks, own_job, speaks_for_node};
