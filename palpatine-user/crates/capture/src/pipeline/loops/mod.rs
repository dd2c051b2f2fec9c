//! From sampled registers to the measurements of loops.
//!
//! The collector gathers snapshots in [`Observations`], and hands them on with each batch, along
//! with what their processes have mapped. The [`Meter`] runs beside the symbolizer, which knows the
//! functions. Snapshots go no further than that.

mod bursts;
mod inspector;
mod meter;
mod observations;

pub use self::meter::Meter;
pub use self::observations::{Observations, Observed};
