//! Other tools' files, in and out, against those tools.

use std::fs;

use palpatine_tests::paths::{GO, outside_data, python};
use palpatine_tests::{Folded, Json, Report, Workdir, assert_near, needs, numbers};

use crate::reading::{pprof, with_fixture};

/// The paths of the files in a folder of the outside data.
fn outside_files(folder: &str) -> Vec<String> {
    let entries = fs::read_dir(outside_data(folder)).unwrap();
    let files: Vec<_> = entries.map(|entry| entry.unwrap().path().display().to_string()).collect();
    assert!(!files.is_empty(), "{folder} is empty");
    files
}

/// Asserts that the number of samples and the sum of their periods are those of `perf script`.
fn assert_totals_are_perfs(dir: &Workdir, file: &str, report: &Report) {
    let periods = numbers(&dir.run(&format!("perf script -f -G -F period -i {file}")).stdout);
    assert_eq!(report.figure("samples"), periods.len() as f64, "{file}");
    let events = report.summary()["events"].as_object().unwrap();
    let weight: f64 = events.values().map(Json::number).sum();
    assert_eq!(weight, periods.iter().sum::<f64>(), "{file}");
}

/// Makes the first feature section of a `perf.data` file claim exabytes.
fn inflate_first_feature(file: &mut [u8]) {
    let word = |at: usize| usize::from_le_bytes(file[at..at + 8].try_into().unwrap());
    let data_offset = word(40);
    let data_size = word(48);
    // A table of the features' offsets and sizes follows the data.
    let first_size = data_offset + data_size + 8;
    file[first_size + 7] = 0x7f;
}

#[test]
fn perf_data_from_here_has_perfs_totals_and_gets_names_and_phases() {
    needs!(PerfEvents, Program("perf"));
    let dir = Workdir::new();
    dir.compile_with("split", "-g");
    for flags in [
        "-e cpu-clock -o data",
        "-e cpu-clock --call-graph dwarf -z -o data",
        "-g -e '{cpu-clock,page-faults}' -o data",
        "-e cpu-clock -o - > data",
    ] {
        dir.run(&format!("perf record -N -F 999 {flags} -- ./split 1500"));
        let report = dir.report("data");
        assert_totals_are_perfs(&dir, "data", &report);
        assert_eq!(report.names()[0], "sixty", "{flags}");
        assert_eq!(dir.phases("data").segments().len(), 3, "{flags}");
        if flags.contains("dwarf") {
            let mut bytes = fs::read(dir.path("data")).unwrap();
            inflate_first_feature(&mut bytes);
            dir.write("damaged", bytes);
            dir.assert_fails("palpatine report damaged", 1, "larger than the file");
            dir.folded("data").assert_holds(&["split;_start;", "main;"], 0.98);
            dir.run("perf script -i data > text");
            assert_eq!(dir.report("text").summary()["events"], report.summary()["events"]);
            assert_eq!(dir.phases("text").names(), ["sixty", "thirty", "ten"]);
        }
    }
    assert!(dir.run("head -c -2000 data > cut; palpatine report cut").stdout.contains("sixty"));
}

#[test]
fn a_group_read_counts_for_each_member_and_side_records_for_none() {
    needs!(PerfEvents, Program("perf"));
    let dir = Workdir::new();
    dir.compile("split");
    for flags in [
        "-g -e '{cpu-clock,page-faults}:S'",
        "-s -d -e '{cpu-clock,page-faults}:S'",
        "-g -e cpu-clock:S",
    ] {
        // With `--show-round-events`, perf doesn't sort the CPUs' records, and can't name a sample
        // that it reads before another CPU's mapping. So the program stays on one CPU.
        let record = format!("perf record -N -F 999 --switch-events {flags} -o data");
        dir.run(&format!("taskset -c 0 {record} -- ./split 300"));
        let report = dir.report("data");
        assert_totals_are_perfs(&dir, "data", &report);
        assert_eq!(report.names()[0], "sixty", "{flags}");
        let sides =
            "--show-task-events --show-mmap-events --show-switch-events --show-round-events";
        dir.run(&format!("perf script -i data > plain; perf script {sides} -i data > sides"));
        assert_eq!(dir.report("sides").summary(), dir.report("plain").summary(), "{flags}");
        dir.run("perf script -F +misc,+flags -i data > fields");
        assert_eq!(dir.report("fields").summary(), dir.report("plain").summary(), "{flags}");
    }
}

#[test]
fn perf_data_from_elsewhere_has_perfs_totals() {
    needs!(Program("perf"), OutsideData("perf-data"));
    let dir = Workdir::new();
    for file in outside_files("perf-data") {
        assert_totals_are_perfs(&dir, &file, &dir.report(&file));
        for length in [20, 300, 3000] {
            let cut = dir.try_run(&format!("head -c {length} {file} > cut; palpatine report cut"));
            assert!(matches!(cut.status.code(), Some(0 | 1)), "{file}: {}", cut.status);
        }
    }
}

#[test]
fn perf_script_folds_as_the_flame_graph_scripts_do() {
    needs!(OutsideData("perf-script"));
    let folder = outside_data("perf-script");
    let read = |name: &str| fs::read_to_string(format!("{folder}/{name}")).unwrap();
    let dir = Workdir::new();
    for (name, extension) in [
        ("perf-java-stacks-01", "all.folded"),
        ("perf-cycles-instructions-01", "all.folded"),
        ("inferno-cpp-stacks-std-function", "folded"),
    ] {
        let theirs = Folded::parse(&read(&format!("{name}.{extension}")));
        let mut text = read(&format!("{name}.perf-script.txt"));
        if name.contains("java") {
            // The scripts drop a last sample that no empty line follows.
            text.truncate(text.rfind("\n\n").unwrap());
        }
        dir.write("text", text);
        let ours = dir.folded("text");
        assert_eq!(ours.total(), theirs.total(), "{name}");
        let is_sending = |stack: &str| stack.contains("tcp_sendmsg_[k]");
        assert_near(ours.share(is_sending), theirs.share(is_sending), 1e-9);
    }
    dir.assert_fails(r"printf 'a 1\rb 2\r' | palpatine report -", 1, "carriage returns");

    // Folded stacks come back the same, but names lose their symbol versions, and a blank one is
    // unknown.
    let folded = format!("{folder}/perf-vertx-stacks-01.all.folded");
    dir.run(&format!(
        "palpatine export --format folded {folded} | sort > ours
        sed 's/@@GLIBC[_0-9.]*//g; s/;  /;[unknown] /' {folded} | sort > theirs
        diff ours theirs"
    ));
    let with_header = format!("{folder}/speedscope-simple-with-header.perf-script.txt");
    assert!(dir.report(&with_header).names().contains(&"beta"));
}

/// A column of the samples that `pprof -raw` prints.
struct SampleType<'a> {
    name: &'a str,
    total: f64,
}

fn sample_types(raw: &str) -> Vec<SampleType<'_>> {
    let (_, samples) = raw.split_once("\nSamples:\n").unwrap();
    let mut lines = samples.lines().take_while(|line| *line != "Locations");
    let mut types = Vec::new();
    for name_and_unit in lines.next().unwrap().split(' ') {
        types.push(SampleType { name: name_and_unit.split('/').next().unwrap(), total: 0.0 });
    }
    // A sample's line is `VALUES: LOCATIONS`. Its labels follow on lines of their own.
    for line in lines {
        let Some((values, _)) = line.split_once(':') else { continue };
        let values: Result<Vec<f64>, _> = values.split_whitespace().map(str::parse).collect();
        for (column, value) in values.unwrap_or_default().into_iter().enumerate() {
            types[column].total += value;
        }
    }
    types
}

#[test]
fn pprof_files_have_pprofs_totals() {
    needs!(File(GO), OutsideData("pprof"));
    let dir = Workdir::new();
    for file in outside_files("pprof") {
        let raw = dir.run(&format!("{GO} tool pprof -symbolize=none -raw {file}")).stdout;
        let types = sample_types(&raw);
        dir.run(&format!("gunzip < {file} > plain"));
        let report = dir.report("plain");
        for SampleType { name, total } in &types {
            // Beside another type, `samples` is the count of that one and no event of its own.
            let is_count = *name == "samples" && types.len() > 1;
            let figure = if is_count { "samples".into() } else { format!("events>{name}") };
            assert_eq!(report.figure(&figure), *total, "{name} of {file}");
        }
    }
}

#[test]
fn other_readers_take_the_exports() {
    needs!(File(GO), PythonPackages);
    let dir = with_fixture();
    let report = dir.report("");
    for format in ["otlp", "csv", "svg", "firefox"] {
        dir.run(&format!("palpatine export --format {format} -o {format}"));
    }
    let read = dir.run(&format!("{} -B $W/../readers/exports.py", python())).json();
    let cpu_time = report.figure("events>cpu-clock");
    let samples: f64 = report.rows().iter().map(|row| row["samples"]["cpu-clock"].number()).sum();
    assert_eq!(read["otlp_sixty"].number(), report.self_cost("sixty", "cpu-clock"));
    assert_eq!(read["csv_total"].number(), cpu_time);
    assert_eq!(read["svg_total"].number(), cpu_time);
    assert_eq!(read["firefox_samples"].number(), samples);
    assert_eq!(read["firefox_markers"], 3);
    assert!(pprof(&dir, "-top -tagfocus=phase=thirty -nodecount=1").contains(" thirty"));

    let task_clock = report.figure("counters>task-clock");
    assert_eq!(dir.report("csv").figure("counters>task-clock"), task_clock);
    dir.run("palpatine export --format plp --from 700ms -o part");
    assert_eq!(dir.report("part").rows(), dir.report("--from 700ms").rows());
    assert!(dir.run("palpatine annotate part").stdout.contains("thirty"));
}
