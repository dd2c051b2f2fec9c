//! `palpatine export`.

use std::io::{self, BufWriter, IsTerminal, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use palpatine_analysis::phases::Phases;
use palpatine_fleet::clickhouse::Grain;
use palpatine_formats::{Marks, firefox, folded, otlp, pprof, svg};
use palpatine_profile::Profile;
use palpatine_profile::store::{self, Output};

use super::source::{Need, SourceArgs};
use super::target;
use crate::view::intervals;
use crate::view::page::{self, Ceilings, Source};

#[derive(clap::Args)]
pub struct Args {
    #[arg(long)]
    format: Format,
    /// Where to write [default: standard output]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    #[command(flatten)]
    ceilings: CeilingArgs,
    #[command(flatten)]
    source: SourceArgs,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Format {
    /// One page with linked views, which works offline
    Html,
    /// A flame graph of the first event
    Svg,
    /// One line a stack, for flame graph tools; holds the first event
    Folded,
    /// Gzipped protobuf, for pprof and its kin; holds all events
    Pprof,
    /// For profiler.firefox.com; holds the first event, and phases as markers
    Firefox,
    /// An OpenTelemetry export request, in protobuf
    Otlp,
    /// One row an interval, with counters and metrics
    Csv,
    /// A recording of the selection
    Plp,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Roofline (`palpatine doctor --roofline` measures these)")]
pub struct CeilingArgs {
    /// The most GFLOP/s that the machine can do
    #[arg(long, value_name = "GFLOPS", value_parser = super::detection::parse_limit)]
    peak_gflops: Option<f64>,
    /// The most GB/s that its memory gives
    #[arg(long, value_name = "GB", value_parser = super::detection::parse_limit)]
    peak_bandwidth: Option<f64>,
}

impl CeilingArgs {
    pub fn get(&self) -> Ceilings {
        Ceilings { gflops: self.peak_gflops, bandwidth: self.peak_bandwidth }
    }
}

fn marks(profile: &Profile, phases: Option<&Phases>) -> Marks {
    let Some(Phases { segmentation, phases, .. }) = phases else { return Marks::default() };
    let (mut names, mut locate) =
        (vec![String::new(); segmentation.kinds.len()], segmentation.locator());
    phases.iter().for_each(|phase| names[phase.id as usize - 1].clone_from(&phase.name));
    let of_sample = profile
        .data
        .samples
        .iter()
        .map(|sample| locate(profile.data.intervals.get(sample.interval), sample.thread))
        .collect();
    Marks {
        names,
        of_sample,
        stays: segmentation.segments.iter().map(|segment| (segment.span, segment.phase)).collect(),
    }
}

pub fn run(args: &Args) -> Result<()> {
    use Format::{Csv, Firefox, Folded, Html, Otlp, Plp, Pprof, Svg};
    let need = if matches!(args.format, Folded | Svg | Plp) { Need::No } else { Need::IfTimed };
    let time = !matches!(args.format, Folded | Svg | Pprof | Otlp);
    let (profile, phases) = args.source.open(need, Grain { time, ..Grain::FINEST })?;
    ensure!(
        matches!(args.format, Html | Csv | Plp) || !profile.meta.events.is_empty(),
        "this source has no stacks; `palpatine record` takes them"
    );
    ensure!(
        args.format != Svg || profile.data.samples.iter().any(|sample| sample.event == 0),
        "there are no samples to draw; record for longer, or select more"
    );
    ensure!(
        args.format != Csv || profile.meta.interval_ns != 0,
        "this source has no times, so no intervals; `palpatine report --format csv` gives its rows"
    );
    let marks = || marks(&profile, phases.as_ref());
    let write = |out: &mut dyn Write| match args.format {
        Html => page::write(
            out,
            &Source { profile: &profile, phases: phases.as_ref(), ceilings: args.ceilings.get() }
                .page(false),
        ),
        Svg => svg::write(out, &profile),
        Folded => folded::write(out, &profile),
        Pprof => pprof::write(out, &profile, &marks()),
        Firefox => firefox::write(out, &profile, &marks()),
        Otlp => out.write_all(&otlp::encode(&profile, &marks(), false)),
        Csv => intervals::csv(out, &profile, phases.as_ref()),
        Plp => store::write_whole(out, &profile),
    };
    let is_for_a_file =
        !matches!(args.format, Folded | Csv) && args.output.is_none() && io::stdout().is_terminal();
    ensure!(!is_for_a_file, "this format isn't for a terminal; name a file with -o");
    write_to(args.output.as_deref(), write)
}

/// Without a `path`, to standard output.
pub fn write_to(
    path: Option<&Path>,
    write: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> Result<()> {
    let Some(path) = path.filter(|path| *path != Path::new("-")) else {
        return super::print(write);
    };
    let mut output = Output::create(&target::expand(path)?)?;
    let mut buffered = BufWriter::new(&mut output);
    write(&mut buffered)
        .and_then(|()| buffered.flush())
        .with_context(|| format!("can't write {}", path.display()))?;
    drop(buffered);
    output.keep()
}
