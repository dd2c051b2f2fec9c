//! The terms between an event's slashes, as in `cpu/event=0xc0,umask=1,period=1000/`.

use anyhow::{Context, Result, anyhow, bail};

use crate::events::spec::EventSpec;
use crate::events::sysfs::Pmu;
use crate::host::cpus;

/// Applies a list of terms to `event`. A term may also be one of the PMU's aliases.
pub fn apply(event: &mut EventSpec, pmu: &Pmu, terms: &str) -> Result<()> {
    for term in Term::split(terms) {
        if term.apply(event, pmu)? {
            continue;
        }
        let alias = pmu.alias(&term.key).ok_or_else(|| term.unknown(pmu))?;
        // An alias can't name another one, so there is no cycle to guard against.
        for term in Term::split(&alias) {
            if !term.apply(event, pmu)? {
                bail!(term.unknown(pmu));
            }
        }
    }
    Ok(())
}

/// `KEY=VALUE`, or a lone `KEY`, which has the value 1.
struct Term<'a> {
    /// In lower case.
    key: String,
    value: &'a str,
}

impl<'a> Term<'a> {
    fn split(terms: &'a str) -> impl Iterator<Item = Self> {
        terms.split(',').map(str::trim).filter(|term| !term.is_empty()).map(|term| {
            let (key, value) = term.split_once('=').unwrap_or((term, "1"));
            Self { key: key.to_ascii_lowercase(), value }
        })
    }

    /// Returns false if the key is neither one that every event has, nor in the PMU's format.
    fn apply(&self, event: &mut EventSpec, pmu: &Pmu) -> Result<bool> {
        let Self { key, value } = self;
        if key == "name" {
            event.name = value.trim_matches('\'').to_owned();
        } else if key == "period" {
            let period = self.number()?;
            event.period = (period != 0).then_some(period);
        } else if let Some(index) = config_index(key) {
            event.config[index] = self.number()?;
        } else if let Some(format) = pmu.format(key) {
            deposit(&mut event.config, format.trim(), self.number()?)
                .with_context(|| format!("`{value}` doesn't fit in `{key}`"))?;
        } else {
            return Ok(false);
        }
        Ok(true)
    }

    /// The value as a decimal number, or as a hexadecimal one after `0x`.
    fn number(&self) -> Result<u64> {
        let text = self.value;
        let number = match text.strip_prefix("0x").or(text.strip_prefix("0X")) {
            Some(digits) => u64::from_str_radix(digits, 16),
            None => text.parse(),
        };
        number.map_err(|_| anyhow!("`{text}` is not a number"))
    }

    fn unknown(&self, pmu: &Pmu) -> anyhow::Error {
        let folders = pmu.folder.join("{format,events}");
        anyhow!("unknown term or event `{}`; see {}", self.key, folders.display())
    }
}

/// The position of a field of `perf_event_attr` in [`EventSpec::config`].
fn config_index(field: &str) -> Option<usize> {
    ["config", "config1", "config2"].iter().position(|known| *known == field)
}

/// Spreads `value`, from its lowest bit up, over the bits that a format such as `config:0-7,32-35`
/// names. `None` if it has more bits than that, or the format can't be read.
fn deposit(config: &mut [u64; 3], format: &str, mut value: u64) -> Option<()> {
    let (field, bits) = format.split_once(':')?;
    let field = &mut config[config_index(field)?];
    // Bits are listed in the same notation as CPUs.
    for bit in cpus::parse(bits)?.into_iter().filter(|bit| *bit < u64::BITS as usize) {
        *field = (*field & !(1 << bit)) | ((value & 1) << bit);
        value >>= 1;
    }
    (value == 0).then_some(())
}
