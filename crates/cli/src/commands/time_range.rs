//! The range of time that a reading command keeps, and the rotated files that it needs for that.

use std::ops::Range;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use jiff::civil::{Date, DateTime, Time};
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};
use syscap_capture::Input;
use syscap_capture::folder::segment_start;
use syscap_profile::CaptureInfo;

use super::values;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Moment {
    AfterStart(Duration),
    BeforeEnd(Duration),
    At(Timestamp),
    /// A local time, on a day that depends on the capture.
    TimeOfDay(Time),
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct TimeRange {
    pub from: Option<Moment>,
    pub to: Option<Moment>,
    /// Whether only the rotated files in the range are being read.
    is_narrowed: bool,
}

pub fn moment(text: &str) -> Result<Moment, String> {
    let local = || TimeZone::system().to_timestamp(text.parse::<DateTime>().ok()?).ok();
    let parsed = match text.strip_prefix('-') {
        Some(before_end) => values::duration(before_end).ok().map(Moment::BeforeEnd),
        None => (values::duration(text).ok().map(Moment::AfterStart))
            .or_else(|| text.parse().ok().or_else(local).map(Moment::At))
            .or_else(|| {
                text.parse().ok().filter(|_| text.find(':') == Some(2)).map(Moment::TimeOfDay)
            }),
    };
    parsed.ok_or(
        "expected a duration such as 1.5s, a time before the end such as -5m, or a time such as 14:05, \
         '2026-03-01 14:05' or 2026-03-01T14:05:00Z"
            .into(),
    )
}

/// Parses `FROM..TO`, of which either end may be left out.
pub fn range(text: &str) -> Result<TimeRange, String> {
    let (from, to) =
        text.split_once("..").ok_or("expected FROM..TO, such as 14:00..14:10 or -5m..")?;
    let end = |text: &str| (!text.is_empty()).then(|| moment(text)).transpose();
    Ok(TimeRange::new(end(from)?, end(to)?))
}

impl TimeRange {
    pub fn new(from: Option<Moment>, to: Option<Moment>) -> Self {
        Self { from, to, is_narrowed: false }
    }

    pub fn is_unbounded(&self) -> bool {
        self.from.or(self.to).is_none()
    }

    /// If `paths` are the sorted files of rotations, removes those that lie outside the range. The range's
    /// ends then become absolute times, since the files that defined them may be left out.
    pub fn narrow(&mut self, paths: &mut Vec<PathBuf>) -> Result<()> {
        let starts: Option<Vec<_>> = paths.iter().map(|path| segment_start(path)).collect();
        let Some(starts) = starts.filter(|starts| starts.len() > 1 && !self.is_unbounded()) else {
            return Ok(());
        };
        let first = *starts.iter().min().expect("there are several files");
        let (last_start, last) = starts.iter().zip(&*paths).max().expect("there are several files");
        let mut end = *last_start;
        if [self.from, self.to]
            .iter()
            .any(|it| matches!(it, Some(Moment::BeforeEnd(_) | Moment::TimeOfDay(_))))
        {
            end = unix_span(&CaptureInfo::load(&Input::open(last)?)?).map_or(end, |span| span.end);
        }
        let [from, to] = self.absolute(first..end, &TimeZone::system())?;
        // A file ends where the next one in its folder begins.
        let end_of = |index: usize| {
            let next = paths.get(index + 1).filter(|next| next.parent() == paths[index].parent());
            next.map(|_| starts[index + 1]).filter(|&next| next > starts[index])
        };
        let is_in_range = |&index: &usize| {
            to.is_none_or(|to| starts[index] < to)
                && from.zip(end_of(index)).is_none_or(|(from, end)| from < end)
        };
        *paths = (0..paths.len()).filter(is_in_range).map(|index| paths[index].clone()).collect();
        ensure!(
            !paths.is_empty(),
            "the range ends before the first file, which begins at {}",
            local(first)
        );
        *self = Self { from: from.map(Moment::At), to: to.map(Moment::At), is_narrowed: true };
        Ok(())
    }

    /// The range's ends as times after the start of the capture.
    pub fn offsets(&self, info: &CaptureInfo) -> Result<[Option<Duration>; 2]> {
        let is_relative = |it: &Moment| matches!(it, Moment::AfterStart(_) | Moment::BeforeEnd(_));
        let is_all_relative = self.from.iter().chain(&self.to).all(is_relative);
        let span = match unix_span(info) {
            Some(span) => span,
            None if is_all_relative => {
                Timestamp::UNIX_EPOCH..Timestamp::from_nanosecond(info.duration_nanos().0.into())?
            }
            None if self.is_narrowed => {
                log::warn!(
                    "the files come from several machines or boots, so each that overlaps the range counts whole"
                );
                return Ok([None; 2]);
            }
            None => bail!(
                "the file has no single wall clock, because it was imported, or merged from several machines \
                 or boots; give times from its start or before its end"
            ),
        };
        let [from, to] = self.absolute(span.clone(), &TimeZone::system())?;
        ensure!(
            is_all_relative
                || (from.is_none_or(|from| from < span.end) && to.is_none_or(|to| to > span.start)),
            "nothing was recorded in that range; the nearest data is from {} to {}",
            local(span.start),
            local(span.end)
        );
        let offset = |time: Timestamp| {
            time.duration_since(span.start).max(SignedDuration::ZERO).unsigned_abs()
        };
        Ok([from.map(offset), to.map(offset)])
    }

    /// A time of day is the latest one before the capture's end. For the range's end, it is the first one
    /// after the range's start. It moves to another day only if the capture reaches into that day.
    fn absolute(&self, span: Range<Timestamp>, zone: &TimeZone) -> Result<[Option<Timestamp>; 2]> {
        enum Direction {
            Before,
            After,
        }
        let date_of = |time: Timestamp| zone.to_datetime(time).date();
        let recorded_dates = date_of(span.start)..=date_of(span.end);
        let choose_day = |time: Time, near: Timestamp, direction: Direction| {
            let at = |date: Date| zone.to_timestamp(date.to_datetime(time)).ok();
            let date = date_of(near);
            let other_date = match direction {
                Direction::After if at(date)? <= near => date.tomorrow().ok(),
                Direction::Before if at(date)? > near => date.yesterday().ok(),
                _ => None,
            };
            at(other_date.filter(|other| recorded_dates.contains(other)).unwrap_or(date))
        };
        let resolve = |moment: Moment, after: Option<Timestamp>| {
            let time = match (moment, after) {
                (Moment::AfterStart(offset), _) => span.start.saturating_add(offset).ok(),
                (Moment::BeforeEnd(offset), _) => span.end.saturating_sub(offset).ok(),
                (Moment::At(time), _) => Some(time),
                (Moment::TimeOfDay(time), Some(start)) => choose_day(time, start, Direction::After),
                (Moment::TimeOfDay(time), None) => choose_day(time, span.end, Direction::Before),
            };
            time.context("the time is out of range")
        };
        let from = self.from.map(|from| resolve(from, None)).transpose()?;
        let to = self.to.map(|to| resolve(to, from.or(Some(span.start)))).transpose()?;
        ensure!(
            from.zip(to).is_none_or(|(from, to)| from < to),
            "--from must be earlier than --to"
        );
        Ok([from, to])
    }
}

fn unix_span(info: &CaptureInfo) -> Option<Range<Timestamp>> {
    let span = info.unix_span()?;
    Some(
        Timestamp::from_nanosecond(span.start.into()).ok()?
            ..Timestamp::from_nanosecond(span.end.into()).ok()?,
    )
}

fn local(time: Timestamp) -> String {
    time.to_zoned_datetime(TimeZone::system()).strftime("%Y-%m-%d %H:%M:%S %Z").to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranges_become_absolute_times() {
        let time = |text: &str| format!("2026-03-{text}:00Z").parse::<Timestamp>().unwrap();
        let zone = TimeZone::fixed(jiff::tz::offset(2));
        for (text, from, to) in [
            ("60..1h", Some("01T20:01"), Some("01T21:00")),
            ("-10m..-5m", Some("03T09:50"), Some("03T09:55")),
            ("11:00..12:30", Some("03T09:00"), Some("03T10:30")),
            ("23:50..00:10", Some("02T21:50"), Some("02T22:10")),
            ("..23:00", None, Some("01T21:00")),
            ("2026-03-02T01:00+01:00..", Some("02T00:00"), None),
        ] {
            let ends = range(text).unwrap().absolute(time("01T20:00")..time("03T10:00"), &zone);
            assert_eq!(ends.unwrap(), [from.map(time), to.map(time)], "{text}");
        }
        let one_hour =
            |text| range(text).unwrap().absolute(time("01T08:00")..time("01T09:00"), &zone);
        assert!(one_hour("10:30..10:20").is_err());
        assert_eq!(one_hour("11:30..").unwrap(), [Some(time("01T09:30")), None]);
        assert_eq!(one_hour("..09:30").unwrap(), [None, Some(time("01T07:30"))]);
        for text in ["5m", "yesterday..", "25:00..", "--5m.."] {
            assert!(range(text).is_err(), "{text}");
        }
    }
}
