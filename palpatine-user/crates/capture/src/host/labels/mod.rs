//! A process's labels: what its cgroups say of it, and the job variables in its environment.

mod cgroups;
mod identity;
mod job;

#[cfg(feature = "fuzz")]
pub use cgroups::of_cgroups;
#[allow(deprecated, reason = "its users are being ported")]
pub use identity::Places;
pub use identity::{CgroupLabelCache, Identity, TaskIds};
pub use job::{local_ranks, own_job};
