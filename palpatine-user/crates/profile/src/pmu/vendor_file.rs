//! Event lists as Intel (perfmon) and Arm (telemetry specifications, PMU data) publish them.

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::{EDGE, x86};

/// An event's name in lower case, with its `config` and `config1`.
pub type Entry = (String, [u64; 2]);

/// The first of a field's numbers, as in `0xB7, 0xBB`.
fn number(value: &Value) -> Option<u64> {
    value.as_u64().or_else(|| {
        let text = value.as_str()?.split(',').next()?.trim().to_ascii_lowercase();
        text.strip_prefix("0x")
            .map_or_else(|| text.parse().ok(), |digits| u64::from_str_radix(digits, 16).ok())
    })
}

fn intel(event: &Value) -> Option<Entry> {
    let field = |name: &str| number(&event[name]).unwrap_or(0);
    // The events of a `Unit` belong to the socket, not to a core.
    let code = number(&event["EventCode"])
        .filter(|code| *code < 1 << 12 && event.get("Unit").is_none())?;
    // Linux knows the first two fixed counters by their general encodings.
    let (code, umask) = match (code, field("UMask") & 0xff) {
        (0, 1) if event.get("UMask").is_some() => (0xc0, 0),
        (0, 2) => (0x3c, 0),
        other => other,
    };
    let flag = |name, bit: u64| if field(name) != 0 { bit } else { 0 };
    let flags = flag("EdgeDetect", EDGE)
        | flag("AnyThread", 1 << 21)
        | flag("Invert", 1 << 23)
        | (field("UMaskExt") & 0xff) << 40;
    Some((
        event["EventName"].as_str()?.to_lowercase(),
        [x86(code, umask, field("CounterMask") & 0xff) | flags, field("MSRValue")],
    ))
}

pub fn parse(json: &str) -> Result<Vec<Entry>> {
    let file: Value =
        serde_json::from_str(json.trim_start_matches('\u{feff}')).context("it is not JSON")?;
    let arm = |name: &str, event: &Value| Some((name.to_lowercase(), [number(&event["code"])?, 0]));
    let entries: Vec<Entry> = match file.get("Events").or(file.get("events")).unwrap_or(&file) {
        Value::Object(events) => {
            events.iter().filter_map(|(name, event)| arm(name, event)).collect()
        }
        Value::Array(events) => events
            .iter()
            .filter_map(|event| intel(event).or_else(|| arm(event["name"].as_str()?, event)))
            .collect(),
        _ => Vec::new(),
    };
    ensure!(
        !entries.is_empty(),
        "it lists no core events; use Intel's `*_core.json` or Arm's telemetry specification"
    );
    Ok(entries)
}
