//! Whether reading takes time and memory in proportion to the source.

use anyhow::Result;
use palpatine_tests::Bench;

use super::header;

/// `N` stacks of 20 calls each over `N / 10` functions, as `perf script` prints them.
const SCRIPT: &str = r#"awk -v n=$N 'BEGIN { for (i = 0; i < n; i++) { printf "a 1/1 %.6f: 1000 cycles:\n", i / 1000
    for (d = 0; d < 20; d++) printf "\t1 f%d (/a)\n", rand() * (d < 4 ? n / 10 : 2); print "" } }' > script$N
    for format in folded pprof plp; do palpatine export script$N --format $format -o $format$N; done"#;

pub fn run(bench: &Bench) -> Result<()> {
    const USUAL: u32 = 50_000;
    [USUAL, 10 * USUAL].iter().for_each(|count| drop(bench.run(&format!("N={count}; {SCRIPT}"))));
    header("Source | 50,000 stacks: s | MB | 500,000 stacks: s | MB");
    for (file, name) in [
        ("plp", "recording"),
        ("pprof", "pprof"),
        ("folded", "folded"),
        ("script", "`perf script`"),
    ] {
        let [small, large] = [USUAL, 10 * USUAL]
            .map(|count| super::watch::timed(bench, &format!("palpatine report {file}{count}")));
        println!(
            "| {name} | {:.2} | {:.0} | {:.2} | {:.0} |",
            small[0], small[1], large[0], large[1]
        );
    }
    Ok(())
}
