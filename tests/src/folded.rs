//! Questions to ask of folded stacks.

use crate::least_share;

#[derive(Debug)]
pub struct Folded {
    pub stacks: Vec<Stack>,
}

#[derive(Debug)]
pub struct Stack {
    /// `process;root;...;leaf`
    pub frames: String,
    pub weight: f64,
}

impl Folded {
    pub fn parse(text: &str) -> Self {
        let mut stacks = Vec::new();
        for line in text.lines() {
            let (frames, weight) = line.rsplit_once(' ').unwrap();
            stacks.push(Stack { frames: frames.to_owned(), weight: weight.parse().unwrap() });
        }
        Self { stacks }
    }

    pub fn total(&self) -> f64 {
        self.stacks.iter().map(|stack| stack.weight).sum()
    }

    /// The share of the weight in the stacks that pass a test.
    pub fn share(&self, matches: impl Fn(&str) -> bool) -> f64 {
        let matching = self.stacks.iter().filter(|stack| matches(&stack.frames));
        matching.map(|stack| stack.weight).sum::<f64>() / self.total()
    }

    /// The share of the weight in the stacks that hold all the pieces, in order.
    pub fn share_holding(&self, pieces: &[&str]) -> f64 {
        self.share(|frames| holds_in_order(frames, pieces))
    }

    /// Asserts that at least this share of the weight is in stacks that hold all the pieces, in
    /// order.
    #[track_caller]
    pub fn assert_holds(&self, pieces: &[&str], least: f64) {
        let share = self.share_holding(pieces);
        let mut others: Vec<_> =
            self.stacks.iter().filter(|stack| !holds_in_order(&stack.frames, pieces)).collect();
        others.sort_by(|a, b| b.weight.total_cmp(&a.weight));
        others.truncate(5);
        assert!(
            share >= least_share(least),
            "{pieces:?} has {share}; the heaviest others: {others:#?}"
        );
    }
}

fn holds_in_order(mut text: &str, pieces: &[&str]) -> bool {
    for piece in pieces {
        let Some((_, rest)) = text.split_once(piece) else { return false };
        text = rest;
    }
    true
}
