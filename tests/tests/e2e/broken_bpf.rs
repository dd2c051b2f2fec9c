//! A test of the tests: when the verifier rejects palpatine's programs, they must fail, and neither
//! be skipped nor pass in the mode without BPF.

use palpatine_tests::broken_bpf::{UNKNOWN_HELPER, call_unknown_helpers};
use palpatine_tests::paths::binary;
use palpatine_tests::{SKIPPED, Workdir, needs};

/// One test for each way in which tests come to use BPF.
const MUST_FAIL: [&str; 5] = [
    // It asks for `--unwind kernel`.
    "lifecycle::threads_outlive_the_main_one::kernel",
    // It starts an agent.
    "agent::the_rate_falls_to_hold_the_budget",
    // It needs BPF, and leaves the mode to palpatine.
    "counting::millisecond_intervals_hold_their_own_cpu_time",
    // Either mode would satisfy it.
    "lifecycle::the_command_keeps_its_streams_and_its_status",
    // Either mode would satisfy it, and `-q` keeps palpatine from saying which it took.
    "lifecycle::signals_pass_through_and_the_file_is_finished",
];
/// This one uses no BPF, so it shows that the rest of the damaged binary works.
const MUST_PASS: &str = "reading::format_1_opens_whole";

#[test]
fn tests_fail_when_the_verifier_rejects_the_programs() {
    needs!(Bpf, Namespaces);
    let dir = Workdir::allowing_fallback();
    let mut bytes = std::fs::read(binary()).unwrap();
    call_unknown_helpers(&mut bytes);
    // Another test's fork could inherit the descriptor that writes this, and a file that is open
    // for writing can't be run. So a copy is run.
    dir.write("damaged", bytes);
    dir.run("install damaged palpatine");
    dir.assert_fails(
        "./palpatine -v record --unwind kernel -- true",
        1,
        &format!("unknown#{UNKNOWN_HELPER}"),
    );

    let output = dir
        .command(&format!(r#""$TESTS" --exact {MUST_PASS} {}"#, MUST_FAIL.join(" ")))
        .env("TESTS", std::env::current_exe().unwrap())
        .env("PALPATINE", dir.path("palpatine"))
        .env("RUST_BACKTRACE", "0")
        .output()
        .unwrap();
    let results = String::from_utf8_lossy(&output.stdout);
    let skips = String::from_utf8_lossy(&output.stderr);
    assert!(!skips.contains(SKIPPED), "{skips}");
    assert!(results.contains(&format!("test {MUST_PASS} ... ok")), "{results}");
    for test in MUST_FAIL {
        // The harness prints each failed test's panic under a heading.
        let Some((_, rest)) = results.split_once(&format!("---- {test} stdout ----")) else {
            panic!("{test} didn't fail: {results}");
        };
        let failure = rest.split("\n---- ").next().unwrap();
        let blames_bpf = failure.contains("needs BPF") || failure.contains("without BPF");
        assert!(blames_bpf, "{test} failed for another reason: {failure}");
    }
}
