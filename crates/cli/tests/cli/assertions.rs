//! Assertions on numbers and text, and accessors for the tables of `--json` output.

use serde_json::Value;

/// Returns the first row of a JSON table whose `name` is `name`.
#[track_caller]
pub fn row<'a>(table: &'a Value, name: &str) -> &'a Value {
    let found = table.as_array().unwrap().iter().find(|row| row["name"] == name);
    found.unwrap_or_else(|| panic!("no {name} in {table:#}"))
}

/// Returns a JSON table with each row reduced to an array of the fields that `keys` names.
pub fn columns(table: &Value, keys: &[&str]) -> Value {
    let select = |row: &Value| keys.iter().map(|&key| row[key].clone()).collect::<Value>();
    table.as_array().unwrap().iter().map(select).collect()
}

#[track_caller]
pub fn number(value: &Value) -> f64 {
    value.as_f64().unwrap_or_else(|| panic!("{value} is not a number"))
}

/// Asserts that the relative error is at most `tolerance`. This always fails if `expected` is zero.
#[track_caller]
pub fn assert_near(value: f64, expected: f64, tolerance: f64) {
    assert!(
        (value / expected - 1.0).abs() <= tolerance,
        "{value} is not within {tolerance} of {expected}"
    );
}

#[track_caller]
pub fn assert_contains(text: &str, expected: &str) {
    assert!(text.contains(expected), "no {expected:?} in:\n{text}");
}
