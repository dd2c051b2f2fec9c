//! The labels that the agent adds, and the rules that choose processes by them.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use nix::unistd::{Uid, User};
use palpatine_profile::{Labels, Owner, Profile};
use rustc_hash::{FxHashMap, FxHashSet};
use wildmatch::WildMatch;

use super::kubelet::Pods;

/// Labels that rules can name, besides the user's own.
pub const BUILT_IN: [&str; 18] = [
    "host",
    "kernel",
    "arch",
    "cpu_model",
    "cpu_id",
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

/// A directory server may have been down, so a user without a name is looked for again.
const LOOK_AGAIN: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct Labelling {
    /// The user's own. They take the place of built-in ones.
    pub own: Labels,
    /// Labels with patterns. A process is kept if it matches any of the first, and none of the second.
    pub include: Vec<(String, String)>,
    pub exclude: Vec<(String, String)>,
    pub kubelet_logs: PathBuf,
    pub pods: Pods,
    /// By uid, the name or else when it was looked for.
    pub users: FxHashMap<String, Result<String, Instant>>,
}

impl Labelling {
    fn user(&mut self, uid: String) -> String {
        let find = || User::from_uid(Uid::from_raw(uid.parse().ok()?)).ok()?;
        let look = || find().map(|user| user.name).ok_or(Instant::now());
        let known = self.users.entry(uid.clone()).or_insert_with(look);
        if known.as_ref().is_err_and(|looked| looked.elapsed() > LOOK_AGAIN) {
            *known = look();
        }
        known.clone().unwrap_or(uid)
    }

    /// Returns how many samples the rules left out.
    pub fn apply(&mut self, window: &mut Profile) -> u64 {
        window.meta.labels.extend(self.own.clone());
        let mut has_looked = false;
        for process in &mut window.processes {
            let labels = &mut process.labels;
            if let Some(uid) = labels.remove("uid") {
                labels.insert("user".into(), self.user(uid));
            }
            let is_new = labels.contains_key("container_id")
                && self.pods.find(labels).is_none_or(|names| !names.contains_key("container"));
            if is_new && !std::mem::replace(&mut has_looked, true) {
                self.pods = Pods::read(&self.kubelet_logs);
            }
            if let Some(names) = self.pods.find(labels) {
                // Unlike its id, this name outlasts a restart and is the same on every node.
                let service = names
                    .get("container")
                    .map(|container| format!("{}/{container}", names["namespace"]));
                labels.extend(
                    names
                        .clone()
                        .into_iter()
                        .chain(service.map(|service| ("service".into(), service))),
                );
            }
            labels.retain(|name, _| !self.own.contains_key(name));
        }
        let matches = |thread: Owner, rules: &[(String, String)]| {
            rules.iter().any(|(name, pattern)| {
                window
                    .label(thread, name)
                    .is_some_and(|value| WildMatch::new(pattern).matches(&value))
            })
        };
        let is_kept = |thread| {
            (self.include.is_empty() || matches(thread, &self.include))
                && !matches(thread, &self.exclude)
        };
        let dropped: FxHashSet<Owner> =
            window.owners().into_iter().filter(|owner| !is_kept(*owner)).collect();
        let samples = window.data.samples.iter();
        let left_out = samples
            .filter(|sample| dropped.contains(&sample.owner()))
            .map(|sample| sample.count)
            .sum();
        if !dropped.is_empty() {
            window.data.keep(|_, owner| f64::from(!dropped.contains(&owner)));
        }
        left_out
    }
}
