//! `palpatine changes`.

use std::io;

use anyhow::Result;
use palpatine_analysis::changes::rises;
use palpatine_profile::query::Grouping;

use super::Tripped;
use super::source::SourceArgs;
use super::values::parse_percent;
use crate::load::{Changes, Need};
use crate::view::changes::View;
use crate::view::grid::RowLimit;
use crate::view::text::Screen;
use crate::view::{Format, json};

/// How many services the message of a tripped gate names.
const NAMED_SERVICES: usize = 3;

// Doc comments in this struct are the help text.
#[derive(clap::Args)]
pub struct Args {
    /// Exit with 3 if dearer work has raised a service's cost by more than this, as in 5%
    #[arg(long, value_name = "PERCENT", value_parser = parse_percent)]
    fail_above: Option<f64>,
    /// Also show the steps that are daily, recurring or brief
    #[arg(long)]
    all: bool,
    /// Changes to show as text; 0 for all
    #[arg(short = 'n', long, value_name = "ROWS", default_value_t = 20)]
    limit: usize,
    #[arg(long, value_enum, default_value_t)]
    format: Format,
    #[command(flatten)]
    source: SourceArgs,
}

/// Prints when the cost of the source's services moved, and fails with [`Tripped`] if the gate trips.
pub fn run(args: &Args) -> Result<()> {
    let (source, request) = args.source.selection.resolve(args.source.names())?;
    let (profile, _) = request.load(&*source, Need::No, Grouping::BY_SERVICE)?;
    let changes = Changes::find(&*source, &request, &profile)?;
    let view = View::new(&profile, &changes);
    let written = super::print(|out| match args.format {
        Format::Text => {
            view.text(out, args.all, RowLimit::of_flag(args.limit), Screen::of(io::stdout()))
        }
        Format::Json => json(out, &view.json()),
        Format::Csv => view.csv(out),
    });

    // The gate's verdict comes first, so that a script gets it even if the output was cut short.
    let Some(limit) = args.fail_above else { return written };
    let describe = |(service, rise): (&str, f64)| {
        let rising = changes
            .lasting
            .iter()
            .filter(|change| change.service == service && change.rise() > 0.0);
        let function =
            rising.filter_map(|change| change.function.as_deref()).next().unwrap_or_default();
        format!("{service} rose by {:.1}%, most of all in {function}", 100.0 * rise)
    };
    let tripping = rises(&changes.lasting).into_iter().filter(|(_, rise)| *rise > limit);
    let named: Vec<String> = tripping.take(NAMED_SERVICES).map(describe).collect();
    if named.is_empty() {
        return written;
    }
    Err(Tripped(format!("above --fail-above: {}", named.join("; "))).into())
}
