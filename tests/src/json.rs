//! Typed access to JSON, with panics that show the value.

use serde_json::Value;

pub trait Json {
    fn number(&self) -> f64;
    fn text(&self) -> &str;
    fn list(&self) -> &[Value];
    /// The first entry of a list whose `key` has this value.
    fn entry(&self, key: &str, value: &str) -> &Value;

    /// The first entry of a list with this `name`.
    #[track_caller]
    fn named(&self, name: &str) -> &Value {
        self.entry("name", name)
    }
}

impl Json for Value {
    #[track_caller]
    fn number(&self) -> f64 {
        let Some(number) = self.as_f64() else { panic!("{self} is not a number") };
        number
    }

    #[track_caller]
    fn text(&self) -> &str {
        let Some(text) = self.as_str() else { panic!("{self} is not a string") };
        text
    }

    #[track_caller]
    fn list(&self) -> &[Value] {
        let Some(list) = self.as_array() else { panic!("{self} is not a list") };
        list
    }

    #[track_caller]
    fn entry(&self, key: &str, value: &str) -> &Value {
        let found = self.list().iter().find(|entry| entry[key] == value);
        let Some(entry) = found else { panic!("no {key} is `{value}` in {self}") };
        entry
    }
}
