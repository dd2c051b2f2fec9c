//! Jobs of a real Slurm.

use palpatine_tests::{Machine, Workdir, assert_near, needs};

use crate::systemd::start_agent;

#[test]
fn ranks_arrays_and_time_limits_are_recorded_and_labelled() {
    needs!(SlowTests, Bpf, Namespaces, UnprivilegedPerfEvents, TwoCpus, Program("debian-machine"));
    let dir = Workdir::new();
    dir.compile("split");
    let machine = Machine::boot(&dir);
    machine.install_current();
    start_agent(&dir, &machine, "");
    machine.run(
        "useradd -m scientist
        # Without a second address, getaddrinfo finds none.
        ip address add 127.0.0.2/8 dev lo
        cp $ROOT/tests/servers/slurm.conf /etc/slurm
        echo CgroupPlugin=autodetect > /etc/slurm/cgroup.conf
        systemctl start munge slurmctld slurmd",
    );
    machine.wait_for("sinfo -h -o %T | grep idle");
    let submit = |command: &str| machine.run(&format!("runuser -u scientist -- {command}"));

    submit("srun -n 2 palpatine record -q -o ranks-%j-%r.plp -- ./split 1000");
    let ranks = machine.report("ranks-1-*.plp --by rank");
    for rank in ["0", "1"] {
        assert_near(ranks.self_cost(rank, "cpu-clock"), 1e9, 1e8);
    }

    submit(
        "sbatch --wait --array 3,4 --wrap 'palpatine record -q -o array-%j.plp -- ./split 1000'",
    );
    let tasks = machine.report("array-*.plp --by task");
    for task in ["3", "4"] {
        assert_near(tasks.self_cost(task, "cpu-clock"), 1e9, 1e8);
    }

    // The warning reaches the program once, and the end of the time leaves a whole recording.
    dir.write("endless.pl", r#"$| = 1; $SIG{USR1} = sub { print "warned\n" }; 1 while 1;"#);
    submit(
        "sbatch --wait --time 1 --signal USR1@10 -o limit.out \
        --wrap 'srun palpatine record -o limit.plp -- perl endless.pl' || true",
    );
    machine.wait_for("test -z \"$(squeue -h)\"");
    let output = dir.read("limit.out");
    assert!(
        output.contains("DUE TO TIME LIMIT") && output.matches("warned").count() == 1,
        "{output}"
    );
    let limit = machine.report("limit.plp");
    assert!(limit.figure("events>cpu-clock") > 5e10, "{}", limit.summary());
    assert!(!limit.summary().to_string().contains("unfinished"), "{}", limit.summary());

    machine.run("systemctl stop palpatine-agent");
    let store = "/var/lib/palpatine --where process=split";
    let ranks = machine
        .report(&format!("{store} --where 'service=job 1' --where user=scientist --by rank"));
    let tasks = machine.report(&format!("{store} --by task"));
    for (report, name) in [(&ranks, "0"), (&ranks, "1"), (&tasks, "3"), (&tasks, "4")] {
        assert_near(report.self_cost(name, "cpu-clock"), 1e9, 1.5e8);
    }
}
