//! Questions to ask of palpatine's output.

use serde_json::Value;

#[track_caller]
pub fn assert_near(found: f64, expected: f64, tolerance: f64) {
    let tolerance = tolerance * f64::from(crate::slack());
    assert!(
        (found - expected).abs() <= tolerance,
        "found {found}, expected {expected} within {tolerance}"
    );
}

/// The least share that passes, where `share` does on a real CPU.
pub fn floor(share: f64) -> f64 {
    share.powi(crate::slack() as i32)
}

/// The JSON of `report`.
pub struct Report(pub Value);

impl Report {
    /// A figure of the summary, by a path such as `counters>task-clock`.
    #[track_caller]
    pub fn figure(&self, path: &str) -> f64 {
        let value = path.split('>').fold(&self.0["summary"], |value, key| &value[key]);
        value.as_f64().unwrap_or_else(|| panic!("no `{path}` in {}", self.0["summary"]))
    }

    pub fn rows(&self) -> &[Value] {
        self.0["rows"].as_array().unwrap()
    }

    pub fn names(&self) -> Vec<&str> {
        self.rows().iter().map(|row| row["name"].as_str().unwrap()).collect()
    }

    /// The `self` or `total` cost of the rows with this name.
    pub fn cost(&self, name: &str, part: &str, event: &str) -> f64 {
        self.rows()
            .iter()
            .filter(|row| row["name"] == name)
            .map(|row| row[part][event].as_f64().unwrap())
            .sum()
    }

    /// Inclusive CPU milliseconds.
    pub fn ms(&self, name: &str) -> f64 {
        self.cost(name, "total", "cpu-clock") / 1e6
    }

    /// The inclusive share of CPU time.
    pub fn share(&self, name: &str) -> f64 {
        self.cost(name, "total", "cpu-clock") / self.figure("events>cpu-clock")
    }

    /// A counter is within this share of the truth.
    #[track_caller]
    pub fn assert_counted(&self, counter: &str, truth: f64, share: f64) {
        let found = self.figure(&format!("counters>{counter}"));
        let is_near = (found / truth - 1.0).abs() <= share * f64::from(crate::slack());
        assert!(is_near, "{counter} is {found}, not {truth}");
    }

    #[track_caller]
    pub fn assert_complete(&self, least: f64) {
        assert!(
            self.figure("complete_stacks") >= floor(least) && self.figure("lost") == 0.0,
            "{}",
            self.0["summary"]
        );
        assert_eq!(self.figure("reached"), self.figure("samples"));
    }
}

/// Stacks with their weights.
#[derive(Debug)]
pub struct Folded(pub Vec<(String, f64)>);

impl Folded {
    pub fn parse(text: &str) -> Self {
        let line = |line: &str| {
            line.rsplit_once(' ').map(|(stack, weight)| (stack.to_owned(), weight.parse().unwrap()))
        };
        Self(text.lines().map(|text| line(text).unwrap()).collect())
    }

    pub fn share(&self, test: impl Fn(&str) -> bool) -> f64 {
        let sum = |test: &dyn Fn(&str) -> bool| {
            self.0.iter().filter(|line| test(&line.0)).map(|line| line.1).sum::<f64>()
        };
        sum(&test) / sum(&|_| true)
    }

    /// At least this share of the weight is in stacks that hold all the pieces, in this order.
    #[track_caller]
    pub fn assert_holds(&self, pieces: &[&str], least: f64) {
        let holds = |stack: &str| {
            pieces.iter().try_fold(stack, |rest, piece| Some(rest.split_once(piece)?.1)).is_some()
        };
        let share = self.share(holds);
        let mut others: Vec<_> = self.0.iter().filter(|line| !holds(&line.0)).collect();
        others.sort_by(|a, b| b.1.total_cmp(&a.1));
        others.truncate(5);
        assert!(share >= floor(least), "{pieces:?} has {share}; the heaviest others: {others:#?}");
    }
}
