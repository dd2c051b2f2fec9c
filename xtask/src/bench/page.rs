//! How fast a very large page opens.

use std::fs::File;
use std::io::{BufWriter, Write};

use anyhow::{Result, bail};
use palpatine_tests::{Workdir, numbers};

use super::{median, print_header, seconds_of};
use crate::shell::root;

pub fn run(dir: &Workdir) -> Result<()> {
    crate::debian::install("chromium");
    crate::tools::web_tools()?;
    write_perf_script(File::create(dir.path("script"))?)?;
    let export_seconds =
        seconds_of(|| dir.run("palpatine export script --format html -o page.html"));
    let megabytes = dir.path("page.html").metadata()?.len() as f64 / 1e6;

    let driver = root().join("tests/browser/page.mjs");
    let mut open_times = Vec::new();
    let mut select_times = Vec::new();
    for _ in 0..3 {
        let printed = dir.run(&format!("node '{}' timed file://$PWD/page.html", driver.display()));
        let [open_ms, select_ms] = numbers(&printed.stdout)[..] else { bail!(printed.stdout) };
        open_times.push(open_ms);
        select_times.push(select_ms);
    }
    print_header(
        "Page of 50,000 functions and a million intervals | Export s | MB | Opens in ms | \
        Selects a phase in ms",
    );
    println!(
        "| Chromium | {export_seconds:.1} | {megabytes:.1} | {} | {} |",
        median(open_times),
        median(select_times)
    );
    Ok(())
}

/// Writes a sample for each 10 ms, as `perf script` prints them. The outermost function changes
/// every 1,000 s, which makes the phases.
fn write_perf_script(file: File) -> Result<()> {
    /// An odd multiplier, which scatters neighbouring intervals over the functions.
    const SCATTER: u64 = 0x9e37_79b9;
    let mut out = BufWriter::new(file);
    for interval in 0..1_000_000u64 {
        let leaf = interval * SCATTER % 50_000;
        let time = format!("{}.{:02}0000", interval / 100, interval % 100);
        writeln!(out, "solver 1 {time}: 10000000 cpu-clock:")?;
        writeln!(out, "\t1 leaf{leaf} (a)")?;
        writeln!(out, "\t2 part{} (a)", leaf % 100)?;
        writeln!(out, "\t3 driver{} (a)\n", interval / 100_000 % 3)?;
    }
    Ok(out.flush()?)
}
