//! The labels that the agent adds, and the rules that choose processes by them.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use nix::unistd::{Uid, User};
use palpatine_profile::{Labels, Owner, Profile, ThreadId};
use rustc_hash::{FxHashMap, FxHashSet};
use wildmatch::WildMatch;

use crate::kubelet::Pods;

/// Labels that rules can name, besides the user's own.
pub const BUILT_IN: [&str; 21] = [
    "host",
    "kernel",
    "arch",
    "cpu_model",
    "cpu_id",
    "cpu_revision",
    "cpu_slots",
    "smt",
    "cpus",
    "process",
    "service",
    "user",
    "cgroup",
    "unit",
    "container_id",
    "container",
    "pod",
    "namespace",
    "job",
    "task",
    "rank",
];

/// A directory server may have been down, so a user without a name is looked up again after this
/// long.
const RETRY_LOOKUP_AFTER: Duration = Duration::from_secs(60);

/// A test of one label's value.
#[derive(Clone)]
pub struct Rule {
    pub label: String,
    pattern: WildMatch,
}

impl Rule {
    /// In `glob`, `*` stands for any text and `?` for one character. It must match the whole value.
    pub fn new(label: String, glob: &str) -> Self {
        Self { label, pattern: WildMatch::new(glob) }
    }

    fn matches(&self, window: &Profile, owner: Owner) -> bool {
        window.label(owner, &self.label).is_some_and(|value| self.pattern.matches(&value))
    }
}

/// Which processes are kept.
pub struct Rules {
    /// A process must match one of these, unless there are none.
    pub include: Vec<Rule>,
    /// A process must match none of these.
    pub exclude: Vec<Rule>,
}

impl Rules {
    fn keeps(&self, window: &Profile, owner: Owner) -> bool {
        let any_matches = |rules: &[Rule]| rules.iter().any(|rule| rule.matches(window, owner));
        (self.include.is_empty() || any_matches(&self.include)) && !any_matches(&self.exclude)
    }

    /// Removes the samples and readings of the other processes, and returns how many samples those
    /// were. Readings of the whole target stay.
    fn apply(&self, window: &mut Profile) -> u64 {
        let owners = window.owners().into_iter();
        let rejected: FxHashSet<Owner> =
            owners.filter(|owner| !self.keeps(window, *owner)).collect();
        if rejected.is_empty() {
            return 0;
        }
        let left_out =
            window.data.samples.iter().filter(|sample| rejected.contains(&sample.owner()));
        let left_out = left_out.map(|sample| sample.count).sum();
        window.data.keep(|_, owner| if rejected.contains(&owner) { 0.0 } else { 1.0 });
        let is_kept = |thread: &ThreadId| !rejected.contains(&Owner::from(*thread));
        let threads: Vec<ThreadId> = window.threads.ids().filter(is_kept).collect();
        let pids: FxHashSet<u32> =
            threads.iter().filter_map(|thread| Some(window.process_of(*thread)?.pid)).collect();
        window.accounts.kills.retain(|kill| pids.contains(&kill.pid));
        window.keep_residences_of(threads);
        left_out
    }
}

/// Completes each window's labels, and drops the processes that the user doesn't want.
pub struct Labelling {
    /// The labels of `--label`. They take the place of built-in ones.
    overrides: Labels,
    rules: Rules,
    kubelet_logs: PathBuf,
    pods: Pods,
    users: UserNames,
}

impl Labelling {
    /// `kubelet_logs` is the folder that holds the kubelet's `pods` and `containers`.
    pub fn new(overrides: Labels, rules: Rules, kubelet_logs: PathBuf) -> Self {
        Self { overrides, rules, kubelet_logs, pods: Pods::default(), users: UserNames::default() }
    }

    /// Labels and filters a window. Returns how many samples the rules left out.
    pub(crate) fn apply(&mut self, window: &mut Profile) -> u64 {
        window.meta.labels.extend(self.overrides.clone());
        let mut has_read_pods = false;
        for process in &mut window.processes {
            let labels = &mut process.labels;
            if let Some(uid) = labels.remove("uid") {
                labels.insert("user".into(), self.users.name(uid));
            }
            // A container that Kubernetes didn't start never gets a name, so look once a window at
            // most.
            if !has_read_pods && self.is_unnamed_container(labels) {
                self.pods = Pods::read(&self.kubelet_logs);
                has_read_pods = true;
            }
            if let Some(names) = self.pods.find(labels) {
                names.add_to(labels);
            }
            // A process's label would hide the override, which is a label of the host.
            labels.retain(|name, _| !self.overrides.contains_key(name));
        }
        self.rules.apply(window)
    }

    fn is_unnamed_container(&self, process: &Labels) -> bool {
        process.contains_key("container_id")
            && self.pods.find(process).is_none_or(|names| !names.has_container())
    }
}

/// A cache of the user database, which may be on another machine.
#[derive(Default)]
struct UserNames {
    by_uid: FxHashMap<String, Lookup>,
}

enum Lookup {
    Found(String),
    FailedAt(Instant),
}

impl UserNames {
    /// The user's name, or else the uid itself.
    fn name(&mut self, uid: String) -> String {
        let lookup = self.by_uid.entry(uid.clone()).or_insert_with(|| look_up_user(&uid));
        if matches!(lookup, Lookup::FailedAt(time) if time.elapsed() > RETRY_LOOKUP_AFTER) {
            *lookup = look_up_user(&uid);
        }
        match lookup {
            Lookup::Found(name) => name.clone(),
            Lookup::FailedAt(_) => uid,
        }
    }
}

fn look_up_user(uid: &str) -> Lookup {
    if let Ok(uid) = uid.parse()
        && let Ok(Some(user)) = User::from_uid(Uid::from_raw(uid))
    {
        return Lookup::Found(user.name);
    }
    Lookup::FailedAt(Instant::now())
}
