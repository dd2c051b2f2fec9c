//! Agents in PID namespaces of their own, and servers on loopback.

use std::fs;
use std::net::TcpListener;
use std::process::{Child, ExitStatus};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::{Bench, root, target};

/// A process that ends with this value.
pub struct Daemon(pub Child);

impl Drop for Daemon {
    fn drop(&mut self) {
        self.0.kill().and_then(|()| self.0.wait()).ok();
    }
}

pub struct Agent(Daemon);

impl Agent {
    pub fn pid(&self) -> u32 {
        let outer = self.0.0.id();
        fs::read_to_string(format!("/proc/{outer}/task/{outer}/children"))
            .unwrap()
            .trim()
            .parse()
            .unwrap()
    }

    pub fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.pid() as i32), signal).unwrap();
    }

    pub fn stop(mut self, signal: Signal) -> ExitStatus {
        self.signal(signal);
        self.0.0.wait().unwrap()
    }
}

/// The Python that has chdb and OpenTelemetry's decoder.
pub fn python() -> String {
    target().join("python/bin/python").display().to_string()
}

/// Ports below those that the kernel hands out, so that they stay free while their server is down.
fn free_ports<const N: usize>() -> [u16; N] {
    static TAKEN: std::sync::atomic::AtomicU16 = std::sync::atomic::AtomicU16::new(0);
    let next = || {
        20_000
            + (std::process::id() % 100) as u16 * 100
            + TAKEN.fetch_add(1, std::sync::atomic::Ordering::Relaxed)
    };
    [(); N].map(|()| {
        std::iter::repeat_with(next)
            .find(|port| TcpListener::bind(("127.0.0.1", *port)).is_ok())
            .unwrap()
    })
}

/// Two ClickHouse servers, as the cluster `fleet`.
pub struct Cluster {
    pub http: [u16; 2],
    tcp: [u16; 2],
    pub shards: [Option<Daemon>; 2],
}

impl Cluster {
    /// Starts the first `shards` of them.
    pub fn new(bench: &Bench, shards: usize) -> Self {
        let mut cluster = Self { http: free_ports(), tcp: free_ports(), shards: [None, None] };
        (0..shards).for_each(|shard| cluster.start(bench, shard));
        cluster
    }

    pub fn start(&mut self, bench: &Bench, shard: usize) {
        let ([first, second], http, tcp) = (self.tcp, self.http[shard], self.tcp[shard]);
        let script = root().join("tests/servers/clickhouse.sh");
        self.shards[shard] = Some(bench.daemon(&format!(
            "'{}' shard{shard} {http} {tcp} {first} {second} &> shard{shard}.log",
            script.display()
        )));
        bench.wait_for(&format!("curl -sf --noproxy '*' 127.0.0.1:{http}"));
    }

    pub fn url(&self, shard: usize) -> String {
        format!("clickhouse://127.0.0.1:{}/profiles", self.http[shard])
    }

    pub fn migrate(&self, bench: &Bench) -> String {
        bench.run(&format!("palpatine migrate --cluster fleet {} {}", self.url(0), self.url(1))).out
    }
}

impl Bench {
    pub fn daemon(&self, command: &str) -> Daemon {
        Daemon(self.command(&format!("exec {command}")).spawn().unwrap())
    }

    /// Starts a script of `tests/servers`, and returns its port. What it prints goes to `NAME.log`.
    pub fn server(&self, name: &str, arguments: &str) -> (Daemon, u16) {
        let script = root().join(format!("tests/servers/{name}.py"));
        let daemon = self.daemon(&format!(
            "'{}' -B '{}' {name}.port {arguments} &> {name}.log",
            python(),
            script.display()
        ));
        self.wait_for(&format!("test -e {name}.port"));
        (daemon, self.text(&format!("{name}.port")).parse().unwrap())
    }

    pub fn sql(&self, port: u16, statement: &str) -> String {
        let mut curl = self.command(&format!(
            "curl -sS --fail-with-body --noproxy '*' 127.0.0.1:{port} --data-binary \"$SQL\""
        ));
        let output = curl.env("SQL", statement).output().unwrap();
        let text = String::from_utf8_lossy(&output.stdout).trim().to_owned();
        assert!(output.status.success(), "{statement}: {text}");
        text
    }

    /// Starts an agent with the store `name`, and then `workload` beside it. Its messages go to
    /// `NAME.log`. The files `preparation` and `environment` set up its namespace and its variables.
    pub fn agent(&self, name: &str, flags: &str, workload: &str) -> Agent {
        let script = format!(
            "test ! -e preparation || . ./preparation\n(until grep -qs profiling {name}.log; do sleep 0.05; done\n{workload}\n: > {name}.done) &\nexec env $(cat environment 2> /dev/null) palpatine agent --store {name} {flags} 2> {name}.log"
        );
        fs::write(self.path(&format!("{name}.sh")), script).unwrap();
        self.run(&format!("rm -f {name}.log {name}.done"));
        let agent = Agent(
            self.daemon(&format!("unshare --pid --fork --kill-child --mount-proc bash {name}.sh")),
        );
        self.wait_for(&format!("grep -qs 'profiling\\|error' {name}.log"));
        assert!(
            !self.text(&format!("{name}.log")).contains("error"),
            "{}",
            self.text(&format!("{name}.log"))
        );
        agent
    }

    /// The same with one-second windows, until the workload is over.
    pub fn agent_run(&self, name: &str, flags: &str, workload: &str) {
        let agent = self.agent(name, &format!("--window 1s --cpu-budget 100% {flags}"), workload);
        self.wait_for(&format!("test -e {name}.done"));
        assert!(agent.stop(Signal::SIGTERM).success());
    }

    /// A script that prints a path of the agent `name`'s own server.
    pub fn monitor(&self, name: &str, path: &str) -> String {
        format!("curl -s --noproxy '*' $(grep -o 'http://[0-9.:]*' {name}.log | head -1)/{path}")
    }
}
