//! The output of `report`, and the summary that ends `record`.

mod data;
mod text;

pub use text::brief;

use crate::analysis::summary::Summary;
use crate::analysis::table::Table;
use crate::profile::Profile;

pub struct Report<'a> {
    pub profile: &'a Profile,
    pub summary: Summary,
    pub table: Table,
}
