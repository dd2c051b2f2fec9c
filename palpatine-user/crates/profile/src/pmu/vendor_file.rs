//! Event lists as Intel (perfmon) and Arm (telemetry specifications, PMU data) publish them.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::encoding::{ANY_THREAD, EDGE, Encoding, INVERT, UMASK_EXTENSION_SHIFT, x86};

/// The largest event number that an x86 `config` holds.
const LARGEST_EVENT_CODE: u64 = 0xfff;
/// Intel's architectural event for retired instructions.
const INSTRUCTIONS_RETIRED: u64 = 0xc0;
/// Intel's architectural event for unhalted core cycles.
const CORE_CYCLES: u64 = 0x3c;

/// The core events of a vendor's JSON file, by their names in lower case.
///
/// Entries that aren't core events, or that can't be understood, are left out.
///
/// # Errors
/// If the text isn't JSON, or has no core event at all.
pub fn parse(json: &str) -> Result<BTreeMap<String, Encoding>> {
    let json = json.trim_start_matches('\u{feff}');
    let file: Value = serde_json::from_str(json).context("it is not JSON")?;
    // The list is under `Events` in Intel's files and under `events` in Arm's, or is the whole
    // file.
    let list = file.get("Events").or(file.get("events")).unwrap_or(&file);
    let events: BTreeMap<String, Encoding> = match list {
        Value::Object(by_name) => {
            by_name.iter().filter_map(|(name, event)| arm_event(name, event)).collect()
        }
        Value::Array(entries) => entries.iter().filter_map(listed_event).collect(),
        _ => BTreeMap::new(),
    };
    ensure!(
        !events.is_empty(),
        "it lists no core events; use Intel's `*_core.json` or Arm's telemetry specification"
    );
    Ok(events)
}

/// An entry of an array, which may be from either vendor.
fn listed_event(event: &Value) -> Option<(String, Encoding)> {
    intel_event(event).or_else(|| arm_event(event["name"].as_str()?, event))
}

fn arm_event(name: &str, event: &Value) -> Option<(String, Encoding)> {
    Some((name.to_lowercase(), number(&event["code"])?.into()))
}

fn intel_event(event: &Value) -> Option<(String, Encoding)> {
    let field = |name: &str| number(&event[name]).unwrap_or(0);
    let byte = |name: &str| field(name) & 0xff;
    let code = number(&event["EventCode"])?;
    // The events of a `Unit` belong to the socket, not to a core.
    if code > LARGEST_EVENT_CODE || event.get("Unit").is_some() {
        return None;
    }
    // Intel lists its fixed counters as event 0. Linux knows the first two of them by the numbers
    // of the general events that count the same.
    let cmask = byte("CounterMask");
    let mut config = match (code, byte("UMask")) {
        (0, 1) => x86(INSTRUCTIONS_RETIRED, 0, cmask),
        (0, 2) => x86(CORE_CYCLES, 0, cmask),
        (code, umask) => x86(code, umask, cmask),
    };
    config |= byte("UMaskExt") << UMASK_EXTENSION_SHIFT;
    for (name, bit) in [("EdgeDetect", EDGE), ("AnyThread", ANY_THREAD), ("Invert", INVERT)] {
        if field(name) != 0 {
            config |= bit;
        }
    }
    let name = event["EventName"].as_str()?.to_lowercase();
    Some((name, Encoding { config, config1: field("MSRValue") }))
}

/// A JSON number, or a string with a decimal or hexadecimal one. Of a list such as `0xB7, 0xBB`,
/// the first counts.
fn number(value: &Value) -> Option<u64> {
    if let Some(number) = value.as_u64() {
        return Some(number);
    }
    let first = value.as_str()?.split(',').next()?.trim().to_ascii_lowercase();
    match first.strip_prefix("0x") {
        Some(digits) => u64::from_str_radix(digits, 16).ok(),
        None => first.parse().ok(),
    }
}

#[cfg(test)]
mod tests {
    use super::{Encoding, parse};

    #[test]
    fn intels_fields_make_one_encoding() {
        let events = parse(
            r#"{"Events": [
                {"EventName": "INST_RETIRED.ANY", "EventCode": "0x00", "UMask": "0x01"},
                {"EventName": "OCR", "EventCode": "0xB7, 0xBB", "UMask": "1", "Invert": "1", "MSRValue": "0x10"},
                {"EventName": "UNC", "EventCode": "0x01", "Unit": "CHA"}]}"#,
        )
        .unwrap();
        assert_eq!(events.len(), 2);
        assert_eq!(events["inst_retired.any"], 0xc0.into());
        assert_eq!(events["ocr"], Encoding { config: 0x80_01b7, config1: 0x10 });
    }
}
