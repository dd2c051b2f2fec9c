//! The arguments that add metrics to a source.

use std::sync::LazyLock;

use anyhow::Result;
use clap::builder::PossibleValue;
use palpatine_analysis::metrics::{Metrics, parse_definition};
use palpatine_profile::Meta;
use palpatine_profile::pmu::Core;

#[derive(clap::Args, Clone)]
#[command(next_help_heading = "Metrics")]
pub struct MetricArgs {
    /// A metric of your own, as in 'cpi=cycles / instructions'; may be repeated
    #[arg(long = "metric", value_name = "NAME=FORMULA", value_parser = parse_metric)]
    formulas: Vec<String>,
    /// The core that the counts are from, where the source doesn't say
    #[arg(long, value_name = "CORE")]
    cpu: Option<CoreArg>,
}

impl MetricArgs {
    /// Adds the user's core and metrics to a source's description. Fails if a formula can't be
    /// computed from the source's events.
    pub fn apply(&self, meta: &mut Meta) -> Result<()> {
        if let Some(CoreArg(core)) = self.cpu {
            meta.labels.insert("core".into(), core.name().into());
        }
        if self.formulas.is_empty() {
            return Ok(());
        }
        meta.formulas.extend_from_slice(&self.formulas);
        Metrics::check_formulas(meta)
    }
}

/// Checks a definition's syntax. It stays text, since that is how a recording keeps it.
fn parse_metric(text: &str) -> Result<String, String> {
    match parse_definition(text) {
        Ok(_) => Ok(text.to_owned()),
        Err(error) => Err(format!("{error:#}")),
    }
}

/// A value of `--cpu`. [`Core`] is in the public library, which doesn't link clap.
#[derive(Clone, Copy)]
struct CoreArg(Core);

impl clap::ValueEnum for CoreArg {
    fn value_variants<'a>() -> &'a [Self] {
        static ALL: LazyLock<Vec<CoreArg>> = LazyLock::new(|| Core::ALL.map(CoreArg).into());
        &ALL
    }

    fn to_possible_value(&self) -> Option<PossibleValue> {
        let value = PossibleValue::new(self.0.name());
        Some(match self.0 {
            Core::Skylake => {
                value.help("Also Kaby Lake to Comet Lake, Cascade Lake and Cooper Lake")
            }
            Core::Icelake => value.help("Also Tiger Lake and Rocket Lake"),
            Core::Alderlake => value.help("Also Raptor Lake and Meteor Lake"),
            Core::Lunarlake => value.help("Also Arrow Lake"),
            Core::NeoverseN2 => value.help("Up to revision r0p2"),
            _ => value,
        })
    }
}
