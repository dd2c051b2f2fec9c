//! The output of `report`, and the summary that ends `record`.

mod data;
mod text;

pub use text::brief;

use super::phases::View;
use crate::analysis::phases::Phases;
use crate::analysis::summary::Summary;
use crate::analysis::table::Table;
use crate::profile::Profile;

pub struct Report<'a> {
    pub profile: &'a Profile,
    pub summary: Summary,
    pub table: Table,
    /// `None` if the source has no times.
    pub phases: Option<Phases>,
}

impl Report<'_> {
    fn phases(&self) -> Option<View<'_>> {
        Some(View { profile: self.profile, phases: self.phases.as_ref()?, other: None })
    }
}
