//! Palpatine's agent, in a PID namespace of its own.

use std::fs;
use std::process::ExitStatus;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::{Daemon, NEW_PID_NAMESPACE, Workdir};

pub struct Agent {
    /// The agent's parent, which made the namespace and passes its exit status on.
    unshare: Daemon,
    /// The file that has the agent's messages.
    log: String,
}

impl Agent {
    /// The agent's pid, as seen from outside its namespace.
    pub fn pid(&self) -> u32 {
        let parent = self.unshare.pid();
        let children = fs::read_to_string(format!("/proc/{parent}/task/{parent}/children"));
        children.unwrap().trim().parse().unwrap()
    }

    /// A command that prints a page of the agent's own server. The agent needs `--listen`.
    pub fn curl(&self, page: &str) -> String {
        let address = format!("$(grep -o 'http://[0-9.:]*' {} | head -1)", self.log);
        format!("curl -s --noproxy '*' {address}/{page}")
    }

    /// Sends a signal, and waits for the agent to end.
    pub fn stop(self, signal: Signal) -> ExitStatus {
        kill(Pid::from_raw(self.pid() as i32), signal).unwrap();
        self.unshare.wait()
    }
}

impl Workdir {
    /// Starts an agent, and the script `workload` in its namespace once it is profiling.
    ///
    /// The agent's messages go to `STORE.log`, and `STORE.done` appears when the workload is over.
    /// If the files exist, the script `preparation` runs in the namespace first, and `environment`
    /// holds the agent's variables.
    pub fn start_agent(&self, store: &str, flags: &str, workload: &str) -> Agent {
        let log = format!("{store}.log");
        let script = format!(
            "test ! -e preparation || . ./preparation
            (
                until grep -qs profiling {log}; do sleep 0.05; done
                {workload}
                : > {store}.done
            ) &
            exec env $(cat environment 2> /dev/null) \
                palpatine agent --store {store} {flags} 2> {log}"
        );
        self.write(&format!("{store}.sh"), script);
        self.run(&format!("rm -f {log} {store}.done"));
        let unshare = self.spawn(&format!("{NEW_PID_NAMESPACE} --kill-child bash {store}.sh"));
        self.wait_for(&format!("grep -qs 'profiling\\|error' {log}"));
        let messages = self.read(&log);
        assert!(!messages.contains("error"), "{messages}");
        Agent { unshare, log }
    }

    /// Waits until the store has all of the workload of [`Self::start_agent`].
    pub fn wait_until_stored(&self, store: &str) {
        // A file's name has its end, which is rounded to a second, as the fourth number. A sample may
        // wait for 3 s for its stack, and then is in a later window.
        let stored = format!("$(ls {store} | cut -s -d- -f4 | sort -n | tail -n 1)");
        let ended = format!("$(stat -c %Y {store}.done)");
        self.wait_for(&format!("test -e {store}.done && test {stored} -gt $(({ended} + 4))"));
    }

    /// Runs an agent with one-second windows until the script `workload` is over.
    pub fn run_agent(&self, store: &str, flags: &str, workload: &str) {
        let flags = format!("--window 1s --cpu-budget 100% {flags}");
        let agent = self.start_agent(store, &flags, workload);
        self.wait_for(&format!("test -e {store}.done"));
        assert!(agent.stop(Signal::SIGTERM).success());
    }
}
