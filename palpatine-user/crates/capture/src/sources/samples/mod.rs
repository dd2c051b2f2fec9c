//! The samples of the events that `-e` names.

mod aggregated;
mod copied;
mod events;

pub use self::aggregated::plan as plan_aggregated;
pub use self::copied::plan as plan_copied;
