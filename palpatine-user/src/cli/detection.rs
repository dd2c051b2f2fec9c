//! The arguments that say how phases are found.

use palpatine_analysis::phases::{Limits, Rule, Settings};

use super::values::parse_limit;

// clap turns doc comments into help text, so those in this file's two types are for users.
#[derive(clap::Args, Clone)]
#[command(next_help_heading = "Phase detection")]
pub struct DetectionArgs {
    #[arg(long, value_enum, default_value = "auto")]
    method: Method,
    /// ipc, bm, ipcbm, code, or any counter, metric, column or formula; may be repeated
    #[arg(long = "signal", value_name = "SIGNAL")]
    signals: Vec<String>,
    /// For the published methods: the change in IPC that starts a segment
    #[arg(long, value_name = "CHANGE")]
    #[arg(default_value_t = Limits::default().ipc, value_parser = parse_limit)]
    ipc_limit: f64,
    /// The same for bm and any other signal, as a share of its level
    #[arg(long, visible_alias = "signal-limit", value_name = "SHARE")]
    #[arg(default_value_t = Limits::default().relative, value_parser = parse_limit)]
    bm_limit: f64,
    /// Intervals that their median runs over
    #[arg(long, value_name = "INTERVALS", default_value_t = Limits::default().buffer as u32)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=65_536))]
    buffer: u32,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Method {
    /// From the sampled code and the counters, with no limits to set
    Auto,
    /// A signal's change since the last interval
    Naive,
    /// A signal's distance from its recent median
    Median,
    /// As median, with limits that follow the signal's spread
    Adaptive,
}

impl DetectionArgs {
    /// The choices in the terms of the analysis, which knows nothing of the command line.
    pub fn settings(&self) -> Settings {
        let rule = match self.method {
            Method::Auto => None,
            Method::Naive => Some(Rule::Naive),
            Method::Median => Some(Rule::Median),
            Method::Adaptive => Some(Rule::Adaptive),
        };
        let limits =
            Limits { ipc: self.ipc_limit, relative: self.bm_limit, buffer: self.buffer as usize };
        Settings { rule, signals: self.signals.clone(), limits }
    }
}
