//! How much of a real program in each language is named, and whether its runtime's own profiler agrees.

use std::collections::HashMap;

use anyhow::Result;
use palpatine_tests::paths::root;
use palpatine_tests::{Folded, Json, Workdir};

use super::print_header;
use crate::{debian, tools};

/// Samples by the name of a function.
type Tally = HashMap<String, f64>;

struct Program {
    name: &'static str,
    /// What stands for a frame of its language that has no name.
    unnamed: &'static str,
    /// `$FLAGS` are those of the runtime's own profiler.
    command: &'static str,
    own_profiler: Option<OwnProfiler>,
}

struct OwnProfiler {
    flags: &'static str,
    /// The samples by the innermost function of the language.
    read: fn(&Workdir) -> Tally,
    /// Whether our samples in V8's inline caches go to their function's caller. V8's own profiler
    /// puts them there, since those built-ins have no frame.
    skips_frames: bool,
}

const PROGRAMS: [Program; 6] = [
    Program {
        name: "javac",
        unnamed: "[java]",
        command: "conda-java21 $FLAGS -m jdk.compiler/com.sun.tools.javac.Main -nowarn -d classes \
            --patch-module java.base=java.base @sources",
        own_profiler: Some(OwnProfiler {
            flags: "-XX:StartFlightRecording=filename=own.jfr,jdk.ExecutionSample#period=2ms",
            read: read_flight_recording,
            skips_frames: false,
        }),
    },
    Program {
        name: "tsc",
        unnamed: "[javascript]",
        command: "conda-node24 $FLAGS $TYPESCRIPT/tsc.js --allowJs --outFile out.js $TYPESCRIPT/_tsc.js",
        own_profiler: Some(OwnProfiler {
            flags: "--cpu-prof --cpu-prof-name=own.json",
            read: read_cpu_profile,
            skips_frames: false,
        }),
    },
    Program {
        name: "tsc without inlining, counted as V8 counts",
        unnamed: "[javascript]",
        command: "conda-node24 --no-turbo-inlining --no-maglev-inlining $FLAGS \
            $TYPESCRIPT/tsc.js --allowJs --outFile out.js $TYPESCRIPT/_tsc.js",
        own_profiler: Some(OwnProfiler {
            flags: "--cpu-prof --cpu-prof-name=own.json",
            read: read_cpu_profile,
            skips_frames: true,
        }),
    },
    Program {
        name: "RDoc",
        unnamed: "[ruby]",
        command: "rdoc -q -o $(mktemp -up .) /usr/lib/ruby/*/rdoc",
        own_profiler: None,
    },
    Program {
        name: "PHP_CodeSniffer",
        unnamed: "[php]",
        command: "phpcs -q --report=summary /usr/share/php/PHP/CodeSniffer/src",
        own_profiler: None,
    },
    Program {
        name: "pod2man",
        unnamed: "[perl]",
        command: "pod2man --errors=none all.pod all.1",
        own_profiler: None,
    },
];

pub fn run(dir: &Workdir) -> Result<()> {
    debian::install("ruby php-codesniffer unzip");
    tools::web_tools()?;
    dir.run(
        "jdk=$(dirname $(dirname $(readlink -f $(which conda-java21))))
        ln -s $jdk/bin/jfr .
        unzip -q $jdk/lib/src.zip 'java.base/java/*'
        find java.base -name '*.java' > sources
        find /usr/share/perl/*.*.* -name '*.pm' -o -name '*.pod' | xargs cat | grep -av ^=encoding > all.pod",
    );
    let typescript = root().join("node_modules/typescript/lib");
    print_header(
        "Program | Samples in its language | Named | Complete stacks | Of its own profiler's top ten",
    );
    for Program { name, unnamed, command, own_profiler } in &PROGRAMS {
        // A checker's findings make it fail.
        let run = |prefix: &str, flags: &str| {
            let variables = format!("TYPESCRIPT='{}' FLAGS='{flags}'", typescript.display());
            dir.try_run(&format!("{variables}; {prefix} {command} > /dev/null"));
        };
        run("palpatine record -q -F 999 --", "");
        let folded = dir.folded("");
        let in_language =
            folded.share(|stack| stack.contains(unnamed) || functions(stack).next().is_some());
        let lacks_name = folded.share(|stack| stack.contains(unnamed));
        let report = dir.report("");
        let agreement = own_profiler.as_ref().map(|own| {
            run("", own.flags);
            let ours = top_ten(tally(&folded, own.skips_frames));
            let theirs = top_ten((own.read)(dir));
            eprintln!("{name}: {ours:?} against {theirs:?}");
            format!("{} in ours", theirs.iter().filter(|function| ours.contains(function)).count())
        });
        println!(
            "| {name} | {:.0} | {:.2}% | {:.2}% | {} |",
            in_language * report.figure("samples"),
            100.0 * (1.0 - lacks_name / in_language),
            100.0 * report.figure("complete_stacks"),
            agreement.unwrap_or_default()
        );
    }
    Ok(())
}

/// The functions of a folded stack that have a source file, the innermost first.
fn functions(stack: &str) -> impl Iterator<Item = &str> {
    let with_lines = stack.rsplit(';').filter(|frame| frame.ends_with(')') && frame.contains(':'));
    with_lines.filter_map(|frame| Some(frame.rsplit_once(" (")?.0))
}

fn tally(folded: &Folded, skips_frames: bool) -> Tally {
    let mut tally = Tally::new();
    // The other profilers give the time in the kernel and in collectors to no function.
    let is_running = |frames: &str| !frames.ends_with("_[k]") && !frames.contains("CollectGarbage");
    for stack in folded.stacks.iter().filter(|stack| is_running(&stack.frames)) {
        let leaf = stack.frames.rsplit(';').next().unwrap_or_default();
        let is_skipped = skips_frames && leaf.starts_with("Builtins_") && leaf.contains("IC");
        if let Some(function) = functions(&stack.frames).nth(is_skipped.into()) {
            *tally.entry(function.into()).or_default() += stack.weight;
        }
    }
    tally
}

fn top_ten(mut tally: Tally) -> Vec<String> {
    // Only V8's own profiler tells anonymous functions apart.
    tally.retain(|name, _| !name.is_empty() && name != "(anonymous)");
    let mut all: Vec<(String, f64)> = tally.into_iter().collect();
    all.sort_by(|(_, a), (_, b)| b.total_cmp(a));
    all.into_iter().take(10).map(|(name, _)| name).collect()
}

fn read_flight_recording(dir: &Workdir) -> Tally {
    let printed =
        dir.run("./jfr print --json --stack-depth 1 --events jdk.ExecutionSample own.jfr").json();
    let mut tally = Tally::new();
    for event in printed["recording"]["events"].list() {
        let method = &event["values"]["stackTrace"]["frames"][0]["method"];
        let name = format!(
            "{}.{}",
            method["type"]["name"].text().replace('/', "."),
            method["name"].text()
        );
        *tally.entry(name).or_default() += 1.0;
    }
    tally
}

fn read_cpu_profile(dir: &Workdir) -> Tally {
    let profile = dir.run("cat own.json").json();
    let mut tally = Tally::new();
    for node in profile["nodes"].list().iter().filter(|node| node["callFrame"]["url"] != "") {
        *tally.entry(node["callFrame"]["functionName"].text().into()).or_default() +=
            node["hitCount"].number();
    }
    tally
}
