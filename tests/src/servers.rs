//! ClickHouse and the scripts of `tests/servers`, on loopback.

use std::net::TcpListener;
use std::sync::atomic::{AtomicU16, Ordering};

use crate::paths::{python, root};
use crate::{Daemon, Workdir};

/// A script of `tests/servers`, which runs until this is dropped.
pub struct Server {
    pub port: u16,
    _process: Daemon,
}

/// The ClickHouse cluster `fleet`, which has two shards of one server each.
pub struct Cluster {
    shards: [Shard; 2],
}

struct Shard {
    http_port: u16,
    tcp_port: u16,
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
    /// Starts the servers of the first `running` shards.
    pub fn new(dir: &Workdir, running: usize) -> Self {
        let shard = || Shard { http_port: free_port(), tcp_port: free_port(), server: None };
        let mut cluster = Self { shards: [shard(), shard()] };
        for shard in 0..running {
            cluster.start(dir, shard);
        }
        cluster
    }

    pub fn start(&mut self, dir: &Workdir, shard: usize) {
        let Shard { http_port, tcp_port, .. } = self.shards[shard];
        let members = format!("{} {}", self.shards[0].tcp_port, self.shards[1].tcp_port);
        let script = root().join("tests/servers/clickhouse.sh");
        self.shards[shard].server = Some(dir.spawn(&format!(
            "'{}' shard{shard} {http_port} {tcp_port} {members} &> shard{shard}.log",
            script.display()
        )));
        dir.wait_for(&format!("curl -sf --noproxy '*' 127.0.0.1:{http_port}"));
    }

    /// Kills a shard's server. Its data stays for the next [`Self::start`].
    pub fn kill(&mut self, shard: usize) {
        self.shards[shard].server = None;
    }

    /// The pid of a shard's server, which must be running.
    pub fn pid(&self, shard: usize) -> u32 {
        self.shards[shard].server.as_ref().unwrap().pid()
    }

    /// The HTTP port of a shard's server.
    pub fn port(&self, shard: usize) -> u16 {
        self.shards[shard].http_port
    }

    pub fn ports(&self) -> [u16; 2] {
        [self.port(0), self.port(1)]
    }

    pub fn url(&self, shard: usize) -> String {
        format!("clickhouse://127.0.0.1:{}/profiles", self.port(shard))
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
