//! Parsers for the values of options.

use std::ffi::OsString;
use std::time::Duration;

use regex::Regex;
use syscap_format::{Pid, Tid};

use crate::profile::ThreadFilter;

/// `1.5s`, `250ms`, `2m` and the like. A bare number is seconds.
pub fn duration(text: &str) -> Result<Duration, String> {
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let unit = match unit {
        "ns" => 1e-9,
        "us" | "µs" => 1e-6,
        "ms" => 1e-3,
        "" | "s" => 1.0,
        "m" | "min" => 60.0,
        "h" => 3600.0,
        _ => f64::NAN,
    };
    let seconds = number.trim().parse::<f64>().unwrap_or(f64::NAN) * unit;
    Duration::try_from_secs_f64(seconds)
        .map_err(|_| "write a time such as 250ms, 1.5s or 2m".into())
}

/// How long the pieces of a series may be.
pub fn span(text: &str) -> Result<Duration, String> {
    let allowed = Duration::from_secs(1)..=Duration::from_secs(7 * 24 * 3600);
    Some(duration(text)?).filter(|it| allowed.contains(it)).ok_or("give from 1s to 168h".into())
}

/// `500MB`, `2GiB` and the like, of at least a megabyte.
pub fn size(text: &str) -> Result<u64, String> {
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let unit = unit.to_uppercase();
    let unit = unit.strip_suffix('B').unwrap_or(&unit);
    let (prefix, base) = unit.strip_suffix('I').map_or((unit, 1000f64), |prefix| (prefix, 1024.0));
    let power = ["", "K", "M", "G", "T"].iter().position(|&it| it == prefix);
    let bytes = number
        .trim()
        .parse::<f64>()
        .ok()
        .zip(power)
        .map(|(it, power)| it * base.powi(power as i32));
    bytes
        .filter(|&it| it >= 1e6)
        .map(|it| it as u64)
        .ok_or("write a size of at least 1MB, such as 2GB".into())
}

pub fn label(text: &str) -> Result<(String, String), String> {
    let fits = text.len() <= 255 && !text.contains(char::is_control);
    let pair = text.split_once('=').filter(|(key, _)| fits && !key.is_empty());
    pair.map(|(key, value)| (key.into(), value.into()))
        .ok_or("write KEY=VALUE, on one line of at most 255 bytes".into())
}

pub fn pid(text: &str) -> Result<Pid, String> {
    text.parse()
        .ok()
        .filter(|&pid| pid > 0)
        .map(Pid)
        .ok_or("a process id is a number above 0".into())
}

pub fn thread(text: &str) -> Result<ThreadFilter, regex::Error> {
    text.parse()
        .map(|tid| ThreadFilter::Id(Tid(tid)))
        .or_else(|_| name(text).map(ThreadFilter::Name))
}

/// Matches a whole name, or `worker-1` would take `worker-10` too: as a pattern, or letter for letter.
pub fn name(text: &str) -> Result<Regex, regex::Error> {
    let literal = regex::escape(text);
    Regex::new(&format!("^(?:{text}|{literal})$")).or_else(|_| Regex::new(&format!("^{literal}$")))
}

pub fn variable(text: &str) -> Result<(OsString, OsString), String> {
    let (name, value) = text.split_once('=').filter(|(name, _)| !name.is_empty()).unzip();
    let pair = name.zip(value).map(|(name, value)| (name.into(), value.into()));
    pair.ok_or("write NAME=VALUE; to sample on an event, use --event".into())
}

pub fn percent(text: &str) -> Result<f64, String> {
    let number = text.trim_end_matches('%').parse().ok();
    number
        .filter(|number| (0.0..=100.0).contains(number))
        .ok_or("write a share from 0 to 100".into())
}

/// As a percentage, which may be over 100.
pub fn growth(text: &str) -> Result<f64, String> {
    let value = text.strip_suffix('%').unwrap_or(text).parse().ok();
    value
        .filter(|value: &f64| value.is_finite() && *value >= 0.0)
        .ok_or_else(|| "give a percentage, such as 5%".into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_take_units_and_refuse_nonsense() {
        let millis = |text| duration(text).ok().map(|time| time.as_millis());
        assert_eq!(["2", "1.5s", "250ms", "2m"].map(millis), [2000, 1500, 250, 120_000].map(Some));
        assert_eq!(["", "-1s", "5x", "inf", "1e99"].map(millis), [None; 5]);
    }
}
