use super::*;
use crate::replay::{FakeSystem, region};

fn at(pid: u32, time: u64) -> TaskAt {
    TaskAt { pid, tid: pid, time }
}

fn exec(name: &str) -> Change {
    Change::Named { name: name.into(), by_exec: true }
}

fn forked_by(parent: u32) -> Change {
    Change::Forked { parent_pid: parent, parent_tid: parent }
}

/// The name of the file that a process had at address 0x1000.
fn file_at(processes: &mut Processes, at: TaskAt) -> Option<String> {
    let mapping = processes.image_at(at).space.lookup(Address(0x1000), at.time)?;
    Some(mapping.file.as_ref()?.path.file_name()?.to_string_lossy().into_owned())
}

/// Process 2, a child of the collector's process 1, runs `parent` from time 10 on.
fn with_command(system: &FakeSystem) -> Processes {
    let mut processes = Processes::new(Scope::ChildrenOf(1), Box::new(system.clone()));
    processes.apply(at(2, 5), forked_by(1));
    processes.apply(at(2, 10), exec("parent"));
    processes.apply(at(2, 11), Change::Mapped(region("parent", 0x1000..0x2000)));
    processes
}

#[test]
fn a_child_has_its_parents_code_until_its_exec() {
    let mut processes = with_command(&FakeSystem::default());
    processes.apply(at(3, 20), forked_by(2));
    processes.apply(at(3, 30), exec("child"));
    processes.apply(at(3, 31), Change::Mapped(region("child", 0x1000..0x2000)));
    let files = [at(3, 25), at(3, 35), at(2, 35)].map(|at| file_at(&mut processes, at).unwrap());
    assert_eq!(files, ["parent", "child", "parent"]);
    assert_eq!([25, 35].map(|time| processes.next_exec(at(3, time))), [Some(30), None]);
    assert_eq!(processes.first_exec, Some(10));
}

#[test]
fn strangers_and_the_collectors_own_threads_are_not_followed() {
    let mut processes = with_command(&FakeSystem::default());
    processes.apply(at(8, 20), forked_by(7));
    processes.apply(at(8, 21), exec("stranger"));
    processes.apply(TaskAt { pid: 1, tid: 9, time: 22 }, forked_by(1));
    processes.apply(at(0, 23), forked_by(2));
    assert_eq!(processes.live_pids().collect::<Vec<_>>(), [2]);
}

#[test]
fn an_ended_process_is_remembered_for_its_late_samples_and_then_forgotten() {
    let mut processes = with_command(&FakeSystem::default());
    processes.apply(at(2, 50), Change::Exited);
    assert!(processes.live(2).is_none());
    processes.forget_before(50);
    assert_eq!(file_at(&mut processes, at(2, 40)).unwrap(), "parent");
    processes.forget_before(51);
    assert_eq!(processes.image_at(at(2, 40)).name, UNKNOWN);
}

#[test]
fn a_process_without_records_is_read_from_proc() {
    let system = FakeSystem::default();
    system.set_process(5, "running", vec![region("child", 0x1000..0x2000)]);
    let mut processes = with_command(&system);
    assert_eq!(file_at(&mut processes, at(5, 99)).unwrap(), "child");
    assert_eq!(processes.image_at(at(5, 1)).name, "running");
}

#[test]
fn pruning_drops_what_proc_no_longer_shows_but_not_what_it_cannot_show() {
    let system = FakeSystem::default();
    let mut processes = with_command(&system);
    let library = region("first.so", 0x5000..0x6000);
    processes.apply(at(2, 12), Change::Mapped(library.clone()));
    assert_eq!(processes.prune_mappings(20).len(), 2);

    system.set_process(2, "parent", vec![library]);
    assert_eq!(processes.prune_mappings(30).len(), 1);
    assert_eq!(
        [29, 30].map(|time| file_at(&mut processes, at(2, time))),
        [Some("parent".into()), None]
    );
}
