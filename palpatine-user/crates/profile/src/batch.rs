//! The pieces in which a running session delivers a profile.

use crate::{
    Accounts, Binary, Body, Data, Frame, FrameId, Function, FunctionId, Labels, Line, Machine,
    Measurement, Node, Process, Residence, StepWindow, Thread,
};

/// New entries for a profile's tables. Each list continues its table, so ids count on from the
/// definitions before.
#[derive(Clone, Default)]
pub struct Definitions {
    /// Continues [`Code::binaries`](crate::Code::binaries).
    pub binaries: Vec<Binary>,
    /// Continues [`Code::frames`](crate::Code::frames).
    pub frames: Vec<Frame>,
    /// Continues [`Code::nodes`](crate::Code::nodes).
    pub nodes: Vec<Node>,
    /// Continues [`Profile::processes`](crate::Profile::processes).
    pub processes: Vec<Process>,
    /// Continues [`Profile::threads`](crate::Profile::threads).
    pub threads: Vec<Thread>,
    /// Continues [`Profile::attributes`](crate::Profile::attributes).
    pub attributes: Vec<Labels>,
    /// Continues [`Profile::steps`](crate::Profile::steps).
    pub steps: Vec<StepWindow>,
    /// Continues [`Profile::residences`](crate::Profile::residences).
    pub residences: Vec<Residence>,
}

impl Definitions {
    /// Adds the definitions that came next.
    pub fn append(&mut self, more: Self) {
        self.binaries.extend(more.binaries);
        self.frames.extend(more.frames);
        self.nodes.extend(more.nodes);
        self.processes.extend(more.processes);
        self.threads.extend(more.threads);
        self.attributes.extend(more.attributes);
        self.steps.extend(more.steps);
        self.residences.extend(more.residences);
    }
}

/// What a collector has seen since its last batch.
#[derive(Clone, Default)]
pub struct Batch {
    /// The entries that `data` is the first to use.
    pub definitions: Definitions,
    /// The new samples and counter readings.
    pub data: Data,
    /// Totals since the start.
    pub accounts: Accounts,
}

/// Names for frames that were defined earlier. They come apart from the frames, since finding them
/// takes time.
#[derive(Clone, Default)]
pub struct Symbols {
    /// Continues the functions of earlier symbols.
    pub functions: Vec<Function>,
    /// Continues the source files of earlier symbols.
    pub sources: Vec<String>,
    /// Frames with their lines, innermost first.
    pub lines: Vec<(FrameId, Vec<Line>)>,
    /// Functions with their machine code.
    pub bodies: Vec<(FunctionId, Body)>,
    /// Functions with what was measured of their loops.
    pub measurements: Vec<(FunctionId, Measurement)>,
    /// Replaces the machine of earlier symbols.
    pub machine: Option<Machine>,
    /// Which binaries lose names, lines or inlined calls, and why. Each starts with a binary's path.
    pub warnings: Vec<String>,
}

impl Symbols {
    /// Adds the symbols that came next.
    pub fn append(&mut self, more: Self) {
        self.functions.extend(more.functions);
        self.sources.extend(more.sources);
        self.lines.extend(more.lines);
        self.bodies.extend(more.bodies);
        self.measurements.extend(more.measurements);
        self.machine = more.machine.or(self.machine.take());
        self.warnings.extend(more.warnings);
    }

    /// Whether it names no frame and holds nothing else.
    pub fn is_empty(&self) -> bool {
        self.lines.is_empty()
            && self.bodies.is_empty()
            && self.measurements.is_empty()
            && self.machine.is_none()
            && self.warnings.is_empty()
    }
}
