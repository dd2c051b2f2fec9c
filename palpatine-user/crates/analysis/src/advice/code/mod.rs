//! Findings in the instructions of hot functions. They need no PMU.

mod functions;
mod listing;
mod loops;

use self::listing::Listing;
use super::finding::Finding;
use super::run::Run;
use super::runtime::is_runtime;

/// The findings of each hot function in turn.
pub(super) fn findings(run: &Run) -> Vec<Finding> {
    run.hot.iter().flat_map(|function| findings_in(&Listing { run, function })).collect()
}

/// The findings of one function: those about all of it, or else those about its loops.
fn findings_in(listing: &Listing) -> Vec<Finding> {
    let code = &listing.run.profile.code;
    let function = listing.function.function;
    // Users can't change the system's code. They can make it wait less, though.
    if is_runtime(code, function) {
        return Vec::from_iter(functions::spinning(listing));
    }
    // What is wrong with a whole function, such as a build without optimization, has to be put
    // right before its loops are worth a look.
    let mut findings = functions::findings(listing);
    if findings.is_empty() {
        findings = loops::findings(listing);
    }
    if code.library_of(function).starts_with("libblas") {
        for finding in &mut findings {
            finding.remedy =
                "this is the reference BLAS; link a tuned one, such as OpenBLAS, BLIS or MKL";
        }
    }
    findings
}
