//! From the names of sources to the profile that a command shows.
//!
//! [`locate`] finds the [`DataSource`](palpatine_profile::query::DataSource) that some names stand
//! for. A [`Request`] puts its query to that source, and then applies the choices that need more
//! than `palpatine-profile` has: phases, debug files and regular expressions.

mod changes;
mod function;
mod keys;
mod matching;
mod names;
mod request;

pub use self::changes::Changes;
pub use self::function::function_named;
pub use self::keys::Keys;
pub use self::matching::matching_phases;
pub use self::names::{DEFAULT_RECORDING, RANK_RECORDINGS, file, locate, split_query};
pub use self::request::{Need, Request};
