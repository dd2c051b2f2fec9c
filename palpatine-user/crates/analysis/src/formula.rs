//! Arithmetic on named quantities, such as `1000 * branch-misses / instructions`.
//!
//! Event names hold hyphens, so a minus sign needs a space before it. A name with other special
//! characters goes in braces: `{msr/tsc/}`.

use anyhow::{Context, Result, bail, ensure};

/// Formulas come from files too, and parsing and evaluating them recurses. These limits bound the
/// stack that a hostile one can take.
const MAX_LENGTH: usize = 4096;
const MAX_DEPTH: u32 = 64;
/// No number is read from more characters than this.
const MAX_NUMBER_LENGTH: usize = 32;

/// A formula over leaves of type `T`: names at first, and then whatever they are bound to.
#[derive(Clone, Debug)]
pub enum Formula<T> {
    /// A constant.
    Number(f64),
    /// A quantity whose value comes from outside.
    Leaf(T),
    /// An operator with its left and its right operand.
    Apply(Operator, Box<[Formula<T>; 2]>),
}

/// The four operations of arithmetic, and the functions `min` and `max`.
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

    /// Replaces each leaf by the formula that `replace` gives for it, from left to right. It stops
    /// at the first error.
    pub(crate) fn bind<U, E>(
        &self,
        replace: &mut impl FnMut(&T) -> Result<Formula<U>, E>,
    ) -> Result<Formula<U>, E> {
        match self {
            Self::Number(number) => Ok(Formula::Number(*number)),
            Self::Leaf(leaf) => replace(leaf),
            Self::Apply(operator, operands) => {
                let [left, right] = &**operands;
                Ok(Formula::apply(*operator, left.bind(replace)?, right.bind(replace)?))
            }
        }
    }

    /// The formula's value. It has none if a leaf has none, or if any step isn't finite, as after a
    /// division by 0.
    pub(crate) fn value(&self, value_of: &impl Fn(&T) -> Option<f64>) -> Option<f64> {
        let value = match self {
            Self::Number(number) => *number,
            Self::Leaf(leaf) => value_of(leaf)?,
            Self::Apply(operator, operands) => {
                let [left, right] = &**operands;
                operator.evaluate(left.value(value_of)?, right.value(value_of)?)
            }
        };
        value.is_finite().then_some(value)
    }
}

impl Operator {
    fn evaluate(self, left: f64, right: f64) -> f64 {
        match self {
            Self::Add => left + right,
            Self::Subtract => left - right,
            Self::Multiply => left * right,
            Self::Divide => left / right,
            Self::Min => left.min(right),
            Self::Max => left.max(right),
        }
    }
}

/// Reads a formula. Its leaves are the names as they are written, without any braces.
pub(crate) fn parse(text: &str) -> Result<Formula<String>> {
    ensure!(text.len() <= MAX_LENGTH, "a formula has at most 4,096 characters");
    let mut parser = Parser { rest: text, depth: 0 };
    parser.whole().with_context(|| format!("can't read the formula `{text}`"))
}

/// A recursive-descent parser, with a method for each rule of this grammar:
///
/// ```text
/// sum     = product { ("+" | "-") product }
/// product = operand { ("*" | "/") operand }
/// operand = "(" sum ")" | ("min(" | "max(") sum "," sum ")" | "{" text "}" | number | name
/// ```
struct Parser<'a> {
    /// What hasn't been read yet.
    rest: &'a str,
    /// How many sums have been begun and not ended.
    depth: u32,
}

impl<'a> Parser<'a> {
    /// A sum with nothing after it.
    fn whole(&mut self) -> Result<Formula<String>> {
        let formula = self.sum()?;
        let rest = self.rest.trim();
        ensure!(rest.is_empty(), "expected an operator before `{rest}`");
        Ok(formula)
    }

    fn sum(&mut self) -> Result<Formula<String>> {
        self.depth += 1;
        ensure!(self.depth <= MAX_DEPTH, "it is nested more than {MAX_DEPTH} deep");
        let mut sum = self.product()?;
        while let Some(operator) = self.eat_any([("+", Operator::Add), ("-", Operator::Subtract)]) {
            sum = Formula::apply(operator, sum, self.product()?);
        }
        self.depth -= 1;
        Ok(sum)
    }

    fn product(&mut self) -> Result<Formula<String>> {
        let operators = [("*", Operator::Multiply), ("/", Operator::Divide)];
        let mut product = self.operand()?;
        while let Some(operator) = self.eat_any(operators) {
            product = Formula::apply(operator, product, self.operand()?);
        }
        Ok(product)
    }

    fn operand(&mut self) -> Result<Formula<String>> {
        if self.eat("(") {
            let inner = self.sum()?;
            self.expect(")")?;
            Ok(inner)
        } else if self.eat("{") {
            let name = self.take_while(|c| c != '}');
            self.expect("}")?;
            Ok(Formula::Leaf(name.to_owned()))
        } else if let Some(call) = self.eat_any([("min(", Operator::Min), ("max(", Operator::Max)])
        {
            let left = self.sum()?;
            self.expect(",")?;
            let right = self.sum()?;
            self.expect(")")?;
            Ok(Formula::apply(call, left, right))
        } else if self.rest.starts_with(|c: char| c.is_ascii_digit()) {
            self.number()
        } else {
            self.name()
        }
    }

    /// Reads the longest start that is a number, so that `1e-3` is one and `1-x` is a difference.
    fn number(&mut self) -> Result<Formula<String>> {
        for length in (1..=MAX_NUMBER_LENGTH).rev() {
            if let Some((start, rest)) = self.rest.split_at_checked(length)
                && let Ok(number) = start.parse()
            {
                self.rest = rest;
                return Ok(Formula::Number(number));
            }
        }
        bail!("expected a number")
    }

    /// Reads a name, with any modifiers such as `:u`, and with the `?` that makes it optional.
    fn name(&mut self) -> Result<Formula<String>> {
        let name = self.take_while(|c| c.is_alphanumeric() || "_.-:?".contains(c));
        ensure!(
            !name.is_empty() && !name.starts_with('-'),
            "expected a name or a number before `{name}{}`",
            self.rest
        );
        Ok(Formula::Leaf(name.to_owned()))
    }

    /// Skips blanks, and then `token` if that comes next.
    fn eat(&mut self, token: &str) -> bool {
        self.rest = self.rest.trim_start();
        let Some(rest) = self.rest.strip_prefix(token) else { return false };
        self.rest = rest;
        true
    }

    /// Skips whichever of the tokens comes next, and returns its operator.
    fn eat_any(&mut self, tokens: [(&str, Operator); 2]) -> Option<Operator> {
        tokens.into_iter().find_map(|(token, operator)| self.eat(token).then_some(operator))
    }

    fn expect(&mut self, token: &str) -> Result<()> {
        ensure!(self.eat(token), "a `{token}` is missing");
        Ok(())
    }

    fn take_while(&mut self, keep: impl Fn(char) -> bool) -> &'a str {
        let end = self.rest.find(|c| !keep(c)).unwrap_or(self.rest.len());
        let (taken, rest) = self.rest.split_at(end);
        self.rest = rest;
        taken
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
