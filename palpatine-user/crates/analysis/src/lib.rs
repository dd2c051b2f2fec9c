//! What a profile says: pure functions from a [`Profile`](palpatine_profile::Profile) to typed
//! results. Nothing here does I/O or knows of the kernel, so every analysis works on every source.
//!
//! | Question | Modules |
//! |---|---|
//! | Which phases and time steps did it go through? | [`phases`], [`steps`] |
//! | Where did the time go? | [`summary`], [`table`], [`call_tree`], [`own`], [`neighbours`], [`regions`], [`instructions`] |
//! | Why, and what is worth trying? | [`metrics`], [`loops`], [`balance`], [`peers`], [`bloat`], [`advice`] |
//! | Where did the memory go, which files were used, and who held the lock? | [`resources`] |
//! | What changed? | [`diff`], [`changes`], [`scaling`] |
//! | How far can the figures be trusted? | [`limits`], [`repeats`] |
//! | What is a function called, and where is it? | [`names`], [`written`], [`place`] |
//!
//! A source can sample several events. Where an analysis needs just one, as a ranking does, it
//! takes the first, and the user chooses that with `-e`.

pub mod advice;
pub mod balance;
pub mod bloat;
pub mod call_tree;
pub mod changes;
pub mod diff;
mod formula;
mod fortran;
mod inlining;
pub mod instructions;
pub mod limits;
pub mod loops;
pub mod metrics;
pub mod names;
pub mod neighbours;
mod noise;
pub mod own;
mod owners;
pub mod peers;
pub mod phases;
pub mod place;
pub mod regions;
pub mod repeats;
pub mod resources;
mod sampled;
pub mod scaling;
mod services;
mod source_language;
pub mod steps;
pub mod summary;
pub mod table;
#[cfg(test)]
mod testing;
pub mod written;
