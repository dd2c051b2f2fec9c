//! The ids of phases and of groups.

use std::fmt;

use serde::{Serialize, Serializer};

palpatine_profile::ids! {
    /// A phase of one [`Segmentation`](super::Segmentation). Ids run through all of its groups, in
    /// the order in which each group's phases first appear. It prints and serializes as its
    /// [`number`](Self::number).
    PhaseId,
    /// An entry of [`Segmentation::groups`](super::Segmentation::groups).
    GroupId,
}

impl PhaseId {
    /// The number that users see and give to `--phase`. It counts from 1.
    pub fn number(self) -> u32 {
        self.index() as u32 + 1
    }
}

impl fmt::Display for PhaseId {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        self.number().fmt(out)
    }
}

impl Serialize for PhaseId {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_u32(self.number())
    }
}
