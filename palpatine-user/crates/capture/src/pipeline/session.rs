//! One recording, from the choice of a mode to the last batch.

use std::os::fd::{AsFd, OwnedFd, RawFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use nix::sys::timerfd::{ClockId, Expiration, TimerFd, TimerFlags, TimerSetTimeFlags};
use palpatine_common::config::MAX_EVENTS;
use palpatine_common::unwind::Ending;
use palpatine_objects::symbols::Request;
use palpatine_profile::{Batch, Event, Interval, Meta, OFF_CPU, RUN_QUEUE, VISITS};
use tokio::io::unix::AsyncFd;
use tokio::sync::Notify;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until};

use crate::Backend;
use crate::Settings;
use crate::Supervisor;
use crate::TASK_COUNTERS;
use crate::Target;
use crate::Unwind;
use crate::events::perf::{self, Rate};
use crate::events::spec::EventSpec;
use crate::host::facts;
use crate::host::sys;
use crate::pipeline::catalog::ending_name;
use crate::sources::bpf;
use crate::sources::bpf::Wanted;
use crate::sources::calls;
use crate::sources::regions;
use crate::sources::user;

const HARDWARE_COUNTERS: &str = "{cycles,instructions},branch-misses";
/// Nanoseconds between batches. It bounds what `kill -9` can lose.
const BATCH_PERIOD: u64 = 600_000_000;
/// After a wake-up, further ones wait this long, so that a burst of records costs only a few.
const BREATHER: Duration = Duration::from_millis(1);

/// Lets another thread slow a session's sampling down.
#[derive(Clone)]
pub struct Pace {
    slowdown: Arc<AtomicU32>,
    wake: Arc<Notify>,
}

impl Pace {
    pub fn set(&self, slowdown: u32) {
        if self.slowdown.swap(slowdown, Ordering::Relaxed) != slowdown {
            self.wake.notify_one();
        }
    }
}

pub struct Session {
    backend: Box<dyn Backend>,
    settings: Settings,
    wake: Arc<Notify>,
    /// Its start time is set by [`Session::start`].
    pub meta: Meta,
    origin: u64,
    slowdown: Arc<AtomicU32>,
}

/// Why BPF can't be tried, if it can't.
pub(crate) fn bpf_obstacle() -> Option<String> {
    if facts::may_use_bpf() {
        facts::kernel_hazard()
    } else {
        Some("no CAP_BPF and CAP_PERFMON".into())
    }
}

/// What every measurement that starts now says of itself.
pub fn describe(target: &Target, interval_ns: u64) -> Meta {
    let (producer, (scope, target)) =
        (concat!("palpatine ", env!("CARGO_PKG_VERSION")).into(), target.describe());
    Meta {
        producer,
        start_unix_ns: palpatine_profile::dates::now(),
        interval_ns,
        scope: scope.into(),
        target,
        labels: facts::labels(),
        ..Meta::default()
    }
}

impl Session {
    /// Opens every event, so that what can't work is refused before the command starts.
    pub fn open(settings: Settings) -> Result<Self> {
        ensure!(
            settings.events.len() <= MAX_EVENTS,
            "at most {MAX_EVENTS} events can be sampled at once"
        );
        perf::check_frequency(settings.frequency)?;
        let mut notes = Vec::new();
        let counters = perf_counters(&settings, &mut notes)?;
        let wake = Arc::new(Notify::new());
        let calls = calls::find(&settings.calls, &settings.target, "--calls")?;
        let edges = settings
            .regions
            .as_ref()
            .map(|wanted| regions::find(wanted, &settings.target))
            .transpose()?
            .unwrap_or_default();
        let has_regions = !edges.probes.is_empty();
        let shared = calls
            .iter()
            .chain(edges.probes.iter().map(|edge| &edge.0))
            .find(|probe| probe.is_shared);
        notes.extend(shared.map(|probe| {
            format!(
                "other processes use {}, so it has no probes in the target's children",
                probe.file.display()
            )
        }));
        let mut probed: Vec<Event> = calls
            .iter()
            .map(|probe| {
                Event::calls(
                    &probe.name,
                    &probe.file.file_name().unwrap_or_default().to_string_lossy(),
                )
            })
            .collect();
        let (mut backend, unwind) =
            backend(&settings, &counters, Wanted { calls, edges }, &wake, &mut notes)?;
        probed.extend(
            (has_regions
                && backend.tracker().counters()
                    > TASK_COUNTERS.len() + counters.len() + probed.len())
            .then(|| Event::new(VISITS)),
        );
        let waits = [OFF_CPU, RUN_QUEUE].map(Event::new).into_iter().filter(|_| settings.off_cpu);
        notes.extend(settings.off_cpu.then(|| {
            "`report -e off-cpu` shows blocked time, and `-e wall-clock` all time together".into()
        }));
        sys::trim_heap();

        let sampled = |event: &EventSpec| Event {
            period: Rate::of(event, settings.frequency).fixed(),
            ..event.describe()
        };
        let meta = Meta {
            events: settings.events.iter().map(sampled).chain(waits).collect(),
            counters: TASK_COUNTERS
                .map(Event::new)
                .into_iter()
                .chain(counters.iter().map(EventSpec::describe))
                .chain(probed)
                .collect(),
            unwind: unwind.into(),
            endings: Ending::ALL.map(|ending| ending_name(ending).into()).to_vec(),
            notes,
            ..describe(&settings.target, settings.interval)
        };
        Ok(Self { backend, settings, wake, meta, origin: 0, slowdown: Arc::new(1.into()) })
    }

    /// `None` if the rate is fixed.
    pub fn pace(&self) -> Option<Pace> {
        self.settings
            .adaptive
            .then(|| Pace { slowdown: self.slowdown.clone(), wake: self.wake.clone() })
    }

    /// Starts the command, if there is one, and fixes time 0.
    pub fn start(&mut self, supervisor: &mut Supervisor) -> Result<()> {
        if !matches!(self.settings.target, Target::Command(_)) {
            self.backend.set_origin(perf::now());
        }
        if self.settings.delay == 0 {
            self.backend.enable()?;
        }
        if let Target::Command(words) = &self.settings.target {
            self.backend.launch(supervisor, words)?;
        }
        // The kernel reports an `exec` a moment after it has told us that it succeeded.
        let patience = std::time::Instant::now() + Duration::from_secs(2);
        self.origin = loop {
            match self.backend.origin() {
                Some(origin) => break origin,
                None if std::time::Instant::now() > patience => {
                    bail!(
                        "the kernel hides this command, as it does set-user-id programs; record it with sudo"
                    )
                }
                None => std::thread::sleep(Duration::from_micros(100)),
            }
        };
        self.meta.start_unix_ns =
            palpatine_profile::dates::now().saturating_sub(perf::now() - self.origin);
        Ok(())
    }

    /// Records until the target or the time is over, or `sink` fails.
    pub fn run(
        mut self,
        supervisor: &mut Supervisor,
        mut sink: impl FnMut(Batch, Request) -> Result<()>,
    ) -> Result<()> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        runtime.block_on(async {
            self.collect(supervisor, &mut sink).await?;
            self.backend.disable()?;
            let end = perf::now().saturating_sub(self.origin);
            while self.backend.is_waiting() {
                // A table has arrived, or it is time to give up on one.
                tokio::time::timeout(Duration::from_millis(100), self.wake.notified()).await.ok();
                self.backend.poll();
            }
            let (mut batch, request) = self.backend.batch(true);
            batch.accounts.start_ns = batch.accounts.start_ns.min(end);
            (batch.accounts.end_ns, batch.accounts.finished) = (end, true);
            sink(batch, request)
        })
    }

    async fn collect(
        &mut self,
        supervisor: &mut Supervisor,
        sink: &mut impl FnMut(Batch, Request) -> Result<()>,
    ) -> Result<()> {
        let mut relays = relay(self.backend.descriptors(), &self.wake)?;
        let signals = sys::watch(&supervisor.signals)?;
        let ticker = Ticker::new(
            self.origin,
            if self.backend.needs_ticks() {
                self.settings.interval * self.settings.intervals_per_reading
            } else {
                0
            },
        )?;
        let zero = Instant::now() - Duration::from_nanos(perf::now() - self.origin);
        let at = |time: u64| zero + Duration::from_nanos(time);
        let Settings { delay, duration, window, .. } = self.settings;
        self.backend.tracker().accounts.start_ns = delay;
        let watches_processes = matches!(self.settings.target, Target::Processes(_));

        let mut waiting = delay != 0;
        let start = sleep_until(at(delay));
        let stop = sleep_until(at(delay + duration.unwrap_or(0)));
        let period = window.unwrap_or(BATCH_PERIOD);
        let next_batch = sleep_until(at(period));
        let breather = sleep(Duration::ZERO);
        let (mut breathing, mut slowdown) = (true, 1);
        tokio::pin!(start, stop, next_batch, breather);
        loop {
            tokio::select! {
                ready = signals.readable() => {
                    ready?.clear_ready();
                    if supervisor.poll()? {
                        return Ok(());
                    }
                }
                () = &mut start, if waiting => {
                    waiting = false;
                    self.backend.enable()?;
                }
                () = &mut stop, if duration.is_some() => return Ok(()),
                () = &mut next_batch => {
                    let (batch, request) = self.backend.batch(false);
                    sink(batch, request)?;
                    if self.backend.follow_cpus(&self.settings)? {
                        relays.shutdown().await;
                        relays = relay(self.backend.descriptors(), &self.wake)?;
                    }
                    if window.is_some() {
                        self.backend.tracker().renew();
                    }
                    next_batch.as_mut().reset(at(Interval::around(perf::now() - self.origin, period).end));
                }
                ticked = ticker.next() => ticked.and_then(|()| self.backend.tick())?,
                () = &mut breather, if breathing => breathing = false,
                () = self.wake.notified(), if !breathing => {
                    self.backend.poll();
                    // Rings of samples can't wait: they wake us only when they are filling up.
                    breathing = !self.backend.needs_ticks();
                    if breathing {
                        breather.as_mut().reset(Instant::now() + BREATHER);
                    }
                }
            }
            let wanted = self.slowdown.load(Ordering::Relaxed);
            if std::mem::replace(&mut slowdown, wanted) != wanted {
                log::debug!("sampling {wanted} times slower than the full rate");
                self.backend.slow_down(wanted)?;
            }
            if watches_processes && !self.backend.tracker().processes.any_live() {
                return Ok(());
            }
        }
    }
}

/// The counters to read through perf: those asked for and the default ones, each once.
fn perf_counters(settings: &Settings, notes: &mut Vec<String>) -> Result<Vec<EventSpec>> {
    let mut all = TASK_COUNTERS.map(EventSpec::parse).into_iter().collect::<Result<Vec<_>>>()?;
    // Each estimated counter interrupts as often as a sampler.
    let mut defaults = EventSpec::parse_list(if settings.estimates_counters {
        "cycles,instructions"
    } else {
        HARDWARE_COUNTERS
    })?;
    defaults.retain(|event| settings.hardware_counters && facts::can_count(event));
    if defaults.is_empty() && settings.hardware_counters {
        notes.push(
            "no hardware PMU here, so cycles, instructions and branch-misses are not counted"
                .into(),
        );
    }
    for event in settings.counters.iter().chain(&defaults) {
        if !all.iter().any(|known| known.same_as(event)) {
            all.push(event.clone());
        }
    }
    Ok(all.split_off(TASK_COUNTERS.len()))
}

/// The best mode that works, and its name.
fn backend(
    settings: &Settings,
    counters: &[EventSpec],
    probes: Wanted,
    wake: &Arc<Notify>,
    notes: &mut Vec<String>,
) -> Result<(Box<dyn Backend>, &'static str)> {
    let name = |otherwise| if settings.unwind == Unwind::FramePointers { "fp" } else { otherwise };
    let obstacle = match bpf_obstacle() {
        _ if settings.unwind == Unwind::User => "--unwind user".to_owned(),
        Some(obstacle) => obstacle,
        None => match bpf::Loaded::new(settings, counters.len(), &probes) {
            Ok(loaded) => {
                return Ok((
                    Box::new(bpf::Sampler::new(loaded, settings, counters, probes, wake)?),
                    name("kernel"),
                ));
            }
            Err(error) => {
                log::debug!("{error:#}");
                bpf::brief(&error)
            }
        },
    };
    let needs_bpf = match settings.target {
        _ if settings.window.is_some() => Some("the agent"),
        Target::Cgroup(_) => Some("-G"),
        Target::All => Some("-a"),
        _ if !settings.calls.is_empty() => Some("--calls"),
        _ if settings.regions.iter().flatten().next().is_some() => Some("--region"),
        _ => (settings.unwind == Unwind::Kernel).then_some("--unwind kernel"),
    };
    if let Some(flag) = needs_bpf {
        let remedy =
            if obstacle.contains(&std::io::Error::from_raw_os_error(libc::EMFILE).to_string()) {
                "raise `ulimit -n`".into()
            } else if facts::may_use_bpf() {
                "`palpatine doctor` has details".into()
            } else {
                format!("use sudo, or run `{}`", facts::setcap_line())
            };
        bail!("{flag} needs BPF ({obstacle}); {remedy}");
    }
    notes.extend(
        (!probes.edges.probes.is_empty())
            .then(|| "the program names regions, but those need BPF".into()),
    );
    let sampler = user::Sampler::new(settings, counters, wake)?;
    let blind = if sampler.sees_kernel { "" } else { ", time in the kernel is not sampled" };
    notes.push(format!("recording without BPF ({obstacle}): stacks end at 64 KB, counters are not split by thread{blind}"));
    Ok((Box::new(sampler), name("user")))
}

/// Tasks that notify `wake` whenever one of the descriptors has news.
fn relay(descriptors: Vec<RawFd>, wake: &Arc<Notify>) -> Result<JoinSet<()>> {
    let mut tasks = JoinSet::new();
    for descriptor in descriptors {
        let (descriptor, wake) =
            (sys::watch(&descriptor).context("can't wait for a ring buffer")?, wake.clone());
        tasks.spawn(async move {
            while let Ok(mut ready) = descriptor.readable().await
                && !ready.ready().is_read_closed()
            {
                ready.clear_ready();
                wake.notify_one();
            }
        });
    }
    Ok(tasks)
}

/// Fires at the end of each interval. tokio's own timers are only good to a millisecond.
struct Ticker {
    ready: AsyncFd<OwnedFd>,
    timer: TimerFd,
}

impl Ticker {
    /// With an `interval` of 0 it never fires.
    fn new(origin: u64, interval: u64) -> Result<Self> {
        let timer = TimerFd::new(
            ClockId::CLOCK_MONOTONIC,
            TimerFlags::TFD_NONBLOCK | TimerFlags::TFD_CLOEXEC,
        )?;
        if interval != 0 {
            let [first, every] =
                [origin + interval, interval].map(|time| Duration::from_nanos(time).into());
            timer.set(
                Expiration::IntervalDelayed(first, every),
                TimerSetTimeFlags::TFD_TIMER_ABSTIME,
            )?;
        }
        Ok(Self { ready: sys::watch(&timer.as_fd())?, timer })
    }

    async fn next(&self) -> Result<()> {
        self.ready.readable().await?.clear_ready();
        // Reading it arms it again. It fails if there was nothing to read, which is as good.
        self.timer.wait().ok();
        Ok(())
    }
}
