//! How fast a very large page opens.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::time::Instant;

use anyhow::Result;

use super::tools::Rig;
use super::{header, median};
use crate::shell::root;

pub fn run(rig: &Rig) -> Result<()> {
    crate::debian::install("chromium");
    crate::test::web_tools()?;
    // As `perf script` prints it: a sample in each 10 ms, and a new driver every 1,000 s.
    let mut out = BufWriter::new(File::create(rig.bench.path("script"))?);
    for interval in 0..1_000_000u64 {
        let leaf = interval.wrapping_mul(0x9e37_79b9) % 50_000;
        let head =
            format!("solver 1 {}.{:02}0000: 10000000 cpu-clock:", interval / 100, interval % 100);
        writeln!(
            out,
            "{head}\n\t1 leaf{leaf} (a)\n\t2 part{} (a)\n\t3 driver{} (a)\n",
            leaf % 100,
            interval / 100_000 % 3
        )?;
    }
    out.flush()?;
    let start = Instant::now();
    rig.bench.run("palpatine export script --format html -o page.html");
    let (export, size) =
        (start.elapsed().as_secs_f64(), rig.bench.path("page.html").metadata()?.len());
    let time = |_| {
        rig.bench
            .run(&format!(
                "node '{}' timed file://$PWD/page.html",
                root().join("tests/browser/page.mjs").display()
            ))
            .out
    };
    let runs: Vec<Vec<f64>> = (0..3)
        .map(time)
        .map(|line| line.split_whitespace().flat_map(str::parse).collect())
        .collect();
    let [opens, selects] = [0, 1].map(|at| median(runs.iter().map(|run| run[at])));
    header(
        "Page of 50,000 functions and a million intervals | Export s | MB | Opens in ms | Selects a phase in ms",
    );
    println!("| Chromium | {export:.1} | {:.1} | {opens} | {selects} |", size as f64 / 1e6);
    Ok(())
}
