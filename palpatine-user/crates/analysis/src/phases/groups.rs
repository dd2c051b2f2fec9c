//! Which threads go through their phases together.
//!
//! The threads of one program do. The services of a machine have nothing to do with each other, and
//! their sum would change whenever any of them did.

use palpatine_profile::{IdVec, Interner, Profile, ThreadId};

use super::ids::GroupId;

/// Whether each service of a source with this [`scope`](palpatine_profile::Meta::scope) has phases
/// of its own. A command or a set of pids is one group.
pub fn has_services(scope: &str) -> bool {
    matches!(scope, "machine" | "cgroup")
}

/// The name of each thread's group: its service, or the target if that is a command or a set of pids.
pub fn service_of_threads(profile: &Profile) -> IdVec<ThreadId, String> {
    let Grouping { names, group_of } = Grouping::new(profile);
    group_of.map(|group| names[*group].clone())
}

/// A profile's threads, sorted into groups.
pub struct Grouping {
    /// The name of each group's service, or that of the target.
    pub names: IdVec<GroupId, String>,
    pub group_of: IdVec<ThreadId, GroupId>,
}

impl Grouping {
    /// Groups by service or not at all, as [`has_services`] says.
    pub fn new(profile: &Profile) -> Self {
        if has_services(&profile.meta.scope) {
            Self::by_service(profile)
        } else {
            Self::single(profile)
        }
    }

    fn single(profile: &Profile) -> Self {
        // A target that was given by pids goes by the name of its first process.
        let name = match profile.processes.first() {
            Some(process) if profile.meta.scope == "process" => &process.name,
            _ => &profile.meta.target,
        };
        Self { names: vec![name.clone()].into(), group_of: profile.threads.map(|_| GroupId::FIRST) }
    }

    fn by_service(profile: &Profile) -> Self {
        let mut services = Interner::default();
        let mut names = IdVec::default();
        let mut group_of = IdVec::default();
        for thread in profile.threads.ids() {
            let service = profile.label(thread, "service").unwrap_or_default();
            group_of.push(services.intern(service, |name| {
                names.push(name.to_string());
            }));
        }
        Self { names, group_of }
    }
}

/// Tells each thread's group.
pub trait Groups {
    /// How many groups there are, which is at least one.
    fn count(&self) -> usize;

    /// The group of a sample's or a row's thread. Counters of the whole target go to the first group.
    fn of(&self, thread: Option<ThreadId>) -> GroupId;
}

impl Groups for IdVec<ThreadId, GroupId> {
    fn count(&self) -> usize {
        self.iter().max().map_or(1, |last| last.index() + 1)
    }

    #[inline]
    fn of(&self, thread: Option<ThreadId>) -> GroupId {
        thread.and_then(|thread| self.get(thread).copied()).unwrap_or(GroupId::FIRST)
    }
}
