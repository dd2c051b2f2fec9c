//! `palpatine phases`: lists the kinds of behaviour in a source, and when each occurred.

use std::path::PathBuf;
use std::{io, slice};

use anyhow::Result;

use super::source::SourceArgs;
use crate::view::Format;
use crate::view::grid::RowLimit;
use crate::view::insights::Insights;
use crate::view::phases::View;
use crate::view::text::Screen;

// clap turns the doc comments of these fields into the help text.
#[derive(clap::Args)]
pub struct Args {
    /// Also say which phase of another source each phase is
    #[arg(long = "match", value_name = "SOURCE")]
    other: Option<PathBuf>,
    /// Lines of segments to show in text; 0 for all
    #[arg(short = 'n', long, value_name = "LINES", default_value_t = 20)]
    limit: usize,
    #[arg(long, value_enum, default_value_t)]
    format: Format,
    #[command(flatten)]
    source: SourceArgs,
}

/// Prints the phases, segments, cycles and time steps of the selection.
pub fn run(args: &Args) -> Result<()> {
    let selection = &args.source.selection;
    let (profile, phases) = selection.open_phases(args.source.names())?;
    // Times, labels and phase ids belong to the first source, so the other is taken whole.
    let other = match &args.other {
        Some(path) => Some(selection.detection_only().open_phases(slice::from_ref(path))?),
        None => None,
    };
    let view = View {
        profile: &profile,
        phases: &phases,
        insights: &Insights::new(&profile, Some(&phases)),
        other: other.as_ref().map(|(_, phases)| phases),
    };
    super::print(|out| match args.format {
        Format::Text => view.text(out, RowLimit::of_flag(args.limit), Screen::of(io::stdout())),
        Format::Json => view.json(out),
        Format::Csv => view.csv(out),
    })
}
