//! Starts a recording, and reads its sources until it is over.

use std::ffi::OsString;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use anyhow::{Result, ensure};
use palpatine_common::config::MAX_EVENTS;
use palpatine_common::unwind::Ending;
use palpatine_profile::{Interval, Meta, dates};
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::jitdumps::JitdumpFolder;
use super::mode::{self, Mode};
use super::wakeups::{Ticker, relay};
use crate::events::perf;
use crate::host::command::Supervisor;
use crate::host::cpus::HotplugState;
use crate::host::permissions;
use crate::host::target::Target;
use crate::host::{facts, sys};
use crate::pipeline::{Unnamed, ending_name};
use crate::runtimes::RUNTIMES;
use crate::settings::Settings;
use crate::sources::{Round, Sources};

/// Nanoseconds between batches. It bounds what `kill -9` can lose.
const BATCH_PERIOD: u64 = 600_000_000;
/// After a wake-up, further ones wait this long, so that a burst of records costs only a few rounds.
const DEBOUNCE: Duration = Duration::from_millis(1);
/// How long the kernel gets to report the command's `exec`.
const EXEC_PATIENCE: Duration = Duration::from_secs(2);

/// Lets another thread slow a session's sampling down.
#[derive(Clone)]
pub struct Pace {
    slowdown: Arc<AtomicU32>,
    wake: Arc<Notify>,
}

impl Pace {
    /// Asks for a rate that is `slowdown` times lower than the full one.
    pub fn set(&self, slowdown: u32) {
        if self.slowdown.swap(slowdown, Ordering::Relaxed) != slowdown {
            self.wake.notify_one();
        }
    }
}

/// What every measurement that starts now says of itself.
pub fn describe(target: &Target, interval_ns: u64) -> Meta {
    Meta {
        producer: concat!("palpatine ", env!("CARGO_PKG_VERSION")).into(),
        start_unix_ns: dates::now(),
        interval_ns,
        scope: target.kind().into(),
        target: target.title(),
        labels: facts::labels(),
        ..Meta::default()
    }
}

/// A recording of one target: [`open`](Self::open) it, [`start`](Self::start) it, and [`run`](Self::run) it.
pub struct Session {
    settings: Settings,
    mode: Mode,
    pub(crate) sources: Sources,
    /// The state of the CPUs in which the sources were opened.
    cpus: HotplugState,
    /// Its `wake` is notified whenever a round is due.
    pace: Pace,
    /// Held to the end, when it is deleted.
    jitdumps: Option<JitdumpFolder>,
    /// Its start time is set by [`Session::start`].
    pub meta: Meta,
}

impl Session {
    /// Opens every event, so that what can't work is refused before the command starts.
    pub fn open(mut settings: Settings) -> Result<Self> {
        ensure!(
            settings.events.len() <= MAX_EVENTS,
            "at most {MAX_EVENTS} events can be sampled at once"
        );
        perf::check_frequency(settings.frequency)?;
        sys::return_large_blocks();
        let pace = Pace { slowdown: Arc::new(1.into()), wake: Arc::default() };
        let cpus = HotplugState::current();
        let mut notes = Vec::new();
        let (mode, sources) = mode::open(&mut settings, &pace.wake, &mut notes)?;
        if settings.off_cpu {
            notes.push(
                "`report -e off-cpu` shows blocked time, and `-e wall-clock` all time together"
                    .into(),
            );
        }
        if matches!(settings.target, Target::All | Target::Cgroup(_)) {
            notes.extend(permissions::lacks_for_other_processes());
            if palpatine_objects::symbols::kernel_base().is_none() {
                notes.push("kernel frames have no names without CAP_SYSLOG, or with kernel.kptr_restrict at 2".into());
            }
        }
        // Loading the programs takes tens of megabytes for a moment.
        sys::trim_heap();

        let unwind = match mode {
            _ if !settings.uses_tables() => "fp",
            Mode::WithBpf { .. } => "kernel",
            Mode::WithoutBpf { .. } => "user",
        };
        let registry = &sources.collector.batch.registry;
        let meta = Meta {
            events: registry.sampled_events(),
            counters: registry.counted_events(),
            unwind: unwind.into(),
            endings: Ending::ALL.map(|ending| ending_name(ending).into()).to_vec(),
            notes,
            ..describe(&settings.target, settings.interval)
        };
        Ok(Self { settings, mode, sources, cpus, pace, jitdumps: None, meta })
    }

    /// `None` if the rate is fixed.
    pub fn pace(&self) -> Option<Pace> {
        self.settings.adaptive.then(|| self.pace.clone())
    }

    /// The monotonic time of time 0, or 0 until that is known.
    fn origin(&self) -> u64 {
        self.sources.collector.batch.origin
    }

    /// Starts the command, if there is one, and fixes time 0.
    pub fn start(&mut self, supervisor: &mut Supervisor) -> Result<()> {
        if !matches!(self.settings.target, Target::Command(_)) {
            self.sources.set_origin(perf::now());
        }
        if self.settings.delay == 0 {
            self.sources.enable()?;
        }
        if let Target::Command(words) = &self.settings.target {
            self.launch(&words.clone(), supervisor)?;
        }
        self.meta.start_unix_ns = dates::now().saturating_sub(perf::now() - self.origin());
        Ok(())
    }

    /// Starts the command, and waits for its `exec`, which is time 0.
    fn launch(&mut self, words: &[OsString], supervisor: &mut Supervisor) -> Result<()> {
        if matches!(self.mode, Mode::WithoutBpf { .. }) {
            self.ask_for_perf_maps(supervisor);
        }
        self.jitdumps = JitdumpFolder::ask_for(&mut supervisor.environment);
        let mut hooks: Vec<_> =
            self.sources.all.iter_mut().filter_map(|source| source.command_hook()).collect();
        let launched = perf::now();
        if hooks.is_empty() {
            supervisor.start(words, None)?;
        } else {
            supervisor
                .start(words, Some(&mut |pid| hooks.iter_mut().try_for_each(|hook| hook(pid))))?;
        }

        // The kernel reports an `exec` a moment after it has told us that it succeeded.
        let deadline = std::time::Instant::now() + EXEC_PATIENCE;
        loop {
            self.sources.round(Round::Urgent);
            if self.origin() != 0 {
                return Ok(());
            }
            if let Mode::WithoutBpf { coverage: Some(coverage) } = &mut self.mode
                && coverage.is_short()
            {
                // It has started on a CPU that has no ring.
                self.sources.set_origin(launched);
                coverage.follow(&mut self.sources, &self.settings);
                return Ok(());
            }
            ensure!(
                std::time::Instant::now() <= deadline,
                "the kernel hides this command, as it does set-user-id programs; record it with sudo"
            );
            std::thread::sleep(Duration::from_micros(100));
        }
    }

    /// Without BPF nothing walks a runtime's frames, so those that can are asked to list their code.
    /// A variable that the user has set stays as it is.
    fn ask_for_perf_maps(&mut self, supervisor: &mut Supervisor) {
        for (name, value) in RUNTIMES.iter().filter_map(|runtime| runtime.perf_map_variable()) {
            if std::env::var_os(name).is_none() {
                supervisor.environment.push((name, value.into()));
                self.sources.collector.batch.processes.owns_perf_maps = true;
            }
        }
    }

    /// Records until the target or the time is over, or until `sink` fails to take a batch.
    pub fn run(
        mut self,
        supervisor: &mut Supervisor,
        mut sink: impl FnMut(Unnamed) -> Result<()>,
    ) -> Result<()> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        runtime.block_on(async {
            self.collect(supervisor, &mut sink).await?;
            if let Some(usage) = supervisor.last_usage() {
                self.sources.command_ended(usage);
            }
            sink(self.last_batch().await?)
        })
    }

    /// The loop of a running session.
    async fn collect(
        &mut self,
        supervisor: &mut Supervisor,
        sink: &mut impl FnMut(Unnamed) -> Result<()>,
    ) -> Result<()> {
        let Settings { delay, duration, window, interval, intervals_per_reading, .. } =
            self.settings;
        let origin = self.origin();
        let wake = self.pace.wake.clone();
        let mut relays = relay(self.sources.descriptors(), &wake)?;
        let signals = sys::watch(&supervisor.signals)?;
        let has_ticks = self.sources.needs_ticks();
        let debounces = matches!(self.mode, Mode::WithBpf { .. });
        let ticker = Ticker::new(origin, has_ticks.then_some(interval * intervals_per_reading))?;
        self.sources.collector.batch.accounts.start_ns = delay;

        let zero = Instant::now() - Duration::from_nanos(perf::now() - origin);
        let at = |time: u64| zero + Duration::from_nanos(time);
        let batch_period = window.unwrap_or(BATCH_PERIOD);
        let start = sleep_until(at(delay));
        let stop = sleep_until(at(delay + duration.unwrap_or(0)));
        let next_batch = sleep_until(at(batch_period));
        let debounce = sleep(Duration::ZERO);
        tokio::pin!(start, stop, next_batch, debounce);
        let mut is_delayed = delay != 0;
        let mut is_debouncing = true;
        let mut slowdown = 1;
        loop {
            let next_look = self.sources.next_look();
            let look = sleep_until(at(next_look.unwrap_or(origin).saturating_sub(origin)));
            tokio::select! {
                ready = signals.readable() => {
                    ready?.clear_ready();
                    if supervisor.poll()? {
                        return Ok(());
                    }
                }
                () = &mut start, if is_delayed => {
                    is_delayed = false;
                    self.sources.enable()?;
                    if let Mode::WithoutBpf { coverage: Some(coverage) } = &mut self.mode {
                        coverage.begin();
                    }
                }
                () = &mut stop, if duration.is_some() => return Ok(()),
                () = &mut next_batch => {
                    if let Mode::WithoutBpf { coverage: Some(coverage) } = &mut self.mode
                        && !is_delayed
                    {
                        coverage.account(&mut self.sources);
                    }
                    sink(self.sources.batch(false))?;
                    if self.settings.separates_batches {
                        self.sources.collector.start_window(window.is_some());
                    } else {
                        self.sources.collector.batch.forget_full_tables();
                    }
                    if self.follow_cpus()? {
                        relays.shutdown().await;
                        relays = relay(self.sources.descriptors(), &wake)?;
                    }
                    let present = Interval::around(perf::now() - origin, batch_period);
                    next_batch.as_mut().reset(at(present.end));
                }
                () = look, if next_look.is_some() => { self.sources.look(); }
                ticked = ticker.next() => {
                    ticked.and_then(|()| self.sources.tick())?;
                    if self.follow_target() {
                        relays.shutdown().await;
                        relays = relay(self.sources.descriptors(), &wake)?;
                    }
                }
                () = &mut debounce, if is_debouncing => is_debouncing = false,
                () = wake.notified(), if !is_debouncing => {
                    self.sources.round(Round::Urgent);
                    // Rings of whole samples can't wait: they wake us only when they are filling up.
                    if debounces {
                        is_debouncing = true;
                        debounce.as_mut().reset(Instant::now() + DEBOUNCE);
                    }
                }
            }
            let wanted = self.pace.slowdown.load(Ordering::Relaxed);
            if wanted != slowdown {
                log::debug!("sampling {wanted} times slower than the full rate");
                self.sources.slow_down(wanted)?;
                slowdown = wanted;
            }
            if self.have_all_processes_ended() {
                return Ok(());
            }
        }
    }

    /// Whether the target of `-p` is over. The supervisor tells when a command is.
    fn have_all_processes_ended(&self) -> bool {
        let processes = &self.sources.collector.batch.processes;
        matches!(self.settings.target, Target::Processes(_))
            && processes.live_pids().next().is_none()
    }

    /// Moves the rings if the target has left the CPUs that have some, and returns whether it has.
    fn follow_target(&mut self) -> bool {
        let Mode::WithoutBpf { coverage: Some(coverage) } = &mut self.mode else { return false };
        coverage.look(&mut self.sources, &self.settings)
    }

    /// Opens the per-CPU events anew if CPUs have come or gone, and returns whether it has.
    fn follow_cpus(&mut self) -> Result<bool> {
        let Mode::WithBpf { buffered_cpus } = &self.mode else { return Ok(false) };
        let present = HotplugState::current();
        if present == self.cpus {
            return Ok(false);
        }
        let mut cpus = self.settings.target.cpus()?;
        cpus.retain(|cpu| buffered_cpus.contains(cpu));
        if self.sources.move_to_cpus(&cpus, &self.settings)? {
            self.cpus = present;
        }
        Ok(true)
    }

    /// Stops the sources, and waits for the tables that the last stacks need.
    async fn last_batch(&mut self) -> Result<Unnamed> {
        if let Mode::WithoutBpf { coverage: Some(coverage) } = &mut self.mode {
            coverage.finish(&mut self.sources);
        }
        self.sources.stop()?;
        let end = perf::now().saturating_sub(self.origin());
        while self.sources.collector.is_waiting_for_tables() {
            // A table has arrived, or it is time to give up on one.
            timeout(Duration::from_millis(100), self.pace.wake.notified()).await.ok();
            self.sources.round(Round::Urgent);
        }
        let mut last = self.sources.batch(true);
        let accounts = &mut last.batch.accounts;
        accounts.start_ns = accounts.start_ns.min(end);
        accounts.end_ns = end;
        accounts.finished = true;
        Ok(last)
    }
}
