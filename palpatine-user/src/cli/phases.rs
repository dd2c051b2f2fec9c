//! `palpatine phases`.

use std::io;
use std::path::PathBuf;

use anyhow::Result;

use super::source::SourceArgs;
use crate::view::Format;
use crate::view::phases::View;
use crate::view::text::Screen;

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

pub fn run(args: &Args) -> Result<()> {
    let (profile, phases) = args.source.selection.open_phases(&args.source.sources)?;
    let other = args
        .other
        .as_deref()
        .map(|other| args.source.selection.detection_only().open_phases(&[other.into()]))
        .transpose()?;
    let view = View {
        profile: &profile,
        phases: &phases,
        other: other.as_ref().map(|(_, phases)| phases),
    };
    super::print(|out| match args.format {
        Format::Text => view.text(out, args.limit, Screen::of(io::stdout())),
        Format::Json => view.json(out),
        Format::Csv => view.csv(out),
    })
}
