//! A row of a table, and the name that a call or an owner gets in it.

use palpatine_profile::{Code, Line, Overlaps, Owner, Profile, Total};

use super::by::By;
use super::cost::{Cost, Costs};
use crate::names;

/// The name of the row for samples that lack the label that a table is grouped by.
pub const UNLABELLED: &str = "[none]";
/// The function that `--own` gives to the stacks without any of the user's code.
pub const NO_OWN_CODE: &str = "[no own code]";
const UNKNOWN_LIBRARY: &str = "[unknown]";

/// The cost of one function, library, thread or other value of a [`By`].
#[derive(Default)]
pub struct Row {
    /// The key's value. For samples that lack the key, it is a remark in square brackets.
    pub name: String,
    /// What tells it from rows of the same name; see [`By::detail`]. It may be empty.
    pub detail: String,
    /// The name and the detail for each further key of the table.
    pub further: Vec<Cell>,
    /// The samples in which the row is the innermost call.
    pub self_cost: Costs,
    /// The samples in which the row is anywhere in the stack.
    pub total_cost: Costs,
    /// Each counter's total, or `None` if it was read for the whole target only. Rows of code have
    /// no counters at all, since many functions run between two readings.
    pub counters: Vec<Option<Total>>,
    /// The same readings, as ratios need them.
    pub overlaps: Overlaps,
    /// How often the function was called, if it had a probe.
    pub calls: Option<u64>,
}

impl Row {
    /// A row without cost in any of `events` sampled events.
    pub(super) fn empty(name: String, detail: String, events: usize) -> Self {
        Self {
            name,
            detail,
            self_cost: Cost::zeros(events),
            total_cost: Cost::zeros(events),
            ..Self::default()
        }
    }

    /// The name and the detail for the table's key with this index.
    pub fn cell(&self, key: usize) -> (&str, &str) {
        match key.checked_sub(1) {
            None => (&self.name, &self.detail),
            Some(further) => (&self.further[further].name, &self.further[further].detail),
        }
    }

    /// The row's count of the counter with this index, if it has one.
    pub fn count(&self, counter: usize) -> Option<f64> {
        let total = (*self.counters.get(counter)?)?;
        total.value()
    }
}

/// The value of one key.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Cell {
    /// As in [`Row::name`].
    pub name: String,
    /// As in [`Row::detail`].
    pub detail: String,
}

impl Cell {
    fn named(name: impl Into<String>) -> Self {
        Self { name: name.into(), detail: String::new() }
    }

    /// The row of one call, for a key that [`By::is_code`].
    pub(crate) fn of_line(code: &Code, by: &By, line: &Line) -> Self {
        let function = &code.names[line.function];
        let library = code.library_of(line.function);
        let library_name = if library.is_empty() { UNKNOWN_LIBRARY } else { library };
        let file = code.source_path(line.source);
        let language = code.language_of(line.function);
        let no_lines = || format!("[no lines in {library_name}]");
        match by {
            _ if function == NO_OWN_CODE => Self::named(function),
            By::Library => Self::named(library_name),
            By::Language => Self::named(match language {
                Some(language) => language.name(),
                None if code.in_kernel(line.function) => "kernel",
                None => "native",
            }),
            By::Class => {
                let class = language
                    .map_or_else(|| names::class(function), |language| language.class_in(function));
                Self::named(class.unwrap_or("[no class]"))
            }
            By::Template => Self::named(names::template(function)),
            By::File => Self::named(file.map_or_else(no_lines, str::to_owned)),
            By::Line => Self {
                name: file.map_or_else(no_lines, |file| format!("{file}:{}", line.number)),
                detail: function.clone(),
            },
            _ => Self { name: function.clone(), detail: library.to_owned() },
        }
    }

    /// The row of an owner, for a key that is a label. Threads and processes are labels too.
    pub(super) fn of_owner(profile: &Profile, by: &By, owner: Owner) -> Self {
        let name = profile.label(owner, by.name()).unwrap_or(UNLABELLED.into());
        let detail = by.detail().and_then(|label| profile.label(owner, label));
        Self { name: name.into_owned(), detail: detail.unwrap_or_default().into_owned() }
    }
}
