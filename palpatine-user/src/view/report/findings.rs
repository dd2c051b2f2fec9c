//! The findings that end a report.

use std::io::{self, Write};

use palpatine_analysis::advice::{Factor, Finding, Kind, Place};
use palpatine_analysis::written::WrittenNames;
use palpatine_profile::units::significant;
use serde::Serialize;

use crate::view::grid::RowLimit;
use crate::view::quantities::address;
use crate::view::text::{Screen, file_name, wrap};

/// The column at which a finding's title and its labels start, which is past its rank.
const INDENT: usize = 5;
const LABEL_WIDTH: usize = 7;
/// How many findings text shows, unless it is asked for all rows.
const LISTED_FINDINGS: usize = 5;

/// Something to try, with the evidence for it.
#[derive(Serialize)]
pub struct FindingJson {
    /// A fixed word for scripts, such as `strided_access`. The sentences may be reworded.
    kind: Kind,
    /// What is wrong, in one line.
    title: &'static str,
    /// The function to change, or null if the source has no stacks.
    function: Option<String>,
    /// The same as its author wrote it.
    display_name: Option<String>,
    /// The path of the source file, or null.
    file: Option<String>,
    /// The line in that file, or null.
    line: Option<u32>,
    /// The instruction's address as `annotate` shows it, or null if it isn't about one.
    address: Option<String>,
    /// What was measured.
    evidence: String,
    /// What to try.
    remedy: String,
    /// The share of the time that it is about.
    share: f64,
    /// The largest share of the time that the remedy could save.
    max_saving: f64,
    /// How many times as fast that saving would make the whole run.
    max_speedup: f64,
    /// How many times as fast the remedy should make the whole run. It is left out where there is no
    /// simple remedy, and where only a bound is known.
    #[serde(skip_serializing_if = "Option::is_none")]
    expected_speedup: Option<RangeJson>,
}

/// `high` is at most three times `low`.
#[derive(Serialize)]
struct RangeJson {
    low: f64,
    high: f64,
}

impl FindingJson {
    pub(super) fn new(finding: &Finding, names: &WrittenNames) -> Self {
        let place = finding.place.as_ref();
        Self {
            kind: finding.kind,
            title: finding.title,
            function: place.map(|place| place.function.clone()),
            display_name: place.map(|place| names.of(&place.function).into()),
            file: place.and_then(|place| place.file.clone()),
            line: place.and_then(|place| place.line),
            address: place.and_then(|place| place.address).map(address),
            evidence: finding.evidence.clone(),
            remedy: finding.remedy.clone(),
            share: finding.share,
            max_saving: finding.max_saving(),
            max_speedup: finding.max_speedup(),
            expected_speedup: finding
                .expected_speedup()
                .map(|Factor { low, high }| RangeJson { low, high }),
        }
    }
}

/// Writes the findings as a numbered list, or nothing if there are none.
pub(super) fn text(
    out: &mut dyn Write,
    findings: &[Finding],
    names: &WrittenNames,
    limit: RowLimit,
    screen: Screen,
) -> io::Result<()> {
    if !findings.is_empty() {
        writeln!(out, "\n{}", screen.bold("What to try"))?;
    }
    let shown = if limit == RowLimit::All { findings.len() } else { LISTED_FINDINGS };
    for (rank, finding) in (1..=shown).zip(findings) {
        writeln!(out, "  {rank}. {}", screen.bold(&wrap(finding.title, INDENT, screen.width)))?;
        if let Some(place) = &finding.place {
            write_labelled(out, "where", &place_text(place, names), screen)?;
        }
        write_labelled(out, "why", &finding.evidence, screen)?;
        write_labelled(out, "try", &finding.remedy, screen)?;
        if !finding.kind.is_about_room() {
            write_labelled(out, "gain", &gain_text(finding), screen)?;
        }
    }
    if findings.len() > shown {
        let rest = format!("{} more; -n 0 shows all.", findings.len() - shown);
        writeln!(out, "  {}", screen.dim(&rest))?;
    }
    Ok(())
}

fn gain_text(finding: &Finding) -> String {
    match finding.expected_speedup() {
        Some(Factor { low, high }) => {
            let digits = if high < 1.5 { 2 } else { 1 };
            let mut ends = vec![format!("{low:.digits$}"), format!("{high:.digits$}")];
            ends.dedup();
            format!("the whole run should get {} times as fast", ends.join(" to "))
        }
        None if finding.promises_gain() => format!(
            "at most {:.0}% of the time, or {} times as fast",
            100.0 * finding.max_saving(),
            significant(finding.max_speedup())
        ),
        None => format!("none is promised; the loop has {:.0}% of the time", 100.0 * finding.share),
    }
}

fn write_labelled(out: &mut dyn Write, label: &str, text: &str, screen: Screen) -> io::Result<()> {
    let label = screen.dim(&format!("{label:<LABEL_WIDTH$}"));
    writeln!(out, "{:INDENT$}{label}{}", "", wrap(text, INDENT + LABEL_WIDTH, screen.width))
}

/// The function, with its source line or else the instruction's address.
fn place_text(place: &Place, names: &WrittenNames) -> String {
    let function = names.of(&place.function);
    if let Some(file) = &place.file
        && let Some(line) = place.line
    {
        format!("{function}, {}:{line}", file_name(file))
    } else if let Some(address) = place.address {
        format!("{function}, at {address:#x} (build with -g for lines)")
    } else {
        function.to_owned()
    }
}
