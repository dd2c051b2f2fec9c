//! Whether reading takes time and memory in proportion to the source.

use anyhow::Result;
use palpatine_tests::Workdir;

use super::{cost, print_header};
use crate::released;

const USUAL_STACKS: u32 = 50_000;
const MANY_STACKS: u32 = 10 * USUAL_STACKS;

/// An awk program that prints `n` stacks of 20 calls each over `n / 10` functions, as `perf script`
/// does.
const GENERATOR: &str = r#"BEGIN {
    for (i = 0; i < n; i++) {
        printf "a 1/1 %.6f: 1000 cycles:\n", i / 1000
        for (depth = 0; depth < 20; depth++) printf "\t1 f%d (/a)\n", rand() * (depth < 4 ? n / 10 : 2)
        print ""
    }
}"#;

pub fn run(dir: &Workdir) -> Result<()> {
    released::build()?;
    for stacks in [USUAL_STACKS, MANY_STACKS] {
        dir.run(&format!("awk -v n={stacks} '{GENERATOR}' > script{stacks}"));
        for format in ["folded", "pprof", "plp"] {
            dir.run(&format!(
                "palpatine export script{stacks} --format {format} -o {format}{stacks}"
            ));
        }
    }
    print_header(
        "Source | 50,000 stacks: s | MB | 500,000 stacks: s | MB | Over the last release's time",
    );
    for (file, title) in [
        ("plp", "recording"),
        ("pprof", "pprof"),
        ("folded", "folded"),
        ("script", "`perf script`"),
    ] {
        let usual = cost::time(dir, &format!("palpatine report {file}{USUAL_STACKS}"));
        let many = cost::time(dir, &format!("palpatine report {file}{MANY_STACKS}"));
        let released = cost::time(
            dir,
            &format!(
                "{} report {file}{MANY_STACKS}",
                palpatine_tests::paths::released_binary().display()
            ),
        );
        println!(
            "| {title} | {:.2} | {:.0} | {:.2} | {:.0} | {:.2} |",
            usual.seconds,
            usual.peak_mb,
            many.seconds,
            many.peak_mb,
            many.seconds / released.seconds
        );
    }
    Ok(())
}
