//! Cuts a timeline where its behaviour changes, by joining neighbours from the bottom up.

use super::bursts;
use super::piece::{Cause, Piece};
use super::reader::Reader;

/// Cells that are in memory at once.
const BLOCK: usize = 2048;
/// Neighbours are joined up to each of these contrasts in turn. If one piece could grow far ahead
/// of the others, it would swallow a weak change cell by cell.
const ROUNDS: [f64; 6] = [0.02, 0.05, 0.12, 0.25, 0.5, 1.0];
/// Steps that a boundary may move when it is refined.
const REACH: usize = 200;

/// With `find_bursts`, short bursts that come in a regular train become pieces too.
pub fn run(reader: &mut Reader, find_bursts: bool) -> Vec<Piece> {
    let (length, mut step, mut pieces) = (reader.timeline.len(), 0, Vec::new());
    while step < length {
        let mut cells = Vec::with_capacity(BLOCK.min(length - step));
        while step < length && cells.len() < BLOCK {
            let end = reader.cell_end(step, length);
            cells.push(reader.cell(step..end));
            step = end;
        }
        // The last round waits until the pieces at the block's edges have their other halves.
        pieces.extend(join(reader, cells, &ROUNDS[..ROUNDS.len() - 1]));
    }
    for _ in 0..2 {
        pieces = join(reader, pieces, &ROUNDS);
        pieces = refine(reader, pieces);
    }
    pieces = join(reader, pieces, &ROUNDS);
    if find_bursts && reader.has_code() { bursts::cut_out(reader, pieces) } else { pieces }
}

fn join(reader: &Reader, mut pieces: Vec<Piece>, rounds: &[f64]) -> Vec<Piece> {
    /// A piece that is still there, and its contrast with the next one.
    struct Link(usize, f64);
    let contrast = |pieces: &[Piece], a: usize, b: Option<usize>| {
        b.map_or(f64::INFINITY, |b| reader.contrast(&pieces[a], &pieces[b]).0)
    };
    let mut links: Vec<Link> = (0..pieces.len())
        .map(|at| Link(at, contrast(&pieces, at, Some(at + 1).filter(|next| *next < pieces.len()))))
        .collect();
    for limit in rounds {
        while links.iter().any(|link| link.1 < *limit) {
            // Each pass joins the pairs whose contrast is lower than their neighbours'.
            let (mut read, mut kept, mut before) = (0, 0, f64::INFINITY);
            while let Some(&Link(first, own)) = links.get(read) {
                let after = links.get(read + 1).map_or(f64::INFINITY, |next| next.1);
                // Waiting for a strict minimum would take a pass for each piece of a slope.
                let joins = own < *limit && own <= 1.5 * before.min(after);
                if joins {
                    let second = std::mem::take(&mut pieces[links[read + 1].0]);
                    pieces[first].add(&second);
                    links[..kept].last_mut().into_iter().for_each(|link| link.1 = f64::NAN);
                }
                links[kept] = Link(first, if joins { f64::NAN } else { own });
                (read, kept, before) =
                    (read + 1 + usize::from(joins), kept + 1, if joins { after } else { own });
            }
            links.truncate(kept);
            for at in 0..kept {
                if links[at].1.is_nan() {
                    links[at].1 =
                        contrast(&pieces, links[at].0, links.get(at + 1).map(|next| next.0));
                }
            }
        }
    }
    links.iter().map(|link| std::mem::take(&mut pieces[link.0])).collect()
}

/// Moves each boundary to the step where what changes there, changes.
fn refine(reader: &mut Reader, mut pieces: Vec<Piece>) -> Vec<Piece> {
    let mut moved = vec![false; pieces.len()];
    for at in 1..pieces.len() {
        let (a, b) = (&pieces[at - 1], &pieces[at]);
        let cause = reader.contrast(a, b).1;
        let level = |piece: &Piece| match cause {
            Cause::Idleness => piece.idle_share(),
            Cause::Function(feature) => piece.code.share(feature),
            Cause::Signal(index) => piece.levels[index].mean().unwrap_or(0.0),
        };
        let (middle, rise, old) = (level(a).midpoint(level(b)), level(b) - level(a), b.steps.start);
        let steps =
            (a.steps.start + 1).max(old.saturating_sub(REACH))..(b.steps.end - 1).min(old + REACH);
        // The sum falls through the steps that are like `a`, and rises through those like `b`.
        let (mut sum, mut best) = (0.0, (0.0, steps.start));
        for step in steps {
            let (value, weight) = reader.reading(cause, step);
            sum += (value - middle) * rise * weight;
            if sum < best.0 || (sum == best.0 && step < old) {
                best = (sum, step + 1);
            }
        }
        if best.1 != old {
            (pieces[at - 1].steps.end, pieces[at].steps.start) = (best.1, best.1);
            (moved[at - 1], moved[at]) = (true, true);
        }
    }
    pieces
        .into_iter()
        .zip(moved)
        .map(|(piece, moved)| if moved { reader.piece(piece.steps) } else { piece })
        .collect()
}
