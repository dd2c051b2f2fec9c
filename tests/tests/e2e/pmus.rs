//! Presets, groups and formulas on faked CPUs, whose planted counts have known results.

use palpatine_tests::fake::{Machine, Model, SOCKETS};
use palpatine_tests::{AS_NOBODY, Need, Report, Workdir, assert_near, needs};

const PRESETS: [&str; 5] = ["topdown", "flops", "cache", "tlb", "roofline"];
/// The program that is measured. On a hybrid CPU it keeps to a large core.
const ON_CPU_0: &str = "taskset -c 0";

/// Returns from a test unless this machine can fake others.
#[macro_export]
macro_rules! needs_fakes {
    () => {
        palpatine_tests::needs!(
            Namespaces,
            RealCpu,
            TwoCpus,
            Program("setpriv"),
            UnprivilegedPerfEvents
        )
    };
}

fn with_workload() -> Workdir {
    let dir = Workdir::for_fakes();
    dir.compile("split");
    dir
}

/// Each preset, each pair of them, and all at once.
fn lists() -> Vec<String> {
    let mut lists = vec![PRESETS.join(",")];
    for (index, first) in PRESETS.iter().enumerate() {
        lists.push(first.to_string());
        lists.extend(PRESETS[index + 1..].iter().map(|second| format!("{first},{second}")));
    }
    lists
}

/// Each model with SMT and the watchdog on and off. The sizes take turns.
fn machines() -> Vec<Machine> {
    let mut sizes = [2, 256, 16, 64, 4].into_iter().cycle();
    let mut machines = Vec::new();
    for model in Model::ALL {
        for (smt, watchdog) in [(true, true), (true, false), (false, true), (false, false)] {
            machines.push(Machine { model, cpus: sizes.next().unwrap(), smt, watchdog });
        }
    }
    machines
}

/// Asserts that no group was doomed, that all counters have counted, and that the presets of `list`
/// give the planted figures.
#[track_caller]
fn assert_planted(dir: &Workdir, machine: Machine, list: &str, report: &Report) {
    assert_all_counted(dir, machine, list, report);
    for (metric, truth) in list.split(',').flat_map(|preset| machine.model.truths(preset)) {
        let found = report.summary()["metrics"][metric].as_f64();
        assert!(
            found.is_some_and(|found| (found / truth - 1.0).abs() < 0.01),
            "{metric} of {list} on {machine:?} is {found:?}, not {truth}: {}",
            report.summary()
        );
    }
}

/// With BPF all events of a fake count alike, so this is all that can be checked there.
#[track_caller]
fn assert_all_counted(dir: &Workdir, machine: Machine, list: &str, report: &Report) {
    let summary = report.summary();
    let context = format!("{list} on {machine:?}: {summary}");
    assert!(dir.fake_log("starved").is_empty(), "{context}");
    assert!(
        summary["coverage"].as_object().unwrap().values().all(|share| share != 0.0),
        "{context}"
    );
    assert!(!summary["notes"].to_string().contains("doesn't offer"), "{context}");
    for (metric, _) in list.split(',').flat_map(|preset| machine.model.truths(preset)) {
        assert!(summary["metrics"][metric].is_number(), "no {metric} of {context}");
    }
}

fn stat(dir: &Workdir, wrapper: &str, arguments: &str) -> Report {
    dir.run(&format!("rm -f out.plp; ./fake {wrapper} -- stat -o out.plp {arguments}"));
    dir.report("out.plp")
}

fn record(dir: &Workdir, wrapper: &str, arguments: &str) -> Report {
    dir.run(&format!(
        "rm -f out.plp; ./fake {wrapper} -- record -q -o out.plp --no-loops {arguments}"
    ));
    dir.report("out.plp")
}

#[test]
fn stat_gives_the_vendors_results_on_every_machine() {
    needs_fakes!();
    let dir = with_workload();
    let is_thorough = Need::SlowTests.is_met_or_skip();
    for (index, machine) in machines().into_iter().enumerate() {
        dir.fake(machine);
        // With SMT and the watchdog, the fewest counters are free.
        let count = if is_thorough || (machine.smt && machine.watchdog) { usize::MAX } else { 1 };
        for (turn, list) in lists().iter().take(count).enumerate() {
            let user = if (index / 4 + index + turn) % 2 == 0 { "" } else { AS_NOBODY };
            let report =
                stat(&dir, &format!("{ON_CPU_0} {user}"), &format!("-e {list} -- ./split 2"));
            assert_planted(&dir, machine, list, &report);
        }
    }
}

#[test]
fn record_gives_the_vendors_results_without_root() {
    needs_fakes!();
    let dir = with_workload();
    let list = PRESETS.join(",");
    let step = if Need::SlowTests.is_met_or_skip() { 1 } else { 4 };
    for machine in machines().into_iter().step_by(step) {
        dir.fake(machine);
        let report = record(
            &dir,
            &format!("{ON_CPU_0} {AS_NOBODY}"),
            &format!("--count {list} -- ./split 100"),
        );
        assert_planted(&dir, machine, &list, &report);
    }
}

#[test]
fn presets_start_with_bpf_and_in_the_agent() {
    needs_fakes!();
    needs!(Bpf);
    let dir = with_workload();
    let is_thorough = Need::SlowTests.is_met_or_skip();
    for machine in machines().into_iter().step_by(4) {
        // All presets at once need the most counters, and more than any pair.
        for list in lists().iter().take(if is_thorough { usize::MAX } else { 1 }) {
            dir.fake(machine);
            let program = format!("{ON_CPU_0} ./split 100");
            let report = record(&dir, "", &format!("--unwind kernel --count {list} -- {program}"));
            assert_all_counted(&dir, machine, list, &report);
            let cpu_time = report.figure("counters>task-clock");
            let cycles = ["cycles", "cpu_core/cycles/"]
                .map(|name| report.summary()["counters"][name].as_f64());
            assert_near(cycles.into_iter().flatten().next().unwrap() / cpu_time, 1.0, 0.2);

            dir.fake(machine);
            dir.run("rm -rf store");
            dir.run_agent("store", &format!("--count {list}"), &program);
            assert_all_counted(&dir, machine, list, &dir.report("store"));
            assert!(dir.fake_log("frequency").is_empty());
        }
    }
}

/// A fake that let everything run would prove nothing.
#[test]
fn the_fake_refuses_and_starves_as_the_kernel_does() {
    needs_fakes!();
    let dir = with_workload();
    dir.compile("open_group");
    let outcome = |machine, wrapper: &str, configs: &str| {
        dir.fake(machine);
        dir.run(&format!("{wrapper} env $(cat environment) ./open_group {configs}")).stdout
    };
    let skylake = Machine::usual(Model::Skylake, 2);
    let level_1 = "3c 19c 10e 2c2 10d";
    assert_eq!(outcome(skylake, "", level_1), "starved\n");
    assert_eq!(outcome(Machine { watchdog: false, ..skylake }, "", level_1), "counts\n");
    assert_eq!(outcome(Machine { smt: false, ..skylake }, "", level_1), "counts\n");
    assert_eq!(outcome(skylake, "", "19c 10e 2c2 10d 4c2"), "Invalid argument\n");
    assert_eq!(outcome(skylake, AS_NOBODY, "20010d"), "Permission denied\n");
    let rapids = Machine::usual(Model::SapphireRapids, 2);
    assert_eq!(outcome(rapids, "", "400 8000"), "counts\n");
    assert_eq!(outcome(rapids, "", "3c 8000"), "Invalid argument\n");
    assert_eq!(outcome(rapids, "", "1d1 2d1 4d1 8d1 10d1"), "Invalid argument\n");
    let zen = Machine::usual(Model::Zen4, 2);
    assert_eq!(outcome(zen, "", "76 c0 c1 1f03"), "counts\n");
    assert_eq!(outcome(zen, "", "76 c0 c1 c2 1f03"), "starved\n");
}

#[test]
fn a_group_that_loses_its_counters_is_split() {
    needs_fakes!();
    needs!(Bpf);
    let dir = with_workload();
    let machine = Machine::usual(Model::Zen4, 2);
    let thief = "sh -c 'echo 3 > machine/taken; ./split 2000'";
    let warning = "its events were then counted in turns";
    dir.fake(machine);
    let output = dir.run(&format!("./fake -- stat -e topdown -o out.plp -- {thief}"));
    assert!(output.stderr.contains(warning), "{}", output.stderr);
    assert_planted(&dir, machine, "topdown", &dir.report("out.plp"));

    dir.fake(machine);
    let report = record(&dir, "", &format!("--unwind user --count topdown -- {thief}"));
    assert!(report.summary()["warnings"].to_string().contains(warning));
    assert_planted(&dir, machine, "topdown", &report);

    dir.fake(machine);
    let longer = thief.replace("2000", "3500");
    let report = record(&dir, "", &format!("--unwind kernel --count topdown -- {longer}"));
    assert!(report.summary()["warnings"].to_string().contains(warning));
}

#[test]
fn a_hybrid_cpu_counts_each_kind_of_core_for_its_own_time() {
    needs_fakes!();
    let dir = with_workload();
    dir.fake(Machine::usual(Model::AlderLake, 16));
    let on_both = "sh -c 'taskset -c 0 ./split 300; taskset -c 1 ./split 100'";
    let report = stat(
        &dir,
        "",
        &format!("-e task-clock,cpu_core/cycles/,cpu_atom/cycles/,cycles -- {on_both}"),
    );
    let all = 2.0 * report.figure("counters>task-clock");
    assert_near(report.figure("counters>cycles") / all, 1.0, 0.01);
    assert_near(report.figure("counters>cpu_core/cycles/") / all, 0.75, 0.04);
    assert_near(report.figure("counters>cpu_atom/cycles/") / all, 0.25, 0.04);

    let report = stat(&dir, "", &format!("-e ref-cycles,cycles -- {on_both}"));
    for event in ["ref-cycles", "cycles"] {
        assert_near(report.summary()["coverage"][event].as_f64().unwrap_or(1.0), 1.0, 0.02);
        assert!(report.figure(&format!("counters>{event}")) > 1e8);
    }

    // The large cores have 12 slots in a nanosecond, and the small ones 10.
    let report = stat(&dir, "", &format!("-e topdown,flops -- {on_both}"));
    assert_near(report.figure("metrics>retiring"), (0.6 * 36.0 + 0.3 * 10.0) / 46.0, 0.015);
    assert_near(report.figure("metrics>flops_per_cycle"), 4.0, 0.04);
    let caveats = &report.summary()["metric_caveats"];
    assert!(caveats["flops_per_cycle"].is_string() && caveats["retiring"].is_null(), "{caveats}");

    let report = record(&dir, "", &format!("-e cpu_atom/cycles/ -- {on_both}"));
    assert_near(report.figure("events>cpu_atom/cycles/") / 1e8, 1.0, 0.25);
}

#[test]
fn an_unknown_cpu_and_hidden_events_get_a_note() {
    needs_fakes!();
    let dir = with_workload();
    dir.fake(Machine::usual(Model::UnknownIntel, 2));
    let notes = stat(&dir, "", "-e flops -- true").summary()["notes"].to_string();
    assert!(notes.contains("doesn't know this CPU"), "{notes}");

    // A hypervisor that doesn't pass the metrics register on.
    dir.fake(Machine::usual(Model::SapphireRapids, 2));
    dir.run("rm machine/devices/cpu/events/{slots,topdown-*}");
    let report = stat(&dir, "", "-e topdown -- ./split 2");
    assert!(
        report.summary()["notes"].to_string().contains("doesn't offer slots, topdown-retiring")
    );
    assert!(report.summary()["metrics"]["retiring"].is_null());
    assert_near(report.figure("metrics>ipc"), 1.5, 0.01);
}

#[test]
fn sampled_events_keep_their_counters() {
    needs_fakes!();
    let dir = with_workload();
    let machine = Machine::usual(Model::Skylake, 2);
    dir.fake(machine);
    let report = record(&dir, "", "--unwind user -e cycles:P --count topdown -- ./split 100");
    assert_planted(&dir, machine, "topdown", &report);
    dir.assert_fails("./fake -- record -e cycles:ppp -- true", 1, "`:P` takes the most");
    dir.fake(Machine::usual(Model::IceLake, 2));
    dir.assert_fails("./fake -- record -e topdown -- true", 1, "can only be counted");
}

#[test]
fn the_agent_has_fixed_periods_and_scales_its_estimates() {
    needs_fakes!();
    needs!(Bpf);
    let dir = with_workload();
    // Ten events take turns on the five counters that the watchdog leaves.
    dir.fake(Machine::usual(Model::Zen4, 2));
    let events: Vec<String> = (1..=8).map(|code| format!("r{code}0/period=5000000/")).collect();
    dir.run_agent(
        "store",
        &format!("-F 499 --count {}", events.join(",")),
        "sleep 1; ./split 2000",
    );
    assert!(dir.fake_log("frequency").is_empty());
    let report = dir.report("store --where process=split");
    // The clock that stands in overflows as if it had all of the time, so scaling doubles it.
    assert_near(report.figure("coverage>cycles"), 0.5, 0.01);
    assert_near(report.figure("counters>cycles") / report.figure("counters>task-clock"), 2.0, 0.3);
    // The other processes run too briefly for an overflow.
    assert_near(dir.report("store").figure("coverage>cycles"), 0.5, 0.01);
}

#[test]
fn dram_traffic_and_energy_come_by_phase() {
    needs_fakes!();
    let dir = with_workload();
    for model in Model::ALL.into_iter().filter(|model| model.has_uncore()) {
        dir.fake(Machine::usual(model, 16));
        let report = stat(&dir, "", "-- sleep 0.3");
        assert_near(report.figure("metrics>dram_gb_per_s") / SOCKETS, 10.0, 1.0);
        assert_near(report.figure("metrics>socket_watts") / SOCKETS, 150.0, 15.0);
        assert!(report.summary()["notes"].to_string().contains("whole sockets"));
    }

    dir.compile("schedule");
    for mode in ["auto", "user"] {
        let report = record(&dir, "", &format!("--unwind {mode} -- ./schedule a600 b600"));
        assert!(report.summary()["metric_caveats"]["dram_gb_per_s"].is_string());
        let phases = dir.phases("out.plp").json["phases"].as_array().unwrap().clone();
        let long = phases.iter().filter(|phase| phase["share"].as_f64() > Some(0.3));
        let rates: Vec<f64> =
            long.map(|phase| phase["metrics"]["dram_gb_per_s"].as_f64().unwrap()).collect();
        assert!(
            rates.len() == 2 && rates.iter().all(|rate| (rate / SOCKETS - 10.0).abs() < 1.0),
            "{rates:?}"
        );
    }

    let report = record(&dir, AS_NOBODY, "-- ./split 50");
    assert!(report.summary()["metrics"]["dram_gb_per_s"].is_null());
    dir.assert_fails(&format!("./fake {AS_NOBODY} -- stat -e dram -- true"), 1, "CAP_PERFMON");
}

#[test]
fn the_ranks_of_a_node_count_its_sockets_once() {
    needs_fakes!();
    let dir = with_workload();
    dir.fake(Machine::usual(Model::Zen4, 16));
    dir.run(
        "export SLURM_JOB_ID=1 SLURM_STEP_ID=0 SLURM_STEP_TASKS_PER_NODE=8
        for rank in 0 1 2; do SLURM_PROCID=$rank SLURM_LOCALID=$rank ./fake -- record -q -- sleep 2 & done
        wait",
    );
    let alone = dir.report("palpatine-1-0.plp").figure("counters>socket-dram-read");
    assert_near(dir.report("").figure("counters>socket-dram-read") / alone, 1.0, 1e-6);
    assert!(dir.report("--where rank=1").summary()["metrics"]["dram_gb_per_s"].is_null());
}

#[test]
fn a_precise_event_has_the_stacks_of_a_plain_one() {
    needs!(Bpf, KernelAddresses);
    let dir = Workdir::new();
    dir.compile("frames");
    for event in ["cpu-clock:p", "page-faults,cpu-clock:ppp"] {
        let report = dir.record(&format!("--unwind kernel -e {event} -- ./frames through_kernel"));
        report.assert_complete(0.98);
        let stacks = dir.folded(&format!("-e {}", event.rsplit(',').next().unwrap())).stacks;
        let in_kernel: Vec<&str> = stacks
            .iter()
            .map(|stack| &*stack.frames)
            .filter(|frames| frames.ends_with("_[k]"))
            .collect();
        assert!(in_kernel.iter().any(|frames| frames.contains("through_kernel")));
        // perf's own chain starts with a mark, and then has the leaf.
        let repeats_leaf = |frames: &&str| {
            let mut outwards = frames.rsplit(';');
            outwards.next() == outwards.next()
        };
        assert!(
            4 * in_kernel.iter().copied().filter(repeats_leaf).count() < in_kernel.len(),
            "{in_kernel:?}"
        );
    }
}
