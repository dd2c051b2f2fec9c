//! Tests of both kinds of trace, from text to totals.

use proptest::prelude::*;

use super::*;

/// What a test compares of a trace.
#[derive(Debug, PartialEq)]
struct Summary {
    /// Each counter's name and total.
    totals: Vec<(String, f64)>,
    intervals: usize,
    seconds: f64,
}

fn summary(text: &str) -> Summary {
    let Profile { meta, data, span, .. } =
        read(text.as_bytes()).unwrap_or_else(|error| panic!("{error:#}: {text}"));
    let totals =
        data.totals(0..data.row_count()).into_iter().map(|total| total.value().unwrap_or(f64::NAN));
    Summary {
        totals: meta.counters.into_iter().map(|event| event.name).zip(totals).collect(),
        intervals: data.intervals.len(),
        seconds: span.length() as f64 / 1e9,
    }
}

fn pairs(list: &[(&str, f64)]) -> Vec<(String, f64)> {
    list.iter().map(|(name, value)| (name.to_string(), *value)).collect()
}

#[test]
fn a_whole_run_reads_the_same_in_every_style() {
    let expected = pairs(&[
        ("task-clock", 1_234_560_000.0),
        ("cycles:u", 12_345_678.0),
        ("cpu/event=1,umask=2/", 1234.0),
    ]);
    let text = |numbers: [&str; 4]| {
        let [clock, cycles, raw, share] = numbers;
        format!(
            "12 apples\n\n Performance counter stats for './a b' (3 runs):\n\n  {clock}   # 0.9 CPUs utilized ( +- 1.00% )\n  {cycles}  cycles:u  # 2.1 GHz  {share}\n         # 0.23 stalled cycles per insn\n  {raw}  cpu/event=1,umask=2/  {share}\n  <not supported>  branches\n\n  2.000000000 seconds time elapsed\n\n  1.5 seconds user\n"
        )
    };
    let separated = "1234.56,msec,task-clock,1234560000,100.00,0.9,CPUs utilized\n12345678,,cycles:u,600,50.00,,\n,,,,,0.23,stalled cycles per insn\n1234,,cpu/event=1;umask=2/,600,50.00,,\n";
    let with = |separator: &str| separated.replace(',', separator).replace("1;u", "1,u");
    for style in [
        text(["1,234.56 msec task-clock", "12,345,678", "1,234", "(50.00%)"]),
        text(["1.234,56 msec task-clock", "12.345.678", "1.234", "(50,00%)"]),
        text(["1234.560000 task-clock (msec)", "1,23,45,678", "1,234", "[50.00%]"]),
        text(["1,234,560,000 task-clock", "12\u{202f}345\u{202f}678", "1234", ""]),
        with(","), with(";"), with("\t"), with("::"), with(":"), with(" | "),
        with(",").replace('.', ","),
        with(";").replace('.', ","),
        with(",").replace("u,600", "u,1.50%,600"),
        "1234.560000,task-clock\n12345678,cycles:u\n1234,cpu/event=1,umask=2/\n".into(),
        r#"{"counter-value" : "1234,560000", "unit" : "msec", "event" : "task-clock", "pcnt-running" : 100,00, "metric-value" : nan}
           {"counter-value" : "12345678.000000", "event" : "cycles:u"}
           {"counter-value" : 1234, "event" : "cpu/event=1,umask=2/"}"#.into(),
    ] {
        assert_eq!(summary(&style).totals, expected, "{style}");
    }
}

#[test]
fn cpus_add_up_and_groups_do_not() {
    let text = "1.0,CPU0,10,,cycles,5,100.00\n1.0,CPU1,20,,cycles,5,100.00\n2.0,CPU0,30,,cycles,5,50.00\n2.0,CPU0,50,,cycles,5,50.00\nsummary,CPU0,999,,cycles,5,100.00\n";
    assert_eq!(
        summary(text),
        Summary { totals: pairs(&[("cycles", 70.0)]), intervals: 2, seconds: 2.0 }
    );
    let cores = "#  time core cpus counts unit events\n 0.500000000 S0-D0-C0  2  1,000  cycles\n 0.500000000 S0-D0-C1  2  2,000  cycles\n";
    assert_eq!(
        summary(cores),
        Summary { totals: pairs(&[("cycles", 3000.0)]), intervals: 1, seconds: 0.5 }
    );
}

#[test]
fn an_uncounted_interval_is_estimated_unless_the_program_slept() {
    let text = |share| format!("1.0,10,,cycles,5,50.00\n2.0,<not counted>,,cycles,0,{share}\n");
    assert_eq!(
        [text("0.00"), text("100.00")].map(|text| summary(&text).totals.remove(0)),
        pairs(&[("cycles", 20.0), ("cycles", 10.0)])[..]
    );
}

#[test]
fn a_hybrid_cpu_counts_each_moment_once() {
    // 300 on the small cores in a quarter of the time, and 1,500 on the large ones in the rest.
    let text = "1200,,cpu_atom/cycles/,25,25.00\n2000,,cpu_core/cycles/,75,75.00\n";
    assert_eq!(
        summary(text).totals,
        pairs(&[("cycles", 1800.0), ("cpu_atom/cycles/", 1200.0), ("cpu_core/cycles/", 2000.0)])
    );
}

#[test]
fn a_table_reads_the_same_however_it_was_saved() {
    for text in [
        "time,cycles,note\n0.5,1000,a\n1,2500,b\n",
        "My run\n\nTime (s);cycles;\r\n0,5;1.000;\r\n;;\r\n1,0;2.500;\r\nTotal;3.500;\r\n",
        "sep=,\n,\"time\",\"cycles\"\n0,0.50,\"1,000\"\n1,1.00,2.5E+03",
        "time\tcycles\r0\t1 000\r0.5\t2 500\r",
    ] {
        assert_eq!(
            summary(text),
            Summary { totals: pairs(&[("cycles", 3500.0)]), intervals: 2, seconds: 1.0 },
            "{text}"
        );
    }
    assert_eq!(
        summary("Time (ms),cycles\n100,5\n200,\n300,5\n"),
        Summary { totals: pairs(&[("cycles", 15.0)]), intervals: 3, seconds: 0.3 }
    );
    assert_eq!(
        summary("cycles\n1\n2\n3\n"),
        Summary { totals: pairs(&[("cycles", 6.0)]), intervals: 3, seconds: 3.0 }
    );
}

#[test]
fn perf_stat_reads_the_same_after_a_spreadsheet() {
    for (clock, faults, separator) in [
        ("3.026E+01", "1234", ","),
        ("3,026E+01", "1,234E+03", ";"),
        ("30.260", "\"1,234\"", ","),
        ("30,260", "1.234", ";"),
    ] {
        let text = format!(
            "0.1|{clock}|msec|task-clock|30264425|100||\n0.1|{faults}||page-faults|30264425|100||\n"
        );
        let expected = pairs(&[("task-clock", 30_260_000.0), ("page-faults", 1234.0)]);
        assert_eq!(summary(&text.replace('|', separator)).totals, expected, "{text}");
    }
}

#[test]
fn what_is_no_number_is_a_gap_with_a_warning() {
    for (text, warning) in [
        (
            "1.0,n/a,,cycles,5,100.00\n1.0,1,,branches,5,100.00\n2.0,7,,cycles,5,100.00\n2.0,1,,branches,5,100.00\n",
            "1 line without a readable count, in line 1",
        ),
        ("time,cycles\n1,7\n2,#DIV/0!\n", "1 cell without a number, in line 3"),
    ] {
        assert!(summary(text).totals.contains(&("cycles".into(), 14.0)), "{text}");
        let warnings = read(text.as_bytes()).unwrap().warnings;
        assert!(warnings[0].contains(warning), "{warnings:?}");
    }
}

#[test]
fn a_second_header_row_has_places_or_units() {
    let numbers = "0.5,100,200,200,400\n1,300,600,400,800\n";
    for header in [
        "time,CPU0,CPU0,CPU1,CPU1\n,instructions,cycles,instructions,cycles\n",
        ",CPU0,,CPU1,\ntime,instructions,cycles,instructions,cycles\n",
        "cpu,CPU0,CPU0,CPU1,CPU1\nevent,instructions,cycles,instructions,cycles\ntime,,,,\n",
        "time,instructions,cycles,instructions,cycles\n,rank 0,rank 0,rank 1,rank 1\n",
    ] {
        let totals = pairs(&[("instructions", 1000.0), ("cycles", 2000.0)]);
        assert_eq!(
            summary(&format!("{header}{numbers}")),
            Summary { totals, intervals: 2, seconds: 1.0 },
            "{header}"
        );
    }
    assert_eq!(
        summary("time,task-clock,cycles\nMinutes,,millions\n1,0.5,2\n2,1,3\n"),
        Summary {
            totals: pairs(&[("task-clock", 1.5e6), ("cycles", 5e6)]),
            intervals: 2,
            seconds: 120.0
        }
    );
    assert_eq!(
        summary("time,task-clock\nms,msec\n100,50\n200,25\n"),
        Summary { totals: pairs(&[("task-clock", 75e6)]), intervals: 2, seconds: 0.2 }
    );
}

#[test]
fn an_ambiguous_file_is_refused_with_its_line() {
    for (text, message) in [
        ("a;b\n1;2\n1.234;5\n", "line 3, column `a`: `1.234` could be 1.234 or 1234"),
        ("a;b\n1.5;2\n1,5;5\n", "line 3, column `a`: `1,5` has another decimal mark"),
        ("a,b\n1,2\n3,4\n5,x\n", "line 4, column `b`: `x` is not a number"),
        ("a,b\n1,2\n1,234,5\n", "line 3 has more cells"),
        ("time,b\n2,2\n1,5\n", "in line 3 doesn't follow"),
        ("2.0,1,,cycles,5,100.00\n1.0,1,,cycles,5,100.00\n", "goes back from 2 to 1 in line 2"),
        (
            " Performance counter stats for 'a':\n 1 cycles\n Performance counter stats for 'a':\n",
            "line 3 starts a second run",
        ),
        ("cycles,cycles\nmean,std\n1,2\n3,4\n", "two header rows"),
        ("time,cycles\nticks,count\n1,2\n2,4\n", "unknown unit `ticks`"),
        ("a,b\n1,2\n3,4\nb,a\n2,1\n", "line 4 is a header with other columns"),
        ("CPU0,CPU1,socket0\ncycles,cycles,cycles\n1,2,3\n1,2,3\n", "by cpu and by socket"),
        ("just some words\n", "format is unknown"),
    ] {
        let error =
            format!("{:#}", read(text.as_bytes()).err().unwrap_or_else(|| panic!("{text}")));
        assert!(error.contains(message), "{error}");
    }
}

proptest! {
    #![proptest_config(proptest::test_runner::Config::with_cases(2000))]
    #[test]
    fn any_text_is_read_or_refused(text in "(([0-9]{1,12}|[,;. \"/%#]|cycles|cpu_atom/|CPU0|S0|msec|time|<not counted>|é|1e300){0,9}\n){1,5}") {
        if let Ok(profile) = read(text.as_bytes()) {
            prop_assert!(!profile.meta.counters.is_empty() && profile.data.columns.len() == profile.meta.counters.len());
        }
    }
}
