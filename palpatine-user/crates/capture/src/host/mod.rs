//! This machine and the target on it: CPUs, cgroups, `/proc` and system calls.
//!
//! This is the crate's lowest layer, and uses none of its other modules.

pub mod caches;
pub mod ceilings;
pub mod cgroup;
pub mod clock;
pub mod command;
pub mod cpus;
pub mod facts;
pub mod labels;
pub mod limits;
pub mod machine;
pub mod permissions;
pub mod procfs;
pub mod sys;
pub mod target;
