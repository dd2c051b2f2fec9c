//! Uprobes: those that count calls, and those at the edges of regions.

mod attach;
mod calls;
mod edges;
mod files;
mod find;
mod regions;

pub use self::calls::plan as plan_calls;
#[cfg(feature = "fuzz")]
pub use self::edges::usdt_edges;
pub use self::regions::plan as plan_regions;
