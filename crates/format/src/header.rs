//! The 256-byte header at the start of a capture.

use std::time::{SystemTime, UNIX_EPOCH};

use crate::bytes::Bytes;
use crate::layout::{HEADER_BYTES, WALL_TIME_BYTES};
use crate::{Error, ErrorKind, Nanos, Result};

const VERSION: u8 = 1;

/// The header that precedes a capture's frames.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Header {
    /// Whether a big-endian machine wrote the capture. The reader converts every field.
    pub big_endian: bool,
    /// When the capture was created, in ISO 8601.
    pub wall_time: String,
    /// When recording began. Not every writer records this; see
    /// [`Reader::time_range`](crate::Reader::time_range).
    pub start: Option<Nanos>,
    /// When recording ended, or was last flushed. Not every writer records this.
    pub end: Option<Nanos>,
}

impl Header {
    /// The bytes that every capture starts with.
    pub const MAGIC: [u8; 4] = [0x5E, 0x97, 0xCA, 0xFD];

    pub(crate) fn now() -> Self {
        let seconds = SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |time| time.as_secs());
        Self { big_endian: false, wall_time: iso_8601(seconds), start: None, end: None }
    }

    pub(crate) fn decode(data: &[u8]) -> Result<Self> {
        let not_a_capture = |reason: &str| Error::new(ErrorKind::NotACapture, reason);
        if data.is_empty() {
            return Err(not_a_capture("it is empty"));
        }
        if !data.starts_with(&Self::MAGIC) {
            return Err(not_a_capture("it does not start with the header of a .syscap capture"));
        }
        let header =
            Self::decode_fields(data).ok_or_else(|| not_a_capture("it ends inside its header"))?;
        match data[4] {
            VERSION => Ok(header),
            other => Err(Error::new(
                ErrorKind::Unsupported,
                format!("it has format version {other}, and only version {VERSION} is supported"),
            )),
        }
    }

    fn decode_fields(data: &[u8]) -> Option<Self> {
        let bytes = Bytes { data: data.get(..HEADER_BYTES)?, big_endian: data.get(5)? & 1 == 0 };
        let time = |at| bytes.i64(at).filter(|&time| time != 0).map(Nanos);
        Some(Self {
            big_endian: bytes.big_endian,
            wall_time: bytes.fixed_text(8, WALL_TIME_BYTES)?.to_string(),
            start: time(72),
            end: time(80),
        })
    }

    pub(crate) fn encode(&self) -> [u8; HEADER_BYTES] {
        let mut data = [0; HEADER_BYTES];
        data[..4].copy_from_slice(&Self::MAGIC);
        data[4] = VERSION;
        data[5] = 1;
        data[8..][..self.wall_time.len()].copy_from_slice(self.wall_time.as_bytes());
        data[72..80].copy_from_slice(&self.start.unwrap_or_default().0.to_le_bytes());
        data[80..88].copy_from_slice(&self.end.unwrap_or_default().0.to_le_bytes());
        data
    }

    /// Takes the date of `other` if it is earlier, unless that date is so early that readers would
    /// ignore this capture's thread ids.
    pub(crate) fn start_no_later_than(&mut self, other: &Self) {
        let is_comparable =
            other.wall_time.len() == self.wall_time.len() && other.wall_time.ends_with('Z');
        if is_comparable && other.wall_time < self.wall_time && !other.predates_thread_ids() {
            self.wall_time.clone_from(&other.wall_time);
        }
    }

    /// Whether the capture's samples lack thread ids. The format gained them without a new version,
    /// so only the date shows this. A year before the format existed comes from a clock that was
    /// never set, and does not count.
    pub(crate) fn predates_thread_ids(&self) -> bool {
        ["2016-", "2017-", "2018-"].iter().any(|year| self.wall_time.starts_with(year))
    }
}

/// Formats a time in seconds since 1970. This is done by hand so that the crate has no
/// dependencies.
fn iso_8601(seconds: u64) -> String {
    let is_leap = |year: u64| {
        year.is_multiple_of(4) && (!year.is_multiple_of(100) || year.is_multiple_of(400))
    };
    let mut year = 1970;
    let mut day = seconds / 86_400;
    while day >= 365 + u64::from(is_leap(year)) {
        day -= 365 + u64::from(is_leap(year));
        year += 1;
    }
    let mut month = 1;
    for length in [31, 28 + u64::from(is_leap(year)), 31, 30, 31, 30, 31, 31, 30, 31, 30] {
        if day < length {
            break;
        }
        day -= length;
        month += 1;
    }
    let hour = seconds / 3600 % 24;
    let minute = seconds / 60 % 60;
    let second = seconds % 60;
    format!("{year}-{month:02}-{:02}T{hour:02}:{minute:02}:{second:02}Z", day + 1)
}

#[cfg(test)]
mod tests {
    use super::iso_8601;

    #[test]
    fn dates_follow_the_calendar() {
        assert_eq!(iso_8601(0), "1970-01-01T00:00:00Z");
        assert_eq!(iso_8601(951_868_799), "2000-02-29T23:59:59Z");
        assert_eq!(iso_8601(1_735_689_599), "2024-12-31T23:59:59Z");
        assert_eq!(iso_8601(4_107_542_400), "2100-03-01T00:00:00Z");
    }
}
