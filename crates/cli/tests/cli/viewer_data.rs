//! Decodes the profile that is embedded in a viewer page.
//!
//! The data is gzipped and then base64-encoded. It consists of binary columns, a JSON document and
//! the document's length. The document refers to a column as `{"$column": [type, offset, count]}`.

use std::io::Read;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;

pub fn gunzip(bytes: &[u8]) -> Vec<u8> {
    let mut plain = Vec::new();
    flate2::read::GzDecoder::new(bytes).read_to_end(&mut plain).unwrap();
    plain
}

/// Returns the decompressed data, or `None` if `page` is not a viewer page.
pub fn extract(page: &str) -> Option<Vec<u8>> {
    let (_, rest) = page.split_once(r#"type="application/octet-stream">"#)?;
    let (encoded, _) = rest.split_once('<').unwrap();
    Some(gunzip(&BASE64_STANDARD.decode(encoded).unwrap()))
}

/// Returns the JSON document, with an array of numbers in place of each reference to a column.
pub fn parse(page: &str) -> Value {
    let data = extract(page).expect("the page has no embedded data");
    let (data, length) = data.split_last_chunk().unwrap();
    let (columns, json) = data.split_at(data.len() - u32::from_le_bytes(*length) as usize);
    let mut document = serde_json::from_slice(json).unwrap();
    expand_columns(&mut document, columns);
    document
}

fn expand_columns(value: &mut Value, columns: &[u8]) {
    if let Some(reference) = value.get("$column") {
        *value = read_column(reference, columns);
    } else if let Value::Array(items) = value {
        for item in items {
            expand_columns(item, columns);
        }
    } else if let Value::Object(fields) = value {
        for field in fields.values_mut() {
            expand_columns(field, columns);
        }
    }
}

fn read_column(reference: &Value, columns: &[u8]) -> Value {
    let kind = reference[0].as_str().unwrap();
    let bytes = &columns[reference[1].as_u64().unwrap() as usize..];
    let count = reference[2].as_u64().unwrap() as usize;
    if kind == "floats" {
        return bytes.as_chunks().0[..count].iter().copied().map(f64::from_le_bytes).collect();
    }
    let mut previous = 0;
    let numbers = bytes.split_inclusive(|byte| byte & 0x80 == 0).take(count).map(|leb128| {
        let zigzag = leb128.iter().rfold(0, |upper, byte| upper << 7 | u64::from(byte & 0x7F));
        let number = (zigzag >> 1) as i64 ^ -((zigzag & 1) as i64);
        previous = if kind.ends_with("-steps") { previous + number } else { number };
        previous
    });
    if kind.starts_with("nano") {
        numbers.map(|nanos| nanos as f64 / 1e3).collect()
    } else {
        numbers.collect()
    }
}
