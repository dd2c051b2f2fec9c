//! Faked nodes with 256 CPUs: ranks within the usual limits, and the memory of the kernel's maps.

use palpatine_tests::fake::{Machine, Model};
use palpatine_tests::{AS_NOBODY, Report, Workdir, assert_near, needs};

use crate::needs_fakes;

/// What Slurm gives the first of 128 ranks on a node.
const RANK: &str = "env SLURM_JOB_ID=1 SLURM_STEP_ID=0 SLURM_PROCID=0 SLURM_LOCALID=0 SLURM_STEP_TASKS_PER_NODE=128";
const MIB: f64 = (1 << 20) as f64;

fn node() -> Workdir {
    let dir = Workdir::for_fakes();
    dir.compile("split");
    dir.fake(Machine::usual(Model::Zen4, 256));
    dir
}

fn record(dir: &Workdir, wrapper: &str, arguments: &str) -> Report {
    dir.run(&format!("rm -f out.plp; ./fake {wrapper} -- record -o out.plp -F 999 {arguments}"));
    dir.report("out.plp")
}

fn uncovered_ms(report: &Report) -> f64 {
    report.summary()["missed"]["milliseconds of CPU time (no ring on that CPU)"]
        .as_f64()
        .unwrap_or(0.0)
}

#[test]
fn a_bound_rank_has_rings_on_its_own_cpu_alone() {
    needs_fakes!();
    let dir = node();
    for user in [AS_NOBODY, ""] {
        dir.fake(Machine::usual(Model::Zen4, 256));
        let report = record(&dir, &format!("taskset -c 0 {RANK} {user}"), "-- ./split 1000");
        assert_near(report.ms("main"), 1000.0, 100.0);
        report.assert_complete(0.99);
        assert!(
            uncovered_ms(&report) == 0.0 && report.figure("lost") == 0.0,
            "{}",
            report.summary()
        );
        assert!(dir.fake_log("locked")[0] < 5.0 * MIB);
        assert!(dir.fake_log("inherited").len() <= 6);
    }
}

#[test]
fn a_rank_on_every_core_starts() {
    needs_fakes!();
    let dir = node();
    // Each waits until all have their rings, which come out of one user's allowance.
    dir.run(&format!(
        "mkfifo -m 666 gate; exec 3<> gate
        for rank in $(seq 0 127); do
            ./fake taskset -c $((rank % 2)) {RANK} SLURM_PROCID=$rank {AS_NOBODY} -- record -q -- \
                sh -c \": > ready.$rank; read line < gate; ./split 20\" 2> $rank.log &
        done
        until [ $(ls ready.* 2> /dev/null | wc -l) = 128 ] || grep -qs . *.log; do sleep 0.2; done
        seq 128 >&3; wait"
    ));
    assert_eq!(dir.run("cat *.log").stdout, "");
    assert_eq!(dir.report("--by rank").rows().len(), 128);
    assert!(dir.fake_log("locked").iter().all(|bytes| (MIB..5.0 * MIB).contains(bytes)));
}

#[test]
fn a_rank_that_changes_its_affinity_is_followed() {
    needs_fakes!();
    let dir = node();
    dir.compile("rebinding");
    let bound = format!("taskset -c 0 {RANK} {AS_NOBODY}");
    let report = record(&dir, &bound, "-- ./rebinding");
    let functions = ["at_home", "away", "in_thread", "in_child"];
    for function in functions {
        assert_near(report.ms(function), 550.0, 110.0);
    }
    // What was missed is counted.
    let sampled: f64 = functions.iter().map(|function| report.ms(function)).sum();
    assert_near(sampled + uncovered_ms(&report), 2400.0, 120.0);
    report.assert_complete(0.98);

    // The `exec` is on a CPU that has no ring yet.
    record(&dir, &bound, "-- taskset -c 1 ./split 1000");
    let moved = dir.report("out.plp --where process=split");
    assert_near(moved.ms("main"), 920.0, 130.0);
    assert!(moved.figure("complete_stacks") > 0.98);
}

#[test]
fn children_that_end_during_a_move_cost_no_rings() {
    needs_fakes!();
    let dir = node();
    dir.write(
        "job",
        "for j in 1 2 3; do (for i in $(seq 50); do ./split 2; done) & done; wait
        taskset -c 0 ./split 600 & ./split 600; wait",
    );
    let report =
        record(&dir, &format!("taskset -c 0 {RANK} {AS_NOBODY}"), "-- taskset -c 1 sh job");
    assert!(uncovered_ms(&report) < 450.0, "{}", report.summary());
}

#[test]
fn a_rank_with_more_threads_than_descriptors_keeps_its_busy_ones() {
    needs_fakes!();
    needs!(Program("/usr/bin/python3"));
    let dir = node();
    dir.write(
        "many.py",
        "import os, threading, time
done = threading.Event()
for _ in range(300): threading.Thread(target=done.wait).start()
time.sleep(0.3)
os.sched_setaffinity(0, {1})
end = time.process_time() + 2
while time.process_time() < end: sum(range(2000))
done.set()",
    );
    let wrapper = format!("taskset -c 0 {RANK} {AS_NOBODY} prlimit --nofile=1024");
    let report = record(&dir, &wrapper, "-- /usr/bin/python3 many.py");
    assert!(report.figure("events>cpu-clock") > 1.4e9, "{}", report.summary());
}

#[test]
fn an_unbound_rank_does_with_less_and_says_so() {
    needs_fakes!();
    let dir = node();
    let rank = format!("{RANK} {AS_NOBODY}");
    // With 64 KiB of its own, a rank has room for one CPU or two.
    let old_default =
        format!("{RANK} SLURM_STEP_TASKS_PER_NODE=256 {AS_NOBODY} prlimit --memlock=65536");
    let few_descriptors = format!("{AS_NOBODY} prlimit --nofile=1024");
    for (wrapper, remedy) in
        [(rank, "ulimit -l"), (old_default, "ulimit -l"), (few_descriptors, "ulimit -n")]
    {
        let report = record(&dir, &wrapper, "-- ./split 1000");
        assert!(report.summary()["notes"].to_string().contains(remedy), "{}", report.summary());
        assert_near(
            report.ms("main") + uncovered_ms(&report) + report.figure("lost"),
            1000.0,
            120.0,
        );
        assert!(report.ms("main") > 300.0, "{}", report.summary());
    }
}

#[test]
fn a_job_starts_even_if_nothing_can_be_recorded() {
    needs_fakes!();
    let dir = node();
    // Other processes of the user have taken all of the allowance.
    dir.write("machine/locked", (1u64 << 40).to_ne_bytes());
    let no_memory = format!("./fake {AS_NOBODY} prlimit --memlock=0 --");
    dir.assert_fails(
        &format!("{no_memory} record -- sh -c 'exit 7'"),
        7,
        "nothing is measured: can't lock",
    );
    assert!(!dir.path("palpatine.plp").exists());

    let doctor = dir
        .run(&format!("./fake {AS_NOBODY} prlimit --memlock=65536 --nofile=1024 -- doctor"))
        .stdout;
    for check in ["lacks  locked memory", "lacks  descriptors"] {
        assert!(doctor.contains(check), "{doctor}");
    }
}

#[test]
fn the_kernels_maps_stay_small() {
    needs_fakes!();
    needs!(Bpf);
    let dir = node();
    let greediest = "-e cycles -c 1000000 -I 1ms --off-cpu --count topdown,flops,cache,tlb";
    for (flags, most_bytes, most_descriptors) in [("", 0.4e6, 6.0), (greediest, 1.25 * MIB, 20.0)] {
        dir.fake(Machine::usual(Model::Zen4, 256));
        let script = "./split 100; ls /proc/$PPID/fd | wc -l";
        let output =
            dir.run(&format!("./fake -- record --unwind kernel {flags} -- sh -c '{script}'"));
        let bytes_per_cpu = dir.fake_log("map").iter().sum::<f64>() / 256.0;
        let descriptors_per_cpu = output.stdout.trim().parse::<f64>().unwrap() / 256.0;
        assert!(bytes_per_cpu < most_bytes, "{bytes_per_cpu} bytes a CPU with `{flags}`");
        assert!(descriptors_per_cpu < most_descriptors, "{descriptors_per_cpu} with `{flags}`");
        assert!(dir.report("").figure("samples") > 50.0);
    }

    let report = record(&dir, "taskset -c 0 prlimit --nofile=512", "-- ./split 100");
    assert!(report.summary()["unwind"] == "user" && report.share("main") > 0.5);
}

#[test]
fn the_roofline_outgrows_all_caches() {
    needs_fakes!();
    let dir = Workdir::for_fakes();
    dir.fake(Machine::usual(Model::Zen4, 2));
    dir.run(
        "for cpu in 0 1; do
            mkdir -p machine/cpu/cpu$cpu/cache/index0; cd machine/cpu/cpu$cpu/cache/index0
            echo Unified > type; echo 163840K > size; echo $cpu > shared_cpu_list; cd -
        done",
    );
    let output = dir.run("XDG_CACHE_HOME=$PWD ./fake -- doctor --roofline --format json").json();
    let detail = output["checks"].as_array().unwrap().last().unwrap()["detail"].to_string();
    assert!(detail.contains("from 1.34 GB, past 336 MB of caches"), "{detail}");
}
