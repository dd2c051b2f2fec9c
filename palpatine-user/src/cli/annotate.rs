//! `palpatine annotate`.

use std::io;

use anyhow::{Result, bail, ensure};
use palpatine_analysis::instructions::{Annotated, Hot, hot_functions};
use palpatine_fleet::clickhouse::Grain;

use super::source::{Need, SourceArgs};
use crate::view::annotate::View;
use crate::view::text::Screen;
use crate::view::{Format, json};

/// Functions that text shows when none is named.
const HOTTEST: usize = 3;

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

pub fn run(args: &Args) -> Result<()> {
    let (profile, _) = args.source.open(Need::No, Grain::default())?;
    ensure!(
        !profile.meta.events.is_empty(),
        "this source has no samples; `palpatine record` takes them"
    );
    let (code, mut hot) = (&profile.code, hot_functions(&profile));
    if let Some(wanted) = &args.function {
        let name = super::source::function_named(&profile, wanted)?;
        // An inlined function's code is in the functions that it is inlined into.
        let holders = code
            .lines
            .iter()
            .filter(|lines| lines.iter().any(|line| code.names[line.function as usize] == name));
        let holders: std::collections::BTreeSet<u32> =
            holders.filter_map(|lines| Some(lines.last()?.function)).collect();
        hot.retain(|hot| holders.contains(&hot.function));
    }
    let limit =
        if args.function.is_none() && args.format == Format::Text { HOTTEST } else { usize::MAX };
    let functions: Vec<Annotated> =
        hot.iter().filter_map(|hot: &Hot| hot.annotate(&profile)).take(limit).collect();
    if functions.is_empty() {
        let what = args.function.as_ref().map_or("any function".into(), |name| format!("`{name}`"));
        bail!(
            "this source holds no code of {what}: a recording keeps that of functions outside the kernel with 0.5% or more of the samples"
        );
    }
    let view = View::new(&profile, &functions);
    super::print(|out| match args.format {
        Format::Text => view.text(out, args.full, Screen::of(io::stdout())),
        Format::Json => json(out, &view.json()),
        Format::Csv => view.csv(out),
    })
}
