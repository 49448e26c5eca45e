//! Reads and writes varints (unsigned LEB128) in a byte buffer.
//!
//! A heap recording has tens of millions of them, and most take one byte. That case is inlined.

use integer_encoding::VarInt;

const MAX_BYTES: usize = 10;

#[inline(always)]
pub fn put(bytes: &mut Vec<u8>, value: u64) {
    if value < 0x80 {
        return bytes.push(value as u8);
    }
    let mut encoded = [0; MAX_BYTES];
    let len = value.encode_var(&mut encoded);
    bytes.extend_from_slice(&encoded[..len]);
}

/// Appends the length of `data`, and then its bytes.
pub fn put_bytes(bytes: &mut Vec<u8>, data: &[u8]) {
    put(bytes, data.len() as u64);
    bytes.extend_from_slice(data);
}

/// Removes one varint from the front of `bytes`.
#[inline(always)]
pub fn take(bytes: &mut &[u8]) -> Option<u64> {
    let (value, len) = match *bytes.first()? {
        small @ ..0x80 => (small.into(), 1),
        _ => u64::decode_var(bytes)?,
    };
    *bytes = &bytes[len..];
    Some(value)
}

/// Removes a length, and then that many bytes, from the front of `bytes`.
pub fn take_bytes<'a>(bytes: &mut &'a [u8]) -> Option<&'a [u8]> {
    let len = take(bytes)?.try_into().ok()?;
    bytes.split_off(..len)
}
