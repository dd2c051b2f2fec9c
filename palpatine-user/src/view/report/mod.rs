//! The output of `report`, and the summary that ends `record`.
//!
//! A [`Report`] holds the results of all analyses. `text` and `json` put it together, from sections
//! that each have a file of their own.

mod analyses;
mod balance;
mod brief;
mod csv;
mod extras;
mod findings;
mod headline;
mod json;
mod loops;
mod model;
mod outliers;
mod parts;
mod regions;
mod resources;
mod rows;
mod text;
mod tree;

pub use self::analyses::Analyses;
pub use self::brief::{accounts, brief, how_to_read};
pub use self::findings::FindingJson;
pub use self::loops::LoopJson;
pub use self::model::Report;
pub use self::tree::Tree;
