//! Clusters that lose servers.

use nix::sys::signal::Signal;
use palpatine_tests::{Agent, Cluster, Workdir, needs, this_hour};

use crate::fleet::{AGENT_FLAGS, assert_same_totals, wait_for_metric};
use crate::rollups::{assert_matches_rows, small_fleet};

/// Makes the stores `host1` and `host2`, whose windows go to different shards.
fn with_two_stores() -> Workdir {
    let dir = Workdir::new();
    dir.compile("split");
    dir.run("for n in 1 2; do mkdir host$n; echo $n > host$n/palpatine-store; done");
    dir
}

fn start_agent(dir: &Workdir, host: &str, url: &str) -> Agent {
    let flags = format!("{AGENT_FLAGS} --label host={host} --clickhouse {url}");
    dir.start_agent(host, &flags, "while ./split 40; do sleep 0.2; done")
}

fn await_backlog(dir: &Workdir, agent: &Agent, windows: &str) {
    wait_for_metric(dir, agent, &format!("sink_backlog_windows.sink=.clickhouse.. {windows}$"));
}

fn await_replication(dir: &Workdir, cluster: &Cluster) {
    for member in 0..4 {
        let query = "SELECT count() FROM system.replicas WHERE inserts_in_queue OR is_readonly OR log_pointer <= log_max_index AND log_pointer";
        let port = cluster.port(member);
        dir.wait_for(&format!("test $(curl -s --noproxy '*' 127.0.0.1:{port} -d '{query}') = 0"));
    }
}

/// Does what an agent of the first release does to an empty server: it makes the tables of a single
/// server, and sends them an hour that the rest of the cluster lacks. Returns the samples of that hour.
fn split_off(dir: &Workdir, cluster: &Cluster, member: usize) -> f64 {
    let port = cluster.port(member);
    dir.run(&format!("palpatine migrate {}_alone", cluster.url(member)));
    dir.sql(port, "DROP TABLE profiles_alone.count_arrivals");
    dir.sql(port, "CREATE DATABASE profiles");
    for table in dir.sql(port, "SHOW TABLES FROM profiles_alone").lines() {
        dir.sql(port, &format!("RENAME TABLE profiles_alone.{table} TO profiles.{table}"));
    }
    let fleet = small_fleet(dir, port, "0");
    fleet.define();
    fleet.record(this_hour() - 7200, this_hour() - 6600, "1");
    fleet.sql("SELECT sum(arraySum(counts)) FROM @samples").parse().unwrap()
}

#[test]
fn totals_survive_the_loss_of_a_replica_and_of_the_coordinator() {
    needs!(SlowTests, Bpf, Namespaces, Program("clickhouse-server"), Program("zookeeper"));
    let dir = with_two_stores();
    let mut cluster = Cluster::replicated(&dir);
    let url = cluster.url(0);
    let careless = dir.run(&format!("palpatine migrate --cluster careless {url}2")).stderr;
    assert!(careless.contains("has internal_replication off"), "{careless}");
    let careful = dir.run(&format!("palpatine migrate --cluster fleet {url}")).stderr;
    assert!(!careful.contains("internal_replication"), "{careful}");
    let agents = ["host1", "host2"].map(|host| start_agent(&dir, host, &url));
    dir.wait_for(&format!("palpatine report {} | grep '2 agents'", cluster.url(3)));

    // The other replica takes the inserts, so nothing waits for long.
    cluster.kill(1);
    dir.run("sleep 5");
    for agent in &agents {
        await_backlog(&dir, agent, "0");
    }
    cluster.kill_keeper();
    await_backlog(&dir, &agents[0], "([4-9]|..)");
    cluster.start_keeper(&dir);
    cluster.start(&dir, 1);
    for agent in agents {
        await_backlog(&dir, &agent, "0");
        assert!(agent.stop(Signal::SIGTERM).success());
    }
    await_replication(&dir, &cluster);
    for member in 0..4 {
        assert_same_totals(&dir, &[&cluster.url(member)], &["host1", "host2"]);
    }

    // A replica loses its disk, and an agent of the first release splits it off.
    let stored = dir.report(&url).figure("samples");
    cluster.replace(&dir, 2);
    let split = split_off(&dir, &cluster, 2);
    let repair = dir.run(&format!("palpatine migrate --cluster fleet {}", cluster.url(1))).stdout;
    assert!(repair.contains("moved the rows of its own tables"), "{repair}");
    await_replication(&dir, &cluster);
    cluster.kill(0);
    for member in 1..4 {
        let report = dir.report(&format!("{} --from -4h", cluster.url(member)));
        assert_eq!(report.figure("samples"), stored + split);
        assert_eq!(dir.sql(cluster.port(member), "SHOW TABLES FROM profiles LIKE '%stray%'"), "");
    }
}

#[test]
fn a_replica_that_lags_is_not_summed() {
    needs!(SlowTests, Program("clickhouse-server"), Program("zookeeper"));
    let dir = Workdir::new();
    let cluster = Cluster::replicated(&dir);
    let migrate = format!("palpatine migrate --cluster fleet {}", cluster.url(0));
    dir.run(&migrate);
    // The server that makes the rollups learns that windows have come, but lacks their samples.
    let lagging = cluster.port(0);
    dir.sql(lagging, "SYSTEM STOP FETCHES profiles.samples_local");
    let fleet = small_fleet(&dir, cluster.port(2), "0");
    let time = [this_hour() - 7200, this_hour() - 6600];
    fleet.define();
    fleet.record(time[0], time[1], "1");
    let arrivals = |port| dir.sql(port, "SELECT count() FROM profiles.arrivals_local");
    assert_ne!(arrivals(cluster.port(2)), "0");
    dir.run("sleep 2");
    assert_eq!(arrivals(lagging), arrivals(cluster.port(2)));
    dir.run(&migrate);
    assert_eq!(dir.sql(lagging, "SELECT count() FROM profiles.samples_local"), "0");

    dir.sql(lagging, "SYSTEM START FETCHES profiles.samples_local");
    await_replication(&dir, &cluster);
    assert_ne!(fleet.sql("SELECT count() FROM @stacks_rolled"), "0");
    assert_matches_rows(&fleet, time, "", "1");
}

#[test]
fn an_empty_server_gets_no_tables_of_its_own_and_one_that_has_them_is_repaired() {
    needs!(Bpf, Namespaces, Program("clickhouse-server"));
    let dir = with_two_stores();
    let mut cluster = Cluster::new(&dir, 2);
    cluster.migrate(&dir);
    cluster.replace(&dir, 1);
    cluster.kill(0);
    let agent = start_agent(&dir, "host1", &cluster.url(1));
    dir.wait_for("grep -q 'no other server of its cluster can be asked' host1.log");
    agent.stop(Signal::SIGKILL);
    cluster.start(&dir, 0);
    let agent = start_agent(&dir, "host1", &cluster.url(1));
    dir.wait_for("grep -q 'would split the fleet' host1.log");
    dir.assert_fails(&format!("palpatine migrate {}", cluster.url(1)), 1, "--cluster");
    assert_eq!(dir.sql(cluster.port(1), "SHOW DATABASES").matches("profiles").count(), 0);
    agent.stop(Signal::SIGKILL);

    let split = split_off(&dir, &cluster, 1);
    dir.assert_fails(
        &format!("palpatine migrate --cluster fleet {}", cluster.url(0)),
        1,
        "has tables of its own",
    );
    assert!(cluster.migrate(&dir).contains("moved the rows"));
    assert!(!cluster.migrate(&dir).contains("moved the rows"));
    assert!(start_agent(&dir, "host1", &cluster.url(1)).stop(Signal::SIGTERM).success());
    let report = dir.report(&format!("{} --from -4h", cluster.url(0)));
    assert_eq!(report.figure("samples"), dir.report("host1").figure("samples") + split);

    // The other server answers, and has no part of this database.
    let _agent = start_agent(&dir, "host2", &format!("{}_apart", cluster.url(1)));
    dir.wait_for("grep -q 'made the tables' host2.log");
}

#[test]
fn a_repair_drops_nothing_of_a_server_that_it_cannot_ask() {
    needs!(SlowTests, Program("clickhouse-server"), Program("zookeeper"));
    let dir = Workdir::new();
    let mut cluster = Cluster::replicated(&dir);
    dir.run(&format!("palpatine migrate --cluster fleet {}", cluster.url(0)));
    cluster.replace(&dir, 2);
    cluster.replace(&dir, 3);
    split_off(&dir, &cluster, 2);
    let split = split_off(&dir, &cluster, 3);
    // From now on server 3 refuses the other servers, and takes the account `owner`.
    dir.run(
        "sed -i 's|<users>.*|<users><owner><password/><profile>default</profile><quota>default</quota>\
            <networks><ip>127.0.0.1</ip></networks></owner></users>|' shard3/users.xml",
    );
    let as_owner = |query: &str| {
        format!("curl -sf --noproxy '*' '127.0.0.1:{}/?user=owner' -d \"{query}\"", cluster.port(3))
    };
    dir.wait_for(&as_owner("SELECT 1"));
    dir.try_run(&format!("palpatine migrate --cluster fleet {}", cluster.url(2)));
    let kept = dir.run(&as_owner("SELECT sum(arraySum(counts)) FROM profiles.samples")).stdout;
    assert_eq!(kept.trim(), split.to_string());
}
