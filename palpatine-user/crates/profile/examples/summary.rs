//! Prints the stacks and the counters of a recording or a store, or of a part of it.
//!
//! ```text
//! cargo run -p palpatine-profile --example summary -- palpatine.plp
//! cargo run -p palpatine-profile --example summary -- /var/lib/palpatine 'from=-1h&service=nginx'
//! ```

use std::collections::BTreeMap;
use std::env;
use std::io::{self, Write};

use anyhow::{Context, Result};
use palpatine_profile::{EventId, Profile, Query};

fn main() -> Result<()> {
    let path = env::args_os().nth(1).context("usage: summary RECORDING_OR_STORE [QUERY]")?;
    let query = match env::args().nth(2) {
        Some(text) => text.parse()?,
        None => Query::default(),
    };
    let profile = palpatine_profile::open(path, &query)?;
    for warning in &profile.warnings {
        eprintln!("warning: {warning}");
    }

    let mut out = io::stdout().lock();
    for (stack, weight) in stack_weights(&profile) {
        writeln!(out, "{stack} {weight}")?;
    }
    for (counter, total) in counter_totals(&profile) {
        writeln!(out, "{counter}: {total:.0}")?;
    }
    Ok(())
}

/// The weight of the first sampled event in each stack, which is written `process;root;...;leaf`.
pub fn stack_weights(profile: &Profile) -> BTreeMap<String, u64> {
    let code = &profile.code;
    let mut weights = BTreeMap::new();
    for sample in profile.data.samples.iter().filter(|sample| sample.event == EventId::FIRST) {
        let process = profile.label(sample.owner(), "process").unwrap_or_default();
        // Calls come innermost first, and include those that the compiler inlined.
        let mut names: Vec<&str> =
            code.calls(sample.stack).map(|call| code.names[call.function].as_str()).collect();
        names.push(&process);
        names.reverse();
        *weights.entry(names.join(";")).or_default() += sample.weight;
    }
    weights
}

/// Each counter's sum over all threads and all of the selected time.
pub fn counter_totals(profile: &Profile) -> BTreeMap<&str, f64> {
    let data = &profile.data;
    let mut totals = BTreeMap::new();
    for (counter, column) in profile.meta.counters.iter().zip(&data.columns) {
        // A hardware counter that never got a place on the PMU has no value, which is not 0.
        if let Some(total) = column.total(0..data.row_count()).value() {
            totals.insert(counter.name.as_str(), total);
        }
    }
    totals
}
