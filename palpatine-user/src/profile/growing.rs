//! A running session's tables, as a profile.

use super::{Definitions, Meta, Profile, Symbols};

pub struct Growing {
    /// Its data is the owner's to fill in.
    pub profile: Profile,
    /// For each of the symbolizer's functions, its index in the profile.
    functions: Vec<u32>,
}

impl Growing {
    pub fn new(meta: Meta) -> Self {
        Self { profile: Profile { meta, ..Profile::default() }, functions: Vec::new() }
    }

    pub fn extend(&mut self, definitions: Definitions, symbols: Symbols) {
        let Profile { code, processes, threads, .. } = &mut self.profile;
        code.binaries.extend(definitions.binaries);
        code.frames.extend(definitions.frames);
        code.nodes.extend(definitions.nodes);
        processes.extend(definitions.processes);
        threads.extend(definitions.threads);
        self.functions.extend((code.functions.len() as u32..).take(symbols.functions.len()));
        code.functions.extend(symbols.functions);
        code.sources.extend(symbols.sources);
        code.lines.resize(code.frames.len(), Vec::new());
        for (frame, mut lines) in symbols.lines {
            lines
                .iter_mut()
                .for_each(|line| line.function = self.functions[line.function as usize]);
            code.lines[frame as usize] = lines;
        }
        code.bodies.extend(
            symbols
                .bodies
                .into_iter()
                .map(|(function, body)| (self.functions[function as usize], body)),
        );
        code.complete();
    }
}
