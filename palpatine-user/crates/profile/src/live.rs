//! The profile of a session that is still running.

use crate::{Data, Definitions, FunctionId, IdVec, Merge, Meta, Profile, Symbols};

/// Collects a session's [`Definitions`] and [`Symbols`] into tables that every analysis can read.
pub struct LiveProfile {
    /// The tables so far. The owner decides which data they go with.
    pub profile: Profile,
    /// The profile's id for each of the symbolizer's functions. They differ because the profile
    /// makes up a function for each frame that has no symbol.
    functions: IdVec<FunctionId, FunctionId>,
}

impl LiveProfile {
    /// A profile with empty tables.
    pub fn new(meta: Meta) -> Self {
        Self { profile: Profile { meta, ..Profile::default() }, functions: IdVec::default() }
    }

    /// A profile that stands alone, of the data that has been put into [`Self::profile`]. The next
    /// batch must number its processes, threads and attributes from the start again.
    pub fn take_window(&mut self) -> Profile {
        let window = Merge::used_part(&self.profile);
        self.profile.processes = IdVec::default();
        self.profile.threads = IdVec::default();
        self.profile.attributes = IdVec::default();
        self.profile.data = Data::default();
        self.profile.residences.clear();
        window
    }

    /// Drops all tables, for a session that numbers its code from the start again.
    pub fn start_anew(&mut self) {
        *self = Self::new(std::mem::take(&mut self.profile.meta));
    }

    /// Adds a batch's definitions, together with the symbols of their frames.
    pub fn extend(&mut self, definitions: Definitions, symbols: Symbols) {
        let Profile { code, processes, threads, attributes, steps, residences, .. } =
            &mut self.profile;
        code.binaries.extend(definitions.binaries);
        code.frames.extend(definitions.frames);
        code.nodes.extend(definitions.nodes);
        processes.extend(definitions.processes);
        threads.extend(definitions.threads);
        attributes.extend(definitions.attributes);
        steps.extend(definitions.steps);
        residences.extend(definitions.residences);

        for function in symbols.functions {
            self.functions.push(code.functions.push(function));
        }
        code.sources.extend(symbols.sources);
        code.lines.resize(code.frames.len(), Vec::new());
        for (frame, mut lines) in symbols.lines {
            for line in &mut lines {
                line.function = self.functions[line.function];
            }
            code.lines[frame] = lines;
        }
        for (function, body) in symbols.bodies {
            code.bodies.insert(self.functions[function], body);
        }
        for (function, measurement) in symbols.measurements {
            code.add_measurement(self.functions[function], measurement);
        }
        code.machine = symbols.machine.or(code.machine.take());
        code.complete();
    }
}
