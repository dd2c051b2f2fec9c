//! Opens perf events, and explains why one won't open.

mod builders;
mod dither;
mod error;
mod rate;
mod support;

pub use builders::{Modes, STACK_COPY, copier, data_mappings, dummy, side_band};
pub use dither::Dither;
pub use error::{errno, explain, explain_lock, explain_member, is_shortage};
pub use rate::{Rate, check_frequency};
pub use support::{can_count, can_sample, has_pmu, may_observe_kernel, permitted_modes};

pub use crate::host::clock::now;
