//! Event names, as perf spells them.

use std::fs;
use std::path::Path;
use std::sync::atomic::{AtomicU32, Ordering};

use anyhow::{Context, Result, anyhow, bail, ensure};
use palpatine_profile::pmu::Preset;
use palpatine_profile::{Event, canonical_event, split_events};

use crate::events::vendor;

pub const DEVICES: &str = "/sys/bus/event_source/devices";

/// Values of `perf_event_attr.type`.
pub const HARDWARE: u32 = 0;
const SOFTWARE: u32 = 1;
const TRACEPOINT: u32 = 2;
pub const CACHE: u32 = 3;
const RAW: u32 = 4;

/// Each name's index is its `config`.
const HARDWARE_EVENTS: [&str; 10] = [
    "cycles",
    "instructions",
    "cache-references",
    "cache-misses",
    "branches",
    "branch-misses",
    "bus-cycles",
    "stalled-cycles-frontend",
    "stalled-cycles-backend",
    "ref-cycles",
];
const SOFTWARE_EVENTS: [&str; 9] = [
    "cpu-clock",
    "task-clock",
    "page-faults",
    "context-switches",
    "cpu-migrations",
    "minor-faults",
    "major-faults",
    "alignment-faults",
    "emulation-faults",
];
const CACHES: [&str; 7] = ["l1-dcache", "l1-icache", "llc", "dtlb", "itlb", "branch", "node"];
/// The name of each operation's accesses and of its misses.
const CACHE_OPERATIONS: [[&str; 2]; 3] =
    [["loads", "load-misses"], ["stores", "store-misses"], ["prefetches", "prefetch-misses"]];

static GROUPS: AtomicU32 = AtomicU32::new(1);

/// An event, ready to be opened.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct EventSpec {
    pub name: String,
    pub kind: u32,
    /// `config`, `config1` and `config2`.
    pub config: [u64; 3],
    /// Set by the modifiers `u` and `k`.
    pub exclude_kernel: bool,
    pub exclude_user: bool,
    /// The number of `p` modifiers.
    pub precision: u8,
    /// Set by the term `period=`.
    pub period: Option<u64>,
    /// Neighbours with the same number, if it isn't 0, are counted together.
    pub group: u32,
}

impl EventSpec {
    /// Parses a list of events, `{groups}` and presets.
    pub fn parse_list(list: &str) -> Result<Vec<Self>> {
        let mut events = Vec::new();
        for item in split_events(list) {
            if let Some(preset) = Preset::named(item) {
                events.extend(Self::parse_list(&vendor::preset(preset, item)?)?);
            } else if let Some(inner) = item.strip_prefix('{') {
                let (members, modifiers) = inner
                    .split_once('}')
                    .with_context(|| format!("the group `{item}` lacks its closing brace"))?;
                let (group, letters) =
                    (GROUPS.fetch_add(1, Ordering::Relaxed), modifiers.trim_start_matches(':'));
                for member in split_events(members) {
                    let colon =
                        if letters.is_empty() || member.contains([':', '/']) { "" } else { ":" };
                    events
                        .push(Self { group, ..Self::parse(&format!("{member}{colon}{letters}"))? });
                }
            } else {
                events.push(Self::parse(item)?);
            }
        }
        Ok(events)
    }

    pub fn describe(&self) -> Event {
        Event {
            name: self.name.clone(),
            ..Event::new(if self.is_clock() { "cpu-clock" } else { "" })
        }
    }

    pub fn parse(name: &str) -> Result<Self> {
        Self::parse_in(name, Path::new(DEVICES))
    }

    fn parse_in(name: &str, devices: &Path) -> Result<Self> {
        let (base, terms, modifiers) = match name.split('/').collect::<Vec<_>>()[..] {
            [base, terms, modifiers] => (base, Some(terms), modifiers.trim_start_matches(':')),
            [_] => match name.rsplit_once(':') {
                Some((base, letters)) if letters.chars().all(|c| "ukhpGH".contains(c)) => {
                    (base, None, letters)
                }
                _ => (name, None, ""),
            },
            _ => bail!(
                "can't read the event `{name}`; a PMU's event is written `pmu/term=value,.../`"
            ),
        };
        let pmu = devices.join(base.to_ascii_lowercase());
        let mut event = match terms {
            Some(_) if !base.is_empty() && pmu.exists() => Self::on_pmu(&pmu)?,
            _ => Self::named(base, devices)?,
        };
        event.name = name.to_owned();
        event
            .apply_terms(&pmu, terms.unwrap_or_default(), true)
            .with_context(|| format!("in the event `{name}`"))?;
        if let Some(letter) = modifiers.chars().find(|c| !"ukhpGH".contains(*c)) {
            bail!("the event `{name}` has the unknown modifier `{letter}`; use u, k or p");
        }
        let limited = modifiers.contains(['u', 'k', 'h']);
        event.exclude_kernel = limited && !modifiers.contains('k');
        event.exclude_user = limited && !modifiers.contains('u');
        event.precision = modifiers.matches('p').count().min(3) as u8;
        Ok(event)
    }

    fn on_pmu(pmu: &Path) -> Result<Self> {
        let kind = fs::read_to_string(pmu.join("type"))?.trim().parse()?;
        ensure!(
            !pmu.join("cpumask").exists(),
            "the PMU `{}` counts for a whole socket, which can't be split between threads; use `perf stat -a` for it",
            pmu.file_name().unwrap_or_default().display(),
        );
        Ok(Self { kind, ..Self::default() })
    }

    fn named(name: &str, devices: &Path) -> Result<Self> {
        let wanted = canonical_event(name);
        let known = generic_events()
            .find(|(known, ..)| *known == wanted)
            .map(|(_, kind, config)| (kind, config));
        let raw = || {
            Some((
                RAW,
                u64::from_str_radix(wanted.strip_prefix('r')?.trim_start_matches("0x"), 16).ok()?,
            ))
        };
        if let Some((kind, config)) = known.or_else(raw) {
            return Ok(Self { kind, config: [config, 0, 0], ..Self::default() });
        }
        if let Some([config, config1]) = vendor::find(&name.to_ascii_lowercase()) {
            return Ok(Self { kind: RAW, config: [config, config1, 0], ..Self::default() });
        }
        if let Some((system, point)) = name.split_once(':') {
            return Self::tracepoint(system, point);
        }
        let mut pmus =
            fs::read_dir(devices).into_iter().flatten().flatten().map(|entry| entry.path());
        if let Some(pmu) = pmus.find(|pmu| pmu.join("events").join(&wanted).is_file()) {
            let mut event = Self::on_pmu(&pmu)?;
            event.apply_terms(&pmu, &wanted, true)?;
            return Ok(event);
        }
        let closest =
            generic_events().map(|(known, ..)| (strsim::levenshtein(&known, &wanted), known)).min();
        match closest.filter(|(distance, _)| *distance <= 3 && !name.is_empty()) {
            Some((_, known)) => bail!("unknown event `{name}`; did you mean `{known}`?"),
            None => {
                bail!(
                    "unknown event `{name}`; `palpatine stat --list` shows this machine's, and --event-file adds a vendor's"
                )
            }
        }
    }

    fn tracepoint(system: &str, point: &str) -> Result<Self> {
        let id = ["/sys/kernel/tracing", "/sys/kernel/debug/tracing"].iter().find_map(|tracefs| {
            fs::read_to_string(format!("{tracefs}/events/{system}/{point}/id"))
                .ok()?
                .trim()
                .parse()
                .ok()
        });
        let id = id.with_context(|| {
            format!("unknown event `{system}:{point}`; a tracepoint needs a readable tracefs on /sys/kernel/tracing")
        })?;
        Ok(Self { kind: TRACEPOINT, config: [id, 0, 0], ..Self::default() })
    }

    fn apply_terms(&mut self, pmu: &Path, terms: &str, aliases: bool) -> Result<()> {
        for term in terms.trim().split(',').map(str::trim).filter(|term| !term.is_empty()) {
            let (key, text) = term.split_once('=').unwrap_or((term, "1"));
            let key = key.to_ascii_lowercase();
            let value = || {
                match text.strip_prefix("0x").or(text.strip_prefix("0X")) {
                    Some(digits) => u64::from_str_radix(digits, 16),
                    None => text.parse(),
                }
                .map_err(|_| anyhow!("`{text}` is not a number"))
            };
            let file = |folder| fs::read_to_string(pmu.join(folder).join(&key));
            if key == "name" {
                self.name = text.trim_matches('\'').to_owned();
            } else if key == "period" {
                self.period = Some(value()?).filter(|period| *period != 0);
            } else if let Some(index) = config_index(&key) {
                self.config[index] = value()?;
            } else if let Ok(format) = file("format") {
                self.place(format.trim(), value()?)
                    .with_context(|| format!("`{text}` doesn't fit in `{key}`"))?;
            } else if aliases && let Ok(alias) = file("events") {
                self.apply_terms(pmu, &alias, false)?;
            } else {
                bail!(
                    "unknown term or event `{key}`; see {}",
                    pmu.join("{format,events}").display()
                );
            }
        }
        Ok(())
    }

    /// Spreads `value` over the bits that a format such as `config:0-7,32-35` names.
    fn place(&mut self, format: &str, mut value: u64) -> Option<()> {
        let (field, bits) = format.split_once(':')?;
        let config = &mut self.config[config_index(field)?];
        for bit in crate::host::cpus::parse(bits)?.into_iter().filter(|bit| *bit < 64) {
            *config = (*config & !(1 << bit)) | ((value & 1) << bit);
            value >>= 1;
        }
        (value == 0).then_some(())
    }

    /// Whether its unit is nanoseconds, and it samples from a timer.
    pub fn is_clock(&self) -> bool {
        self.kind == SOFTWARE && self.config[0] <= 1
    }

    pub fn is_software(&self) -> bool {
        self.kind == SOFTWARE
    }

    pub fn needs_pmu(&self) -> bool {
        [HARDWARE, CACHE, RAW].contains(&self.kind)
    }

    pub fn is_tracepoint(&self) -> bool {
        self.kind == TRACEPOINT
    }

    /// Whether both count the same thing.
    pub fn same_as(&self, other: &Self) -> bool {
        let key =
            |event: &Self| (event.kind, event.config, event.exclude_kernel, event.exclude_user);
        key(self) == key(other)
    }
}

/// The runs of events that are counted together.
pub fn groups(events: &[EventSpec]) -> impl Iterator<Item = &[EventSpec]> {
    events.chunk_by(|a, b| a.group != 0 && a.group == b.group)
}

fn config_index(name: &str) -> Option<usize> {
    ["config", "config1", "config2"].iter().position(|field| *field == name)
}

/// The name, type and `config` of each event that needs no table of the CPU's own.
pub fn generic_events() -> impl Iterator<Item = (String, u32, u64)> {
    let listed = |kind, names: &'static [&str]| {
        (0..).zip(names).map(move |(config, name)| (name.to_string(), kind, config))
    };
    let caches = (0..).zip(CACHES).flat_map(|(cache, name)| {
        (0..).zip(CACHE_OPERATIONS).flat_map(move |(operation, results)| {
            (0..).zip(results).map(move |(result, ending)| {
                (format!("{name}-{ending}"), CACHE, cache | (operation << 8) | (result << 16))
            })
        })
    });
    listed(SOFTWARE, &SOFTWARE_EVENTS).chain(listed(HARDWARE, &HARDWARE_EVENTS)).chain(caches)
}

/// The events that PMUs name in sysfs, as `pmu/event/`.
pub fn sysfs_events() -> Vec<String> {
    let entries = |folder: &Path| fs::read_dir(folder).into_iter().flatten().flatten();
    let mut names = Vec::new();
    for pmu in entries(Path::new(DEVICES)) {
        let events = entries(&pmu.path().join("events"))
            .map(|event| event.file_name().to_string_lossy().into_owned());
        names.extend(
            events
                .filter(|name| !name.contains('.'))
                .map(|name| format!("{}/{name}/", pmu.file_name().display())),
        );
    }
    names.sort();
    names
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(name: &str) -> Result<(u32, u64)> {
        let devices = tempfile::tempdir()?;
        for (file, text) in [
            ("type", "8\n"),
            ("format/event", "config:0-7,32-35\n"),
            ("format/umask", "config:8-15\n"),
            ("format/inv", "config:23\n"),
            ("events/mem-loads", "event=0xcd,umask=0x1\n"),
        ] {
            let path = devices.path().join("cpu").join(file);
            fs::create_dir_all(path.parent().unwrap())?;
            fs::write(path, text)?;
        }
        EventSpec::parse_in(name, devices.path()).map(|event| (event.kind, event.config[0]))
    }

    #[test]
    fn names_encode_as_in_perf_event_open() {
        for (name, expected) in [
            ("CPU-Cycles:upp", (0, 0)),
            ("cs", (1, 3)),
            ("LLC-store-misses", (3, 0x10102)),
            ("r01c2", (4, 0x1c2)),
            ("cpu/event=0x1a0,umask=2,inv/u", (8, 0x1_0080_02a0)),
            ("cpu/mem-loads/", (8, 0x1cd)),
            ("mem-loads", (8, 0x1cd)),
            ("page-faults/period=1/", (1, 2)),
        ] {
            assert_eq!(parse(name).unwrap(), expected, "{name}");
        }
    }

    #[test]
    fn a_mistake_is_named() {
        for (name, expected) in [
            ("cylces", "did you mean `cycles`"),
            ("cpu/umask=0x100/", "doesn't fit in `umask`"),
            ("cpu/evnt=1/", "unknown term or event `evnt`"),
            ("cpu/event=1", "pmu/term=value"),
            ("", "unknown event"),
        ] {
            let message = format!("{:#}", parse(name).unwrap_err());
            assert!(message.contains(expected), "{message}");
        }
    }

    #[test]
    fn a_group_passes_its_modifiers_on() {
        let events = EventSpec::parse_list("cs,{cycles,instructions}:u,{cycles,branches}").unwrap();
        let names: Vec<Vec<&str>> =
            groups(&events).map(|group| group.iter().map(|event| &*event.name).collect()).collect();
        assert_eq!(
            names,
            [vec!["cs"], vec!["cycles:u", "instructions:u"], vec!["cycles", "branches"]]
        );
    }

    #[test]
    fn commas_inside_terms_do_not_split_a_list() {
        let events = EventSpec::parse_list("page-faults/period=5,name=pf/, cycles:k").unwrap();
        assert_eq!((&*events[0].name, events[0].period), ("pf", Some(5)));
        assert!(events[1].exclude_user && !events[1].exclude_kernel);
    }
}
