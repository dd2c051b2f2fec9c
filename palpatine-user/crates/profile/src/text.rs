//! Names as text that is safe to print.

use std::borrow::Cow;

/// Escapes what could steer a terminal or reorder a line. The profiled program chooses the names
/// of its threads and functions, so they may hold anything.
pub fn clean(text: &str) -> Cow<'_, str> {
    if !text.contains(is_unsafe) {
        return text.into();
    }
    let mut cleaned = String::with_capacity(text.len());
    for c in text.chars() {
        if is_unsafe(c) {
            cleaned.extend(c.escape_default());
        } else {
            cleaned.push(c);
        }
    }
    cleaned.into()
}

/// Controls, Unicode's line separators, and its overrides of the writing direction.
fn is_unsafe(c: char) -> bool {
    c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}
