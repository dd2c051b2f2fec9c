//! Self and inclusive cost, grouped by code or by thread.

use std::cmp::Reverse;
use std::convert::Infallible;
use std::ops::AddAssign;
use std::str::FromStr;

use anyhow::Result;
use rustc_hash::FxHashMap;

use crate::profile::{Code, Line, NONE, Profile, Sample, Total};

const UNKNOWN: &str = "[unknown]";

#[derive(Clone, PartialEq)]
pub enum By {
    Function,
    Library,
    Thread,
    Process,
    Label(String),
}

impl FromStr for By {
    type Err = Infallible;

    fn from_str(name: &str) -> Result<Self, Infallible> {
        let keys = [Self::Function, Self::Library, Self::Thread, Self::Process];
        Ok(keys
            .into_iter()
            .find(|key| key.name().eq_ignore_ascii_case(name))
            .unwrap_or(Self::Label(name.to_owned())))
    }
}

impl By {
    pub fn name(&self) -> &str {
        match self {
            Self::Function => "function",
            Self::Library => "library",
            Self::Thread => "thread",
            Self::Process => "process",
            Self::Label(name) => name,
        }
    }

    /// What tells rows of the same name apart.
    pub fn detail(&self) -> Option<&'static str> {
        match self {
            Self::Function => Some("library"),
            Self::Thread => Some("tid"),
            Self::Process => Some("pid"),
            Self::Library | Self::Label(_) => None,
        }
    }

    /// Whether rows are parts of stacks. Otherwise they are sets of threads.
    pub fn is_code(&self) -> bool {
        !matches!(self, Self::Thread | Self::Process | Self::Label(_))
    }
}

/// Some samples of one event.
#[derive(Clone, Copy, Default, Debug, PartialEq)]
pub struct Cost {
    pub weight: u64,
    pub samples: u64,
}

impl Cost {
    pub fn of(sample: &Sample) -> Self {
        Self { weight: sample.weight, samples: sample.count }
    }

    pub fn share_of(self, whole: Self) -> f64 {
        self.weight as f64 / whole.weight.max(1) as f64
    }
}

impl AddAssign for Cost {
    fn add_assign(&mut self, other: Self) {
        self.weight = self.weight.saturating_add(other.weight);
        self.samples = self.samples.saturating_add(other.samples);
    }
}

pub struct Row {
    pub name: String,
    /// See [`By::detail`].
    pub detail: String,
    /// For each sampled event: with the row as the innermost call, and anywhere in the stack.
    pub own: Vec<Cost>,
    pub total: Vec<Cost>,
    /// For each counter, in a row of threads. Code gets none: an interval holds many functions.
    pub counters: Vec<Option<Total>>,
}

pub struct Table {
    pub by: By,
    /// By falling self cost.
    pub rows: Vec<Row>,
}

/// Rows, and an index of them by name and detail.
struct Rows {
    rows: Vec<Row>,
    index: FxHashMap<(String, String), usize>,
    events: usize,
}

impl Rows {
    fn find(&mut self, key: (String, String)) -> usize {
        *self.index.entry(key).or_insert_with_key(|(name, detail)| {
            let none = vec![Cost::default(); self.events];
            let (name, detail) = (name.clone(), detail.clone());
            self.rows.push(Row {
                name,
                detail,
                own: none.clone(),
                total: none,
                counters: Vec::new(),
            });
            self.rows.len() - 1
        })
    }
}

impl Table {
    pub fn new(profile: &Profile, by: &By) -> Result<Self> {
        if let By::Label(name) = by {
            let hint = |error| {
                anyhow::anyhow!(
                    "can't group by `{name}`: use function, library or a label; {error}"
                )
            };
            profile.require_label(name).map_err(hint)?;
        }
        Ok(Self::of_samples(profile, by, &profile.data.samples))
    }

    /// As [`Table::new`], for some of the profile's samples.
    pub fn of_samples<'a>(
        profile: &Profile,
        by: &By,
        samples: impl IntoIterator<Item = &'a Sample>,
    ) -> Self {
        let mut rows = Rows {
            rows: Vec::new(),
            index: FxHashMap::default(),
            events: profile.meta.events.len(),
        };
        if by.is_code() {
            add_code(&mut rows, &profile.code, by, samples);
        } else {
            add_threads(&mut rows, profile, by, samples);
        }
        let mut rows = rows.rows;
        let weights =
            |costs: &[Cost]| Reverse(costs.iter().map(|cost| cost.weight).collect::<Vec<_>>());
        rows.sort_by_cached_key(|row| {
            (weights(&row.own), weights(&row.total), row.name.clone(), row.detail.clone())
        });
        Self { by: by.clone(), rows }
    }

    pub fn sort_by_total(&mut self) {
        self.rows.sort_by_key(|row| Reverse(row.total.first().map(|cost| cost.weight)));
    }
}

fn code_key(code: &Code, by: &By, line: &Line) -> (String, String) {
    let library = Some(code.library_of(line.function)).filter(|name| !name.is_empty());
    match by {
        By::Library => (library.unwrap_or(UNKNOWN).to_owned(), String::new()),
        _ => (code.names[line.function as usize].clone(), library.unwrap_or_default().to_owned()),
    }
}

fn add_code<'a>(
    rows: &mut Rows,
    code: &Code,
    by: &By,
    samples: impl IntoIterator<Item = &'a Sample>,
) {
    let mut stacks: FxHashMap<(u32, u32), Cost> = FxHashMap::default();
    samples.into_iter().for_each(|sample| {
        *stacks.entry((sample.stack, sample.event)).or_default() += Cost::of(sample)
    });

    // The rows of each frame's lines.
    let mut frames: Vec<Vec<usize>> = vec![Vec::new(); code.frames.len()];
    // The last stack that each row was charged for, so that recursion counts once.
    let mut charged: Vec<usize> = Vec::new();
    for (turn, ((stack, event), cost)) in (1..).zip(stacks) {
        let mut innermost = true;
        for frame in code.stack(stack) {
            let known = &mut frames[frame as usize];
            if known.is_empty() {
                known.extend(
                    code.lines[frame as usize]
                        .iter()
                        .map(|line| rows.find(code_key(code, by, line))),
                );
                charged.resize(rows.rows.len(), 0);
            }
            for index in known.iter() {
                let row = &mut rows.rows[*index];
                if std::mem::take(&mut innermost) {
                    row.own[event as usize] += cost;
                }
                if std::mem::replace(&mut charged[*index], turn) != turn {
                    row.total[event as usize] += cost;
                }
            }
        }
    }
}

fn add_threads<'a>(
    rows: &mut Rows,
    profile: &Profile,
    by: &By,
    samples: impl IntoIterator<Item = &'a Sample>,
) {
    let label = |thread, name: &str| profile.label(thread, name).map(|value| value.into_owned());
    let mut known: Vec<Option<usize>> = vec![None; profile.threads.len()];
    let mut row_of = |rows: &mut Rows, thread: u32| {
        *known[thread as usize].get_or_insert_with(|| {
            let detail = by.detail().and_then(|name| label(thread, name));
            rows.find((
                label(thread, by.name()).unwrap_or("[none]".into()),
                detail.unwrap_or_default(),
            ))
        })
    };
    for sample in samples {
        let index = row_of(rows, sample.thread);
        rows.rows[index].own[sample.event as usize] += Cost::of(sample);
        rows.rows[index].total[sample.event as usize] += Cost::of(sample);
    }
    // A counter that was read for the whole target can't be split.
    let data = &profile.data;
    let shared = data.totals((0..data.row_count()).filter(|row| data.owner(*row).1 == NONE));
    let start: Vec<_> =
        shared.iter().map(|total| (*total == Total::default()).then(Total::default)).collect();
    rows.rows.iter_mut().for_each(|row| row.counters.clone_from(&start));
    for at in (0..data.row_count()).filter(|row| data.owner(*row).1 != NONE) {
        let index = row_of(rows, data.owner(at).1);
        let counters = &mut rows.rows[index].counters;
        if counters.is_empty() {
            counters.clone_from(&start);
        }
        for (total, column) in counters.iter_mut().zip(&data.columns) {
            total.iter_mut().for_each(|total| *total += column.get(at));
        }
    }
}
