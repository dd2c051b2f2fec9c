//! What a profile says: pure functions from a [`Profile`](palpatine_profile::Profile) to typed
//! results. Nothing here does I/O or knows of the kernel, so every analysis works on every source.
//!
//! | Question | Modules |
//! |---|---|
//! | Which phases did it go through? | [`phases`] |
//! | Where did the time go? | [`summary`], [`table`], [`neighbours`], [`regions`], [`instructions`] |
//! | Why, and what is worth trying? | [`metrics`], [`loops`], [`balance`], [`peers`], [`bloat`], [`advice`] |
//! | What changed? | [`diff`] |
//!
//! A source can sample several events. Where an analysis needs just one, as a ranking does, it
//! takes the first, and the user chooses that with `-e`.

pub mod advice;
pub mod balance;
pub mod bloat;
pub mod diff;
mod formula;
pub mod instructions;
pub mod loops;
pub mod metrics;
pub mod names;
pub mod neighbours;
mod owners;
pub mod peers;
pub mod phases;
pub mod regions;
pub mod repeats;
pub mod summary;
pub mod table;
#[cfg(test)]
mod testing;
