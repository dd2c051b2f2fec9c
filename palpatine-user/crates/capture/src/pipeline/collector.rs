//! Takes each delivery to the stage that handles it, and closes rounds and batches.

use std::collections::BTreeMap;
use std::mem;

use palpatine_common::maps::{Attributes, Tallies};
use palpatine_common::notes::{NoteHeader, NoteKind};
use palpatine_objects::address_space::StackCopy;
use palpatine_profile::Owner;
use palpatine_profile::limits::{lost, missed};
use palpatine_profile::units::SECOND;

use super::batch::BatchBuilder;
use super::delivery::{CopyId, Delivery, SideBand};
use super::deltas::Deltas;
use super::files::{Files, SUBMISSIONS_WARNING};
use super::join::Join;
use super::loops::Observations;
use super::naming::Unnamed;
use super::residency::Ended;
use super::runtime_code::Unread;
use super::samples::SampleHead;
use super::stacks::RawStack;
use super::subjects::Subject;
use super::switches::SwitchWaits;
use super::unwinding::{Unwinding, Update};
use crate::events::records::TaskAt;
use crate::events::registry::Registry;
use crate::host::target::Target;
use crate::process::copies::{Copies, LONGEST_WAIT, Unwound};
use crate::process::image::StackCache;
use crate::process::processes::Processes;
use crate::runtimes::{self, Attachment, Status};

/// How long after its end a process or a mapping may still be asked for: a sample may wait for its
/// table, and then for the next drain.
const MEMORY: u64 = LONGEST_WAIT + 2 * SECOND;

/// What a stack copy is unwound for.
enum Purpose {
    /// To finish the stack of the kernel programs' count.
    Count(CopyId),
    /// To be the user stack of this sample.
    Sample(SampleHead),
    /// To tell where a thread is blocked.
    BlockedStack,
}

/// Makes batches of a profile out of what the sources deliver.
///
/// Deliveries come in rounds. In each, every source hands over what it has up to the same time,
/// and [`Collector::end_round`] follows.
pub struct Collector {
    pub batch: BatchBuilder,
    unwinding: Unwinding,
    copies: Copies<Purpose>,
    join: Join,
    files: Files,
    unread: Unread,
    /// Set by the first delivery of switches.
    switch_waits: Option<SwitchWaits>,
    /// The time up to which the kernel programs' buffers have been drained, or are about to be.
    drained_until: u64,
    /// `None` unless loops are measured.
    pub observations: Option<Observations>,
    /// Writes down all deliveries, to make a fixture for the replay tests.
    #[cfg(test)]
    pub recorder: Option<crate::replay::Recorder>,
}

impl Collector {
    /// Without `copies_use_tables`, stack copies are unwound by frame pointers only.
    pub fn new(
        registry: Registry,
        processes: Processes,
        unwinding: Unwinding,
        interval: u64,
        copies_use_tables: bool,
    ) -> Self {
        let mut copies = Copies::new(copies_use_tables);
        if unwinding.is_in_kernel() {
            copies.read_beyond_copies();
        }
        Self {
            batch: BatchBuilder::new(registry, processes, interval),
            copies,
            unwinding,
            join: Join::default(),
            files: Files::default(),
            unread: Unread::default(),
            switch_waits: None,
            drained_until: 0,
            observations: None,
            #[cfg(test)]
            recorder: None,
        }
    }

    /// Gets the kernel ready for the language runtimes that the target has or seems to start, so that
    /// their first samples have names too.
    pub fn prepare_for_runtimes(&mut self, target: &Target) {
        let processes = &mut self.batch.processes;
        let expected = match target {
            Target::Command(words) => runtimes::expected_of(words),
            _ => processes.images().filter_map(|image| image.runtime).collect(),
        };
        for runtime in expected {
            self.unwinding.prepare_for(runtime.kind());
        }
        if let Target::Processes(pids) = target
            && self.unwinding.is_in_kernel()
        {
            self.unwinding.publish_runtimes(pids, processes);
        }
    }

    pub fn deliver(&mut self, delivery: Delivery) {
        #[cfg(test)]
        if let Some(recorder) = &mut self.recorder {
            recorder.add(&delivery);
        }
        let batch = &mut self.batch;
        match delivery {
            Delivery::Origin(time) => batch.origin = time,
            Delivery::SideBand(side_band) => self.follow_processes(side_band),
            Delivery::Note(note) => self.add_note(note),
            Delivery::Flipped(time) => self.drained_until = time,
            Delivery::Buffers(drained) => self.join.add_buffers(drained, batch),
            Delivery::Turn { cpu, source, share } => self.join.deltas.set_share(cpu, source, share),
            Delivery::Tallies { tallies, copies } => self.set_tallies(&tallies, copies),
            Delivery::OpenWaits { threads, now, shortest } => {
                self.join.add_open_waits(threads, now, shortest, batch);
            }
            Delivery::StackCopy { id, at, copy } => {
                self.unwinding.note_copy(at.pid, at.time);
                self.unwind(Purpose::Count(id), at, copy.as_ref());
            }
            Delivery::Sample(at, sample) => {
                batch.accounts.reached += 1;
                let (head, copy) = SampleHead::split(*sample, at, &mut batch.processes);
                self.unwind(Purpose::Sample(head), at, copy.as_ref());
            }
            Delivery::Snapshot(snapshot) => {
                if let Some(observations) = &mut self.observations {
                    observations.add(snapshot);
                }
            }
            Delivery::DataMappings(mappings) => {
                for (at, region) in mappings {
                    batch.processes.map_data(*at, region);
                }
            }
            Delivery::Switches(switches) => {
                let Some(events) = batch.registry.waits else { return };
                let waits = self.switch_waits.get_or_insert_with(|| SwitchWaits::new(events));
                for (at, switch) in switches {
                    waits.apply(*at, *switch, batch.interval);
                }
            }
            Delivery::BlockedStack(at, copy) => {
                let Some(waits) = &mut self.switch_waits else { return };
                waits.expect_blocked_stack(at.tid, batch);
                self.unwind(Purpose::BlockedStack, at, Some(&copy));
            }
            Delivery::Readings { time, thread, readings } => {
                let owner =
                    thread.map_or(Owner::WHOLE_TARGET, |at| batch.owner(at, Attributes::NONE));
                batch.add_readings(time, owner, readings.iter().copied());
            }
            Delivery::Resident { at, resident, is_older } => {
                self.join.deltas.residency.add_exact(at, resident, is_older, batch);
            }
            Delivery::LastPeak { pid, bytes } => {
                self.join.deltas.residency.add_last_peak(pid, bytes)
            }
            Delivery::LostSamples(count) => {
                if let Some(observations) = &mut self.observations {
                    observations.note_gap();
                }
                batch.accounts.reached += count;
                *batch.accounts.lost.entry(lost::RING.into()).or_default() += count;
            }
            Delivery::Missed { what, count } => batch.add_missed(what, count),
            Delivery::Warning(warning) => batch.add_warning(warning),
        }
    }

    fn follow_processes(&mut self, SideBand { until, mut changes, lost, has_gap }: SideBand) {
        // Each CPU has its own ring, so an exit may be read before the mapping that preceded it.
        changes.sort_by_key(|(at, _)| at.time);
        for (at, change) in changes {
            self.batch.processes.apply(at, change);
        }
        self.batch.add_missed(missed::RECORDS, lost);
        if self.batch.code.forget_reused() {
            for image in
                self.batch.processes.images().filter(|image| image.generated_code.is_some())
            {
                image.stack_cache = StackCache::default();
            }
        }
        if lost != 0 || has_gap {
            self.batch.processes.rescan(until);
        }
        self.unwinding.update(&mut self.batch.processes, until, Update::WhereWrong);
        for file in self.batch.processes.files.newly_opened.iter_mut().flat_map(mem::take) {
            self.unwinding.tables.request_if_slow(&file);
        }
    }

    fn add_note(&mut self, note: &[u8]) {
        let Some(header) = note.get(..size_of::<NoteHeader>()) else { return };
        let header: NoteHeader = bytemuck::pod_read_unaligned(header);
        match header.kind() {
            Some(NoteKind::Region) => {
                if let Ok(region) = bytemuck::try_pod_read_unaligned(note) {
                    self.batch.regions.add(&region);
                }
            }
            Some(NoteKind::File) => {
                self.join.count_note(note.len());
                if let Some(warning) = self.files.add(note, &mut self.batch.subjects) {
                    self.batch.add_warning(warning);
                }
            }
            Some(NoteKind::Wait) => {
                if let Ok(wait) = bytemuck::try_pod_read_unaligned(note) {
                    self.join.count_note(note.len());
                    self.batch.subjects.by_id.insert(header.id, Subject::Wait(wait));
                }
            }
            Some(NoteKind::Code(_)) if header.pid != 0 => {
                if let Ok(sighting) = bytemuck::try_pod_read_unaligned(note) {
                    self.unread.add(sighting, &mut self.join, &mut self.batch);
                }
            }
            Some(NoteKind::Code(kind)) => {
                if let Some(code) = runtimes::of_kind(kind).and_then(|r| r.parse_note(note)) {
                    self.join.add_runtime_code(header.id, code, &mut self.batch);
                }
            }
            None => log::debug!("a note has an unknown kind"),
        }
    }

    fn set_tallies(&mut self, tallies: &Tallies, copies: u64) {
        let set = |account: &mut BTreeMap<String, u64>, cause: &str, total: u64| {
            if total != 0 {
                account.insert(cause.to_owned(), total);
            }
        };
        let accounts = &mut self.batch.accounts;
        accounts.reached = tallies.reached;
        set(&mut accounts.lost, lost::COUNTS, tallies.counts_full);
        set(&mut accounts.lost, lost::CHAINS, tallies.chains_full);
        set(&mut accounts.lost, lost::THREADS, tallies.threads_full);
        set(&mut accounts.lost, "came while a wait was recorded", tallies.walker_busy);
        set(&mut accounts.missed, missed::THREADS, tallies.threads_missed);
        set(&mut accounts.missed, missed::READINGS, tallies.readings_lost);
        set(&mut accounts.missed, missed::KERNEL_FRAMES, tallies.kernel_stacks_cut);
        set(&mut accounts.missed, missed::REGIONS, tallies.regions_missed);
        set(&mut accounts.missed, missed::ENDINGS, tallies.endings_joined);
        set(&mut accounts.missed, missed::MEMORY_CHANGES, tallies.memory_changes_lost);
        set(&mut accounts.work, "map_entries", self.join.entries);
        set(&mut accounts.work, "stack_copies", copies);
        set(&mut accounts.work, "readings_deferred", tallies.readings_deferred);
        if tallies.submissions != 0 {
            self.batch.add_warning(SUBMISSIONS_WARNING.into());
        }
    }

    fn unwind(&mut self, purpose: Purpose, at: TaskAt, copy: Option<&StackCopy>) {
        self.copies.add(purpose, at, copy, &mut self.batch.processes, &mut self.unwinding.tables);
    }

    /// The seed that the kernel programs are to hash chains with after the next flip of their buffers.
    pub fn next_chain_seed(&mut self) -> u64 {
        self.join.next_seed()
    }

    /// The blocked threads whose stacks should be delivered as [`Delivery::BlockedStack`].
    pub fn threads_to_peek(&mut self, now: u64) -> Vec<TaskAt> {
        self.switch_waits.as_mut().map_or_else(Vec::new, |waits| waits.threads_to_peek(now))
    }

    /// Books the waits that [`Delivery::Switches`] told of, up to `now`.
    pub fn book_switches(&mut self, now: u64) {
        if let Some(waits) = &mut self.switch_waits {
            waits.book(now, &mut self.batch);
        }
    }

    /// Does all that can be done with what was delivered up to `now`.
    pub fn end_round(&mut self, now: u64) {
        #[cfg(test)]
        if let Some(recorder) = &mut self.recorder {
            recorder.end_round(now);
        }
        self.unwinding.install_built(&mut self.batch.processes, now);
        self.copies.retry(now, &mut self.batch.processes, &mut self.unwinding.tables);
        self.unread.retry(&mut self.join, &mut self.batch);
        for sighting in mem::take(&mut self.copies.sightings) {
            self.unread.add(sighting, &mut self.join, &mut self.batch);
        }
        for unwound in mem::take(&mut self.copies.done) {
            self.use_unwound(unwound, now);
        }
        self.unwinding.publish_failed(&mut self.batch.processes, now);
        self.join.end_round(now, &mut self.batch);
        if let Some(memory) = &mut self.join.deltas.memory {
            memory.settle(self.drained_until, &mut self.batch);
        }
    }

    /// The processes that have ended after `time`, of those whose resident memory is known.
    pub fn ended_since(&mut self, time: u64) -> Vec<Ended> {
        self.join.deltas.residency.ended_since(time, &mut self.batch)
    }

    fn use_unwound(&mut self, Unwound { tag, at, stack }: Unwound<Purpose>, now: u64) {
        let batch = &mut self.batch;
        let mut user_stack = || batch.stack(at, RawStack::new(&stack.addresses, stack.ending), 0);
        match tag {
            Purpose::Count(id) => {
                self.unwinding.note_unwound_copy(at.pid, stack.ending, &mut batch.processes);
                self.join.add_copy(id, at.tid, stack, now);
            }
            Purpose::Sample(head) => {
                if let Some(waits) = &mut self.switch_waits
                    && !stack.addresses.is_empty()
                {
                    let stack = user_stack();
                    waits.set_running_stack(at.tid, stack, batch);
                }
                head.book(at, stack, batch);
            }
            Purpose::BlockedStack => {
                if let Some(waits) = &mut self.switch_waits {
                    waits.set_blocked_stack(at.tid, user_stack());
                }
            }
        }
    }

    /// Whether the unwind table of a large file is on its way.
    pub fn is_building_large_table(&self) -> bool {
        self.unwinding.tables.is_building_large()
    }

    /// Whether some stacks still wait for their tables.
    pub fn is_waiting_for_tables(&self) -> bool {
        self.copies.any_waiting()
    }

    /// Closes the batch after a round at `now`, and lets go of what is no longer needed.
    pub fn end_batch(&mut self, now: u64, is_last: bool) -> Unnamed {
        if is_last {
            // No more copies will come, so every count that is held is overdue.
            self.join.release_held(u64::MAX, &mut self.batch);
        }
        let Deltas { memory, residency, .. } = &mut self.join.deltas;
        if let Some(memory) = memory {
            memory.end_batch(now, is_last, &mut self.batch);
        }
        residency.end_batch(now, is_last || self.batch.has_windows, &mut self.batch);
        self.warn_of_runtimes();
        let observed = self.observations.as_mut().map(|all| all.take(&mut self.batch));
        let crowded_out = mem::take(&mut self.batch.processes.files.crowded_out);
        self.batch.add_missed(missed::FILES, crowded_out);
        self.batch.add_missed(missed::SPACES, self.unwinding.take_refused());
        self.batch.add_missed(missed::UNWIND_ROWS, mem::take(&mut self.unwinding.tables.cut_short));

        let processes = &mut self.batch.processes;
        processes.forget_before(now.saturating_sub(MEMORY));
        let expired = processes.files.expire(now);
        self.unwinding.evict(&expired, processes, now);
        for file in expired {
            self.batch.code.binaries.close(&file);
        }
        self.unwinding.retry_refused(processes, now);
        self.batch.accounts.work.insert("table_evictions".into(), self.unwinding.tables.evictions);
        Unnamed { observed: observed.unwrap_or_default(), ..self.batch.take(now) }
    }

    /// Makes the next batch stand alone, as [`BatchBuilder::start_window`] describes. It must come
    /// right after [`Self::end_batch`].
    pub fn start_window(&mut self, is_agent: bool) {
        let has_renewed_code = self.batch.start_window(is_agent);
        if has_renewed_code && let Some(waits) = &mut self.switch_waits {
            waits.forget_stacks();
        }
    }

    /// Says what the stacks lack of the language runtimes that were sampled.
    fn warn_of_runtimes(&mut self) {
        let is_walked = self.unwinding.is_in_kernel();
        let mut warnings = self.unwinding.take_warnings();
        for file in self.batch.processes.files.all().filter(|file| file.binary.get().is_some()) {
            match file.runtime() {
                Some((_, Err(warning))) => warnings.push(warning.clone()),
                Some((_, Ok(build))) if !is_walked => warnings.push(build.shortfall()),
                _ => {}
            }
        }
        for image in self.batch.processes.images() {
            if let Some(Attachment { status: Status::Refused(warning), .. }) = &image.attachment {
                warnings.push(warning.clone());
            }
        }
        for warning in warnings {
            self.batch.add_warning(warning);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use palpatine_profile::StackId;

    use super::*;
    use crate::events::records::Switch;
    use crate::process::arenas::Arenas;
    use crate::process::processes::Scope;
    use crate::process::tables::Tables;
    use crate::replay::FakeSystem;

    #[test]
    fn a_wait_without_bpf_drops_its_stack_when_stacks_are_numbered_anew() {
        let mut registry = Registry::default();
        registry.add_waits();
        let system = FakeSystem::default();
        system.set_process(2, "sleeper", Vec::new());
        let processes = Processes::new(Scope::All, Box::new(system));
        let tables = Tables::new(Arenas::new(0, None), &Arc::default()).unwrap();
        let unwinding = Unwinding::new(tables, None);
        let mut collector = Collector::new(registry, processes, unwinding, SECOND, true);

        // After an hour, code is renewed by its age.
        let at = TaskAt { pid: 2, tid: 2, time: 3600 * SECOND };
        collector.deliver(Delivery::Switches(&[(at, Switch::Blocked)]));
        assert_eq!(collector.threads_to_peek(at.time), [at]);
        collector.switch_waits.as_mut().unwrap().set_blocked_stack(at.tid, StackId::new(1000));
        collector.end_batch(at.time, false);
        collector.start_window(true);
        assert_eq!(collector.threads_to_peek(at.time), [at]);

        collector.book_switches(at.time + SECOND);
        let batch = collector.end_batch(at.time + SECOND, true).batch;
        assert_eq!(batch.data.samples.len(), 1);
        assert!(batch.data.samples[0].stack.index() < batch.definitions.nodes.len());
    }
}
