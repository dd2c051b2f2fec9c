//! The agent on one machine.

use nix::sys::signal::Signal;
use palpatine_tests::{Bench, assert_near, needs};

#[test]
fn the_store_is_read_and_thinned_while_it_runs() {
    needs!("BPF", "root", "promtool");
    let bench = Bench::new();
    let flags = "--window 1s -F 199 --cpu-budget 100% --thin-after 12s --listen :0 --count minor-faults/period=8/";
    let agent =
        bench.build("split", "-g").agent("store", flags, "SECRET=hunter2 ./split 2000 hunter2; dd if=/dev/zero of=/dev/null bs=30M count=1 status=none");
    bench.wait_for("test -e store.done && sleep 1 && palpatine report store --from -1s");
    let totals = || {
        let report = bench.report("store --where process=split");
        (
            ["events>cpu-clock", "counters>task-clock", "counters>page-faults"]
                .map(|name| report.figure(name)),
            report,
        )
    };
    let (before, report) = totals();
    assert_near(report.share("sixty"), 0.6, 0.06);
    assert_near(before[1], 2e9, 4e7);
    let [estimated, exact] = ["minor-faults/period=8/", "page-faults"]
        .map(|name| bench.report("store --where process=dd").figure(&format!("counters>{name}")));
    assert_near(estimated, exact, 0.05 * exact);
    assert!(report.figure("complete_stacks") > 0.97);
    assert!(bench.report("store --by phase --where service=split").names().contains(&"sixty"));
    assert_eq!(
        bench.report("store --from -2h --to now --where process=split").figure("events>cpu-clock"),
        before[0]
    );
    assert_eq!(
        bench
            .report("\"store?from=$(date -d yesterday +%F)&process=split\"")
            .figure("events>cpu-clock"),
        before[0]
    );
    bench.refuses("palpatine report store --to -1h", 1, "the store runs from");
    bench.run("palpatine phases store; palpatine annotate store | grep sixty > /dev/null; palpatine diff store store; palpatine export store --format html -o page");
    bench.run("test $(stat -c %a store) = 700; test -z \"$(find store -type f -perm /077)\"; palpatine export store --format pprof | gunzip > all; ! grep -q hunter2 all");

    bench.run(&format!("{} > metrics; promtool check metrics < metrics; grep '^palpatine_samples_total [1-9]' metrics", bench.monitor("store", "metrics")));
    assert_eq!(bench.run(&bench.monitor("store", "healthz")).out, "ok\n");
    bench.refuses(
        "unshare --pid --fork --mount-proc palpatine agent --store store",
        1,
        "another agent",
    );
    bench.wait_for("palpatine report store --by pid --where process=split --format csv | cut -d, -f1 | xargs | grep -x 'name 0'");
    assert_eq!(totals().0, before);
    assert!(agent.stop(Signal::SIGTERM).success());
}

#[test]
fn labels_come_from_cgroups_and_rules_choose_by_them() {
    needs!("BPF", "root", "cgroups");
    let bench = Bench::new();
    let id = "0123456789abcdef".repeat(4);
    let own = bench.run("echo -n $(findmnt -nft cgroup2 -o TARGET)$(sed -n 's/^0:://p' /proc/self/cgroup)/palpatine-test-$$").out;
    let groups = [
        format!("kubepods-pod1_2.slice/cri-containerd-{id}.scope"),
        "backup.service".into(),
        "job_77/step_0".into(),
    ]
    .map(|name| format!("{own}/{name}"));
    bench.build("split", "").run(&format!(
        "mkdir -p {} logs/containers; touch logs/containers/web-7d9_shop_api-{id}.log; for name in pod unit job secret; do cp split $name; done",
        groups.join(" ")
    ));
    // The unit's processes are gone before the agent can look at them.
    let workload = format!(
        "inside() {{ sh -c \"echo 0 > $1/cgroup.procs; exec $2\"; }}; inside {} './pod 200'; for n in 1 2 3 4; do inside {} './unit 1'; done
        SLURM_PROCID=3 inside {} 'setpriv --reuid nobody ./job 200'; ./secret 200",
        groups[0], groups[1], groups[2]
    );
    std::fs::write(bench.path("agent.toml"), "freq = 199\nexclude = ['process=sec*']\nkubelet_logs = 'logs'\n[labels]\nhost = 'file'\nzone = 'a'\n").unwrap();
    let outcome = std::panic::catch_unwind(|| {
        bench.agent_run("store", "--config agent.toml --label host=flag", &workload)
    });
    bench.run(&format!("find {own} -depth -type d -exec rmdir {{}} +"));
    outcome.unwrap();
    for (process, label, value) in [
        ("pod", "service", "shop/api"),
        ("pod", "pod", "web-7d9"),
        ("pod", "container_id", &id[..12]),
        ("unit", "unit", "backup.service"),
        ("unit", "service", "backup"),
        ("job", "service", "job 77"),
        ("job", "rank", "3"),
        ("job", "user", "nobody"),
        ("job", "host", "flag"),
        ("job", "zone", "a"),
    ] {
        assert_eq!(
            bench.report(&format!("store --where process={process} --by {label}")).names(),
            [value]
        );
    }
    let all = bench.report("store --by process");
    assert!(!all.names().contains(&"secret") && all.figure("reached") == all.figure("samples"));
}

#[test]
fn the_rate_falls_to_hold_the_budget() {
    needs!("BPF", "root");
    let bench = Bench::new();
    let flags = "--window 1s -F 4999 --cpu-budget 0.2% --listen :0";
    let agent = bench.build("split", "").agent("store", flags, "./split 3000");
    bench.wait_for("test -e store.done");
    bench.run(&format!(
        "{} | awk '/^palpatine_sampling_frequency/ {{ exit $2 > 1000 }}'",
        bench.monitor("store", "metrics")
    ));
    assert!(agent.stop(Signal::SIGINT).success());
    let report = bench.report("store --where process=split");
    assert!(report.figure("samples") < 0.8 * 15_000.0);
    assert_near(report.figure("events>cpu-clock"), 3e9, 9e8);
}

#[test]
fn wrong_settings_are_named() {
    let bench = Bench::new();
    // If a setting were accepted, the missing cgroup would end the agent.
    let agent = "palpatine agent -G absent-cgroup";
    for (file, message) in [
        ("windwo = '5s'", "no setting `windwo`; did you mean `window`?"),
        ("window = 5", "`window` is wrong: `5` is not a duration"),
        ("store = ['a', 'b']", "`store` is wrong: it takes one value"),
        ("freq = 1\nclickhouse = clickhouse://me:hunter2@db/x", "line 2"),
        ("[labels]\nclickhouse = 'clickhouse://me:hunter2@db/x'", "stands below [labels]"),
        ("exact_counters = 'yes'", "write true or false"),
        ("exclude = ['proces=x']", "the label `proces`"),
        ("\u{feff}freq = 99\r\nexact_counters = true\r\n", "cgroup"),
    ] {
        std::fs::write(bench.path("file"), file).unwrap();
        let ran = bench.attempt(&format!("{agent} --config file"));
        assert!(
            ran.status.code() == Some(1)
                && ran.err.contains(message)
                && !ran.err.contains("hunter2"),
            "{}",
            ran.err
        );
    }
    bench.refuses(&format!("PALPATINE_WINDOW=1ms {agent}"), 1, "PALPATINE_WINDOW is wrong");
    bench.refuses(&format!("PALPATINE_MAX_AEG=1d {agent}"), 1, "did you mean PALPATINE_MAX_AGE?");
    bench.refuses(&format!("PALPATINE_OTLP_URL=x {agent}"), 1, "did you mean PALPATINE_OTLP?");
    bench.refuses(&format!("PALPATINE_OTLP_SERVICE_HOST=x {agent}"), 1, "absent-cgroup");
}

#[test]
fn the_page_filters_by_label_and_time_behind_a_token() {
    needs!("BPF", "root", "chromium", crate::page::DRIVER);
    let bench = Bench::new();
    bench.build("split", "").build("schedule", "").agent_run(
        "store",
        "-F 199",
        "./split 900; ./schedule a200",
    );
    let _server = bench.daemon("env PALPATINE_TOKEN=0123456789 palpatine serve store --listen :0 --allow-host my.name > address");
    bench.wait_for("grep -q http address");
    let url = bench.run("grep -o 'http[^ ]*' address | xargs echo -n").out;
    let status = |flags: &str| {
        bench
            .run(&format!("curl -s --noproxy '*' -o /dev/null -w '%{{http_code}}' {flags} {url}"))
            .out
    };
    let bearer = "-H 'Authorization: Bearer 0123456789'";
    let cases = [
        "",
        "-H 'Authorization: Bearer 0123456780'",
        bearer,
        &format!("{bearer} -H 'Host: other.name'"),
        &format!("{bearer} -H 'Host: my.name'"),
    ];
    assert_eq!(cases.map(status), ["401", "401", "200", "403", "200"]);
    crate::page::check(&bench, "picker", &format!("'{url}?token=0123456789'"));
}

#[test]
fn a_store_of_format_1_opens() {
    let report = Bench::new().report("$FIXTURES/store-1 --where host=example");
    assert_eq!(
        [report.figure("samples"), report.figure("counters>task-clock")],
        [98.0, 2_000_784_778.0]
    );
    assert_near(report.share("sixty"), 0.6, 0.02);
}
