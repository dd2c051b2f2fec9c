//! A source that delivers a transcript, and the profile that comes of it.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use bytemuck::Zeroable;
use palpatine_common::maps::Count;
use palpatine_common::unwind::{Cursor, Ending};
use palpatine_profile::{EventId, LiveProfile, Meta, Profile};

use super::system::FakeSystem;
use super::transcript::{Entry, Event, Stack};
use crate::events::records::{Sample, TaskAt};
use crate::events::registry::{Registry, Sampling};
use crate::pipeline::{Collector, CopyId, Delivery, Drained, SideBand, Unwinding, ending_name};
use crate::process::arenas::Arenas;
use crate::process::copies::OwnedCopy;
use crate::process::processes::{Processes, Scope};
use crate::process::tables::Tables;
use crate::sources::{Round, Source, Sources};
use crate::{DebugInfo, NamedBatches, Pipeline};

const TABLE_WORDS: u32 = 1 << 16;

struct Player {
    entries: VecDeque<Entry>,
}

impl Source for Player {
    /// Delivers one round, with its side band first as a session does.
    fn read(&mut self, until: u64, collector: &mut Collector) {
        let mut side_band = SideBand { until, ..SideBand::default() };
        let mut others = Vec::new();
        while let Some(entry) = self.entries.pop_front() {
            match entry {
                Entry::Event(at, Event::Change(change)) => side_band.changes.push((at, change)),
                Entry::Event(at, event) => others.push((at, event)),
                Entry::Lost(count) => side_band.lost += count,
                Entry::EndOfRound(_) => break,
            }
        }
        collector.deliver(Delivery::SideBand(side_band));
        for (at, event) in others {
            deliver(at, event, until, collector);
        }
    }
}

fn deliver(at: TaskAt, entry: Event, now: u64, collector: &mut Collector) {
    let event = EventId::FIRST;
    let owned = |Stack { ip, registers, words }| OwnedCopy {
        cursor: Cursor::new(ip, registers),
        bytes: bytemuck::cast_slice(&words).to_vec(),
        is_cut: false,
    };
    match entry {
        Event::Change(_) => unreachable!("changes go in the side band"),
        Event::Sample { ip, weight, kernel, user } => {
            let copy = user.map(owned);
            let user = copy.as_ref().map(OwnedCopy::borrow);
            let sample = Sample {
                number: None,
                event,
                is_slow: false,
                weight,
                ip,
                kernel,
                user,
                registers: Default::default(),
            };
            collector.deliver(Delivery::Sample(at, Box::new(sample)));
        }
        Event::Copy { cpu, number, user } => {
            let copy = user.map(owned);
            let id = CopyId::Sample { cpu, event, number };
            collector.deliver(Delivery::StackCopy {
                id,
                at,
                copy: copy.as_ref().map(OwnedCopy::borrow),
            });
        }
        Event::Count { cpu, chain, callers, leaf, samples, weight, ending, copy } => {
            let TaskAt { pid, tid, time } = at;
            let counts = &[Count {
                time,
                chain,
                leaf,
                weight,
                pid,
                tid,
                samples,
                copy,
                ending,
                ..Count::zeroed()
            }];
            let chain_words = &[&[chain, callers.len() as u64], &callers[..]].concat();
            collector.deliver(Delivery::Buffers(Drained {
                cpu,
                time: now,
                counts,
                chain_words,
                deltas: &[],
            }));
        }
    }
}

/// Plays a transcript, with a batch after each round, on a machine whose `/proc` is `system`'s.
pub fn play(entries: Vec<Entry>, system: FakeSystem) -> Profile {
    let round_end =
        |entry: &Entry| if let Entry::EndOfRound(time) = entry { Some(*time) } else { None };
    let times: Vec<u64> = entries.iter().filter_map(round_end).collect();
    let round_count = times.len();
    // The clock stands still after the last round, so no stack gives up on its table.
    let mut clock = times.clone().into_iter().chain(std::iter::repeat(times[round_count - 1]));

    let mut registry = Registry::default();
    registry.add_sampled(palpatine_profile::Event::new("cpu-clock"), Sampling::Overflow);
    let meta = Meta {
        events: registry.sampled_events(),
        endings: Ending::ALL.map(|ending| ending_name(ending).into()).to_vec(),
        ..Meta::default()
    };
    let arenas = Arenas::new(TABLE_WORDS, None);
    let unwinding = Unwinding::new(Tables::new(arenas, &Arc::default()).unwrap(), None);
    let processes = Processes::new(Scope::All, Box::new(system));
    let mut sources = Sources {
        all: vec![Box::new(Player { entries: entries.into() })],
        collector: Collector::new(registry, processes, unwinding, 10_000_000, true),
        clock: Box::new(move || clock.next().unwrap()),
    };

    let pipeline = Pipeline::start(DebugInfo::All, 1, |batches| gather(meta, batches)).unwrap();
    for _ in 0..round_count {
        pipeline.send(sources.batch(false)).unwrap();
    }
    while sources.collector.is_waiting_for_tables() {
        std::thread::sleep(Duration::from_millis(1));
        sources.round(Round::Urgent);
    }
    pipeline.send(sources.batch(true)).unwrap();
    pipeline.finish().unwrap()
}

fn gather(meta: Meta, batches: NamedBatches) -> Profile {
    let mut live = LiveProfile::new(meta);
    for named in batches {
        live.extend(named.batch.definitions, named.symbols);
        live.profile.data.append(&named.batch.data);
        live.profile.accounts = named.batch.accounts;
    }
    live.profile
}
