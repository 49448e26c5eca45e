//! Parses the values of options. An error is the text that `clap` shows after "invalid value".

use std::ffi::OsString;
use std::net::{Ipv4Addr, SocketAddr, ToSocketAddrs};
use std::time::Duration;

use bytesize::ByteSize;
use regex::Regex;
use syscap_format::{Pid, Tid};
use syscap_profile::{GroupBy, ThreadFilter};

const MAX_LABEL_BYTES: usize = 255;

/// Parses a duration such as `1.5s`, `250ms` or `2m`. A bare number is in seconds.
///
/// `humantime` reads only the unit, because it rejects numbers such as `.5` and `0.333`.
pub fn duration(text: &str) -> Result<Duration, String> {
    /// `5M` would otherwise be five months.
    const MAX_UNIT: Duration = Duration::from_secs(24 * 3600);
    let parse = || {
        let number = text.trim_end_matches(char::is_alphabetic);
        let unit = match &text[number.len()..] {
            "" => Duration::from_secs(1),
            unit => humantime::parse_duration(&format!("1{unit}")).ok()?,
        };
        let seconds = number.trim().parse::<f64>().ok()? * unit.as_secs_f64();
        Duration::try_from_secs_f64(seconds).ok().filter(|_| unit <= MAX_UNIT)
    };
    parse().ok_or("expected a duration such as 250ms, 1.5s or 2m".into())
}

/// Parses the duration of `--rotate` or `--last`.
pub fn series_duration(text: &str) -> Result<Duration, String> {
    let allowed = Duration::from_secs(1)..=Duration::from_secs(7 * 24 * 3600);
    let duration = duration(text)?;
    allowed
        .contains(&duration)
        .then_some(duration)
        .ok_or("expected a duration from 1s to 168h".into())
}

/// Parses a size of at least a megabyte, such as `500MB` or `2GiB`. A bare number is in bytes.
pub fn size(text: &str) -> Result<u64, String> {
    let bytes = match text.trim().parse::<f64>() {
        Ok(bare) => bare.is_finite().then_some(bare as u64),
        Err(_) => text.trim_start_matches([' ', '+']).parse().ok().map(|ByteSize(bytes)| bytes),
    };
    bytes
        .filter(|&bytes| bytes >= bytesize::MB)
        .ok_or("expected a size of at least 1MB, such as 2GB".into())
}

pub fn label(text: &str) -> Result<(String, String), String> {
    let fits = text.len() <= MAX_LABEL_BYTES && !text.contains(char::is_control);
    match text.split_once('=') {
        Some((key, value)) if fits && !key.is_empty() => Ok((key.into(), value.into())),
        _ => Err(format!("expected KEY=VALUE, on one line of at most {MAX_LABEL_BYTES} bytes")),
    }
}

pub fn pid(text: &str) -> Result<Pid, String> {
    match text.parse() {
        Ok(pid @ 1..) => Ok(Pid(pid)),
        _ => Err("a process id is a number above 0".into()),
    }
}

/// Parses `HOST:PORT`, or a bare port, which stands for loopback.
pub fn listen_address(text: &str) -> Result<SocketAddr, String> {
    if let Ok(port) = text.parse() {
        return Ok((Ipv4Addr::LOCALHOST, port).into());
    }
    let address = text.to_socket_addrs().ok().and_then(|mut addresses| addresses.next());
    address.ok_or(
        "expected a port such as 6060, or a known host and a port such as 0.0.0.0:6060".into(),
    )
}

pub fn group_by(text: &str) -> Result<GroupBy, String> {
    match text {
        "" => Err("expected message, or the name of a field".into()),
        "message" => Ok(GroupBy::Message),
        field => Ok(GroupBy::Field(field.into())),
    }
}

/// Parses a thread id, or else a pattern for a thread's name.
pub fn thread(text: &str) -> Result<ThreadFilter, regex::Error> {
    match text.parse() {
        Ok(tid) => Ok(ThreadFilter::Id(Tid(tid))),
        Err(_) => name_pattern(text).map(ThreadFilter::Name),
    }
}

/// Builds a regex that matches `text` either as a pattern or literally. It must match the whole
/// name, so that `worker-1` does not also select `worker-10`.
pub fn name_pattern(text: &str) -> Result<Regex, regex::Error> {
    let literal = regex::escape(text);
    Regex::new(&format!("^(?:{text}|{literal})$")).or_else(|_| Regex::new(&format!("^{literal}$")))
}

/// Parses the value of `-e`. In perf that flag selects an event, so the error points to `--event`.
pub fn environment_variable(text: &str) -> Result<(OsString, OsString), String> {
    match text.split_once('=') {
        Some((name, value)) if !name.is_empty() => Ok((name.into(), value.into())),
        _ => Err("expected NAME=VALUE; to sample on an event, use --event".into()),
    }
}

pub fn percent(text: &str) -> Result<f64, String> {
    match text.trim_end_matches('%').parse() {
        Ok(percent @ 0.0..=100.0) => Ok(percent),
        _ => Err("expected a percentage from 0 to 100".into()),
    }
}

/// Parses a percentage that may be over 100.
pub fn growth_percent(text: &str) -> Result<f64, String> {
    match text.strip_suffix('%').unwrap_or(text).parse::<f64>() {
        Ok(percent) if percent.is_finite() && percent >= 0.0 => Ok(percent),
        _ => Err("expected a percentage, such as 5%".into()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MICROSECOND: u64 = 1_000;
    const MILLISECOND: u64 = 1_000_000;
    const SECOND: u64 = 1_000_000_000;

    fn assert_durations(cases: &[(&str, u64)]) {
        for &(text, nanos) in cases {
            assert_eq!(duration(text), Ok(Duration::from_nanos(nanos)), "{text}");
        }
    }

    #[test]
    fn a_bare_duration_is_in_seconds() {
        assert_durations(&[
            ("0", 0),
            ("2", 2 * SECOND),
            ("1.5", 1500 * MILLISECOND),
            (".5", 500 * MILLISECOND),
            ("1e3", 1000 * SECOND),
        ]);
    }

    #[test]
    fn durations_take_units() {
        assert_durations(&[
            ("7ns", 7),
            ("7us", 7 * MICROSECOND),
            ("7µs", 7 * MICROSECOND),
            ("0.5ms", 500 * MICROSECOND),
            ("250ms", 250 * MILLISECOND),
            ("250 ms", 250 * MILLISECOND),
            ("1.5s", 1500 * MILLISECOND),
            ("2m", 120 * SECOND),
            ("2min", 120 * SECOND),
            ("1.5h", 5400 * SECOND),
        ]);
    }

    #[test]
    fn durations_take_any_decimal_number() {
        assert_durations(&[
            (".5s", 500 * MILLISECOND),
            ("5.s", 5 * SECOND),
            ("+5s", 5 * SECOND),
            ("2.0ns", 2),
            ("1.0000000001s", SECOND),
            ("0.001h", 3600 * MILLISECOND),
        ]);
    }

    #[test]
    fn invalid_durations_are_rejected() {
        for text in ["", "s", "-1", "-1s", "5x", "inf", "nan", "1e99", ".5h30m"] {
            assert!(duration(text).is_err(), "{text}");
        }
    }

    #[test]
    fn sizes_take_decimal_and_binary_units() {
        let cases = [
            ("1000000", 1_000_000),
            ("1000000.5", 1_000_000),
            ("1000000B", 1_000_000),
            ("1000k", 1_000_000),
            ("500MB", 500_000_000),
            ("500 mb", 500_000_000),
            (".5G", 500_000_000),
            ("1.5g", 1_500_000_000),
            ("2Gi", 2 << 30),
            ("2GiB", 2 << 30),
            ("1TiB", 1 << 40),
        ];
        for (text, bytes) in cases {
            assert_eq!(size(text), Ok(bytes), "{text}");
        }
    }

    #[test]
    fn invalid_and_small_sizes_are_rejected() {
        for text in ["", "GB", "999999", "1kB", "-2GB", "-2000000", "2XB", "inf"] {
            assert!(size(text).is_err(), "{text}");
        }
    }
}
