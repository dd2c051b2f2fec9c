//! Arithmetic on named quantities, such as `1000 * branch-misses / instructions`.
//!
//! Event names hold hyphens, so a minus sign needs a space before it. A name with other special
//! characters goes in braces: `{msr/tsc/}`.

use anyhow::{Context, Result, bail, ensure};

const DEEPEST: u32 = 64;

/// A formula over leaves of type `T`: names at first, and then whatever they are bound to.
#[derive(Clone, Debug)]
pub enum Formula<T> {
    Number(f64),
    Leaf(T),
    Apply(Operator, Box<[Formula<T>; 2]>),
}

#[derive(Clone, Copy, Debug)]
pub enum Operator {
    Add,
    Subtract,
    Multiply,
    Divide,
    Min,
    Max,
}

impl<T> Formula<T> {
    /// The formula `left operator right`.
    pub(crate) fn apply(operator: Operator, left: Self, right: Self) -> Self {
        Self::Apply(operator, Box::new([left, right]))
    }

    /// This formula, with its value kept between `min` and `max`.
    pub(crate) fn clamped(self, min: f64, max: f64) -> Self {
        let at_least_min = Self::apply(Operator::Max, self, Self::Number(min));
        Self::apply(Operator::Min, at_least_min, Self::Number(max))
    }

    /// Calls `visit` for each leaf, from left to right.
    pub(crate) fn visit_leaves(&self, visit: &mut impl FnMut(&T)) {
        match self {
            Self::Number(_) => {}
            Self::Leaf(leaf) => visit(leaf),
            Self::Apply(_, operands) => {
                for operand in operands.iter() {
                    operand.visit_leaves(visit);
                }
            }
        }
    }

    /// Replaces each leaf by a formula.
    pub fn bind<U, E>(
        &self,
        leaf: &mut impl FnMut(&T) -> Result<Formula<U>, E>,
    ) -> Result<Formula<U>, E> {
        Ok(match self {
            Self::Number(number) => Formula::Number(*number),
            Self::Leaf(name) => leaf(name)?,
            Self::Apply(operator, sides) => {
                Formula::Apply(*operator, Box::new([sides[0].bind(leaf)?, sides[1].bind(leaf)?]))
            }
        })
    }

    /// `None` if a leaf is unknown or a divisor is 0.
    pub fn value(&self, leaf: &impl Fn(&T) -> Option<f64>) -> Option<f64> {
        let value = match self {
            Self::Number(number) => *number,
            Self::Leaf(name) => leaf(name)?,
            Self::Apply(operator, sides) => {
                let (left, right) = (sides[0].value(leaf)?, sides[1].value(leaf)?);
                match operator {
                    Operator::Add => left + right,
                    Operator::Subtract => left - right,
                    Operator::Multiply => left * right,
                    Operator::Divide => left / right,
                    Operator::Min => left.min(right),
                    Operator::Max => left.max(right),
                }
            }
        };
        value.is_finite().then_some(value)
    }
}

pub fn parse(text: &str) -> Result<Formula<String>> {
    ensure!(text.len() <= 4096, "a formula has at most 4,096 characters");
    let mut parser = Parser { rest: text, depth: 0 };
    let formula = parser.sum().and_then(|formula| match parser.rest.trim() {
        "" => Ok(formula),
        rest => bail!("expected an operator before `{rest}`"),
    });
    formula.with_context(|| format!("can't read the formula `{text}`"))
}

struct Parser<'a> {
    rest: &'a str,
    depth: u32,
}

impl<'a> Parser<'a> {
    fn eat(&mut self, token: &str) -> bool {
        self.rest = self.rest.trim_start();
        self.rest.strip_prefix(token).map(|rest| self.rest = rest).is_some()
    }

    fn expect(&mut self, token: &str) -> Result<()> {
        ensure!(self.eat(token), "a `{token}` is missing");
        Ok(())
    }

    fn take_while(&mut self, keep: impl Fn(char) -> bool) -> &'a str {
        let taken;
        (taken, self.rest) =
            self.rest.split_at(self.rest.find(|c| !keep(c)).unwrap_or(self.rest.len()));
        taken
    }

    fn chain(
        &mut self,
        operators: [(&str, Operator); 2],
        operand: fn(&mut Self) -> Result<Formula<String>>,
    ) -> Result<Formula<String>> {
        let mut left = operand(self)?;
        while let Some((_, operator)) = operators.into_iter().find(|(token, _)| self.eat(token)) {
            left = Formula::Apply(operator, Box::new([left, operand(self)?]));
        }
        Ok(left)
    }

    fn sum(&mut self) -> Result<Formula<String>> {
        self.depth += 1;
        ensure!(self.depth <= DEEPEST, "it is nested more than {DEEPEST} deep");
        let product = |parser: &mut Self| {
            parser.chain([("*", Operator::Multiply), ("/", Operator::Divide)], Self::operand)
        };
        let sum = self.chain([("+", Operator::Add), ("-", Operator::Subtract)], product);
        self.depth -= 1;
        sum
    }

    fn operand(&mut self) -> Result<Formula<String>> {
        if self.eat("(") {
            let inner = self.sum()?;
            return self.expect(")").map(|()| inner);
        }
        if self.eat("{") {
            let name = self.take_while(|c| c != '}');
            return self.expect("}").map(|()| Formula::Leaf(name.to_owned()));
        }
        for (call, operator) in [("min(", Operator::Min), ("max(", Operator::Max)] {
            if self.eat(call) {
                let first = self.sum()?;
                let second = self.expect(",").and_then(|()| self.sum())?;
                return self
                    .expect(")")
                    .map(|()| Formula::Apply(operator, Box::new([first, second])));
            }
        }
        if self.rest.starts_with(|c: char| c.is_ascii_digit()) {
            // The longest start that reads as a number, so that `1e-3` is one and `1-x` isn't.
            let number = |end: usize| Some((self.rest.get(..end)?.parse().ok()?, end));
            let (number, end) = (1..=32).rev().find_map(number).context("expected a number")?;
            self.rest = &self.rest[end..];
            return Ok(Formula::Number(number));
        }
        let name = self.take_while(|c| c.is_alphanumeric() || "_.-:?".contains(c));
        ensure!(
            !name.is_empty() && !name.starts_with('-'),
            "expected a name or a number before `{name}{}`",
            self.rest
        );
        Ok(Formula::Leaf(name.to_owned()))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn value(text: &str) -> Option<f64> {
        parse(text).unwrap().value(&|name: &String| Some(name.len() as f64))
    }

    #[test]
    fn operators_bind_as_in_arithmetic() {
        assert_eq!(value("1 + 2 * 3 - 8 / 2 / 2"), Some(5.0));
        assert_eq!(value("a-b - 1e-1*10"), Some(2.0));
        assert_eq!(value("max(0, 1-{m/t/}) + min(2, (7))"), Some(2.0));
        assert_eq!(value("1 / (a - 1)"), None);
    }

    proptest! {
        #![proptest_config(proptest::test_runner::Config::with_cases(500))]
        #[test]
        fn a_mistake_is_quoted(text in "[-+*/(){}a1.,é ]{0,12}") {
            if let Err(error) = parse(&text) {
                prop_assert!(error.to_string().contains(&text));
            }
        }
    }
}
