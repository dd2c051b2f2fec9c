//! A profile's phases, as the exporters need them. The analysis that finds phases is another
//! crate's.

use palpatine_profile::{IdVec, Interval};

palpatine_profile::ids! {
    /// A phase: an entry of [`Marks::names`].
    MarkId,
}

/// The phases, for the formats that can carry them. The default has none.
#[derive(Default)]
pub struct Marks {
    /// The name of each phase.
    pub names: IdVec<MarkId, String>,
    /// The phase of each of the profile's samples, in their order. It is empty without phases.
    pub of_sample: Vec<Option<MarkId>>,
    /// When the program was in which phase.
    pub stays: Vec<Stay>,
}

/// One unbroken stretch of time in a phase.
#[derive(Clone, Copy)]
pub struct Stay {
    /// Nanoseconds from the profile's time 0.
    pub span: Interval,
    /// The phase that the program was in.
    pub phase: MarkId,
}
