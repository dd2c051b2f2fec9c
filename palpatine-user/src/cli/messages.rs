//! Notes, warnings and errors on standard error.

use std::io::{self, Write};

use log::{Level, LevelFilter, Log, Metadata, Record};
use palpatine_profile::text::clean;

/// Writes each message as `palpatine: [error: |warning: ]TEXT`, with its further lines indented.
struct Logger;

/// Sends the `log` macros of all of palpatine's crates to standard error.
pub fn install(verbose: bool) {
    log::set_logger(&Logger).expect("the logger is set once");
    log::set_max_level(if verbose { LevelFilter::Debug } else { LevelFilter::Info });
}

impl Log for Logger {
    /// Libraries log what they recover from, which would only alarm users.
    fn enabled(&self, metadata: &Metadata) -> bool {
        metadata.target().starts_with("palpatine")
    }

    fn log(&self, record: &Record) {
        if !self.enabled(record.metadata()) {
            return;
        }
        let prefix = match record.level() {
            Level::Error => "error: ",
            Level::Warn => "warning: ",
            _ => "",
        };
        // A message may hold names that the profiled program has chosen.
        let message = record.args().to_string();
        let lines: Vec<_> = message.lines().map(clean).collect();
        let text = format!("palpatine: {prefix}{}\n", lines.join("\n  "));
        // One write, so that it doesn't mix with the command's. There is nowhere to report a
        // failure.
        io::stderr().write_all(text.as_bytes()).ok();
    }

    fn flush(&self) {}
}
