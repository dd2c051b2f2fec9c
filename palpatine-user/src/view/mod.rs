//! Results as text, JSON and CSV.
//!
//! Each command has a module of its own. They share [`text`], [`grid`] and [`quantities`] for
//! people, and [`schema`] and the writers [`json`] and [`csv()`] for programs. Text shows the top of
//! a table; JSON and CSV hold every row.

pub mod annotate;
mod bins;
pub mod bloat;
pub mod changes;
pub mod diff;
pub mod efficiency;
mod format;
pub mod grid;
pub mod insights;
pub mod intervals;
pub mod page;
pub mod phases;
pub mod progress;
pub mod quantities;
pub mod report;
pub mod scaling;
pub mod schema;
pub mod self_test;
pub mod stat;
mod steps;
pub mod text;
pub mod top;
pub mod totals;

pub use self::format::{Format, csv, csv_of_structs, json};
