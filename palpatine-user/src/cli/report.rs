//! `palpatine report`.

use std::io;

use anyhow::Result;

use super::source::SourceArgs;
use crate::analysis::summary::Summary;
use crate::analysis::table::{By, Table};
use crate::view::report::Report;
use crate::view::text::Screen;
use crate::view::{Format, json};

#[derive(clap::Args)]
pub struct Args {
    /// Group by function, library, thread, process or any label
    #[arg(long, value_name = "KEY", default_value = "function")]
    by: By,
    /// Charge inlined code to the function that holds it
    #[arg(long)]
    no_inline: bool,
    /// Sort by inclusive cost instead of self cost
    #[arg(long)]
    inclusive: bool,
    /// Rows of text to show; 0 for all
    #[arg(short = 'n', long, value_name = "ROWS", default_value_t = 20)]
    limit: usize,
    #[arg(long, value_enum, default_value_t)]
    format: Format,
    #[command(flatten)]
    source: SourceArgs,
}

pub fn run(args: Args) -> Result<()> {
    let (mut profile, phases) = args.source.selection.open_any(&args.source.source)?;
    if args.no_inline {
        profile.code.drop_inlined();
    }
    let mut table = Table::new(&profile, &args.by)?;
    if args.inclusive {
        table.sort_by_total();
    }
    let report = Report { profile: &profile, summary: Summary::new(&profile), table, phases };
    super::print(|out| match args.format {
        Format::Text => report.text(out, args.limit, Screen::of(io::stdout())),
        Format::Json => json(out, &report.json()),
        Format::Csv => report.csv(out),
    })
}
