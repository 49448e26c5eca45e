//! Packs columns of numbers, which the page reads in place as typed arrays.

use serde_json::{Value, json};

#[derive(Default)]
pub struct Columns(Vec<u8>);

impl Columns {
    pub fn integers(&mut self, values: impl Iterator<Item = i32>) -> Value {
        self.add("i32", values.map(i32::to_le_bytes))
    }

    pub fn floats(&mut self, values: impl Iterator<Item = f64>) -> Value {
        self.add("f64", values.map(f64::to_le_bytes))
    }

    /// Appends a column, and returns the JSON placeholder that refers to it.
    fn add<const SIZE: usize>(
        &mut self,
        kind: &str,
        values: impl Iterator<Item = [u8; SIZE]>,
    ) -> Value {
        let start = self.0.len();
        for bytes in values {
            self.0.extend_from_slice(&bytes);
        }
        let column = json!({ "$column": [kind, start, (self.0.len() - start) / SIZE] });
        // A typed array must start at a multiple of its element size.
        self.0.resize(self.0.len().next_multiple_of(8), 0);
        column
    }

    /// Returns the columns, followed by the JSON and then the JSON's length in bytes.
    pub fn finish(mut self, json: &Value) -> Vec<u8> {
        let json = json.to_string();
        self.0.extend(json.as_bytes());
        self.0.extend((json.len() as u32).to_le_bytes());
        self.0
    }
}
