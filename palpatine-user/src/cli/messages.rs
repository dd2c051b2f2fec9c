//! Notes, warnings and errors on standard error.

use std::io::{self, Write};

use log::{Level, LevelFilter, Log, Metadata, Record};
use palpatine_profile::text::clean;

struct Messages;

pub fn install(verbose: bool) {
    log::set_logger(&Messages).expect("the logger is set once");
    log::set_max_level(if verbose { LevelFilter::Debug } else { LevelFilter::Info });
}

impl Log for Messages {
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
        let message = record.args().to_string();
        let lines: Vec<_> = message.lines().map(clean).collect();
        // One write, so that it doesn't mix with the command's. There is nowhere to report a failure.
        io::stderr()
            .write_all(format!("palpatine: {prefix}{}\n", lines.join("\n  ")).as_bytes())
            .ok();
    }

    fn flush(&self) {}
}
