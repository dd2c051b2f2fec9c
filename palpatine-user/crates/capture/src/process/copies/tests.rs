use std::sync::Arc;
use std::time::Duration;

use super::*;
use crate::process::arenas::Arenas;
use crate::process::processes::Scope;
use crate::replay::{FakeSystem, region, symbol_address};

const AT: TaskAt = TaskAt { pid: 2, tid: 2, time: SECOND };

/// The fixture `parent` at the first instruction of `parent_work`, as if `_start` had called that.
struct Scene {
    copies: Copies<&'static str>,
    processes: Processes,
    tables: Tables,
    copy: OwnedCopy,
    stack: Vec<u64>,
}

impl Scene {
    fn new() -> Self {
        let system = FakeSystem::default();
        system.set_process(2, "parent", vec![region("parent", 0x40_0000..0x40_1000)]);
        let [work, start] = ["parent_work", "_start"].map(|name| symbol_address("parent", name));
        let bytes = (start + 1).to_le_bytes().to_vec();
        Self {
            copies: Copies::new(true),
            processes: Processes::new(Scope::All, Box::new(system)),
            tables: Tables::new(Arenas::new(4096, None), &Arc::default()).unwrap(),
            copy: OwnedCopy {
                cursor: Cursor::without_registers(work, 0x7000),
                bytes,
                is_cut: false,
            },
            stack: vec![work, start],
        }
    }

    fn add(&mut self, tag: &'static str) {
        self.copies.add(tag, AT, Some(&self.copy.borrow()), &mut self.processes, &mut self.tables);
    }

    fn retry(&mut self, now: u64) {
        self.copies.retry(now, &mut self.processes, &mut self.tables);
    }

    fn endings(&self) -> Vec<(&str, Ending)> {
        self.copies.done.iter().map(|unwound| (unwound.tag, unwound.stack.ending)).collect()
    }
}

#[test]
fn a_copy_waits_for_its_table() {
    let mut scene = Scene::new();
    scene.add("early");
    scene.retry(AT.time);
    assert!(scene.copies.any_waiting() && scene.endings().is_empty());

    let built = loop {
        match scene.tables.next_built() {
            Some(built) => break built,
            None => std::thread::sleep(Duration::from_millis(1)),
        }
    };
    scene.tables.install(built);
    scene.add("late");
    scene.retry(AT.time);
    assert_eq!(scene.endings(), [("late", Ending::Complete), ("early", Ending::Complete)]);
    assert!(scene.copies.done.iter().all(|unwound| unwound.stack.addresses == scene.stack));
    assert_eq!(scene.copies.waiting_bytes, 0);
}

#[test]
fn a_copy_whose_table_never_comes_is_given_up_on() {
    let mut scene = Scene::new();
    scene.add("only");
    scene.retry(AT.time + LONGEST_WAIT);
    assert!(scene.endings().is_empty());
    scene.retry(AT.time + LONGEST_WAIT + 1);
    assert_eq!(scene.endings(), [("only", Ending::Loading)]);
    assert_eq!(scene.copies.done[0].stack.addresses, scene.stack[..1]);
}

#[test]
fn copies_beyond_the_memory_bound_do_not_wait() {
    let mut scene = Scene::new();
    scene.copy.bytes.resize(MOST_WAITING / 2, 0);
    scene.add("fits");
    scene.add("too much");
    assert_eq!(scene.endings(), [("too much", Ending::Loading)]);
}
