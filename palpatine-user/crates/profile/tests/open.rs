//! Runs the example's code on the fixtures of format 1.
//!
//! Both are of the `split` workload, which spends 60%, 30% and 10% of its CPU time in the functions
//! `sixty`, `thirty` and `ten`: one second in the recording, and two in the store.

#[path = "../examples/summary.rs"]
#[expect(dead_code, reason = "the example's `main` reads the process's arguments")]
mod summary;

use std::path::{Path, PathBuf};

use palpatine_profile::query::{DataSource, Files};
use palpatine_profile::{Profile, Query, open};
use summary::{counter_totals, stack_weights};

fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../../tests/fixtures").join(name)
}

fn select(name: &str, query: &str) -> anyhow::Result<Profile> {
    open(fixture(name), &query.parse()?)
}

/// The weight of the stacks whose text holds `part`.
fn weight_under(profile: &Profile, part: &str) -> u64 {
    let stacks = stack_weights(profile).into_iter();
    stacks.filter(|(stack, _)| stack.contains(part)).map(|(_, weight)| weight).sum()
}

fn assert_split(profile: &Profile, seconds: f64) {
    for (function, share) in [("sixty", 0.6), ("thirty", 0.3), ("ten", 0.1)] {
        let found = weight_under(profile, &format!(";main;{function}")) as f64 / (seconds * 1e9);
        assert!((found - share).abs() < 0.015, "{function} has {found}");
    }
}

#[test]
fn a_recording_opens_whole() {
    let profile = open(fixture("format-1.plp"), &Query::default()).unwrap();
    assert!(profile.warnings.is_empty());
    assert_split(&profile, 1.0);
    assert_eq!(weight_under(&profile, "split;"), 1_002_002_001);
    let counters = counter_totals(&profile);
    assert_eq!(counters["task-clock"], 1_001_319_747.0);
    assert_eq!(counters["page-faults"], 52.0);
}

#[test]
fn a_store_opens_whole() {
    let profile = select("store-1", "host=example&process=split").unwrap();
    assert_split(&profile, 2.0);
    assert_eq!(profile.data.samples.iter().map(|sample| sample.count).sum::<u64>(), 98);
    assert_eq!(counter_totals(&profile)["task-clock"], 2_000_784_778.0);
}

#[test]
fn the_parts_of_a_source_add_up() {
    for (name, middle) in [("format-1.plp", "500ms"), ("store-1", "1s")] {
        let whole = weight_under(&open(fixture(name), &Query::default()).unwrap(), "");
        let before = weight_under(&select(name, &format!("to={middle}")).unwrap(), "");
        let after = weight_under(&select(name, &format!("from={middle}")).unwrap(), "");
        assert!(before != 0 && after != 0, "{name}");
        assert_eq!(before + after, whole, "{name}");
    }
}

#[test]
fn the_selected_event_comes_first() {
    let profile = select("format-1.plp", "event=page-faults").unwrap();
    assert_eq!(weight_under(&profile, ""), 143);
}

#[test]
fn merged_files_are_told_apart_by_name() {
    let folder = tempfile::tempdir().unwrap();
    let copy = folder.path().join("copy.plp");
    std::fs::copy(fixture("format-1.plp"), &copy).unwrap();
    let files = Files::recordings(vec![fixture("format-1.plp"), copy]);
    assert_split(&files.select(&Query::default()).unwrap(), 2.0);
    assert_split(&files.select(&"source=copy.plp".parse().unwrap()).unwrap(), 1.0);
}

#[test]
fn what_a_source_lacks_is_an_error() {
    for (name, query, message) in [
        ("absent.plp", "to=1s", "no such file"),
        ("format-1.plp", "colour=red", "no label `colour`"),
        ("format-1.plp", "event=cycles", "`cycles` was not sampled"),
        ("format-1.plp", "to=2001-01-01", "nothing was recorded"),
        ("store-1", "from=1h", "nothing was recorded"),
    ] {
        let error = format!("{:#}", select(name, query).err().unwrap());
        assert!(error.contains(message), "{error}");
    }
}
