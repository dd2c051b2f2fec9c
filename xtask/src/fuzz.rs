//! Coverage-guided fuzzing with libFuzzer, on stable Rust.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use anyhow::{Result, ensure};
use palpatine_tests::{Bench, outside_data};

use crate::shell::{Run, cargo, target};

/// Cargo runs this for our own crates only, so the dependencies needn't be built again.
const INSTRUMENT: &str = r#"#!/bin/sh
exec "$@" -Coverflow-checks -Cpasses=sancov-module -Cllvm-args=-sanitizer-coverage-level=3 \
  -Cllvm-args=-sanitizer-coverage-inline-8bit-counters -Cllvm-args=-sanitizer-coverage-pc-table \
  -Cllvm-args=-sanitizer-coverage-trace-compares
"#;

/// Each target, and a script that puts its first inputs in `$SEEDS`. `$DATA` may be absent.
const TARGETS: [(&str, &str); 7] = [
    ("recording", "for file in $FIXTURES/format-1.plp $FIXTURES/store-1/*.plp; do cat $file <(echo -n '!abcdefgh') > $SEEDS/$(basename $file); done"),
    (
        "text",
        "for format in folded csv; do palpatine export $FIXTURES/format-1.plp --format $format > $SEEDS/$format; done
        for file in $DATA/perf-stat/* $DATA/perf-script/*; do head -c 2500 $file > $SEEDS/$(basename $file) || true; done",
    ),
    ("pprof", "palpatine export $FIXTURES/format-1.plp --format pprof | gunzip > $SEEDS/own"),
    ("perf", "perf record -q -N -g -F 99 -o $SEEDS/file -- sleep 0.01; perf record -q -g -o - -- true > $SEEDS/pipe; find $DATA/perf-data -size -30k -type f -exec cp {} $SEEDS ';' || true"),
    (
        "elf",
        "g++ -w -O2 -g -I $W/../../include -Wl,-z,noseparate-code $W/regions.cpp -o $SEEDS/regions; strip $SEEDS/regions -o $SEEDS/stripped
        echo 'long Py_GetVersion, _PyRuntime[12] = {1}; const long Py_Version = 0x030d00f0;' | cc -xc -shared -Wl,-z,noseparate-code - -o $SEEDS/python",
    ),
    ("kernel", r"printf '1000 20 py::main:a.py\n0x1010 0x40 other\n' > $SEEDS/map; printf 'DTiJ\1\0\0\0(\0\0\0%028d\0\0\0\0P\0\0\0%072d' 0 0 > $SEEDS/dump; head -c 900 /proc/self/maps > $SEEDS/maps"),
    (
        "typed",
        r#"n=0; for text in 1h30m -2h 2026-03-01T14:30Z 'cpi=(cycles + 1) / instructions' '{cycles:u,r08},cpu/event=1,umask=2/' 'a*c a<b<c>>::operator<<' \
        'clickhouse://a:b@[::1]:8123/c' '[{"EventName":"a","EventCode":"0x1","UMask":"0x2"}]'; do printf %s "$text" > $SEEDS/$((n += 1)); done"#,
    ),
];

pub fn run(wanted: &[String], seconds: u32) -> Result<()> {
    let names = TARGETS.map(|target| target.0);
    ensure!(
        wanted.iter().all(|name| names.contains(&name.as_str())),
        "the targets are {}",
        names.join(", ")
    );
    let (folder, bench) = (target().join("fuzz"), Bench::new());
    let wrapper = folder.join("instrument");
    fs::create_dir_all(&folder)?;
    fs::write(&wrapper, INSTRUMENT)?;
    fs::set_permissions(&wrapper, fs::Permissions::from_mode(0o755))?;
    cargo("build --release --locked --features fuzz --example fuzz")
        .env("RUSTC_WORKSPACE_WRAPPER", wrapper)
        .run()?;
    let mut failed = Vec::new();
    for (name, seeds) in
        TARGETS.iter().filter(|(name, _)| wanted.is_empty() || wanted.iter().any(|own| own == name))
    {
        let corpus = folder.join(name);
        fs::create_dir_all(&corpus)?;
        bench.command(seeds).env("SEEDS", &corpus).env("DATA", outside_data("")).run()?;
        let ran = bench.command(&format!(
            "FUZZ_TARGET={name} '{0}/release/examples/fuzz' -max_total_time={seconds} -max_len=40000 -timeout=25 -rss_limit_mb=3000 -artifact_prefix='{1}-' '{1}'",
            target().display(),
            corpus.display()
)).output()?;
        let said = String::from_utf8_lossy(&ran.stderr);
        let lines: Vec<&str> = said.lines().collect();
        let shown = lines
            .iter()
            .rposition(|line| line.starts_with('#') && line.contains("cov:"))
            .unwrap_or(0);
        let end = if ran.status.success() { lines.len().min(shown + 1) } else { lines.len() };
        println!("{name}: {}", lines[shown..end].join("\n"));
        failed.extend((!ran.status.success()).then_some(*name));
    }
    ensure!(failed.is_empty(), "findings in {}", failed.join(", "));
    Ok(())
}
