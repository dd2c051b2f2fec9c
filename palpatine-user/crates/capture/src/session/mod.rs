//! One recording, from the choice of its sources to the last batch.

mod counters;
mod coverage;
mod jitdumps;
mod mode;
mod run;
mod wakeups;

pub use self::mode::try_bpf;
pub use self::run::{Pace, Session, describe};
