//! `palpatine doctor`: what works on this machine, and how to get the rest.

use std::io::{self, Write};

use anyhow::Result;
use palpatine_capture::doctor::{self, Check};
use serde::Serialize;

use crate::view::text::{Screen, wrap};
use crate::view::{self, Format};

/// The columns of text for a check's verdict and for its name. The detail takes the rest.
const VERDICT_WIDTH: usize = 7;
const NAME_WIDTH: usize = 17;

#[derive(clap::Args)]
pub struct Args {
    /// Also measure the roofline's ceilings, which takes a second of every CPU
    #[arg(long)]
    roofline: bool,
    #[arg(long, value_enum, default_value_t)]
    format: Format,
}

/// The JSON of `doctor`.
#[derive(Serialize)]
struct DoctorJson<'a> {
    /// Each thing that was tried, in the order of the text.
    checks: &'a [Check],
}

/// Prints the checks. A lack is no error, since palpatine works with most of them.
pub fn run(args: &Args) -> Result<()> {
    let mut checks = doctor::checks();
    if args.roofline {
        checks.push(doctor::roofline());
    }
    super::print(|out| match args.format {
        Format::Text => write_text(out, &checks, Screen::of(io::stdout())),
        Format::Json => view::json(out, &DoctorJson { checks: &checks }),
        Format::Csv => view::csv_of_structs(out, checks.into_iter()),
    })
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
