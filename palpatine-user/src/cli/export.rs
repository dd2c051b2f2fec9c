//! `palpatine export`: a source in another tool's format, as a page, or as a recording.

use std::io::{self, IsTerminal, Write};
use std::path::PathBuf;

use anyhow::{Result, ensure};
use palpatine_analysis::phases::{PhaseId, Phases};
use palpatine_formats::{MarkId, Marks, Stay, firefox, folded, otlp, pprof, svg};
use palpatine_profile::query::Grouping;
use palpatine_profile::{EventId, Profile, store};

use super::ceilings::CeilingArgs;
use super::destination;
use super::own::OwnArgs;
use super::source::SourceArgs;
use crate::load::Need;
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
    own: OwnArgs,
    #[command(flatten)]
    ceilings: CeilingArgs,
    #[command(flatten)]
    source: SourceArgs,
}

// A new format is a variant here, whose doc comment is its help, and an arm of `Format::exporter`.
#[derive(Clone, Copy, clap::ValueEnum)]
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

/// What a format needs from a source, and how it is written.
struct Exporter {
    /// Whether it can carry phases. Finding them takes time, so the others do without.
    phases: Need,
    /// Whether it tells times apart. If not, a fleet sums over time before it answers.
    keeps_times: bool,
    /// Whether it is text for people, which may go to a terminal.
    is_readable: bool,
    /// Fails if the profile lacks what the format holds. It runs before the output is created.
    check: fn(&Profile) -> Result<()>,
    write: fn(&mut dyn Write, &Content) -> io::Result<()>,
}

impl Format {
    fn exporter(self) -> Exporter {
        match self {
            Self::Html => Exporter {
                phases: Need::IfTimed,
                keeps_times: true,
                is_readable: false,
                check: require_nothing,
                write: write_page,
            },
            Self::Svg => Exporter {
                phases: Need::No,
                keeps_times: false,
                is_readable: false,
                check: require_samples,
                write: |out, content| svg::write(out, &content.profile),
            },
            Self::Folded => Exporter {
                phases: Need::No,
                keeps_times: false,
                is_readable: true,
                check: require_stacks,
                write: |out, content| folded::write(out, &content.profile),
            },
            Self::Pprof => Exporter {
                phases: Need::IfTimed,
                keeps_times: false,
                is_readable: false,
                check: require_stacks,
                write: |out, content| pprof::write(out, &content.profile, &content.marks()),
            },
            Self::Firefox => Exporter {
                phases: Need::IfTimed,
                keeps_times: true,
                is_readable: false,
                check: require_stacks,
                write: |out, content| firefox::write(out, &content.profile, &content.marks()),
            },
            Self::Otlp => Exporter {
                phases: Need::IfTimed,
                keeps_times: false,
                is_readable: false,
                check: require_stacks,
                write: |out, content| otlp::write(out, &content.profile, &content.marks()),
            },
            Self::Csv => Exporter {
                phases: Need::IfTimed,
                keeps_times: true,
                is_readable: true,
                check: require_times,
                write: |out, content| {
                    intervals::csv(out, &content.profile, content.phases.as_ref())
                },
            },
            Self::Plp => Exporter {
                phases: Need::No,
                keeps_times: true,
                is_readable: false,
                check: require_nothing,
                write: |out, content| store::write_whole(out, &content.profile),
            },
        }
    }
}

/// Loads the selection and writes it in the chosen format.
pub fn run(args: &Args) -> Result<()> {
    let exporter = args.format.exporter();
    // Other tools may want to tell the copies of a service apart, and our own drawings don't.
    let is_drawing = matches!(args.format, Format::Html | Format::Svg);
    let finest = if is_drawing { Grouping::BY_SERVICE } else { Grouping::FINEST };
    let grouping = Grouping { by_time: exporter.keeps_times, ..finest };
    let (source, mut request) = args.source.selection.resolve(args.source.names())?;
    // Other tools get the stacks as they were recorded.
    request.joins_workers &= is_drawing || args.own.is_set();
    let (mut profile, phases) = request.load(&*source, exporter.phases, grouping)?;
    args.own.apply(&mut profile)?;
    (exporter.check)(&profile)?;
    let goes_to_terminal = args.output.is_none() && io::stdout().is_terminal();
    ensure!(
        exporter.is_readable || !goes_to_terminal,
        "this format isn't for a terminal; name a file with -o"
    );
    let content = Content { profile, phases, ceilings: args.ceilings.get() };
    destination::write_to(args.output.as_deref(), |out| (exporter.write)(out, &content))
}

fn require_nothing(_: &Profile) -> Result<()> {
    Ok(())
}

fn require_stacks(profile: &Profile) -> Result<()> {
    ensure!(
        !profile.meta.events.is_empty(),
        "this source has no stacks; `palpatine record` takes them"
    );
    Ok(())
}

/// Requires stacks, and at least one sample of the first event.
fn require_samples(profile: &Profile) -> Result<()> {
    require_stacks(profile)?;
    ensure!(
        profile.data.samples.iter().any(|sample| sample.event == EventId::FIRST),
        "there are no samples to draw; record for longer, or select more"
    );
    Ok(())
}

fn require_times(profile: &Profile) -> Result<()> {
    ensure!(
        profile.meta.interval_ns != 0,
        "this source has no times, so no intervals; `palpatine report --format csv` gives its rows"
    );
    Ok(())
}

/// All that a format may write.
struct Content {
    profile: Profile,
    /// `None` if the format has no use for them, or the source has no times.
    phases: Option<Phases>,
    ceilings: Ceilings,
}

impl Content {
    /// The phases in the form that the writers of other tools' formats take.
    fn marks(&self) -> Marks {
        let Some(Phases { segmentation, phases, .. }) = &self.phases else {
            return Marks::default();
        };
        let mark = |phase: PhaseId| MarkId::new(phase.index());
        let mut marks = Marks::default();
        // A phase keeps its id even if the selection leaves out others, whose names stay empty.
        marks.names.resize(segmentation.phase_count(), String::new());
        for phase in phases {
            marks.names[mark(phase.id)].clone_from(&phase.name);
        }
        let data = &self.profile.data;
        let mut locator = segmentation.locator();
        marks.of_sample.reserve_exact(data.samples.len());
        for sample in &data.samples {
            let phase = locator.phase_at(data.intervals.get(sample.interval), Some(sample.thread));
            marks.of_sample.push(phase.map(mark));
        }
        for segment in &segmentation.segments {
            marks.stays.push(Stay { span: segment.span, phase: mark(segment.phase) });
        }
        marks
    }
}

fn write_page(out: &mut dyn Write, content: &Content) -> io::Result<()> {
    let source = Source {
        profile: &content.profile,
        phases: content.phases.as_ref(),
        ceilings: content.ceilings,
    };
    page::write(out, &source.exported_page())
}
