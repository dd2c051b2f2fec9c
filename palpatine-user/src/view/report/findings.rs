//! The findings that end a report.

use std::io::{self, Write};

use palpatine_analysis::advice::{Finding, Kind, Place};
use palpatine_profile::units::significant;
use serde::Serialize;

use crate::view::quantities::address;
use crate::view::text::{Screen, file_name, wrap};

/// The column at which a finding's title and its labels start, which is past its rank.
const INDENT: usize = 5;
const LABEL_WIDTH: usize = 7;

/// Something to try, with the evidence for it.
#[derive(Serialize)]
pub struct FindingJson {
    /// A fixed word for scripts, such as `strided_access`. The sentences may be reworded.
    kind: Kind,
    /// What is wrong, in one line.
    title: &'static str,
    /// The function to change, or null if the source has no stacks.
    function: Option<String>,
    /// The path of the source file, or null.
    file: Option<String>,
    /// The line in that file, or null.
    line: Option<u32>,
    /// The instruction's address as `annotate` shows it, or null if it isn't about one.
    address: Option<String>,
    /// What was measured.
    evidence: String,
    /// What to try.
    remedy: &'static str,
    /// The share of the time that it is about.
    share: f64,
    /// The largest share of the time that the remedy could save.
    max_saving: f64,
    /// How many times as fast that saving would make the whole run.
    max_speedup: f64,
}

impl FindingJson {
    pub(super) fn new(finding: &Finding) -> Self {
        let place = finding.place.as_ref();
        Self {
            kind: finding.kind,
            title: finding.title,
            function: place.map(|place| place.function.clone()),
            file: place.and_then(|place| place.file.clone()),
            line: place.and_then(|place| place.line),
            address: place.and_then(|place| place.address).map(address),
            evidence: finding.evidence.clone(),
            remedy: finding.remedy,
            share: finding.share,
            max_saving: finding.max_saving(),
            max_speedup: finding.max_speedup(),
        }
    }
}

/// Writes the findings as a numbered list, or nothing if there are none.
pub(super) fn text(out: &mut dyn Write, findings: &[Finding], screen: Screen) -> io::Result<()> {
    if !findings.is_empty() {
        writeln!(out, "\n{}", screen.bold("What to try"))?;
    }
    for (rank, finding) in (1..).zip(findings) {
        writeln!(out, "  {rank}. {}", screen.bold(&wrap(finding.title, INDENT, screen.width)))?;
        if let Some(place) = &finding.place {
            write_labelled(out, "where", &place_text(place), screen)?;
        }
        write_labelled(out, "why", &finding.evidence, screen)?;
        write_labelled(out, "try", finding.remedy, screen)?;
        let gain = format!(
            "at most {:.0}% of the time, or {} times as fast",
            100.0 * finding.max_saving(),
            significant(finding.max_speedup())
        );
        write_labelled(out, "gain", &gain, screen)?;
    }
    Ok(())
}

fn write_labelled(out: &mut dyn Write, label: &str, text: &str, screen: Screen) -> io::Result<()> {
    let label = screen.dim(&format!("{label:<LABEL_WIDTH$}"));
    writeln!(out, "{:INDENT$}{label}{}", "", wrap(text, INDENT + LABEL_WIDTH, screen.width))
}

/// The function, with its source line or else the instruction's address.
fn place_text(place: &Place) -> String {
    let function = &place.function;
    if let Some(file) = &place.file
        && let Some(line) = place.line
    {
        format!("{function}, {}:{line}", file_name(file))
    } else if let Some(address) = place.address {
        format!("{function}, at {address:#x} (build with -g for lines)")
    } else {
        function.clone()
    }
}
