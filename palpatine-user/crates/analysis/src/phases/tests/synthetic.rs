//! Made-up profiles, whose schedules are known.

use palpatine_common::mix;
use palpatine_profile::{
    Code, Data, EndingId, Event, EventId, Frame, Function, Interval, Line, Meta, Node, Owner,
    Profile, Reading, Sample, StackId, Thread, ThreadId,
};

pub const MS: u64 = 1_000_000;
/// The caller that stray samples go to. No schedule of a test with strays has it.
const STRAY_CALLER: usize = 3;

/// A plan of a run: for each segment, its caller or level, and its milliseconds.
pub type Schedule = [(usize, u64)];

/// A generator whose numbers are the same on every run.
pub struct Random(pub u64);

impl Random {
    /// From 0 up to 1.
    pub fn uniform(&mut self) -> f64 {
        self.0 += 1;
        let top_bits = mix(mix(self.0, 1), 2) >> 11;
        top_bits as f64 / (1u64 << 53) as f64
    }

    /// Close to the standard normal distribution, since twelve uniform numbers have a variance of 1.
    pub fn normal(&mut self) -> f64 {
        (0..12).map(|_| self.uniform()).sum::<f64>() - 6.0
    }
}

/// Four functions, `caller0` to `caller3`, that all call `leaf`, and the stack of each such call.
fn callers_of_one_leaf() -> (Code, [StackId; 4]) {
    let mut code = Code::default();
    let root = code.nodes.push(Node::Root(EndingId::COMPLETE));
    let [leaf, callers @ ..] = ["leaf", "caller0", "caller1", "caller2", "caller3"].map(|symbol| {
        let function =
            code.functions.push(Function { symbol: symbol.into(), ..Default::default() });
        code.lines.push(vec![Line { function, source: None, number: 0 }]);
        code.frames.push(Frame { binary: None, offset: 0 })
    });
    let stacks = callers.map(|frame| {
        let parent = code.nodes.push(Node::Call { parent: root, frame });
        code.nodes.push(Node::Call { parent, frame: leaf })
    });
    code.complete();
    (code, stacks)
}

/// A recording of one thread in intervals of 10 ms. `caller_at` gives the caller that runs in a
/// millisecond, if any does.
pub fn sampled(
    length_ms: u64,
    hz: u64,
    mut caller_at: impl FnMut(u64) -> Option<usize>,
) -> Profile {
    let (code, stacks) = callers_of_one_leaf();
    let interval_ns = 10 * MS;
    let period = 1000 * MS / hz;
    let mut data = Data::new(0);
    for time in (period / 2..length_ms * MS).step_by(period as usize) {
        let Some(caller) = caller_at(time / MS) else { continue };
        data.samples.push(Sample {
            interval: data.intervals.push(Interval::around(time, interval_ns)),
            thread: ThreadId::FIRST,
            attributes: None,
            stack: stacks[caller],
            event: EventId::FIRST,
            count: 1,
            weight: period,
        });
    }
    data.normalize();
    let events = vec![Event { period, ..Event::new("cpu-clock") }];
    Profile {
        meta: Meta { interval_ns, events, ..Meta::default() },
        code,
        data,
        threads: vec![Thread::default()].into(),
        span: Interval { start: 0, end: length_ms * MS },
        ..Profile::default()
    }
}

/// The caller or level of each millisecond.
pub fn by_millisecond(schedule: &Schedule) -> Vec<usize> {
    let mut callers = Vec::new();
    for &(caller, ms) in schedule {
        callers.resize(callers.len() + ms as usize, caller);
    }
    callers
}

/// A recording that follows `schedule`, but for the share `strays` of its samples.
pub fn scheduled(schedule: &Schedule, hz: u64, strays: f64) -> Profile {
    let mut random = Random(hz);
    let callers = by_millisecond(schedule);
    sampled(callers.len() as u64, hz, |ms| {
        Some(if random.uniform() < strays { STRAY_CALLER } else { callers[ms as usize] })
    })
}

/// A counter trace with a row for each millisecond.
pub fn trace<const N: usize>(
    columns: [&str; N],
    rows: impl IntoIterator<Item = [f64; N]>,
) -> Profile {
    let mut data = Data::new(N);
    for (ms, values) in (0..).zip(rows) {
        let interval = data.intervals.push(Interval::around(ms * MS, MS));
        let row = data.push_row(interval, Owner::WHOLE_TARGET);
        for (column, value) in data.columns.iter_mut().zip(values) {
            column.set(row, Reading::exact(value));
        }
    }
    Profile {
        meta: Meta { interval_ns: MS, counters: columns.map(Event::new).into(), ..Meta::default() },
        span: Interval { start: 0, end: data.row_count() as u64 * MS },
        data,
        ..Profile::default()
    }
}

/// A recording's data as a session delivers it: 40 intervals at a time, with the time of their end.
pub fn batches(profile: &Profile) -> impl Iterator<Item = (Data, u64)> {
    let batch_of = |sample: &Sample| sample.interval.index() / 40;
    profile.data.samples.chunk_by(move |a, b| batch_of(a) == batch_of(b)).map(|samples| {
        let mut data = Data::new(0);
        for sample in samples {
            let interval = data.intervals.push(profile.data.intervals.get(sample.interval));
            data.samples.push(Sample { interval, ..*sample });
        }
        let end = data.intervals.iter().next_back().unwrap().end;
        (data, end)
    })
}
