//! Questions to ask of the JSON of `report` and `stat`.

use serde_json::Value;

use crate::tolerance::is_near;
use crate::{Json, least_share};

pub struct Report {
    pub json: Value,
}

impl Report {
    pub fn summary(&self) -> &Value {
        &self.json["summary"]
    }

    /// A number in the summary, by a path such as `counters>task-clock`. Event names may hold dots
    /// and slashes, so neither can be the separator.
    #[track_caller]
    pub fn figure(&self, path: &str) -> f64 {
        let value = path.split('>').fold(self.summary(), |value, key| &value[key]);
        let Some(number) = value.as_f64() else { panic!("no `{path}` in {}", self.summary()) };
        number
    }

    pub fn rows(&self) -> &[Value] {
        self.json["rows"].list()
    }

    #[track_caller]
    pub fn row(&self, name: &str) -> &Value {
        self.json["rows"].named(name)
    }

    /// The rows' names, the costliest first.
    pub fn names(&self) -> Vec<&str> {
        self.rows().iter().map(|row| row["name"].text()).collect()
    }

    pub fn findings(&self) -> &Value {
        &self.json["findings"]
    }

    /// The cost of the rows with this name, without their callees. It is 0 if there are none.
    pub fn self_cost(&self, name: &str, event: &str) -> f64 {
        self.cost(name, "self", event)
    }

    /// The cost of the rows with this name, with their callees. It is 0 if there are none.
    pub fn total_cost(&self, name: &str, event: &str) -> f64 {
        self.cost(name, "total", event)
    }

    fn cost(&self, name: &str, column: &str, event: &str) -> f64 {
        let rows = self.rows().iter().filter(|row| row["name"] == name);
        rows.map(|row| row[column][event].number()).sum()
    }

    /// Inclusive CPU milliseconds.
    pub fn ms(&self, name: &str) -> f64 {
        self.total_cost(name, "cpu-clock") / 1e6
    }

    /// The inclusive share of CPU time.
    pub fn share(&self, name: &str) -> f64 {
        self.total_cost(name, "cpu-clock") / self.figure("events>cpu-clock")
    }

    /// Asserts that a counter is within `relative_error` of the truth.
    #[track_caller]
    pub fn assert_counted(&self, counter: &str, truth: f64, relative_error: f64) {
        let found = self.figure(&format!("counters>{counter}"));
        assert!(is_near(found / truth, 1.0, relative_error), "{counter} is {found}, not {truth}");
    }

    /// Asserts that each sample that the kernel took is either in the profile or counted as lost.
    #[track_caller]
    pub fn assert_accounted(&self) {
        assert_eq!(self.figure("reached"), self.figure("samples") + self.figure("lost"));
    }

    /// Asserts that no sample was lost, and that at least this share of stacks reach their root.
    #[track_caller]
    pub fn assert_complete(&self, least: f64) {
        assert!(self.figure("complete_stacks") >= least_share(least), "{}", self.summary());
        assert!(self.figure("lost") == 0.0, "{}", self.summary());
        self.assert_accounted();
    }
}
