//! `palpatine annotate`.

use std::collections::BTreeSet;
use std::io;

use anyhow::{Result, bail, ensure};
use palpatine_analysis::instructions::{Annotated, hot_functions};
use palpatine_profile::query::Grouping;
use palpatine_profile::{Code, FrameId, FunctionId};

use super::source::SourceArgs;
use crate::load::{Need, function_named};
use crate::view::annotate::{Extent, View};
use crate::view::text::Screen;
use crate::view::{Format, json};

/// How many functions text shows when none is named. JSON and CSV have all.
const HOTTEST: usize = 3;

// Doc comments in this struct are the help text.
#[derive(clap::Args)]
pub struct Args {
    /// This function, or the costliest whose name holds this [default: the hottest]
    #[arg(short, long, value_name = "NAME")]
    function: Option<String>,
    /// Show the cold instructions too
    #[arg(long)]
    full: bool,
    #[arg(long, value_enum, default_value_t)]
    format: Format,
    #[command(flatten)]
    source: SourceArgs,
}

/// Prints the instructions of hot functions, each with its share of the samples.
pub fn run(args: &Args) -> Result<()> {
    let (profile, _) = args.source.open(Need::No, Grouping::BY_STACK)?;
    ensure!(
        !profile.meta.events.is_empty(),
        "this source has no samples; `palpatine record` takes them"
    );
    let mut hot = hot_functions(&profile);
    if let Some(wanted) = &args.function {
        let holders = holders_of(&profile.code, function_named(&profile, wanted)?);
        hot.retain(|hot| holders.contains(&hot.function));
    }
    let limit =
        if args.function.is_none() && args.format == Format::Text { HOTTEST } else { usize::MAX };
    let functions: Vec<Annotated> =
        hot.iter().filter_map(|hot| hot.annotate(&profile)).take(limit).collect();
    if functions.is_empty() {
        let what = args.function.as_ref().map_or("any function".into(), |name| format!("`{name}`"));
        bail!(
            "this source holds no code of {what}: a recording keeps that of functions outside \
             the kernel with 0.5% or more of the samples"
        );
    }
    let view = View::new(&profile, &functions);
    let extent = if args.full { Extent::Full } else { Extent::HotParts };
    super::print(|out| match args.format {
        Format::Text => view.text(out, extent, Screen::of(io::stdout())),
        Format::Json => json(out, &view.json()),
        Format::Csv => view.csv(out),
    })
}

/// The functions that hold machine code of `name`: itself, and those that it is inlined into.
fn holders_of(code: &Code, name: &str) -> BTreeSet<FunctionId> {
    let has_name =
        |frame: &FrameId| code.lines[*frame].iter().any(|line| code.names[line.function] == name);
    code.frames.ids().filter(has_name).map(|frame| code.holder(frame).function).collect()
}
