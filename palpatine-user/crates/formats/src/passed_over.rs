//! Keeps count of what a reader of text can't use, so that nothing is left out in silence.

use palpatine_profile::units::plural;

/// The characters that a warning quotes.
const LONGEST_QUOTE: usize = 60;

/// The lines or cells that were passed over for one reason.
#[derive(Default)]
pub struct PassedOver {
    count: usize,
    /// The number of the first one's line, and how its text starts.
    first: Option<(u64, String)>,
}

impl PassedOver {
    /// Counts `text`, which is in the line with this number.
    pub fn add(&mut self, line: u64, text: &str) {
        self.count += 1;
        self.first.get_or_insert_with(|| (line, quote(text)));
    }

    /// Takes over the count of `later` ones.
    pub fn append(&mut self, later: Self) {
        self.count += later.count;
        self.first = self.first.take().into_iter().chain(later.first).min();
    }

    /// As in ``passed over 2 lines without a weight, first in line 7: `the end` ``.
    pub fn warning(&self, noun: &str, reason: &str) -> Option<String> {
        let (line, text) = self.first.as_ref()?;
        let amount = plural(self.count, noun);
        let first = if self.count == 1 { "" } else { " first" };
        Some(format!("passed over {amount} {reason},{first} in line {line}: `{text}`"))
    }
}

fn quote(text: &str) -> String {
    let text = text.trim();
    match text.char_indices().nth(LONGEST_QUOTE) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.to_owned(),
    }
}
