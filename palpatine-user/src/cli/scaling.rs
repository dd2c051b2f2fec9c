//! `palpatine scaling`.

use std::path::PathBuf;
use std::slice;

use anyhow::{Result, ensure};
use palpatine_analysis::scaling::{Mode, Run, Scaling};
use palpatine_analysis::written::WrittenNames;
use palpatine_profile::query::Grouping;

use super::destination;
use super::source::Selection;
use crate::load::Need;
use crate::view::grid::RowLimit;
use crate::view::json;
use crate::view::scaling::View;

// Doc comments in this struct and in the enum below are the help text.
#[derive(clap::Args)]
pub struct Args {
    /// One source for each run, in any order; a pattern in quotes merges the files of one run's ranks
    #[arg(value_name = "SOURCE", num_args = 2.., required = true)]
    sources: Vec<PathBuf>,
    /// The problem grows with the ranks or threads, so the time should stay the same
    #[arg(long)]
    weak: bool,
    /// The problem stays the same, so the time should fall; this is the default
    #[arg(long, conflicts_with = "weak")]
    strong: bool,
    /// Each run's ranks times its threads, in the order of the sources [default: counted from the samples]
    #[arg(long, value_name = "N,N...", value_delimiter = ',', value_parser = clap::value_parser!(u32).range(1..))]
    workers: Vec<u32>,
    /// Rows of text to show; 0 for all
    #[arg(short = 'n', long, value_name = "ROWS", default_value_t = 10)]
    limit: usize,
    #[arg(long, value_enum, default_value = "text")]
    format: Format,
    /// Where to write [default: standard output]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    #[command(flatten)]
    selection: Selection,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Text,
    Json,
    /// One row a run
    Csv,
    /// Plots of speed-up and efficiency, and the tables
    Html,
}

/// Prints how the runs scale, and which functions don't.
pub fn run(args: &Args) -> Result<()> {
    ensure!(
        args.workers.is_empty() || args.workers.len() == args.sources.len(),
        "--workers has {} numbers for {} sources; give one for each",
        args.workers.len(),
        args.sources.len()
    );
    let mut names = WrittenNames::default();
    let mut runs = Vec::new();
    for (index, source) in args.sources.iter().enumerate() {
        let (profile, _) =
            args.selection.open(slice::from_ref(source), Need::No, Grouping::FINEST)?;
        names.add(&profile.code);
        let workers = args.workers.get(index).map(|workers| *workers as usize);
        runs.push(Run::new(source.to_string_lossy().into_owned(), &profile, workers)?);
    }
    let scaling = Scaling::new(runs, if args.weak { Mode::Weak } else { Mode::Strong })?;

    let view = View { scaling: &scaling, names: &names };
    let limit = RowLimit::of_flag(args.limit);
    let screen = destination::screen(args.output.as_deref());
    destination::write_to(args.output.as_deref(), |out| match args.format {
        Format::Text => view.text(out, limit, screen),
        Format::Json => json(out, &view.json()),
        Format::Csv => view.csv(out),
        Format::Html => view.html(out, limit),
    })
}
