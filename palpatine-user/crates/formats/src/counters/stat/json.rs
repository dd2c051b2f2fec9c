//! `perf stat -j`: one object on each line.
//!
//! Versions of perf disagree on which fields are strings and which are numbers, so an object is
//! read as loose values and not into a struct.

use serde_json::Value;

use super::line::{Count, Line, Notation, add_cgroup};

/// The fields, other than `cpu`, that can name a line's owner.
const OWNER_FIELDS: [&str; 7] = ["core", "cluster", "cache", "die", "socket", "node", "thread"];

/// `None` if the line holds no count.
pub fn parse(line: &str) -> Option<Line> {
    let object: Value =
        serde_json::from_str(line).or_else(|_| serde_json::from_str(&repaired(line))).ok()?;
    let count = match object["counter-value"].as_f64() {
        Some(value) => Count::Value(value),
        None => Count::parse(&text(&object, "counter-value")?)?,
    };
    let line = Line {
        time: object["interval"].as_f64().or(object["timestamp"].as_f64()),
        owner: owner(&object),
        event: text(&object, "event")?,
        count,
        running: object["event-runtime"].as_f64(),
        share: object["pcnt-running"].as_f64().map(|percent| percent / 100.0),
    };
    // This style always has a unit, and decimals on every count, which so tell nothing.
    let unit = text(&object, "unit").unwrap_or_default();
    line.normalized(Notation { unit: &unit, has_decimals: false })
}

/// A field as text, whatever its type is.
fn text(object: &Value, field: &str) -> Option<String> {
    Some(match object.get(field)? {
        Value::String(text) => text.clone(),
        other => other.to_string(),
    })
}

/// The owner as the other styles spell it.
fn owner(object: &Value) -> String {
    let mut owner = match text(object, "cpu") {
        Some(cpu) => format!("CPU{cpu}"),
        None => OWNER_FIELDS.iter().find_map(|field| text(object, field)).unwrap_or_default(),
    };
    if let Some(cgroup) = text(object, "cgroup") {
        add_cgroup(&mut owner, &cgroup);
    }
    owner
}

/// Makes valid JSON of a line that isn't: perf writes `nan` for a metric, and a decimal comma where
/// the locale has one. The metric is last and isn't needed, so it is cut off.
fn repaired(line: &str) -> String {
    const BETWEEN_FIELDS: &str = ", \"";
    let before_metric = line.split_once(", \"metric-value").map_or(line, |(before, _)| before);
    let mut fields = Vec::new();
    for field in before_metric.trim_end_matches(['}', ',', ' ']).split(BETWEEN_FIELDS) {
        let is_string = field.contains(": \"");
        fields.push(if is_string { field.to_owned() } else { field.replace(',', ".") });
    }
    fields.join(BETWEEN_FIELDS) + "}"
}
