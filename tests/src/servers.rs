//! ClickHouse and the scripts of `tests/servers`, on loopback.

use std::net::TcpListener;
use std::sync::atomic::{AtomicU16, Ordering};

use crate::paths::{python, root, tools};
use crate::{Daemon, Workdir};

/// A script of `tests/servers`, which runs until this is dropped.
pub struct Server {
    pub port: u16,
    _process: Daemon,
}

/// The ClickHouse cluster `fleet`, which has two shards. Servers 0 and 1 are their first replicas.
pub struct Cluster {
    members: Vec<Member>,
    /// The port of ZooKeeper, if the shards have replicas.
    keeper_port: Option<u16>,
    keeper: Option<Daemon>,
}

struct Member {
    http_port: u16,
    tcp_port: u16,
    replication_port: u16,
    server: Option<Daemon>,
}

/// A port below those that the kernel hands out, so that it stays free while its server is down.
fn free_port() -> u16 {
    static TAKEN: AtomicU16 = AtomicU16::new(0);
    // Each process has its own hundred ports, so that two runs of the tests seldom compete.
    let first = 20_000 + (std::process::id() % 100) as u16 * 100;
    loop {
        let port = first + TAKEN.fetch_add(1, Ordering::Relaxed);
        if TcpListener::bind(("127.0.0.1", port)).is_ok() {
            return port;
        }
    }
}

impl Cluster {
    /// Two shards of one server each, of which the first `running` are started.
    pub fn new(dir: &Workdir, running: usize) -> Self {
        let mut cluster = Self::stopped(2, None);
        for member in 0..running {
            cluster.start(dir, member);
        }
        cluster
    }

    /// Two shards of two replicas, with ZooKeeper. The same servers also are the cluster `careless`,
    /// which lacks `internal_replication`.
    pub fn replicated(dir: &Workdir) -> Self {
        let mut cluster = Self::stopped(4, Some(free_port()));
        cluster.start_keeper(dir);
        for member in 0..4 {
            cluster.start(dir, member);
        }
        cluster
    }

    fn stopped(count: usize, keeper_port: Option<u16>) -> Self {
        let member = |_| Member {
            http_port: free_port(),
            tcp_port: free_port(),
            replication_port: free_port(),
            server: None,
        };
        Self { members: (0..count).map(member).collect(), keeper_port, keeper: None }
    }

    /// The configuration of the shards, each with `setting`.
    fn shards(&self, setting: &str) -> String {
        let replica = |member: &Member| {
            format!("<replica><host>127.0.0.1</host><port>{}</port></replica>", member.tcp_port)
        };
        let shard = |first: usize| {
            let replicas: String = self.members[first..].iter().step_by(2).map(replica).collect();
            format!("<shard>{setting}{replicas}</shard>")
        };
        shard(0) + &shard(1)
    }

    pub fn start(&mut self, dir: &Workdir, member: usize) {
        let Member { http_port, tcp_port, replication_port, .. } = self.members[member];
        // Current releases come with a cluster `default`, which is the server itself under another name.
        let mut clusters = format!(
            "<default><shard><replica><host>localhost</host><port>{tcp_port}</port></replica></shard></default>\
            <fleet>{}</fleet>",
            self.shards("<internal_replication>true</internal_replication>")
        );
        let mut more = String::new();
        if let Some(keeper_port) = self.keeper_port {
            clusters += &format!("<careless>{}</careless>", self.shards(""));
            more = format!(
                "<zookeeper><node><host>127.0.0.1</host><port>{keeper_port}</port></node></zookeeper>\
                <macros><shard>{}</shard><replica>r{member}</replica></macros>\
                <interserver_http_host>127.0.0.1</interserver_http_host>\
                <interserver_http_port>{replication_port}</interserver_http_port>\
                <distributed_ddl><path>/ddl</path></distributed_ddl>",
                member % 2
            );
        }
        let script = root().join("tests/servers/clickhouse.sh");
        self.members[member].server = Some(dir.spawn(&format!(
            "env CLUSTERS='{clusters}' MORE='{more}' '{}' shard{member} {http_port} {tcp_port} &> shard{member}.log",
            script.display()
        )));
        dir.wait_for(&format!("curl -sf --noproxy '*' 127.0.0.1:{http_port}"));
    }

    /// Kills a server. Its data stays for the next [`Self::start`].
    pub fn kill(&mut self, member: usize) {
        self.members[member].server = None;
    }

    /// Puts an empty server in the place of one.
    pub fn replace(&mut self, dir: &Workdir, member: usize) {
        self.kill(member);
        dir.run(&format!("rm -r shard{member}"));
        self.start(dir, member);
    }

    pub fn start_keeper(&mut self, dir: &Workdir) {
        let port = self.keeper_port.unwrap();
        dir.write(
            "zoo.cfg",
            format!("dataDir=keeper\nclientPortAddress=127.0.0.1\nclientPort={port}\ntickTime=500\nforceSync=no\nadmin.enableServer=false"),
        );
        self.keeper = Some(dir.spawn(&format!(
            "java -XX:TieredStopAtLevel=1 -cp '{}/zookeeper/usr/share/java/*:/usr/share/java/*' \
                org.apache.zookeeper.server.ZooKeeperServerMain zoo.cfg &> keeper.log",
            tools().display()
        )));
        // While it starts, it may take a connection and neither answer nor close it.
        let ask = format!("exec 3<> /dev/tcp/127.0.0.1/{port}; echo srvr >&3");
        dir.wait_for(&format!("{ask}; timeout 2 grep Mode <&3"));
    }

    pub fn kill_keeper(&mut self) {
        self.keeper = None;
    }

    /// The pid of a server, which must be running.
    pub fn pid(&self, member: usize) -> u32 {
        self.members[member].server.as_ref().unwrap().pid()
    }

    /// The HTTP port of a server.
    pub fn port(&self, member: usize) -> u16 {
        self.members[member].http_port
    }

    pub fn ports(&self) -> [u16; 2] {
        [self.port(0), self.port(1)]
    }

    pub fn url(&self, member: usize) -> String {
        format!("clickhouse://127.0.0.1:{}/profiles", self.port(member))
    }

    /// Creates the tables on both shards, and returns what `migrate` printed.
    pub fn migrate(&self, dir: &Workdir) -> String {
        let urls = format!("{} {}", self.url(0), self.url(1));
        dir.run(&format!("palpatine migrate --cluster fleet {urls}")).stdout
    }
}

impl Workdir {
    /// Starts `tests/servers/NAME.py`. What it prints goes to `NAME.log`.
    pub fn start_server(&self, name: &str, arguments: &str) -> Server {
        let script = root().join(format!("tests/servers/{name}.py"));
        let process = self.spawn(&format!(
            "{} -B '{}' {name}.port {arguments} &> {name}.log",
            python(),
            script.display()
        ));
        self.wait_for(&format!("test -e {name}.port"));
        Server { port: self.read(&format!("{name}.port")).parse().unwrap(), _process: process }
    }

    /// Sends a statement to the ClickHouse with this HTTP port, and returns its answer.
    pub fn sql(&self, port: u16, statement: &str) -> String {
        let mut curl = self.command(&format!(
            "curl -sS --fail-with-body --noproxy '*' '127.0.0.1:{port}/?insert_distributed_sync=1' --data-binary \"$SQL\""
        ));
        let output = curl.env("SQL", statement).output().unwrap();
        let answer = String::from_utf8_lossy(&output.stdout).trim().to_owned();
        assert!(output.status.success(), "{statement}: {answer}");
        answer
    }
}
