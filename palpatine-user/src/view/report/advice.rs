//! The findings that end a report.

use std::io::{self, Write};

use palpatine_analysis::advice::{Finding, Place};
use palpatine_profile::units::significant;
use serde_json::{Value, json};

use crate::view::text::{Screen, wrap};

fn place(place: &Place) -> String {
    match (&place.file, place.line, place.address) {
        (Some(file), Some(line), _) => {
            format!("{}, {}:{line}", place.function, file.rsplit('/').next().unwrap_or_default())
        }
        (_, _, Some(address)) => {
            format!("{}, at {address:#x} (build with -g for lines)", place.function)
        }
        _ => place.function.clone(),
    }
}

pub fn text(out: &mut dyn Write, findings: &[Finding], screen: Screen) -> io::Result<()> {
    if !findings.is_empty() {
        writeln!(out, "\n{}", screen.bold("What to try"))?;
    }
    for (rank, finding) in (1..).zip(findings) {
        writeln!(out, "  {rank}. {}", screen.bold(&wrap(finding.title, 5, screen.width)))?;
        let gain = format!(
            "at most {:.0}% of the time, or {} times as fast",
            100.0 * finding.saving(),
            significant(finding.speed_up())
        );
        let parts = [
            ("where", finding.place.as_ref().map(place)),
            ("why", Some(finding.evidence.clone())),
            ("try", Some(finding.remedy.into())),
            ("gain", Some(gain)),
        ];
        for (label, text) in parts.into_iter().filter_map(|(label, text)| Some((label, text?))) {
            writeln!(
                out,
                "     {}{}",
                screen.dim(&format!("{label:<7}")),
                wrap(&text, 12, screen.width)
            )?;
        }
    }
    Ok(())
}

pub fn json(finding: &Finding) -> Value {
    let place = finding.place.as_ref();
    json!({
        "kind": finding.kind,
        "title": finding.title,
        "function": place.map(|place| &place.function),
        "file": place.and_then(|place| place.file.as_ref()),
        "line": place.and_then(|place| place.line),
        "address": place.and_then(|place| place.address).map(|address| format!("{address:#x}")),
        "evidence": finding.evidence,
        "remedy": finding.remedy,
        "share": finding.share,
        "max_saving": finding.saving(),
        "max_speedup": finding.speed_up(),
    })
}
