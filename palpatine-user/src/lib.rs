//! Palpatine: an eBPF continuous profiler that finds program phases.
//!
//! Data flows one way: `capture -> symbols -> profile -> store | formats -> analysis -> view`.
//! It is a library only so that the fuzzer can link it: nothing here is a public interface.

mod analysis;
mod capture;
mod cli;
mod dates;
mod elf;
mod fleet;
mod formats;
#[cfg(feature = "fuzz")]
pub mod fuzz;
mod http;
mod paths;
mod pmu;
mod privileges;
mod profile;
mod recorder;
mod store;
mod symbols;
mod units;
mod unwind_info;
mod view;

pub fn main() -> std::process::ExitCode {
    cli::main()
}

/// 64 bits from the kernel's generator, by way of the standard library's hash keys.
fn random() -> u64 {
    use std::hash::BuildHasher;
    std::hash::RandomState::new().hash_one(0)
}

/// Runs a parser that may panic on damaged input. `None` if it did.
fn quietly<T>(parse: impl FnOnce() -> T) -> Option<T> {
    let hook = std::panic::take_hook();
    std::panic::set_hook(Box::new(|_| {}));
    let parsed = std::panic::catch_unwind(std::panic::AssertUnwindSafe(parse));
    std::panic::set_hook(hook);
    parsed.ok()
}

/// Settings for a property test that tries the same cases on every run.
#[cfg(test)]
fn seeded(cases: u32) -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}
