//! Ties samples to the measurements that stand for them, and labels them with the data that they
//! waited for.

use rustc_hash::FxHashMap;

use crate::labels::SOURCE;
use crate::relabel::Labeller;
use crate::{EventId, FunctionId, Measurement, Profile, Sample, Wait};

/// The sample attribute that names the object which a sample waited for. Samples have it only after
/// [`Profile::label_data`].
pub const DATA: &str = "data";

/// Where a sample is among the measurements.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct MeasuredPlace {
    /// The function whose machine code it is in.
    pub function: FunctionId,
    /// An index of that function's [`Code::measurements`](crate::Code::measurements).
    pub measurement: usize,
    /// Its distance from the function's first instruction.
    pub offset: u32,
}

impl Profile {
    /// The measurement that stands for a sample: the next one of its function in its process, or
    /// else the last. Only the first event is measured.
    pub fn measured_place(&self, sample: &Sample) -> Option<MeasuredPlace> {
        let code = &self.code;
        let leaf = code.nodes.get(sample.stack)?.frame()?;
        let function = code.lines.get(leaf)?.last()?.function;
        let all = code.measurements.get(&function)?;
        let pid = self.process_of(sample.thread)?.pid;
        let is_merged = !all.get(all.partition_point(|m| m.pid < pid))?.source.is_empty();
        let source = if is_merged { self.label(sample.thread, SOURCE)? } else { "".into() };
        let process = (pid, &*source);
        let own = all.partition_point(|m| m.process() < process)
            ..all.partition_point(|m| m.process() <= process);
        let time = self.data.intervals.get(sample.interval).start;
        let next = own.start + all[own.clone()].partition_point(|m| m.end_ns < time);
        Some(MeasuredPlace {
            function,
            measurement: next.min(own.last()?),
            offset: code.frames[leaf].offset.wrapping_sub(code.functions[function].offset) as u32,
        })
    }

    /// Gives the attribute [`DATA`] to each sample that waited for a load or a store.
    ///
    /// Only some samples have their registers read. The others at the same instruction are shared
    /// among the objects in the same proportions.
    pub fn label_data(&mut self) {
        if self.code.measurements.is_empty() || self.has_thread_label(DATA) {
            return;
        }
        let mut attributes = std::mem::take(&mut self.attributes);
        let mut labeller = Labeller::new(DATA, &mut attributes);
        let mut given: FxHashMap<(MeasuredPlace, EventId), u64> = FxHashMap::default();
        for sample in std::mem::take(&mut self.data.samples) {
            let Some(place) = self.measured_place(&sample) else {
                self.data.samples.push(sample);
                continue;
            };
            let measurement = &self.code.measurements[&place.function][place.measurement];
            let before = given.entry((place, sample.event)).or_default();
            for (object, mut part) in split(sample, waits_at(measurement, place.offset), before) {
                let name = object.and_then(|index| measurement.objects.get(index as usize));
                part.attributes = labeller.add(sample.attributes, name.map(String::as_str));
                self.data.samples.push(part);
            }
        }
        self.attributes = attributes;
        self.data.normalize();
    }
}

/// The snapshots at one instruction.
fn waits_at(measurement: &Measurement, offset: u32) -> &[Wait] {
    let from = &measurement.waits[measurement.waits.partition_point(|wait| wait.offset < offset)..];
    &from[..from.partition_point(|wait| wait.offset == offset)]
}

/// Deals a sample's count out to the objects, going round the snapshots from where the samples
/// `before` it have stopped. The parts' counts and weights add up to its own.
fn split(sample: Sample, waits: &[Wait], before: &mut u64) -> Vec<(Option<u32>, Sample)> {
    let round: u64 = waits.iter().map(|wait| u64::from(wait.snapshots)).sum();
    if round == 0 || sample.count == 0 {
        return vec![(None, sample)];
    }
    let dealt = *before % round..(*before % round).saturating_add(sample.count);
    *before = dealt.end;
    let mut rest = sample;
    let mut first = 0;
    let mut parts = Vec::new();
    for wait in waits {
        let own = u64::from(wait.snapshots);
        let among =
            |count: u64| count / round * own + (count % round).saturating_sub(first).min(own);
        let count = among(dealt.end) - among(dealt.start);
        first += own;
        if count != 0 {
            let weight =
                (u128::from(rest.weight) * u128::from(count) / u128::from(rest.count)) as u64;
            rest.count -= count;
            rest.weight -= weight;
            parts.push((wait.object, Sample { count, weight, ..sample }));
        }
    }
    parts
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        COMPLETE, Event, Frame, Function, Interval, IntervalId, Line, Merge, Process,
        ProfileBuilder, StackId, Thread, ThreadId,
    };

    /// One sample of process 7, whose function is measured at `end_ns` and has the source for its producer.
    fn measured(source: &str, end_ns: u64) -> Profile {
        let mut builder = ProfileBuilder::default();
        let function = builder.function(Function { symbol: "hot".into(), ..Function::default() });
        let line = Line { function, source: None, number: 0 };
        let frame = builder.frame(Frame { binary: None, offset: 0 }, vec![line]);
        let root = builder.root(COMPLETE);
        let stack = builder.node(root, frame);
        let thread = builder.thread(Process { pid: 7, ..Process::default() }, Thread::default());
        let mut profile = builder.profile;
        profile.meta.events = vec![Event::new("cpu-clock")];
        profile.meta.labels.insert(SOURCE.into(), source.into());
        profile.span = Interval { start: 0, end: 100 };
        let interval = profile.data.intervals.push(profile.span);
        let event = EventId::FIRST;
        let sample =
            Sample { interval, thread, attributes: None, stack, event, count: 1, weight: 1 };
        profile.data.samples.push(sample);
        let own = Measurement { pid: 7, end_ns, producer: source.into(), ..Measurement::default() };
        profile.code.add_measurement(function, own);
        profile.code.complete();
        profile
    }

    #[test]
    fn processes_with_one_pid_keep_their_own_measurements_in_a_merge() {
        let mut merge = Merge::default();
        merge.add(&measured("b", 50));
        merge.add(&measured("a", 90));
        let merged = merge.finish();
        for profile in [&merged, &Merge::used_part(&merged)] {
            assert_eq!(profile.data.samples.len(), 2);
            for sample in &profile.data.samples {
                let place = profile.measured_place(sample).unwrap();
                let found = &profile.code.measurements[&place.function][place.measurement];
                assert_eq!(found.producer, profile.label(sample.thread, SOURCE).unwrap());
            }
        }
    }

    #[test]
    fn samples_are_dealt_out_as_the_snapshots_were_and_none_is_lost() {
        let waits = [(Some(0), 3), (None, 1)].map(|(object, snapshots)| Wait {
            offset: 0,
            object,
            snapshots,
        });
        let mut before = 0;
        let mut counts = [0, 0];
        for count in [1, 1, 7, 2, 29] {
            let sample = Sample {
                interval: IntervalId::FIRST,
                thread: ThreadId::FIRST,
                attributes: None,
                stack: StackId::FIRST,
                event: EventId::FIRST,
                count,
                weight: 1000 * count + 1,
            };
            let parts = split(sample, &waits, &mut before);
            assert_eq!(parts.iter().map(|(_, part)| part.weight).sum::<u64>(), sample.weight);
            for (object, part) in parts {
                counts[usize::from(object.is_none())] += part.count;
            }
        }
        assert_eq!(counts, [30, 10]);
    }
}
