//! Whatever happens, the program runs on, what was written stays readable, and losses are counted.

use nix::sys::signal::Signal;
use palpatine_tests::{Need, Workdir, assert_near, needs, room_for_mappings};

use crate::Mode;

const AGENT_FLAGS: &str = "--window 1s -F 199 --cpu-budget 100% --listen :0";
/// Flags that make `plugin.c` a library with the function `work`.
const PLUGIN_FLAGS: &str = "-shared -fPIC -DNAME=work -DFRAME=8";

#[test]
fn the_agent_outlasts_a_full_a_read_only_and_a_vanished_store() {
    needs!(Bpf, Namespaces);
    let dir = Workdir::new();
    dir.compile("split");
    dir.run("mkdir store");
    dir.write("preparation", "mount -t tmpfs -o size=2M none store\n");
    let agent = dir.start_agent("store", AGENT_FLAGS, "while ./split 30; do sleep 0.1; done");
    let beside_agent = |script: &str| {
        dir.run(&format!("nsenter -m -p -w -t {} bash -ec '{script}'", agent.pid()));
    };
    let wait_for_more = |counter: &str| {
        let read = format!("{} | sed -n 's/^palpatine_{counter}_total //p'", agent.curl("metrics"));
        let before = dir.run(&read).stdout;
        dir.wait_for(&format!("test $({read}) -gt {before}"));
    };
    for (fault, cause, repair) in [
        ("head -c 4M /dev/zero > store/filler || true", "No space left", "rm store/filler"),
        ("until mount -o remount,ro store; do :; done", "Read-only", "mount -o remount,rw store"),
    ] {
        wait_for_more("windows");
        beside_agent(fault);
        dir.wait_for(&format!("{} | grep '{cause}'", agent.curl("healthz")));
        wait_for_more("lost_windows");
        beside_agent("palpatine report store | grep sixty");
        beside_agent(repair);
    }
    beside_agent("rm -r store/*");
    dir.wait_for("grep 'had been deleted' store.log");
    wait_for_more("windows");
    beside_agent("palpatine report store; test ! -e store.done");
    assert!(agent.stop(Signal::SIGTERM).success());
}

#[test]
fn a_jump_of_the_wall_clock_loses_nothing() {
    needs!(Bpf, Namespaces);
    let dir = Workdir::new();
    dir.compile("split");
    dir.compile_with("clock", "-shared -fPIC");
    dir.write("environment", "LD_PRELOAD=./clock\n");
    // The agent's clock goes an hour back, then a year ahead, and then is right again.
    let workload = "for seconds in -3600 $((365 * 86400)) 0; do
            ./split 300; sleep 1
            echo $seconds > next; mv next jump
        done
        sleep 2";
    dir.run_agent("store", "-F 199", workload);
    let report = dir.report("store --where process=split");
    assert_near(report.figure("counters>task-clock"), 9e8, 2e7);
    assert!(dir.report("store --to -30m").figure("duration_s") >= 1.0);
}

crate::in_both_modes!(
    a_collector_stopped_for_30_s_counts_its_losses,
    a_library_whose_record_was_lost_has_its_names,
    a_fork_storm_is_accounted_for,
    a_process_may_have_100_000_mappings,
    few_descriptors_cost_only_names
);

fn a_collector_stopped_for_30_s_counts_its_losses(mode: Mode) {
    let dir = Workdir::new();
    dir.compile("split");
    let script = "./split 300
        kill -STOP $PPID; ./split 4000; sleep 26; kill -CONT $PPID
        ./split 300; echo done";
    let output = dir.run(&format!("palpatine record -F 999 -I 1ms {mode} -- sh -c '{script}'"));
    assert_eq!(output.stdout, "done\n");
    let report = dir.report("");
    assert!(report.figure("lost") > 0.0);
    assert!(report.figure("duration_s") > 30.0);
    assert!(report.ms("sixty") > 200.0);
    assert_near(report.figure("reached") / 999.0, 4.6, 0.5);
    report.assert_accounted();
}

#[test]
fn losses_count_on_a_cpu_that_the_program_has_left() {
    needs!(PerfEvents);
    let dir = Workdir::new();
    dir.compile("split");
    let script = "kill -STOP $PPID; taskset -c 0 ./split 1000; kill -CONT $PPID; ./split 200";
    let report = dir.record(&format!("-F 999 --unwind user -- taskset -c 1 sh -c '{script}'"));
    assert!(report.figure("lost") > 0.0);
    assert_near(report.figure("reached"), 1200.0, 150.0);
}

fn a_library_whose_record_was_lost_has_its_names(mode: Mode) {
    let dir = Workdir::new();
    dir.compile("unheard");
    dir.compile_with("plugin", PLUGIN_FLAGS);
    let report = dir.record(&format!("-F 199 {mode} -- taskset -c 0 ./unheard ./plugin"));
    assert!(report.figure("missed>records of processes and mappings") > 10_000.0);
    assert!(report.ms("work") > 700.0, "{}", report.summary());
}

fn a_fork_storm_is_accounted_for(mode: Mode) {
    let dir = Workdir::new();
    dir.compile("split");
    let storm = "for n in $(seq 20); do (for m in $(seq 100); do /bin/true; done) & done
        wait; ./split 300; echo done";
    let output = dir.run(&format!("palpatine record {mode} -- sh -c '{storm}'"));
    assert_eq!(output.stdout, "done\n");
    dir.report("").assert_accounted();
    assert!(dir.report("--where process=split").share("sixty") > 0.5);
}

/// Where the machine allows fewer, this makes as many as it can. `cargo xtask vm` makes them all.
fn a_process_may_have_100_000_mappings(mode: Mode) {
    let count = if Need::ManyMappings.is_met_or_skip() { 100_000 } else { room_for_mappings() };
    let dir = Workdir::new();
    dir.compile("mappings");
    let output = dir.run(&format!("palpatine record -F 199 {mode} -- ./mappings {count}"));
    assert_eq!(output.stdout.trim(), count.to_string());
    let report = dir.report("");
    report.assert_accounted();
    assert!(report.ms("work") > 700.0, "{}", report.summary());
    assert!(report.ms("main") > 700.0, "{}", report.summary());
}

fn few_descriptors_cost_only_names(mode: Mode) {
    let dir = Workdir::new();
    dir.compile("host");
    dir.run(&format!(
        "cc -O2 {PLUGIN_FLAGS} $W/plugin.c -o plugin.so
        tee copy{{1..399}}.so < plugin.so > copy400.so"
    ));
    // This is enough for each CPU's events, but not for the 400 libraries.
    let limit = 160 + 12 * std::thread::available_parallelism().unwrap().get().min(16);
    let output = dir.run(&format!(
        "ulimit -n {limit}; palpatine record {mode} -- ./host keep 2 ./copy*.so | wc -l"
    ));
    assert_eq!(output.stdout, "400\n", "{}", output.stderr);
    assert!(output.stderr.contains("raise `ulimit -n`"), "{}", output.stderr);
    dir.report("").assert_accounted();

    // However few there are, the job runs, and its status is the one that counts.
    for limit in (8..72).step_by(4) {
        for command in [format!("record {mode}"), "stat".into()] {
            let script = format!("ulimit -n {limit}; palpatine {command} -- sh -c 'echo ran'");
            assert_eq!(dir.run(&script).stdout, "ran\n");
        }
    }
    let too_few = dir.run(&format!("ulimit -n 10; palpatine record {mode} -- true"));
    assert!(too_few.stderr.contains("nothing is measured") && too_few.stderr.contains("ulimit -n"));
}

#[test]
fn a_reused_pid_is_another_process() {
    needs!(Bpf, Namespaces);
    let dir = Workdir::new();
    // Without PIE, both programs are at the same addresses.
    dir.compile_with("split", "-no-pie");
    dir.compile_with("schedule", "-no-pie");
    let workload = "for round in 1 2 3; do
            for program in './split 150' './schedule a150'; do
                echo 4999 > /proc/sys/kernel/ns_last_pid
                $program > /dev/null
            done
        done";
    dir.run_agent("store", "-F 999", workload);
    assert_eq!(dir.report("store --where process=split --by pid").names(), ["5000"]);
    let split = dir.report("store --where process=split");
    assert!(split.share("sixty") > 0.5);
    assert_eq!(split.ms("leaf"), 0.0);
    let schedule = dir.report("store --where process=schedule");
    assert!(schedule.share("phase_a") > 0.9);
    assert_eq!(schedule.ms("sixty"), 0.0);
}

#[test]
fn a_binary_may_be_truncated_while_it_is_read() {
    needs!(PerfEvents);
    let dir = Workdir::new();
    dir.compile("host");
    dir.run(&format!(
        "head -c 5M /dev/zero > padding
        cc -O2 -g {PLUGIN_FLAGS} $W/plugin.c -o whole.so
        objcopy --add-section .padding=padding whole.so
        cp -p whole.so plugin.so"
    ));
    // Only what isn't loaded is cut off, again and again, while the file's time stays the same.
    let _truncator = dir.spawn(
        "sh -c 'while :; do
            truncate -s 13K plugin.so
            dd if=whole.so of=plugin.so bs=13K skip=1 seek=1 status=none
            touch -r whole.so plugin.so
            sleep 0.003
        done'",
    );
    let script = "for n in 1 2 3 4 5 6; do ./host keep 150 ./plugin.so || true; done";
    let report = dir.record(&format!("-- sh -c '{script}'"));
    report.assert_accounted();
    assert!(report.figure("events>cpu-clock") > 1e8, "the plugin never ran: {}", report.summary());
}

#[test]
fn nothing_stays_in_the_kernel_after_any_exit() {
    needs!(Bpf, Namespaces);
    let dir = Workdir::new();
    dir.compile("bpf_ids");
    let list_cgroups_and_pins = "find $(findmnt -nft cgroup2 -o TARGET) \
            -type d -not -path '*palpatine-test*' -name '*palpatine*'
        ls /sys/fs/bpf 2> /dev/null || true";
    let before = dir.run(list_cgroups_and_pins).stdout;
    for signal in [Signal::SIGKILL, Signal::SIGTERM] {
        let agent = dir.start_agent("store", AGENT_FLAGS, "true");
        // A descriptor may close under grep, which then fails although it found the others.
        let fdinfo = format!("/proc/{}/fdinfo/*", agent.pid());
        dir.run(&format!("grep -hE '^(prog|map)_id' {fdinfo} > ids || test -s ids"));
        let are_all_gone = "./bpf_ids < ids";
        assert!(!dir.try_run(are_all_gone).status.success());
        // The next agent must clear away what one that was killed while writing leaves.
        dir.run("test ! -e store/.staged-left; touch store/.staged-left");
        agent.stop(signal);
        dir.wait_for(are_all_gone);
    }
    assert_eq!(dir.run(list_cgroups_and_pins).stdout, before);
}
