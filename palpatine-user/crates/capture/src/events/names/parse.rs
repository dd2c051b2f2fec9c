//! Parses one event: `NAME[:MODIFIERS]`, `NAME/TERMS/[MODIFIERS]` or `PMU/TERMS/[MODIFIERS]`.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use palpatine_profile::canonical_event;
use palpatine_profile::pmu::{CORE_KINDS, Encoding};

use super::{generic, terms, vendor};
use crate::events::hybrid::{CORE_PMUS, CorePmu};
use crate::events::perf;
use crate::events::spec::{EventSpec, PmuType};
use crate::events::sysfs::{DEVICES, Pmu};

/// User, kernel and hypervisor mode, and precision. perf's guest and host have no effect.
const MODIFIERS: &str = "ukhpPGH";
/// The largest `precise_ip`.
const MOST_PRECISION: usize = 3;
/// How many edits away a known name may be to be suggested for an unknown one.
const MOST_TYPOS: usize = 3;

impl EventSpec {
    /// Parses one event. Whether this machine can count it shows only when it is opened.
    pub fn parse(text: &str) -> Result<Self> {
        let mut event = parse_event(text, Path::new(DEVICES))?;
        if let Some(kind) = CORE_PMUS.kind_of(&event) {
            limit_to(&mut event, kind);
        }
        Ok(event)
    }
}

/// Limits an event to one kind of core. A plain name gets that kind's PMU, as in
/// `cpu_core/r01c2/u`, so that no metric takes it for a count of all cores.
pub(super) fn limit_to(event: &mut EventSpec, kind: &CorePmu) {
    event.core_pmu = Some(kind.pmu_type);
    if CORE_KINDS.contains(&kind.name.as_str())
        && let Ok(Parts { base, terms: None, modifiers }) = Parts::split(&event.name)
    {
        event.name = format!("{}/{base}/{modifiers}", kind.name);
    }
}

/// An event's text in its three parts.
struct Parts<'a> {
    /// The name of an event or, before terms, of a PMU.
    base: &'a str,
    /// What is between the slashes, if there are any.
    terms: Option<&'a str>,
    modifiers: &'a str,
}

impl<'a> Parts<'a> {
    fn split(text: &'a str) -> Result<Self> {
        match text.split('/').collect::<Vec<_>>()[..] {
            [base, terms, modifiers] => {
                Ok(Self { base, terms: Some(terms), modifiers: modifiers.trim_start_matches(':') })
            }
            // A tracepoint's name has a colon too, so only known letters make modifiers.
            [_] => Ok(match text.rsplit_once(':') {
                Some((base, modifiers)) if modifiers.chars().all(is_modifier) => {
                    Self { base, terms: None, modifiers }
                }
                _ => Self { base: text, terms: None, modifiers: "" },
            }),
            _ => bail!(
                "can't read the event `{text}`; a PMU's event is written `pmu/term=value,.../`"
            ),
        }
    }
}

/// An event's text, with `more` modifiers after any that it has.
pub(super) fn with_modifiers(text: &str, more: &str) -> String {
    let is_bare_name = Parts::split(text).is_ok_and(|parts| parts.base == text);
    let colon = if is_bare_name && !more.is_empty() { ":" } else { "" };
    format!("{text}{colon}{more}")
}

fn is_modifier(letter: char) -> bool {
    MODIFIERS.contains(letter)
}

/// `devices` is the folder of the PMUs in sysfs.
fn parse_event(text: &str, devices: &Path) -> Result<EventSpec> {
    let Parts { base, terms, modifiers } = Parts::split(text)?;
    let pmu = Pmu { folder: devices.join(base.to_ascii_lowercase()) };
    let names_pmu = terms.is_some() && !base.is_empty() && pmu.folder.exists();
    let terms = terms.unwrap_or_default();
    let (first_term, other_terms) = terms.split_once(',').unwrap_or((terms, ""));
    let (mut event, terms) = if !names_pmu {
        (look_up(base, devices)?, terms)
    } else if let Some(event) = look_up_on(&pmu, first_term.trim())? {
        (event, other_terms)
    } else {
        (blank_event(&pmu)?, terms)
    };
    event.name = text.to_owned();
    terms::apply(&mut event, &pmu, terms).with_context(|| format!("in the event `{text}`"))?;

    if let Some(letter) = modifiers.chars().find(|letter| !is_modifier(*letter)) {
        bail!("the event `{text}` has the unknown modifier `{letter}`; use u, k or p");
    }
    // Naming any mode leaves out those that aren't named.
    let names_modes = modifiers.contains(['u', 'k', 'h']);
    event.exclude_kernel = names_modes && !modifiers.contains('k');
    event.exclude_user = names_modes && !modifiers.contains('u');
    event.precision = modifiers.matches('p').count().min(MOST_PRECISION) as u8;
    if modifiers.contains('P') {
        event.precision = highest_precision(&event);
    }
    Ok(event)
}

/// The most precision with which an event can be sampled here.
fn highest_precision(event: &EventSpec) -> u8 {
    let works = |&precision: &u8| perf::can_sample(&EventSpec { precision, ..event.clone() });
    (1..=MOST_PRECISION as u8).rev().find(works).unwrap_or(0)
}

/// An event of this PMU, for terms to fill in.
fn blank_event(pmu: &Pmu) -> Result<EventSpec> {
    let pmu_type = pmu.pmu_type()?;
    ensure!(
        !pmu.is_uncore(),
        "the PMU `{}` counts for a whole socket, which can't be split between threads; \
         count `dram` or `energy`, or use `perf stat -a` for it",
        pmu.name().display(),
    );
    Ok(EventSpec { core_pmu: pmu.is_core().then_some(pmu_type), ..EventSpec::new(pmu_type, 0) })
}

/// The generic, raw or vendor's event with this name on a PMU of cores, as in `cpu_core/cycles/`.
fn look_up_on(pmu: &Pmu, name: &str) -> Result<Option<EventSpec>> {
    if !pmu.is_core() || is_listed_by_kernel(name) || pmu.format(name).is_some() {
        return Ok(None);
    }
    let blank = blank_event(pmu)?;
    if let Some(generic) = generic::find(name).filter(|event| event.pmu.is_generic()) {
        return Ok(Some(EventSpec { core_pmu: blank.core_pmu, ..generic }));
    }
    let encoding = raw_config(name).map(Encoding::from);
    let encoding = encoding.or_else(|| vendor::find_on(&pmu.name().to_string_lossy(), name));
    Ok(encoding
        .map(|Encoding { config, config1 }| EventSpec { config: [config, config1, 0], ..blank }))
}

/// Whether it is one of Linux's own names for Intel's Top-down. A hypervisor may hide those events,
/// and their codes then open all the same but count something else. Only sysfs tells.
fn is_listed_by_kernel(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    name == "slots" || name.starts_with("topdown-")
}

/// The event with this name, from the first source that knows it.
fn look_up(name: &str, devices: &Path) -> Result<EventSpec> {
    let canonical = canonical_event(name);
    // A vendor's name for a generic event stands for that, but a file may redefine the event itself.
    if let Some(event) = generic::find(name).filter(|event| vendor::find(&event.name).is_none()) {
        return Ok(event);
    }
    if let Some(config) = raw_config(&canonical) {
        return Ok(EventSpec::new(PmuType::RAW, config));
    }
    let mut pmus: Vec<Pmu> = Pmu::all(devices).collect();
    pmus.sort_by_key(|pmu| pmu.pmu_type().ok());
    let asks_kernel = is_listed_by_kernel(name) && pmus.iter().any(Pmu::is_core);
    let of_vendor = vendor::find(name).or_else(|| vendor::find(&canonical));
    if let Some(Encoding { config, config1 }) = of_vendor.filter(|_| !asks_kernel) {
        let config = [config, config1, 0];
        return Ok(EventSpec { pmu: PmuType::RAW, config, ..EventSpec::default() });
    }
    if let Some((system, tracepoint)) = name.split_once(':') {
        let id = tracepoint_id(system, tracepoint).with_context(|| {
            format!(
                "unknown event `{name}`; \
                 a tracepoint needs a readable tracefs on /sys/kernel/tracing"
            )
        })?;
        return Ok(EventSpec::new(PmuType::TRACEPOINT, id));
    }
    if let Some(pmu) = pmus.iter().find(|pmu| pmu.has_alias(&canonical)) {
        let mut event = blank_event(pmu)?;
        terms::apply(&mut event, pmu, &canonical)?;
        return Ok(event);
    }
    Err(unknown_event(name, &canonical))
}

/// The `config` in a name such as `r01c2`.
fn raw_config(name: &str) -> Option<u64> {
    let digits = name.strip_prefix('r')?.trim_start_matches("0x");
    u64::from_str_radix(digits, 16).ok()
}

fn tracepoint_id(system: &str, tracepoint: &str) -> Option<u64> {
    ["/sys/kernel/tracing", "/sys/kernel/debug/tracing"].iter().find_map(|tracefs| {
        let id = fs::read_to_string(format!("{tracefs}/events/{system}/{tracepoint}/id")).ok()?;
        id.trim().parse().ok()
    })
}

/// The error for a name that nothing knows. It suggests a generic event if one is close.
fn unknown_event(name: &str, canonical: &str) -> anyhow::Error {
    let closest = generic::events()
        .into_iter()
        .map(|event| (strsim::levenshtein(&event.name, canonical), event.name))
        .min();
    match closest {
        Some((distance, known)) if distance <= MOST_TYPOS && !name.is_empty() => {
            anyhow!("unknown event `{name}`; did you mean `{known}`?")
        }
        _ => anyhow!(
            "unknown event `{name}`; \
             `palpatine stat --list` shows this machine's, and --event-file adds a vendor's"
        ),
    }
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
        parse_event(name, devices.path()).map(|event| (event.pmu.0, event.config[0]))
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
            ("cpu/cycles/u", (0, 0)),
            ("cpu/instructions,period=9/", (0, 1)),
            ("cpu/r01c2/", (8, 0x1c2)),
            ("page-faults/period=1/", (1, 2)),
        ] {
            assert_eq!(parse(name).unwrap(), expected, "{name}");
        }
    }

    #[test]
    fn more_modifiers_get_a_colon_only_after_a_bare_name() {
        for (text, expected) in [
            ("cycles", "cycles:k"),
            ("cycles:u", "cycles:uk"),
            ("cpu/event=1/", "cpu/event=1/k"),
            ("sched:sched_switch", "sched:sched_switch:k"),
        ] {
            assert_eq!(with_modifiers(text, "k"), expected);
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
}
