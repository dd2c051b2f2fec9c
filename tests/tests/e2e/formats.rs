//! Other tools' files, in and out, against those tools.

use palpatine_tests::{Bench, Folded, Report, assert_near, needs, outside_data};

use crate::reading::{GO, pprof};

/// Each event's samples and summed periods, as `perf script` gives them.
fn assert_totals_are_perfs(bench: &Bench, file: &str, report: &Report) {
    let periods = bench.run(&format!("perf script -f -G -F period -i {file}")).out;
    let periods: Vec<f64> =
        periods.split_whitespace().map(|period| period.parse().unwrap()).collect();
    let events = report.0["summary"]["events"]
        .as_object()
        .unwrap()
        .values()
        .map(|weight| weight.as_f64().unwrap());
    assert_eq!(
        (report.figure("samples"), events.sum::<f64>()),
        (periods.len() as f64, periods.iter().sum()),
        "{file}"
    );
}

#[test]
fn perf_data_from_here_has_perfs_totals_and_gets_names_and_phases() {
    needs!("perf events", "perf");
    let bench = Bench::new();
    bench.build("split", "-g");
    for flags in [
        "-e cpu-clock -o data",
        "-e cpu-clock --call-graph dwarf -z -o data",
        "-g -e '{cpu-clock,page-faults}' -o data",
        "-e cpu-clock -o - > data",
    ] {
        bench.run(&format!("perf record -N -F 999 {flags} -- ./split 1500"));
        let report = bench.report("data");
        assert_totals_are_perfs(&bench, "data", &report);
        assert_eq!(
            (report.names()[0], bench.phases("data").list("segments").len()),
            ("sixty", 3),
            "{flags}"
        );
        if flags.contains("dwarf") {
            let mut bytes = std::fs::read(bench.path("data")).unwrap();
            let word = |at: usize| usize::from_le_bytes(bytes[at..at + 8].try_into().unwrap());
            let first_features_size = word(40) + word(48) + 8;
            bytes[first_features_size + 7] = 0x7f;
            std::fs::write(bench.path("damaged"), bytes).unwrap();
            bench.refuses("palpatine report damaged", 1, "larger than the file");
            bench.folded("data").assert_holds(&["split;_start;", "main;"], 0.98);
            bench.run("perf script -i data > text");
            assert_eq!(bench.report("text").0["summary"]["events"], report.0["summary"]["events"]);
            assert_eq!(bench.phases("text").names(), ["sixty", "thirty", "ten"]);
        }
    }
    assert!(bench.run("head -c -2000 data > cut; palpatine report cut").out.contains("sixty"));
}

#[test]
fn perf_data_from_elsewhere_has_perfs_totals() {
    let folder = outside_data("perf-data");
    needs!("perf", folder.as_str());
    let bench = Bench::new();
    for file in
        std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path().display().to_string())
    {
        assert_totals_are_perfs(&bench, &file, &bench.report(&file));
        for length in [20, 300, 3000] {
            assert!(
                bench
                    .attempt(&format!("head -c {length} {file} > cut; palpatine report cut"))
                    .status
                    .code()
                    <= Some(1)
            );
        }
    }
}

#[test]
fn perf_script_folds_as_the_flame_graph_scripts_do() {
    let folder = outside_data("perf-script");
    needs!(folder.as_str());
    let bench = Bench::new();
    let sum = |stacks: &Folded| stacks.0.iter().map(|line| line.1).sum::<f64>();
    for (name, ending) in [
        ("perf-java-stacks-01", "all."),
        ("perf-cycles-instructions-01", "all."),
        ("inferno-cpp-stacks-std-function", ""),
    ] {
        let theirs = Folded::parse(&bench.run(&format!("cat {folder}/{name}.{ending}folded")).out);
        // The scripts drop a last sample that no empty line follows.
        let text = std::fs::read_to_string(format!("{folder}/{name}.perf-script.txt")).unwrap();
        let ended = if name.contains("java") { text.rfind("\n\n").unwrap() } else { text.len() };
        std::fs::write(bench.path("text"), &text[..ended]).unwrap();
        let ours = bench.folded("text");
        assert_eq!(sum(&ours), sum(&theirs), "{name}");
        assert_near(
            ours.share(|stack| stack.contains("tcp_sendmsg_[k]")),
            theirs.share(|stack| stack.contains("tcp_sendmsg_[k]")),
            1e-9,
        );
    }
    bench.refuses("printf 'a 1\\rb 2\\r' | palpatine report -", 1, "carriage returns");
    let folded = format!("{folder}/perf-vertx-stacks-01.all.folded");
    // Names lose their symbol versions, and a blank one is unknown.
    bench.run(&format!("diff <(palpatine export --format folded {folded} | sort) <(sed 's/@@GLIBC[_0-9.]*//g; s/;  /;[unknown] /' {folded} | sort)"));
    assert!(
        bench
            .report(&format!("{folder}/speedscope-simple-with-header.perf-script.txt"))
            .names()
            .contains(&"beta")
    );
}

#[test]
fn pprof_files_have_pprofs_totals() {
    let folder = outside_data("pprof");
    needs!(GO, folder.as_str());
    let bench = Bench::new();
    for file in
        std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path().display().to_string())
    {
        let raw = bench
            .run(&format!("{GO} tool pprof -symbolize=none -raw {file}; gunzip < {file} > plain"))
            .out;
        let mut lines = raw
            .lines()
            .skip_while(|line| *line != "Samples:")
            .skip(1)
            .take_while(|line| *line != "Locations");
        let types: Vec<&str> =
            lines.next().unwrap().split(' ').map(|kind| kind.split('/').next().unwrap()).collect();
        let values = |line: &str| {
            line.split_once(':')?
                .0
                .split_whitespace()
                .map(|value| value.parse::<f64>().ok())
                .collect::<Option<Vec<_>>>()
        };
        let rows: Vec<Vec<f64>> = lines.filter_map(values).collect();
        let report = bench.report("plain");
        for (column, kind) in types.iter().enumerate() {
            let figure = if *kind == "samples" && types.len() > 1 {
                "samples".into()
            } else {
                format!("events>{kind}")
            };
            assert_eq!(
                report.figure(&figure),
                rows.iter().map(|row| row[column]).sum::<f64>(),
                "{kind} of {file}"
            );
        }
    }
}

const READERS: &str = r#"
import csv, json, xml.etree.ElementTree as xml
from opentelemetry.proto.collector.profiles.v1development.profiles_service_pb2 import ExportProfilesServiceRequest
request = ExportProfilesServiceRequest.FromString(open('otlp', 'rb').read())
tables = request.dictionary
leaf = lambda sample: tables.location_table[tables.stack_table[sample.stack_index].location_indices[0]].lines[0]
name = lambda sample: tables.string_table[tables.function_table[leaf(sample).function_index].name_strindex]
print(sum(s.values[0] for s in request.resource_profiles[0].scope_profiles[0].profiles[0].samples if name(s) == 'sixty'))
print(sum(int(row['sampled cpu-clock']) for row in csv.DictReader(open('csv'))))
titles = [title.text for title in xml.parse('svg').iter('{http://www.w3.org/2000/svg}title')]
print(next(title for title in titles if title.startswith('all ')).split('(')[1].split()[0].replace(',', ''))
thread = json.load(open('firefox'))['threads'][0]
print(sum(thread['samples']['weight']), thread['markers']['length'])
"#;

#[test]
fn other_readers_take_the_exports() {
    let python = palpatine_tests::fleet::python();
    needs!(GO, python.as_str());
    let bench = Bench::new();
    std::fs::write(bench.path("read.py"), READERS).unwrap();
    bench.run("cp $FIXTURES/format-1.plp palpatine.plp; for format in otlp csv svg firefox; do palpatine export --format $format -o $format; done");
    let (report, read) = (bench.report(""), bench.run(&format!("{python} read.py")).out);
    let (time, ticks) = (
        report.figure("events>cpu-clock"),
        report.rows().iter().map(|row| row["samples"]["cpu-clock"].as_f64().unwrap()).sum(),
    );
    assert_eq!(
        read.split_whitespace().map(|word| word.parse().unwrap()).collect::<Vec<f64>>(),
        [report.cost("sixty", "self", "cpu-clock"), time, time, ticks, 3.0]
    );
    assert!(pprof(&bench, "-top -tagfocus=phase=thirty -nodecount=1").contains(" thirty"));
    assert_eq!(
        bench.report("csv").figure("counters>task-clock"),
        report.figure("counters>task-clock")
    );

    bench.run("palpatine export --format plp --from 700ms -o part");
    assert_eq!(bench.report("part").0["rows"], bench.report("--from 700ms").0["rows"]);
    assert!(bench.run("palpatine annotate part").out.contains("thirty"));
}
