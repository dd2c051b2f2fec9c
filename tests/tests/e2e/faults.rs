//! Whatever happens, the program runs on, what was written stays readable, and losses are counted.

use nix::sys::signal::Signal;
use palpatine_tests::{Bench, Report, assert_near, needs};

const FLAGS: &str = "--window 1s -F 199 --cpu-budget 100% --listen :0";

fn assert_accounted(report: &Report) {
    assert_eq!(report.figure("reached"), report.figure("samples") + report.figure("lost"));
}

#[test]
fn the_agent_outlasts_a_full_a_read_only_and_a_vanished_store() {
    needs!("BPF", "root");
    let bench = Bench::new();
    bench
        .build("split", "")
        .run("mkdir store; echo 'mount -t tmpfs -o size=2M none store' > preparation");
    let agent = bench.agent("store", FLAGS, "while ./split 30; do sleep 0.1; done");
    let inside = |script: &str| {
        bench.run(&format!("nsenter -m -p -w -t {} bash -ec '{script}'", agent.pid())).out
    };
    let metric = |name: &str| {
        format!("{} | sed -n 's/^palpatine_{name}_total //p'", bench.monitor("store", "metrics"))
    };
    let await_more = |name: &str| {
        let before = bench.run(&metric(name)).out;
        bench.wait_for(&format!("test $({}) -gt {before}", metric(name)));
    };
    for (fault, cause, repair) in [
        ("head -c 4M /dev/zero > store/filler || true", "No space left", "rm store/filler"),
        ("until mount -o remount,ro store; do :; done", "Read-only", "mount -o remount,rw store"),
    ] {
        await_more("windows");
        inside(fault);
        bench.wait_for(&format!("{} | grep '{cause}'", bench.monitor("store", "healthz")));
        await_more("lost_windows");
        inside("palpatine report store | grep sixty");
        inside(repair);
    }
    inside("rm -r store/*");
    bench.wait_for("grep 'had been deleted' store.log");
    await_more("windows");
    inside("palpatine report store; test ! -e store.done");
    assert!(agent.stop(Signal::SIGTERM).success());
}

#[test]
fn a_jump_of_the_wall_clock_loses_nothing() {
    needs!("BPF", "root");
    let bench = Bench::new();
    bench
        .build("split", "")
        .build("clock", "-shared -fPIC")
        .run("echo LD_PRELOAD=./clock > environment");
    let jump = |seconds: i64| format!("./split 300; sleep 1; echo {seconds} > next; mv next jump;");
    bench.agent_run(
        "store",
        "-F 199",
        &format!("{} {} {} sleep 2", jump(-3600), jump(365 * 86_400), jump(0)),
    );
    assert_near(
        bench.report("store --where process=split").figure("counters>task-clock"),
        9e8,
        2e7,
    );
    assert!(bench.report("store --to -30m").figure("duration_s") >= 1.0);
}

crate::in_both_modes!(
    a_collector_stopped_for_30_s_counts_its_losses,
    a_library_whose_record_was_lost_has_its_names,
    a_fork_storm_is_accounted_for,
    a_process_may_have_100_000_mappings,
    few_descriptors_cost_only_names
);

fn a_collector_stopped_for_30_s_counts_its_losses(mode: &str) {
    let bench = Bench::new();
    let script = format!(
        "palpatine record -F 999 -I 1ms {mode} -- sh -c './split 300; kill -STOP $PPID; ./split 4000; sleep 26; kill -CONT $PPID; ./split 300; echo done'"
    );
    assert_eq!(bench.build("split", "").run(&script).out, "done\n");
    let report = bench.report("");
    assert!(
        report.figure("lost") > 0.0
            && report.figure("duration_s") > 30.0
            && report.ms("sixty") > 200.0
    );
    assert_near(report.figure("reached") / 999.0, 4.6, 0.5);
    assert_accounted(&report);
}

#[test]
fn losses_count_on_a_cpu_that_the_program_has_left() {
    needs!("perf events");
    let bench = Bench::new();
    let script = "kill -STOP $PPID; taskset -c 0 ./split 1000; kill -CONT $PPID; ./split 200";
    let flags = format!("-F 999 --unwind user -- taskset -c 1 sh -c '{script}'");
    let report = bench.build("split", "").record(&flags);
    assert!(report.figure("lost") > 0.0);
    assert_near(report.figure("reached"), 1200.0, 150.0);
}

fn a_library_whose_record_was_lost_has_its_names(mode: &str) {
    let bench = Bench::new();
    bench.build("unheard", "").build("plugin", "-shared -fPIC -DNAME=work -DFRAME=8");
    let report = bench.record(&format!("-F 199 {mode} -- taskset -c 0 ./unheard ./plugin"));
    assert!(report.figure("missed>records of processes and mappings") > 10_000.0);
    assert!(report.ms("work") > 700.0, "{}", report.0["summary"]);
}

fn a_fork_storm_is_accounted_for(mode: &str) {
    let bench = Bench::new();
    let storm = "for n in $(seq 20); do (for m in $(seq 100); do /bin/true; done) & done; wait; ./split 300; echo done";
    assert_eq!(
        bench.build("split", "").run(&format!("palpatine record {mode} -- sh -c '{storm}'")).out,
        "done\n"
    );
    assert_accounted(&bench.report(""));
    assert!(bench.report("--where process=split").share("sixty") > 0.5);
}

fn a_process_may_have_100_000_mappings(mode: &str) {
    let bench = Bench::new();
    let limit: u32 = bench.run("cat /proc/sys/vm/max_map_count").out.trim().parse().unwrap();
    let count = (limit - 1000).min(100_000);
    if count < 100_000 {
        palpatine_tests::say_skipped(&format!(
            "in part: vm.max_map_count allows {count}; `cargo xtask vm` has all"
        ));
    }
    assert_eq!(
        bench
            .build("mappings", "")
            .run(&format!("palpatine record -F 199 {mode} -- ./mappings {count}"))
            .out
            .trim(),
        count.to_string()
    );
    let report = bench.report("");
    assert_accounted(&report);
    assert!(report.ms("work") > 700.0 && report.ms("main") > 700.0, "{}", report.0["summary"]);
}

fn few_descriptors_cost_only_names(mode: &str) {
    let bench = Bench::new();
    bench.build("host", "").run("cc -O2 -shared -fPIC -DNAME=work -DFRAME=8 $W/plugin.c -o plugin.so; tee copy{1..399}.so < plugin.so > copy400.so");
    let limit = 160 + 12 * std::thread::available_parallelism().unwrap().get().min(16);
    let ran = bench.run(&format!(
        "ulimit -n {limit}; palpatine record {mode} -- ./host keep 2 ./copy*.so | wc -l"
    ));
    assert!(ran.out == "400\n" && ran.err.contains("raise `ulimit -n`"), "{}", ran.err);
    assert_accounted(&bench.report(""));
    bench.refuses(
        &format!("ulimit -n 10; palpatine record {mode} -- touch started"),
        1,
        "ulimit -n",
    );
    assert!(!bench.path("started").exists());
}

#[test]
fn a_reused_pid_is_another_process() {
    needs!("BPF", "root");
    let bench = Bench::new();
    // Without PIE, both programs are at the same addresses.
    bench.build("split", "-no-pie").build("schedule", "-no-pie");
    let turn =
        |program: &str| format!("echo 4999 > /proc/sys/kernel/ns_last_pid; {program} > /dev/null;");
    bench.agent_run("store", "-F 999", &(turn("./split 150") + &turn("./schedule a150")).repeat(3));
    assert_eq!(bench.report("store --where process=split --by pid").names(), ["5000"]);
    let [first, second] =
        ["split", "schedule"].map(|name| bench.report(&format!("store --where process={name}")));
    assert!(
        first.share("sixty") > 0.5
            && first.ms("leaf") == 0.0
            && second.share("phase_a") > 0.9
            && second.ms("sixty") == 0.0
    );
}

#[test]
fn a_binary_may_be_truncated_while_it_is_read() {
    needs!("perf events");
    let bench = Bench::new();
    // Only what isn't loaded is cut off, again and again, while its time stays the same.
    bench.build("host", "").run("head -c 5M /dev/zero > padding; cc -O2 -g -shared -fPIC -DNAME=work -DFRAME=8 $W/plugin.c -o whole.so; objcopy --add-section .padding=padding whole.so; cp -p whole.so plugin.so");
    let _cutter = bench.daemon("sh -c 'while :; do truncate -s 13K plugin.so; dd if=whole.so of=plugin.so bs=13K skip=1 seek=1 status=none; touch -r whole.so plugin.so; sleep 0.003; done'");
    bench.run("palpatine record -- sh -c 'for n in 1 2 3 4 5 6; do ./host keep 150 ./plugin.so || true; done'");
    assert_accounted(&bench.report(""));
}

#[test]
fn nothing_stays_in_the_kernel_after_any_exit() {
    needs!("BPF", "root");
    let bench = Bench::new();
    let groups = "find $(findmnt -nft cgroup2 -o TARGET) -type d -not -path '*palpatine-test*' -name '*palpatine*'; ls /sys/fs/bpf 2> /dev/null || true";
    let before = bench.build("bpf_ids", "").run(groups).out;
    for signal in [Signal::SIGKILL, Signal::SIGTERM] {
        let agent = bench.agent("store", FLAGS, "true");
        bench.run(&format!("grep -hE '^(prog|map)_id' /proc/{}/fdinfo/* > ids || test -s ids; if ./bpf_ids < ids; then false; fi", agent.pid()));
        bench.run("test ! -e store/.staged-left; touch store/.staged-left");
        agent.stop(signal);
        bench.wait_for("./bpf_ids < ids");
    }
    assert_eq!(bench.run(groups).out, before);
}
