//! Findings in the code of hot functions. They need no PMU.

mod functions;
mod listing;
mod sharing;

use self::listing::Listing;
use super::Advice;
use super::finding::{Finding, Gain, Kind};
use super::loops::{self, HotLoop};
use super::run::Run;
use crate::loops::studies;
use crate::own::is_runtime;

/// The hot loops and the findings of each hot function in turn.
pub(super) fn examine(run: &Run) -> Advice {
    let mut advice = Advice::default();
    for function in run.hot {
        let Advice { loops, findings, .. } = examine_function(&Listing { run, function });
        advice.loops.extend(loops);
        advice.findings.extend(findings);
    }
    advice
}

fn examine_function(listing: &Listing) -> Advice {
    let Listing { run, function } = *listing;
    let code = &run.profile.code;
    // Users can't change the system's code. They can make it wait less, though.
    if is_runtime(code, function.function) {
        return Advice {
            findings: Vec::from_iter(functions::spinning(listing)),
            ..Advice::default()
        };
    }
    // What is wrong with a whole function, such as a build without optimization, has to be put
    // right before its loops are worth a look.
    let mut findings = functions::findings(listing);
    let whole = findings.first().map(|finding| finding.kind);
    let mut hot_loops: Vec<HotLoop> = Vec::new();
    let studies = studies(run.profile, run.summary, function);
    for study in &studies {
        let (hot_loop, finding) = loops::examine(run, study);
        let finding =
            sharing::finding(listing, Some(study)).or(finding.filter(|_| whole.is_none()));
        hot_loops.push(HotLoop {
            limit: finding.as_ref().map(|finding| finding.kind).or(whole),
            ..hot_loop
        });
        findings.extend(finding);
    }
    if let Some(shared) = sharing::finding(listing, None) {
        // A function that waits for a line is slow for that, and not for being small.
        findings.retain(|finding| finding.kind != Kind::SmallFunction);
        findings.push(shared);
    }
    findings.extend(functions::divisions(listing, &studies).filter(|_| whole.is_none()));
    if code.library_of(function.function).starts_with("libblas") {
        for finding in &mut findings {
            recommend_tuned_blas(finding);
        }
    }
    Advice { loops: hot_loops, findings, ..Advice::default() }
}

fn recommend_tuned_blas(finding: &mut Finding) {
    if finding.gain != Gain::None {
        finding.remedy =
            "this is the reference BLAS; link a tuned one, such as OpenBLAS, BLIS or MKL".into();
    }
}
