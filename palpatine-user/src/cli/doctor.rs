//! `palpatine doctor`: what works on this machine, and how to get the rest.

use std::io::{self, Write};

use anyhow::{Result, bail};
use palpatine_capture::doctor::{self, Check};
use palpatine_capture::known::Program;
use serde::Serialize;

use super::Tripped;
use super::events::EventFileArgs;
use crate::self_test::{self, Comparison, Verdict};
use crate::view::text::{Screen, wrap};
use crate::view::{self, Format};

/// The columns of text for a check's verdict and for its name. The detail takes the rest.
const VERDICT_WIDTH: usize = 7;
const NAME_WIDTH: usize = 17;

#[derive(clap::Args)]
pub struct Args {
    /// Also say which language runtime these processes have, and whether its frames can be named
    #[arg(short, long = "pid", value_name = "PID[,PID]", value_delimiter = ',')]
    pids: Vec<u32>,
    /// Also measure the roofline's ceilings, which takes a second of every CPU
    #[arg(long)]
    roofline: bool,
    /// Also measure built-in work whose truth is known, for up to a minute; exits with 3 if a figure is wrong
    #[arg(long)]
    self_test: bool,
    /// Be one of the programs that the self-test records
    #[arg(long, hide = true, value_name = "PROGRAM")]
    be: Option<ProgramArg>,
    #[command(flatten)]
    event_files: EventFileArgs,
    #[arg(long, value_enum, default_value_t)]
    format: Format,
}

/// The JSON of `doctor`.
#[derive(Serialize)]
struct DoctorJson<'a> {
    /// Each thing that was tried, in the order of the text.
    checks: &'a [Check],
    /// With `--self-test`, each figure beside its truth.
    #[serde(skip_serializing_if = "Option::is_none")]
    self_test: Option<&'a [Comparison]>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum ProgramArg {
    Split,
    Loop,
}

/// Prints the checks. A lack is no error, since palpatine works with most of them.
pub fn run(args: &Args) -> Result<()> {
    if let Some(program) = args.be {
        let program = match program {
            ProgramArg::Split => Program::Split,
            ProgramArg::Loop => Program::Loop,
        };
        let truth = serde_json::to_string(&program.run()?)?;
        return super::print(|out| writeln!(out, "{truth}"));
    }
    args.event_files.load()?;
    let mut checks = doctor::checks();
    for pid in &args.pids {
        checks.push(doctor::process(*pid)?);
    }
    if args.roofline {
        checks.push(doctor::roofline());
    }
    let has_bpf = checks.iter().any(|check| check.name == doctor::BPF && check.ok);
    let comparisons = args.self_test.then(|| self_test::run(has_bpf));
    let has_failed = comparisons.iter().flatten().any(|each| each.verdict == Verdict::Failed);
    let screen = Screen::of(io::stdout());
    super::print(|out| match (args.format, comparisons) {
        (Format::Text, None) => write_text(out, &checks, screen),
        (Format::Text, Some(comparisons)) => {
            write_text(out, &checks, screen)?;
            view::self_test::text(out, &comparisons, screen)
        }
        (Format::Json, comparisons) => {
            view::json(out, &DoctorJson { checks: &checks, self_test: comparisons.as_deref() })
        }
        (Format::Csv, None) => view::csv_of_structs(out, checks.into_iter()),
        (Format::Csv, Some(comparisons)) => view::csv_of_structs(out, comparisons.into_iter()),
    })?;
    if has_failed {
        bail!(Tripped("the self-test has failed".into()));
    }
    Ok(())
}

fn write_text(out: &mut dyn Write, checks: &[Check], screen: Screen) -> io::Result<()> {
    const INDENT: usize = VERDICT_WIDTH + NAME_WIDTH;
    for check in checks {
        let verdict = if check.ok { "ok" } else { "lacks" };
        let detail = wrap(&check.detail, INDENT, screen.width);
        writeln!(out, "{verdict:<VERDICT_WIDTH$}{:<NAME_WIDTH$}{detail}", check.name)?;
        // A remedy isn't wrapped, so that its command can be copied.
        if let Some(remedy) = &check.remedy {
            writeln!(out, "{:INDENT$}{}", "", screen.bold(remedy))?;
        }
    }
    Ok(())
}
