//! The 256 bytes that open a capture.

use std::time::{SystemTime, UNIX_EPOCH};

use crate::bytes::Bytes;
use crate::layout::{HEADER, WALL_TIME};
use crate::{Error, ErrorKind, Nanos, Result};

const VERSION: u8 = 1;

/// What a capture says of itself before its first frame.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Header {
    /// Whether a big-endian machine wrote it. The reader converts every field.
    pub big_endian: bool,
    /// When it was created, in ISO 8601.
    pub wall_time: String,
    /// When recording began. Not every writer says; see
    /// [`Reader::time_range`](crate::Reader::time_range).
    pub start: Option<Nanos>,
    /// When recording ended, or was last flushed. Not every writer says.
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
        let refuse = |why: &str| Error::new(ErrorKind::NotACapture, why);
        if data.is_empty() {
            return Err(refuse("it is empty"));
        }
        if !data.starts_with(&Self::MAGIC) {
            return Err(refuse("it does not start as a .syscap capture does"));
        }
        let header = Self::fields(data).ok_or_else(|| refuse("it ends inside its header"))?;
        match data[4] {
            VERSION => Ok(header),
            other => Err(Error::new(
                ErrorKind::Unsupported,
                format!("it has format version {other}, and only version {VERSION} is known"),
            )),
        }
    }

    fn fields(data: &[u8]) -> Option<Self> {
        let bytes = Bytes { data: data.get(..HEADER)?, big_endian: data.get(5)? & 1 == 0 };
        let time = |at| bytes.i64(at).filter(|&time| time != 0).map(Nanos);
        Some(Self {
            big_endian: bytes.big_endian,
            wall_time: bytes.field(8, WALL_TIME)?.to_string(),
            start: time(72),
            end: time(80),
        })
    }

    pub(crate) fn encode(&self) -> [u8; HEADER] {
        let mut data = [0; HEADER];
        data[..4].copy_from_slice(&Self::MAGIC);
        data[4] = VERSION;
        data[5] = 1;
        data[8..][..self.wall_time.len()].copy_from_slice(self.wall_time.as_bytes());
        data[72..80].copy_from_slice(&self.start.unwrap_or_default().0.to_le_bytes());
        data[80..88].copy_from_slice(&self.end.unwrap_or_default().0.to_le_bytes());
        data
    }

    /// Takes the date of `other` if it is earlier, unless that would disown this one's thread ids.
    pub(crate) fn start_no_later_than(&mut self, other: &Self) {
        let is_comparable =
            other.wall_time.len() == self.wall_time.len() && other.wall_time.ends_with('Z');
        if is_comparable && other.wall_time < self.wall_time && !other.predates_thread_ids() {
            self.wall_time.clone_from(&other.wall_time);
        }
    }

    /// Samples gained their thread id without a new version, so only the date tells. Years before
    /// the format existed come from a clock that was never set.
    pub(crate) fn predates_thread_ids(&self) -> bool {
        ["2016-", "2017-", "2018-"].iter().any(|year| self.wall_time.starts_with(year))
    }
}

fn iso_8601(seconds: u64) -> String {
    let leap = |year: u64| {
        year.is_multiple_of(4) && (!year.is_multiple_of(100) || year.is_multiple_of(400))
    };
    let (mut year, mut day) = (1970, seconds / 86_400);
    while day >= 365 + u64::from(leap(year)) {
        day -= 365 + u64::from(leap(year));
        year += 1;
    }
    let mut month = 1;
    for length in [31, 28 + u64::from(leap(year)), 31, 30, 31, 30, 31, 31, 30, 31, 30] {
        if day < length {
            break;
        }
        day -= length;
        month += 1;
    }
    let (hour, minute, second) = (seconds / 3600 % 24, seconds / 60 % 60, seconds % 60);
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
