//! `palpatine diff`.

use std::io;
use std::path::PathBuf;

use anyhow::Result;
use palpatine_analysis::diff::Diff;
use palpatine_analysis::table::By;
use palpatine_fleet::clickhouse::Grain;

use super::Tripped;
use super::source::{Need, Selection};
use crate::view::diff::View;
use crate::view::text::Screen;
use crate::view::{json, page};

#[derive(clap::Args)]
pub struct Args {
    /// A source; it can carry its own selection, as in 'run.plp?phase=2&from=1s'
    before: PathBuf,
    after: PathBuf,
    /// Compare by function, class, template, library, file, phase, thread, process or any label
    #[arg(long, value_name = "KEY", default_value = "function")]
    by: By,
    /// Exit with 3 if a row rises by more than this, as in 5%
    #[arg(long, value_name = "PERCENT", value_parser = parse_percent)]
    fail_above: Option<f64>,
    /// What --fail-above watches
    #[arg(long, value_enum, default_value = "share")]
    gate: Gate,
    /// Also show changes that are within sampling noise
    #[arg(long)]
    all: bool,
    /// Charge inlined code to the function that holds it
    #[arg(long)]
    no_inline: bool,
    /// Rows of text to show; 0 for all
    #[arg(short = 'n', long, value_name = "ROWS", default_value_t = 20)]
    limit: usize,
    #[arg(long, value_enum, default_value = "text")]
    format: Format,
    /// Where to write [default: standard output]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    #[command(flatten)]
    selection: Selection,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Format {
    Text,
    Json,
    Csv,
    /// A differential flame graph, and a scatter plot with arrows
    Html,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Gate {
    /// A row's share of the total, in points: a noisy machine moves it least. Counters use cost
    Share,
    /// A row's cost or the total, against the total before
    Cost,
}

pub fn parse_percent(text: &str) -> Result<f64, String> {
    let percent = text.strip_suffix('%').and_then(|number| number.trim().parse::<f64>().ok());
    percent
        .filter(|percent| (0.0..1e6).contains(percent))
        .map(|percent| percent / 100.0)
        .ok_or("write a percentage with its sign, as in 5%".into())
}

pub fn run(args: &Args) -> Result<()> {
    // The event may be a counter, which a selection doesn't take.
    let (selection, event) = args.selection.without_events();
    let by_phase = args.by == By::Label("phase".into());
    let need = if by_phase { Need::Yes } else { Need::No };
    let grain = if by_phase { Grain::FINEST } else { Grain::of(&args.by) };
    let open = |source| selection.open(std::slice::from_ref(source), need, grain.clone());
    let mut sides = [open(&args.before)?, open(&args.after)?];
    // Without debug information on one side, its inlined functions would all seem to be gone.
    let has_inlining = sides.each_ref().map(|side| side.0.code.inlines_in(&side.0.meta.target));
    if args.no_inline || has_inlining[0] != has_inlining[1] {
        sides.iter_mut().for_each(|side| side.0.code.drop_inlined());
    }
    let [(before, phases_before), (after, phases_after)] = &sides;
    let diff = Diff::new(
        [before, after],
        phases_before.as_ref().zip(phases_after.as_ref()).map(Into::into),
        &args.by,
        event.as_deref(),
    )?;
    let rises: Vec<_> = match (args.fail_above, args.gate) {
        (None, _) => Vec::new(),
        (Some(limit), Gate::Share) if diff.is_sampled || by_phase => {
            diff.share_rises(limit).collect()
        }
        (Some(limit), _) => diff.cost_rises(limit).collect(),
    };
    let view = View { diff: &diff, key: args.by.name() };
    let is_drawable = diff.is_sampled && args.by == By::Function;
    anyhow::ensure!(
        args.format != Format::Html || is_drawable,
        "the page compares functions; leave out --by, and give sources with stacks"
    );
    let screen = if args.output.is_some() { Screen::FILE } else { Screen::of(io::stdout()) };
    let printed = super::export::write_to(args.output.as_deref(), |out| match args.format {
        Format::Text => view.text(out, args.all, args.limit, screen),
        Format::Json => json(out, &view.json()),
        Format::Csv => view.csv(out),
        Format::Html => page::write(out, &page::comparison([before, after], &diff)),
    });
    let named: Vec<String> = rises
        .iter()
        .take(5)
        .map(|(row, rise)| format!("{} rose by {:.1}% of the total", row.name, 100.0 * rise))
        .collect();
    if named.is_empty() {
        printed
    } else {
        Err(Tripped(format!("above --fail-above: {}", named.join("; "))).into())
    }
}
