//! What can be known of a recording from its first and last chunks.

use std::io::{Read, Seek};

use super::chunk::{Decoder, kind};
use super::schema;
use crate::Meta;

/// The size and the time of a recording, found without loading it.
pub struct Outline {
    /// As in [`Meta::start_unix_ns`].
    pub start_unix_ns: u64,
    /// How far it had got, from time 0.
    pub end_ns: u64,
    /// How many stacks it defines, counting each caller as one.
    pub stacks: u64,
}

impl Outline {
    /// `None` if the input is no recording, or can't be read.
    pub fn of(input: impl Read + Seek) -> Option<Self> {
        let mut chunks = Decoder::new(input).ok()?;
        let first = chunks.next().ok()?.filter(|header| header.kind == kind::META)?;
        let meta: Meta = chunks.body(&first).ok()??;
        let mut last = None;
        while let Some(header) = chunks.next().ok()? {
            if header.kind == kind::DEFINITIONS {
                last = Some((chunks.bookmark(), header));
            }
        }
        let (bookmark, header) = last?;
        let last: schema::Definitions = chunks.body_at(bookmark, &header).ok()?;
        Some(Self {
            start_unix_ns: meta.start_unix_ns,
            end_ns: last.accounts?.end_ns,
            stacks: u64::from(last.first_node) + last.node_parents.len() as u64,
        })
    }
}
