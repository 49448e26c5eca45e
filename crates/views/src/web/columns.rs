//! Packs columns of numbers, which the page expands into typed arrays.
//!
//! Whole numbers are stored as zigzag LEB128. A column whose neighbours are close holds their differences.

use serde_json::{Value, json};

/// The largest whole number that a float holds exactly.
const MAX_EXACT_FLOAT: f64 = (1_u64 << f64::MANTISSA_DIGITS) as f64;

#[derive(Default)]
pub struct Columns(Vec<u8>);

impl Columns {
    pub fn integers(&mut self, values: impl Iterator<Item = i32>) -> Value {
        self.add_whole("integers", values.map(i64::from))
    }

    pub fn nearby_integers(&mut self, values: impl Iterator<Item = i32>) -> Value {
        self.add_whole("integer-steps", differences(values.map(i64::from)))
    }

    /// Takes nanoseconds, which the page reads as microseconds.
    pub fn nanos(&mut self, values: impl Iterator<Item = i64>) -> Value {
        self.add_whole("nanos", values)
    }

    pub fn nearby_nanos(&mut self, values: impl Iterator<Item = i64>) -> Value {
        self.add_whole("nano-steps", differences(values))
    }

    pub fn floats(&mut self, values: impl Iterator<Item = f64> + Clone) -> Value {
        if values.clone().all(|value| value as i64 as f64 == value && value.abs() < MAX_EXACT_FLOAT)
        {
            return self.add_whole("whole-floats", values.map(|value| value as i64));
        }
        let start = self.0.len();
        self.0.extend(values.flat_map(f64::to_le_bytes));
        json!({ "$column": ["floats", start, (self.0.len() - start) / size_of::<f64>()] })
    }

    /// Appends a column, and returns the JSON placeholder that refers to it.
    fn add_whole(&mut self, kind: &str, values: impl Iterator<Item = i64>) -> Value {
        let start = self.0.len();
        let mut count = 0_usize;
        for value in values {
            let mut rest = ((value << 1) ^ (value >> 63)) as u64;
            while rest >= 0x80 {
                self.0.push(rest as u8 | 0x80);
                rest >>= 7;
            }
            self.0.push(rest as u8);
            count += 1;
        }
        json!({ "$column": [kind, start, count] })
    }

    /// Returns the columns, followed by the JSON and then the JSON's length in bytes.
    pub fn finish(mut self, json: &Value) -> Vec<u8> {
        let json = json.to_string();
        self.0.extend(json.as_bytes());
        self.0.extend((json.len() as u32).to_le_bytes());
        self.0
    }
}

fn differences(values: impl Iterator<Item = i64>) -> impl Iterator<Item = i64> {
    let mut previous = 0;
    values.map(move |value| value.wrapping_sub(std::mem::replace(&mut previous, value)))
}
