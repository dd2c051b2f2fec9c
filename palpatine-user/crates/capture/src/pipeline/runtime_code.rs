//! Reads the names of runtimes' code from their processes, where the kernel has sighted it.

use std::mem;

use palpatine_common::runtimes::generated::Sighting;

use super::batch::BatchBuilder;
use super::join::Join;

/// A garbage collector may be moving a function's objects, so a sighting gets this many rounds.
const MOST_ATTEMPTS: u8 = 4;
/// How many sightings may wait for another attempt.
const MOST_WAITING: usize = 4096;

/// The sightings whose names couldn't be read so far, each with its number of attempts.
#[derive(Default)]
pub struct Unread(Vec<(Sighting, u8)>);

impl Unread {
    /// Reads a sighting's names, unless they are known.
    pub fn add(&mut self, sighting: Sighting, join: &mut Join, batch: &mut BatchBuilder) {
        self.attempt(sighting, 1, join, batch);
    }

    /// Makes one more attempt at each that has failed.
    pub fn retry(&mut self, join: &mut Join, batch: &mut BatchBuilder) {
        for (sighting, attempts) in mem::take(&mut self.0) {
            self.attempt(sighting, attempts + 1, join, batch);
        }
    }

    fn attempt(
        &mut self,
        sighting: Sighting,
        number: u8,
        join: &mut Join,
        batch: &mut BatchBuilder,
    ) {
        let header = sighting.header;
        if batch.runtime_code.get(header.id).is_some() {
            return;
        }
        let attachment =
            batch.processes.latest(header.pid).and_then(|image| image.attachment.as_mut());
        match attachment.and_then(|attachment| attachment.read_code(&sighting)) {
            Some(code) => join.add_runtime_code(header.id, code, batch),
            None if number < MOST_ATTEMPTS && self.0.len() < MOST_WAITING => {
                self.0.push((sighting, number))
            }
            None => log::debug!("the names of {sighting:x?} are gone"),
        }
    }
}
