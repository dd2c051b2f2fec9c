//! From what the sources deliver to a named profile.

pub mod aging;
pub mod catalog;
pub mod session;
pub mod tracker;
