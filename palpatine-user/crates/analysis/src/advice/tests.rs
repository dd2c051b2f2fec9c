//! Findings in made-up profiles. The end-to-end tests have real programs for those in instructions.

use palpatine_profile::Profile;

use super::*;
use crate::balance::RANK;
use crate::instructions::Annotated;
use crate::summary::Summary;
use crate::testing::{counted, labelled, sampled};
use crate::written::WrittenNames;

fn findings(profile: &Profile, summary: &Summary, hot: &[Annotated]) -> Vec<Finding> {
    Advice::new(&Run { profile, summary, hot, main_loop: None, names: &WrittenNames::default() })
        .findings
}

fn kinds(profile: &Profile) -> Vec<Kind> {
    findings(profile, &Summary::new(profile), &[]).iter().map(|finding| finding.kind).collect()
}

#[test]
fn an_overhead_is_placed_in_the_users_code_above_it() {
    let profile = sampled(&[("main;fill;std::vector::grow;__libc_malloc", 60), ("main", 40)]);
    let [found] = &findings(&profile, &Summary::new(&profile), &[])[..] else { panic!() };
    assert_eq!(found.kind, Kind::Allocation);
    assert_eq!(found.place.as_ref().unwrap().function, "fill");
    assert!((found.max_speedup() - 2.5).abs() < 1e-9);
}

#[test]
fn few_samples_are_no_evidence() {
    assert_eq!(kinds(&sampled(&[("main;malloc", 19)])), []);
    assert_eq!(kinds(&sampled(&[("main;malloc", 20)])), [Kind::Allocation]);
}

#[test]
fn an_imbalance_explains_the_spinning() {
    let waiting = "main;MPI_Barrier;opal_progress";
    let work = "main;solve";
    let even = [("0", work, 500), ("0", waiting, 500), ("1", work, 500), ("1", waiting, 500)];
    assert_eq!(kinds(&labelled(RANK, &even)), [Kind::Spinning]);
    let uneven = [("0", work, 1000), ("1", work, 200), ("1", waiting, 800)];
    assert_eq!(kinds(&labelled(RANK, &uneven)), [Kind::Imbalance]);
}

#[test]
fn a_name_that_only_holds_one_of_libgomps_is_no_spinning() {
    assert_eq!(kinds(&sampled(&[("main;do_spin", 100)])), [Kind::Spinning]);
    assert_eq!(kinds(&sampled(&[("main;do_spin_flips", 100)])), []);
    assert_eq!(kinds(&sampled(&[("main;redo_waiting_jobs", 100)])), []);
}

#[test]
fn top_down_overrules_an_estimate_from_misses() {
    let mut counts = vec![("cycles", 1000.0), ("instructions", 1000.0), ("branch-misses", 20.0)];
    assert_eq!(kinds(&counted(&counts)), [Kind::BadSpeculation]);
    counts.extend([
        ("topdown-retiring", 25.0),
        ("topdown-bad-spec", 5.0),
        ("topdown-fe-bound", 5.0),
        ("topdown-be-bound", 65.0),
    ]);
    assert_eq!(kinds(&counted(&counts)), [Kind::BackendBound]);
    counts.push(("topdown-mem-bound", 55.0));
    assert_eq!(kinds(&counted(&counts)), [Kind::MemoryBound]);
}
