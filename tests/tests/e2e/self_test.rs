//! `doctor --self-test`. `cargo xtask vm --arm64` runs it on an emulated PMU too.

use palpatine_tests::fake::{Machine, Model};
use palpatine_tests::{Json, Need, Workdir, needs};
use serde_json::Value;

use crate::needs_fakes;

fn verdicts_of<'a>(output: &'a Value, area: &'a str) -> Vec<&'a str> {
    let in_area =
        output["self_test"].as_array().unwrap().iter().filter(|check| check["area"] == area);
    in_area.map(|check| check["verdict"].as_str().unwrap()).collect()
}

#[test]
fn a_stripped_binary_passes_what_the_machine_can_run() {
    needs!(Bpf, RealCpu, Program("strip"));
    let dir = Workdir::new();
    dir.run("strip $(command -v palpatine) -o stripped");
    let output = dir.run_unstalled("./stripped doctor --self-test --format json").json();
    for area in ["unwinding", "loops"] {
        assert_eq!(verdicts_of(&output, area), ["passed"; 2]);
    }
    assert_eq!(verdicts_of(&output, "sampling")[..4], ["passed"; 4]);
    if Need::HardwarePmu.probe().is_err() {
        for area in ["basic", "flops", "cache", "tlb", "roofline", "topdown", "counting"] {
            let verdicts = verdicts_of(&output, area);
            assert!(!verdicts.is_empty() && verdicts.iter().all(|verdict| *verdict == "not_run"));
        }
    }
}

/// A fake's counts don't depend on the work, so all of the built-in work runs, and most checks fail.
#[test]
fn wrong_counts_fail_it() {
    needs_fakes!();
    let dir = Workdir::for_fakes();
    dir.fake(Machine::usual(Model::Skylake, 2));
    let output = dir.try_run("./fake -- doctor --self-test --format json");
    assert_eq!(output.status.code(), Some(3), "{}", output.stderr);
    let output = output.json();
    for area in ["basic", "flops", "cache", "tlb", "topdown"] {
        assert!(verdicts_of(&output, area).contains(&"failed"), "{area}: {output}");
    }
    // The faked traffic follows the time, which may happen to give the right bytes.
    assert!(output["self_test"].entry("area", "dram")["measured"].is_number());
    let retiring = output["self_test"].entry("check", "additions: retiring");
    assert_eq!(retiring["verdict"], "passed");
}
