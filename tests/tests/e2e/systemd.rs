//! The Debian package under a real systemd, with the privileges that it ships with.

use palpatine_tests::paths::released_binary;
use palpatine_tests::{Json, Machine, Workdir, assert_near, needs, numbers};

const STORE: &str = "/var/lib/palpatine";
const SETTINGS: &str = "window = '1s'\nfreq = 199\ncpu_budget = '100%'\n";
const AS_USER: &str = "setpriv --reuid 1000 --regid 1000 --clear-groups";

#[track_caller]
pub fn assert_lacks_nothing(messages: &str) {
    assert!(messages.contains("profiling"), "{messages}");
    assert!(!messages.contains("without CAP_") && !messages.contains("without BPF"), "{messages}");
}

/// Waits until the agent that runs now is profiling, and returns its messages.
fn await_agent(machine: &Machine) -> String {
    let journal = "journalctl -o cat \
        _SYSTEMD_INVOCATION_ID=$(systemctl show -P InvocationID palpatine-agent)";
    machine.wait_for(&format!("{journal} | grep profiling"));
    machine.run(journal).stdout
}

/// Starts the installed agent with one-second windows, these further settings, and without the
/// capability that only Debian's own kernels need.
pub fn start_agent(dir: &Workdir, machine: &Machine, settings: &str) -> String {
    dir.write("agent.toml", format!("{SETTINGS}{settings}"));
    machine.run(
        "cp agent.toml /etc/palpatine
        rm -f /etc/systemd/system/palpatine-agent.service.d/paranoid.conf
        systemctl daemon-reload
        systemctl enable palpatine-agent
        systemctl restart palpatine-agent",
    );
    await_agent(machine)
}

#[test]
fn the_package_is_started_upgraded_and_removed() {
    needs!(SlowTests, Bpf, Namespaces, Program("debian-machine"), Program("released/palpatine"));
    let dir = Workdir::new();
    dir.compile("split");
    let machine = Machine::boot(&dir);
    machine.install(&released_binary(), &released_binary().with_file_name(""));
    machine.run("! systemctl is-active palpatine-agent");
    start_agent(&dir, &machine, "");
    let work = |unit: &str| {
        machine.run(&format!("systemd-run --wait --unit {unit} /work/split 1500; sleep 1"))
    };
    work("before");

    machine.install_current();
    await_agent(&machine);
    machine.run("cmp /usr/bin/palpatine /proc/$(systemctl show -P MainPID palpatine-agent)/exe");
    machine.run("cmp agent.toml /etc/palpatine/agent.toml");
    work("upgraded");
    machine.run("systemctl restart palpatine-agent");
    await_agent(&machine);
    work("restarted");
    machine.run("systemctl kill -s KILL palpatine-agent; sleep 1");
    machine.wait_for("systemctl is-active palpatine-agent");
    await_agent(&machine);

    machine.run("cp /usr/bin/palpatine /usr/sbin; dpkg --remove palpatine");
    machine.run("! pgrep -x palpatine && ! test -L /etc/systemd/system/multi-user.target.wants/palpatine-agent.service");
    machine.run("test $(systemctl show -P LoadState palpatine-agent) = not-found");
    for service in ["before", "upgraded", "restarted"] {
        let report = machine.report(&format!("{STORE} --where service={service}"));
        assert_near(report.total_cost("sixty", "cpu-clock"), 9e8, 1.5e8);
    }
    machine.run(&format!(
        "dpkg --purge palpatine; test ! -e /etc/palpatine; test -e {STORE}/palpatine-store"
    ));
}

#[test]
fn the_units_privileges_are_enough_for_every_feature() {
    needs!(SlowTests, Bpf, Namespaces, UnprivilegedPerfEvents, Program("debian-machine"));
    needs!(
        Program("conda-java21"),
        Program("conda-node24"),
        Program("conda-ruby3.4"),
        Program("conda-php8.5")
    );
    let dir = Workdir::new();
    dir.compile("transfers");
    dir.compile("hoard");
    dir.run(
        "g++ -O2 -g -std=c++17 -fopenmp -pthread -static $W/locks.cpp -o locks 2> /dev/null
        cp $W/runtimes/* $W/split.py .; javac --release 8 -Xlint:-options Split.java
        cc -O2 -shared -fPIC -Dmain=work $W/split.c -o libwork.so
        echo 'int work(int, char **); int main(int n, char **v) { for (;;) work(n, v); }' > old.c
        cc old.c ./libwork.so -o old
        chmod 700 old locks; chown 1000 old locks",
    );
    let machine = Machine::boot(&dir);
    machine.install_current();
    machine.run(&format!(
        "chmod o+x /root
        systemd-run --unit old --same-dir -p CPUQuota=20% {AS_USER} ./old 100
        sleep 1; rm libwork.so; cp old libwork.so"
    ));
    let features = "off_cpu = true\nmemory = true\nio = true\ncount = ['cpu-migrations']\nexact_counters = true";
    assert_lacks_nothing(&start_agent(&dir, &machine, features));
    let scripts = [
        ("conda-java21 Split", "Split.three"),
        ("conda-node24 split.js", "three"),
        ("conda-ruby3.4 split.rb", "Work::Split#three"),
        ("conda-php8.5 split.php", "Work\\Split::three"),
        ("perl split.pl", "Work::three"),
        ("python3 split.py 9000", "sixty"),
    ];
    for (index, (command, _)) in scripts.iter().enumerate() {
        machine.run(&format!(
            "systemd-run --wait --same-dir --unit script{index} -E PATH {AS_USER} timeout 6 {command} || true"
        ));
    }
    let waited = machine.run(&format!(
        "{AS_USER} ./transfers; {AS_USER} ./hoard malloc >&2; {AS_USER} ./locks static"
    ));
    machine.run("sleep 2; systemctl stop palpatine-agent");

    for (index, (command, function)) in scripts.iter().enumerate() {
        let report = machine.report(&format!("{STORE} --where service=script{index} -e cpu-clock"));
        let share = report.share(function);
        assert!(share > 0.3, "{command}: {share} among {:?}", &report.names()[..8]);
    }
    let old = machine.report(&format!("{STORE} --where service=old -e cpu-clock"));
    assert_near(old.share("sixty"), 0.6, 0.1);
    assert!(old.figure("complete_stacks") > 0.98, "{}", old.summary());
    let files = machine.report(&format!("{STORE} --by path --where process=transfers"));
    assert_eq!(files.self_cost("/work/data", "io-write"), 400.0 * 65536.0);
    let locks = machine.report(&format!("{STORE} --by lock --where process=locks"));
    let waited = numbers(&waited.stdout)[0];
    assert_near(locks.self_cost("ledger_lock", "off-cpu"), waited, 0.3 * waited);
    let memory = machine.report(&format!("{STORE} -e memory-growth --where process=hoard"));
    assert!(memory.figure("events>memory-growth") > 5e7 && memory.figure("peak_rss_bytes") > 5e7);
    assert!(machine.report(STORE).figure("counters>cpu-migrations") > 0.0);

    for capability in
        ["CAP_CHECKPOINT_RESTORE", "CAP_SYS_PTRACE", "CAP_DAC_READ_SEARCH", "CAP_SYSLOG"]
    {
        let unit = "/lib/systemd/system/palpatine-agent.service";
        machine.run(&format!("sed -i '/^[AC]/s/ {capability}//' {unit}; systemctl reset-failed"));
        let messages = start_agent(&dir, &machine, "");
        let is_named = messages.contains(&format!("without {capability}"));
        // With these settings, the kernel shows its addresses to everyone.
        let is_open =
            dir.try_run("test $(cat /proc/sys/kernel/perf_event_paranoid) -le 1").status.success();
        assert!(is_named || capability == "CAP_SYSLOG" && is_open, "{capability}: {messages}");
    }
    let doctor = machine.run(&format!("{AS_USER} palpatine doctor --format json || true")).json();
    let check = doctor["checks"].named("other processes");
    assert!(check["detail"].text().contains("without CAP_CHECKPOINT_RESTORE"), "{check}");
}
