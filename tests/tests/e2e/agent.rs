//! The agent on one machine.

use nix::sys::signal::Signal;
use palpatine_tests::{NEW_PID_NAMESPACE, OWN_CGROUP, Workdir, assert_near, needs};

use crate::page::{PUPPETEER, check_in_browser, http_status, served_url};

#[test]
fn the_store_is_read_and_thinned_while_it_runs() {
    needs!(Bpf, Namespaces, Program("promtool"));
    let dir = Workdir::new();
    dir.compile_with("split", "-g");
    let agent = dir.start_agent(
        "store",
        "--window 1s -F 199 --cpu-budget 100% --thin-after 12s --listen :0 \
            --count minor-faults/period=8/",
        "SECRET=hunter2 ./split 2000 hunter2
        dd if=/dev/zero of=/dev/null bs=30M count=1 status=none",
    );
    dir.wait_until_stored("store");

    let split = dir.report("store --where process=split");
    assert_near(split.share("sixty"), 0.6, 0.06);
    assert_near(split.figure("counters>task-clock"), 2e9, 4e7);
    assert!(split.figure("complete_stacks") > 0.97);
    let dd = dir.report("store --where process=dd");
    let exact_faults = dd.figure("counters>page-faults");
    assert_near(dd.figure("counters>minor-faults/period=8/"), exact_faults, 0.05 * exact_faults);
    assert!(dir.report("store --by phase --where service=split").names().contains(&"sixty"));
    for all_of_split in [
        "store --from -2h --to now --where process=split",
        "\"store?from=$(date -d yesterday +%F)&process=split\"",
    ] {
        let selected = dir.report(all_of_split);
        assert_eq!(selected.figure("events>cpu-clock"), split.figure("events>cpu-clock"));
    }
    dir.assert_fails("palpatine report store --to -1h", 1, "the store runs from");
    dir.run(
        "palpatine phases store
        palpatine annotate store | grep sixty > /dev/null
        palpatine diff store store
        palpatine export store --format html -o page",
    );

    // The store is private, and holds neither arguments nor variables.
    dir.run(
        r#"test $(stat -c %a store) = 700
        test -z "$(find store -type f -perm /077)"
        palpatine export store --format pprof | gunzip > all"#,
    );
    assert!(!dir.read("all").contains("hunter2"));

    dir.run(&format!("{} > metrics", agent.curl("metrics")));
    dir.run("promtool check metrics < metrics; grep '^palpatine_samples_total [1-9]' metrics");
    assert_eq!(dir.run(&agent.curl("healthz")).stdout, "ok\n");
    let second_agent = format!("{NEW_PID_NAMESPACE} palpatine agent --store store");
    dir.assert_fails(&second_agent, 1, "another agent");

    // Thinning sets every pid to 0, and keeps the totals.
    dir.wait_for(
        "palpatine report store --by pid --where process=split --format csv |
            cut -d, -f1 | xargs | grep -x 'name 0'",
    );
    let thinned = dir.report("store --where process=split");
    for total in ["events>cpu-clock", "counters>task-clock", "counters>page-faults"] {
        assert_eq!(thinned.figure(total), split.figure(total), "{total}");
    }
    assert!(agent.stop(Signal::SIGTERM).success());
}

#[test]
fn labels_come_from_cgroups_and_rules_choose_by_them() {
    needs!(Bpf, Namespaces, Cgroups);
    let dir = Workdir::new();
    let container_id = "0123456789abcdef".repeat(4);
    let parent = dir.run(&format!("echo -n {OWN_CGROUP}/palpatine-test-$$")).stdout;
    let pod = format!("{parent}/kubepods-pod1_2.slice/cri-containerd-{container_id}.scope");
    let unit = format!("{parent}/backup.service");
    let job = format!("{parent}/job_77/step_0");
    dir.compile("split");
    dir.run(&format!(
        "mkdir -p {pod} {unit} {job} logs/containers
        touch logs/containers/web-7d9_shop_api-{container_id}.log
        for name in pod unit job secret; do cp split $name; done"
    ));
    // The unit's processes are gone before the agent can look at them.
    let workload = format!(
        r#"inside() {{ sh -c "echo 0 > $1/cgroup.procs; exec $2"; }}
        inside {pod} './pod 200'
        for n in 1 2 3 4; do inside {unit} './unit 1'; done
        SLURM_PROCID=3 inside {job} 'setpriv --reuid nobody ./job 200'
        ./secret 200"#
    );
    dir.write(
        "agent.toml",
        "freq = 199\nexclude = ['process=sec*']\nkubelet_logs = 'logs'\n\
        [labels]\nhost = 'file'\nzone = 'a'\n",
    );
    // The cgroups must go even if the agent fails.
    let outcome = std::panic::catch_unwind(|| {
        dir.run_agent("store", "--config agent.toml --label host=flag", &workload)
    });
    dir.run(&format!("find {parent} -depth -type d -exec rmdir {{}} +"));
    outcome.unwrap();

    for (process, label, value) in [
        ("pod", "service", "shop/api"),
        ("pod", "pod", "web-7d9"),
        ("pod", "container_id", &container_id[..12]),
        ("unit", "unit", "backup.service"),
        ("unit", "service", "backup"),
        ("job", "service", "job 77"),
        ("job", "rank", "3"),
        ("job", "user", "nobody"),
        ("job", "host", "flag"),
        ("job", "zone", "a"),
    ] {
        let report = dir.report(&format!("store --where process={process} --by {label}"));
        assert_eq!(report.names(), [value]);
    }
    let processes = dir.report("store --by process");
    assert!(!processes.names().contains(&"secret"));
    assert_eq!(processes.figure("reached"), processes.figure("samples"));
}

#[test]
fn the_rate_falls_to_hold_the_budget() {
    needs!(Bpf, Namespaces);
    let dir = Workdir::new();
    dir.compile("split");
    let flags = "--window 1s -F 4999 --cpu-budget 0.2% --listen :0";
    let agent = dir.start_agent("store", flags, "./split 3000");
    dir.wait_for("test -e store.done");
    let metrics = dir.run(&agent.curl("metrics")).stdout;
    let line = metrics.lines().find(|line| line.starts_with("palpatine_sampling_frequency"));
    let (_, frequency) = line.unwrap().split_once(' ').unwrap();
    assert!(frequency.parse::<f64>().unwrap() <= 1000.0, "{frequency}");
    assert!(agent.stop(Signal::SIGINT).success());
    let report = dir.report("store --where process=split");
    let at_full_rate = 15_000.0;
    assert!(report.figure("samples") < 0.8 * at_full_rate);
    assert_near(report.figure("events>cpu-clock"), 3e9, 9e8);
}

#[test]
fn wrong_settings_are_named() {
    let dir = Workdir::new();
    // If a setting were accepted, the missing cgroup would end the agent.
    let agent = "palpatine agent -G absent-cgroup";
    for (config, message) in [
        ("windwo = '5s'", "no setting `windwo`; did you mean `window`?"),
        ("window = 5", "`window` is wrong: `5` is not a duration"),
        ("store = ['a', 'b']", "`store` is wrong: it takes one value"),
        ("freq = 1\nclickhouse = clickhouse://me:hunter2@db/x", "line 2"),
        ("[labels]\nclickhouse = 'clickhouse://me:hunter2@db/x'", "stands below [labels]"),
        ("exact_counters = 'yes'", "write true or false"),
        ("exclude = ['proces=x']", "the label `proces`"),
        ("\u{feff}freq = 99\r\nexact_counters = true\r\n", "cgroup"),
    ] {
        dir.write("file", config);
        let output = dir.try_run(&format!("{agent} --config file"));
        assert_eq!(output.status.code(), Some(1), "{}", output.stderr);
        assert!(output.stderr.contains(message), "{}", output.stderr);
        assert!(!output.stderr.contains("hunter2"), "{}", output.stderr);
    }
    for (variable, message) in [
        ("PALPATINE_WINDOW=1ms", "PALPATINE_WINDOW is wrong"),
        ("PALPATINE_MAX_AEG=1d", "did you mean PALPATINE_MAX_AGE?"),
        ("PALPATINE_OTLP_URL=x", "did you mean PALPATINE_OTLP?"),
        // Kubernetes sets variables of this form for each service, so they are no mistake.
        ("PALPATINE_OTLP_SERVICE_HOST=x", "absent-cgroup"),
    ] {
        dir.assert_fails(&format!("{variable} {agent}"), 1, message);
    }
}

#[test]
fn the_page_filters_by_label_and_time_behind_a_token() {
    needs!(Bpf, Namespaces, Program("chromium"), File(PUPPETEER));
    let dir = Workdir::new();
    dir.compile("split");
    dir.compile("schedule");
    dir.run_agent("store", "-F 199", "./split 900; ./schedule a200");
    let _server = dir.spawn(
        "env PALPATINE_TOKEN=0123456789 \
            palpatine serve store --listen :0 --allow-host my.name > address",
    );
    let url = served_url(&dir, "address");
    let bearer = "-H 'Authorization: Bearer 0123456789'";
    for (headers, status) in [
        ("", "401"),
        ("-H 'Authorization: Bearer 0123456780'", "401"),
        (bearer, "200"),
        (&format!("{bearer} -H 'Host: other.name'"), "403"),
        (&format!("{bearer} -H 'Host: my.name'"), "200"),
    ] {
        assert_eq!(http_status(&dir, headers, &url), status, "{headers}");
    }
    check_in_browser(&dir, "picker", &format!("'{url}?token=0123456789'"));
}

#[test]
fn a_store_of_format_1_opens() {
    let report = Workdir::new().report("$FIXTURES/store-1 --where host=example");
    assert_eq!(report.figure("samples"), 98.0);
    assert_eq!(report.figure("counters>task-clock"), 2_000_784_778.0);
    assert_near(report.share("sixty"), 0.6, 0.02);
}
