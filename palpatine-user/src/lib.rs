//! Palpatine's commands, with their text views, the page and its server.
//!
//! It is a library only so that the fuzzer can link it: nothing here is a public interface.

mod cli;
#[cfg(feature = "fuzz")]
pub mod fuzz;
mod load;
mod output;
mod recorder;
mod self_test;
mod server;
mod view;

/// Runs the command line.
pub fn main() -> std::process::ExitCode {
    cli::main()
}
