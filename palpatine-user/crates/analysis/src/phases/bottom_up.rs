//! Cuts a timeline where its behaviour changes: it starts from cells, and joins neighbours until
//! all that remain differ.

use std::mem;

use super::piece::Piece;
use super::reader::Reader;

/// How many cells are in memory at once.
const BLOCK_CELLS: usize = 2048;
/// Neighbours are joined up to each of these contrasts in turn. If one piece could grow far ahead
/// of the others, it would swallow a weak change cell by cell.
const ROUNDS: [f64; 6] = [0.02, 0.05, 0.12, 0.25, 0.5, 1.0];
/// A pair is joined if its contrast is at most this many times that of the pairs on either side.
/// Waiting for a strict minimum would take a pass for each piece of a slope.
const NEAR_MINIMUM: f64 = 1.5;
/// How often the boundaries are refined. Each time may leave new neighbours that are alike.
const REFINEMENTS: usize = 2;
/// How many steps a boundary may move when it is refined.
const REACH: usize = 200;

/// Pieces that cover the reader's timeline in order, each of which differs from the next.
pub fn segment(reader: &mut Reader) -> Vec<Piece> {
    let mut pieces = join_within_blocks(reader);
    for _ in 0..REFINEMENTS {
        pieces = join(reader, pieces, &ROUNDS);
        refine(reader, &mut pieces);
    }
    join(reader, pieces, &ROUNDS)
}

/// Reads the timeline a block of cells at a time, and keeps only what joining leaves of each.
fn join_within_blocks(reader: &mut Reader) -> Vec<Piece> {
    let length = reader.timeline.len();
    let mut pieces = Vec::new();
    let mut step = 0;
    while step < length {
        let mut cells = Vec::with_capacity(BLOCK_CELLS.min(length - step));
        while step < length && cells.len() < BLOCK_CELLS {
            let end = reader.cell_end(step, length);
            cells.push(reader.cell(step..end));
            step = end;
        }
        // The last round waits until the pieces at the block's edges have their other halves.
        pieces.extend(join(reader, cells, &ROUNDS[..ROUNDS.len() - 1]));
    }
    pieces
}

/// Joins neighbours until no contrast is below the first of `limits`, then the second, and so on.
fn join(reader: &Reader, pieces: Vec<Piece>, limits: &[f64]) -> Vec<Piece> {
    let mut chain = Chain::new(pieces);
    chain.update_contrasts(reader);
    for limit in limits {
        while chain.links.iter().any(|link| link.contrast < *limit) {
            chain.join_local_minima(*limit);
            chain.update_contrasts(reader);
        }
    }
    chain.into_pieces()
}

/// Pieces that are being joined. They are large, so they stay in place, and only the links move.
struct Chain {
    /// A piece that was joined to the one before it leaves an empty one here.
    pieces: Vec<Piece>,
    /// One for each piece that is left, in order.
    links: Vec<Link>,
}

#[derive(Clone, Copy)]
struct Link {
    /// An index of [`Chain::pieces`].
    piece: usize,
    /// The score of its contrast with the next link's piece, and infinite for the last link.
    contrast: f64,
    /// Whether either piece has grown since `contrast` was computed.
    is_stale: bool,
}

impl Chain {
    fn new(pieces: Vec<Piece>) -> Self {
        let link = |piece| Link { piece, contrast: f64::INFINITY, is_stale: true };
        Self { links: (0..pieces.len()).map(link).collect(), pieces }
    }

    fn update_contrasts(&mut self, reader: &Reader) {
        for index in 0..self.links.len() {
            let Link { piece, is_stale: true, .. } = self.links[index] else { continue };
            let contrast = match self.links.get(index + 1) {
                Some(next) => reader.contrast(&self.pieces[piece], &self.pieces[next.piece]).score,
                None => f64::INFINITY,
            };
            self.links[index] = Link { piece, contrast, is_stale: false };
        }
    }

    /// Joins each pair whose contrast is below `limit`, and about the lowest around. No piece is
    /// joined twice in one pass.
    fn join_local_minima(&mut self, limit: f64) {
        let Self { pieces, links } = self;
        // The links are compacted in place, so `kept` never passes `read`.
        let mut read = 0;
        let mut kept = 0;
        let mut before = f64::INFINITY;
        while let Some(&link) = links.get(read) {
            let after = links.get(read + 1).map_or(f64::INFINITY, |next| next.contrast);
            let joins = link.contrast < limit && link.contrast <= NEAR_MINIMUM * before.min(after);
            if joins {
                let second = mem::take(&mut pieces[links[read + 1].piece]);
                pieces[link.piece].add(&second);
                if kept != 0 {
                    links[kept - 1].is_stale = true;
                }
                before = after;
                read += 2;
            } else {
                before = link.contrast;
                read += 1;
            }
            links[kept] = Link { is_stale: joins, ..link };
            kept += 1;
        }
        links.truncate(kept);
    }

    fn into_pieces(mut self) -> Vec<Piece> {
        self.links.iter().map(|link| mem::take(&mut self.pieces[link.piece])).collect()
    }
}

/// Moves each boundary to the step where the change is. Joining can only leave it at a cell's edge,
/// and may have given a few cells to the wrong side.
fn refine(reader: &mut Reader, pieces: &mut [Piece]) {
    let mut has_moved = vec![false; pieces.len()];
    for after in 1..pieces.len() {
        let before = after - 1;
        let boundary = change_point(reader, &pieces[before], &pieces[after]);
        if boundary != pieces[after].steps.start {
            pieces[before].steps.end = boundary;
            pieces[after].steps.start = boundary;
            has_moved[before..=after].fill(true);
        }
    }
    for (piece, has_moved) in pieces.iter_mut().zip(has_moved) {
        if has_moved {
            *piece = reader.piece(piece.steps.clone());
        }
    }
}

/// The best first step for `after`, judged by the measure in which it differs most from `before`.
///
/// This is a cumulative sum of the steps' distances from halfway between the two pieces. It falls
/// through the steps that are like `before` and rises through those like `after`, so the change is
/// at its minimum.
fn change_point(reader: &mut Reader, before: &Piece, after: &Piece) -> usize {
    let measure = reader.contrast(before, after).measure;
    let halfway = before.value(measure).midpoint(after.value(measure));
    let rise = after.value(measure) - before.value(measure);
    let present = after.steps.start;
    // Each piece keeps at least one step.
    let earliest = (before.steps.start + 1).max(present.saturating_sub(REACH));
    let latest = (after.steps.end - 1).min(present + REACH);

    let mut sum = 0.0;
    let mut minimum = 0.0;
    let mut best = earliest;
    for step in earliest..latest {
        let observation = reader.observe(measure, step);
        sum += (observation.value - halfway) * rise * observation.weight;
        // Steps without a value leave the sum level. Among those, the present boundary is best.
        if sum < minimum || (sum == minimum && step < present) {
            minimum = sum;
            best = step + 1;
        }
    }
    best
}
