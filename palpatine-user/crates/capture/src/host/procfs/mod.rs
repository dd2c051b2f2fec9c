//! Reads `/proc`, which may belong to an outer PID namespace.
//!
//! Callers give and get the pids of our own namespace. [`folder`] and [`threads`] turn those into
//! folders of `/proc`, which the other functions take. So the `procfs` crate serves as a parser
//! only: its `Process` assumes that a pid is also the name of a folder.
//!
//! Tasks end at any moment, so a file that can't be read is ordinary and gives `None`.

mod files;
mod machine;
mod maps;
mod own;
mod tasks;
mod usage;

pub use files::{
    OWN_FOLDER, Scheduled, age, cgroups, context_switches, environment, is_main_thread,
    is_runnable, may_use_debug_registers, scheduled, status,
};
pub use machine::{
    available_memory, first_cpu, installed_memory, memory_kills, mount_point, setting,
};
#[cfg(feature = "fuzz")]
pub use maps::region;
pub use maps::{Region, data_regions, regions};
pub use own::{own_capabilities, own_cpu_time, own_usage};
pub use tasks::{
    Task, children, each_thread, folder, live_folder, parent_of, processes, thread_folder, threads,
};
pub use usage::{Resident, TransferFile, resident};
