//! Deliveries as plain data, one line of JSON each.

use std::cell::RefCell;
use std::fs;
use std::rc::Rc;

use palpatine_objects::address_space::StackCopy;
use serde::{Deserialize, Serialize};

use super::system::{fixture, region};
use crate::events::records::{Change, TaskAt};
use crate::pipeline::{CopyId, Delivery};

/// The bytes of a stack that are kept. The workloads' frames fit in them, and their environment doesn't.
const STACK_BYTES: usize = 96;

/// One thing that the kernel delivered about a thread.
#[derive(Clone, Serialize, Deserialize)]
pub enum Event {
    Change(Change),
    /// A whole sample, as it comes without BPF.
    Sample {
        ip: u64,
        weight: u64,
        kernel: Vec<u64>,
        user: Option<Stack>,
    },
    /// A count of the kernel programs, with the callers of its chain.
    Count {
        cpu: usize,
        chain: u64,
        callers: Vec<u64>,
        leaf: u64,
        samples: u32,
        weight: u64,
        ending: u32,
        copy: u32,
    },
    /// The stack copy for the count with this CPU and number.
    Copy {
        cpu: usize,
        number: u32,
        user: Option<Stack>,
    },
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Stack {
    pub ip: u64,
    /// By DWARF number.
    pub registers: [u64; 16],
    pub words: Vec<u64>,
}

impl Stack {
    fn of(copy: &StackCopy) -> Self {
        let bytes = copy.bytes.concat();
        let words = bytes[..bytes.len().min(STACK_BYTES)].as_chunks().0;
        let words = words.iter().copied().map(u64::from_le_bytes).collect();
        Self { ip: copy.cursor.address, registers: copy.cursor.registers, words }
    }
}

#[derive(Clone, Serialize, Deserialize)]
#[expect(clippy::large_enum_variant, reason = "nearly every entry is an event")]
pub enum Entry {
    Event(TaskAt, Event),
    /// The side band says that it has lost this many records.
    Lost(u64),
    /// The entries since the last one of these were read in one round, up to this time.
    EndOfRound(u64),
}

pub fn load(name: &str) -> Vec<Entry> {
    let text = fs::read_to_string(fixture(format!("{name}.jsonl"))).unwrap();
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

pub fn save(name: &str, entries: &[Entry]) {
    let lines: Vec<String> =
        entries.iter().map(|entry| serde_json::to_string(entry).unwrap()).collect();
    fs::write(fixture(format!("{name}.jsonl")), lines.join("\n") + "\n").unwrap();
}

/// Writes down what a live collector is given.
#[derive(Default)]
pub struct Recorder {
    pub entries: Rc<RefCell<Vec<Entry>>>,
    /// The kernel sends each chain once, by its hash.
    chains: rustc_hash::FxHashMap<u64, Vec<u64>>,
}

impl Recorder {
    pub fn add(&mut self, delivery: &Delivery) {
        let mut entries = self.entries.borrow_mut();
        let mut push = |at: TaskAt, event| entries.push(Entry::Event(at, event));
        match delivery {
            Delivery::SideBand(side_band) => {
                for (at, change) in &side_band.changes {
                    push(*at, Event::Change(without_local_path(change)));
                }
            }
            Delivery::Sample(at, sample) => {
                let user = sample.user.as_ref().map(Stack::of);
                push(
                    *at,
                    Event::Sample {
                        ip: sample.ip,
                        weight: sample.weight,
                        kernel: sample.kernel.clone(),
                        user,
                    },
                );
            }
            Delivery::StackCopy { id: CopyId::Sample { cpu, number, .. }, at, copy } => {
                push(
                    *at,
                    Event::Copy { cpu: *cpu, number: *number, user: copy.as_ref().map(Stack::of) },
                );
            }
            Delivery::Buffers(drained) => {
                self.chains
                    .extend(drained.chains().map(|(hash, callers)| (hash, callers.to_vec())));
                for count in drained.counts {
                    let event = Event::Count {
                        cpu: drained.cpu,
                        chain: count.chain,
                        callers: self.chains[&count.chain].clone(),
                        leaf: count.leaf,
                        samples: count.samples,
                        weight: count.weight,
                        ending: count.ending,
                        copy: count.copy,
                    };
                    push(TaskAt { pid: count.pid, tid: count.tid, time: count.time }, event);
                }
            }
            _ => {}
        }
    }

    pub fn end_round(&mut self, time: u64) {
        self.entries.borrow_mut().push(Entry::EndOfRound(time));
    }
}

/// Gives a mapped file the path and the inode that the fake system has for it.
fn without_local_path(change: &Change) -> Change {
    match change {
        Change::Mapped(mapped) if mapped.inode != 0 => {
            let name = mapped.path.file_name().unwrap().to_string_lossy();
            let mut moved = region(&name, mapped.addresses.clone());
            moved.offset = mapped.offset;
            Change::Mapped(moved)
        }
        other => other.clone(),
    }
}
