//! Coverage-guided fuzzing with libFuzzer, on stable Rust.

use std::fs;
use std::path::Path;

use anyhow::{Result, ensure};
use palpatine_tests::Workdir;
use palpatine_tests::paths::outside_data;

use crate::shell::{Run, cargo, target, write_executable};

/// Wraps rustc. Cargo uses it for the workspace's crates only, so the dependencies aren't built
/// again.
const INSTRUMENT: &str = r#"#!/bin/sh
exec "$@" -Coverflow-checks -Cpasses=sancov-module -Cllvm-args=-sanitizer-coverage-level=3 \
  -Cllvm-args=-sanitizer-coverage-inline-8bit-counters -Cllvm-args=-sanitizer-coverage-pc-table \
  -Cllvm-args=-sanitizer-coverage-trace-compares
"#;

struct Target {
    /// The value of `FUZZ_TARGET` that chooses it in the fuzzer.
    name: &'static str,
    /// A script that puts the first inputs in `$SEEDS`. The outside data in `$DATA` may be absent.
    seed: &'static str,
}

const TARGETS: [Target; 8] = [
    Target {
        name: "recording",
        seed: "for file in $FIXTURES/format-1.plp $FIXTURES/store-1/*.plp; do
                cat $file <(echo -n '!abcdefgh') > $SEEDS/$(basename $file)
            done",
    },
    Target {
        name: "text",
        seed: "for format in folded csv; do
                palpatine export $FIXTURES/format-1.plp --format $format > $SEEDS/$format
            done
            printf 'time,CPU0,CPU1\\n,cycles,cycles\\nms,k,k\\n1,2,n/a\\n2,3,4\\n' > $SEEDS/places
            printf '# remark\\n_D4demo__T3fixVii3TAyaZQnFZv;b 0.5\\n' > $SEEDS/mangled
            for file in $DATA/perf-stat/* $DATA/perf-script/*; do
                head -c 2500 $file > $SEEDS/$(basename $file) || true
            done",
    },
    Target {
        name: "pprof",
        seed: "palpatine export $FIXTURES/format-1.plp --format pprof | gunzip > $SEEDS/own",
    },
    Target {
        name: "perf",
        seed: "perf record -q -N -g -F 99 -o $SEEDS/file -- sleep 0.01
            perf record -q -N -g -e '{cpu-clock,page-faults}:S' -o $SEEDS/group -- sleep 0.01
            perf record -q -g -o - -- true > $SEEDS/pipe
            find $DATA/perf-data -size -30k -type f -exec cp {} $SEEDS ';' || true",
    },
    Target {
        name: "elf",
        seed: "small=-Wl,-z,noseparate-code
            g++ -w -O2 -g -I $W/../../include $small $W/regions.cpp -o $SEEDS/regions
            objcopy --compress-debug-sections=zlib-gnu $SEEDS/regions $SEEDS/zdebug
            strip $SEEDS/regions -o $SEEDS/stripped
            echo 'long Py_GetVersion, _PyRuntime[12] = {1}; const long Py_Version = 0x030d00f0;' |
                cc -xc -shared $small - -o $SEEDS/python",
    },
    Target {
        name: "kernel",
        seed: r"printf '1000 20 py::main:a.py\n0x1010 0x40 other\n' > $SEEDS/map
            printf 'DTiJ\1\0\0\0(\0\0\0%028d\0\0\0\0P\0\0\0%072d' 0 0 > $SEEDS/dump
            head -c 900 /proc/self/maps > $SEEDS/maps",
    },
    Target {
        name: "runtime",
        seed: r"for word in '\1' '\10' '\11' '\5'; do
                for _ in {1..256}; do printf $word'\0\0\0\0\0\0\0'; done > $SEEDS/${word:1}
            done",
    },
    Target {
        name: "typed",
        seed: r#"texts=(
                1h30m -2h 2026-03-01T14:30Z
                'cpi=(cycles + 1) / instructions'
                '{cycles:u,r08},cpu/event=1,umask=2/'
                'a*c a<b<c>>::operator<<'
                'clickhouse://a:b@[::1]:8123/c'
                '[{"EventName":"a","EventCode":"0x1","UMask":"0x2"}]'
            )
            for n in ${!texts[@]}; do printf %s "${texts[n]}" > $SEEDS/$n; done"#,
    },
];

/// Fuzzes each of the `wanted` targets, or all if none is named.
pub fn run(wanted: &[String], seconds: u32) -> Result<()> {
    let names = TARGETS.map(|target| target.name);
    for name in wanted {
        ensure!(names.contains(&name.as_str()), "the targets are {}", names.join(", "));
    }
    let folder = target().join("fuzz");
    fs::create_dir_all(&folder)?;
    let wrapper = folder.join("instrument");
    write_executable(&wrapper, INSTRUMENT)?;
    cargo("build --release --locked --features fuzz --example fuzz")
        .env("RUSTC_WORKSPACE_WRAPPER", wrapper)
        .run()?;

    let mut with_findings = Vec::new();
    for target in &TARGETS {
        let is_wanted = wanted.is_empty() || wanted.iter().any(|name| name == target.name);
        if is_wanted && !target.survives(&folder.join(target.name), seconds)? {
            with_findings.push(target.name);
        }
    }
    ensure!(with_findings.is_empty(), "findings in {}", with_findings.join(", "));
    Ok(())
}

impl Target {
    /// Fuzzes this target, and prints libFuzzer's last statistics, with its finding if it has one.
    fn survives(&self, corpus: &Path, seconds: u32) -> Result<bool> {
        let dir = Workdir::new();
        fs::create_dir_all(corpus)?;
        dir.command(self.seed).env("SEEDS", corpus).env("DATA", outside_data("")).run()?;
        let script = format!(
            r#""$FUZZER" -max_total_time={seconds} -max_len=40000 -timeout=25 -rss_limit_mb=3000 \
                -artifact_prefix="$CORPUS-" "$CORPUS""#
        );
        let output = dir
            .command(&script)
            .env("FUZZER", target().join("release/examples/fuzz"))
            .env("FUZZ_TARGET", self.name)
            .env("CORPUS", corpus)
            .output()?;

        let log = String::from_utf8_lossy(&output.stderr);
        let lines: Vec<&str> = log.lines().collect();
        let is_statistics = |line: &&str| line.starts_with('#') && line.contains("cov:");
        let mut shown = lines[lines.iter().rposition(is_statistics).unwrap_or(0)..].to_vec();
        if output.status.success() {
            shown.truncate(1);
        }
        println!("{}: {}", self.name, shown.join("\n"));
        Ok(output.status.success())
    }
}
