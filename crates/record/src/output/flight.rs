//! The flight recorder, which keeps only the last span of a recording.
//!
//! It writes short segments to anonymous temporary files, and drops those that are older than the
//! span. To save, it ends the current segment, waits until that is complete, and merges the
//! segments that remain into one capture.

use std::collections::VecDeque;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use jiff::Timestamp;
use syscap_capture::folder::time_for_file_name;
use syscap_capture::{Input, Output};
use syscap_format::{Nanos, Writer};

use super::OutputTarget;

/// The number of segments that make up the span. One more may be kept.
const SEGMENTS_PER_SPAN: u32 = 4;
/// How long a recorder that waits for slow marks stays silent without any mark.
const FIRST_MARK_TIMEOUT: Duration = Duration::from_secs(10);

pub struct FlightRecorder {
    /// The capture that receives the last span when the recording ends.
    final_output: Output,
    final_writer: Writer,
    /// Whether an existing file with the name of the final capture is kept as a backup.
    keeps_backup: bool,
    span: Duration,
    /// A mark that lasts longer than this triggers a save.
    slow_mark_threshold: Option<Duration>,
    /// When to warn that no mark has arrived. It is `None` after a mark or the warning.
    first_mark_deadline: Option<Instant>,
    /// The segments that are kept, oldest first. The last is the current segment.
    segments: VecDeque<Segment>,
    /// The number of segments at the front of `segments` that are complete.
    complete_count: usize,
    /// When to end the current segment and save, if a save is pending.
    save_at: Option<Instant>,
    /// The earliest time of a save that a slow mark triggers.
    cooldown_end: Instant,
    /// The thread of the latest save.
    save_thread: Option<JoinHandle<()>>,
}

struct Segment {
    file: File,
    start: Instant,
    /// Where to save the span that ends with this segment, once the segment is complete.
    save_as: Option<PathBuf>,
}

impl FlightRecorder {
    pub fn start(
        path: &Path,
        keeps_backup: bool,
        span: Duration,
        slow_mark_threshold: Option<Duration>,
    ) -> Result<(Self, Writer)> {
        let (final_output, final_writer) = Output::create(path)?;
        let now = Instant::now();
        let mut recorder = Self {
            final_output,
            final_writer,
            keeps_backup,
            span,
            slow_mark_threshold,
            first_mark_deadline: slow_mark_threshold.map(|_| now + FIRST_MARK_TIMEOUT),
            segments: VecDeque::new(),
            complete_count: 0,
            save_at: None,
            cooldown_end: now,
            save_thread: None,
        };
        let writer = recorder.begin_segment(now)?;
        Ok((recorder, writer))
    }

    /// Schedules a save if `longest_mark` is slow, and returns whether the current segment should
    /// end.
    fn should_end_segment_at(&mut self, longest_mark: Nanos, now: Instant) -> bool {
        self.first_mark_deadline.take_if(|_| longest_mark > Nanos(0));
        if self.first_mark_deadline.take_if(|deadline| now >= *deadline).is_some() {
            warn_about_no_marks();
        }
        if let Some(threshold) = self.slow_mark_threshold
            && i128::from(longest_mark.0) > threshold.as_nanos() as i128
        {
            self.save_at.get_or_insert(self.cooldown_end);
        }
        let is_old = |segment: &Segment| now - segment.start >= self.span / SEGMENTS_PER_SPAN;
        self.save_at.is_some_and(|save_at| now >= save_at)
            || self.segments.back().is_some_and(is_old)
    }

    fn begin_segment(&mut self, now: Instant) -> Result<Writer> {
        let path = std::path::absolute(&self.final_output.path)?;
        if self.save_at.take_if(|save_at| now >= *save_at).is_some()
            && let Some(segment) = self.segments.back_mut()
        {
            segment.save_as = Some(with_timestamp(&self.final_output.path, Timestamp::now()));
            self.cooldown_end = now + self.span / 2;
        }
        let file = match path.parent().and_then(|folder| tempfile::tempfile_in(folder).ok()) {
            Some(file) => file,
            None => tempfile::tempfile().context("cannot make a temporary file")?,
        };
        let writer = Writer::from_file(file.try_clone()?)?;
        self.segments.push_back(Segment { file, start: now, save_as: None });
        Ok(writer)
    }

    /// Drops the complete segments that ended at least one span before `end`.
    fn drop_expired_segments(&mut self, end: Instant) {
        while self.complete_count > 0
            && self.segments.get(1).is_some_and(|next| end - next.start >= self.span)
        {
            self.segments.pop_front();
            self.complete_count -= 1;
        }
    }

    /// Merges the complete segments into `path`. Another thread does the work, because samples keep
    /// arriving. If it fails, only this one file is lost.
    fn save_in_background(&mut self, path: PathBuf) -> Result<()> {
        let complete = self.segments.iter().take(self.complete_count);
        let files =
            complete.map(|segment| segment.file.try_clone()).collect::<Result<Vec<_>, _>>()?;
        let previous_save = self.save_thread.take();
        self.save_thread = Some(std::thread::Builder::new().spawn(move || {
            // Two saves cannot run at once, because they share the offsets of the files.
            if let Some(thread) = previous_save {
                let _ = thread.join();
            }
            let saved = Output::create(&path)
                .and_then(|(output, writer)| merge_segments(files, output, writer, true));
            match saved {
                Ok(_) => log::info!("saved {}", path.display()),
                Err(error) => log::warn!("cannot save {}: {error:#}", path.display()),
            }
        })?);
        Ok(())
    }
}

impl OutputTarget for FlightRecorder {
    fn publish(&mut self) -> Result<()> {
        Ok(())
    }

    fn size(&self) -> u64 {
        let metadata = self.segments.iter().filter_map(|segment| segment.file.metadata().ok());
        metadata.map(|metadata| metadata.len()).sum()
    }

    fn should_end_segment(&mut self, longest_mark: Nanos, _: Duration) -> bool {
        self.should_end_segment_at(longest_mark, Instant::now())
    }

    fn request_save(&mut self) {
        self.save_at = Some(Instant::now());
    }

    fn next_segment(&mut self) -> Result<Writer> {
        self.begin_segment(Instant::now())
    }

    fn after_flush(&mut self, completed: usize) -> Result<()> {
        for _ in 0..completed {
            self.complete_count += 1;
            self.drop_expired_segments(self.segments[self.complete_count].start);
            if let Some(path) = self.segments[self.complete_count - 1].save_as.take() {
                self.save_in_background(path)?;
            }
        }
        Ok(())
    }

    fn describe_saved_data(&self) -> String {
        format!("nothing was saved as {}", self.final_output.path.display())
    }

    fn finish(mut self: Box<Self>) -> Result<Option<Output>> {
        self.after_flush(self.segments.len() - 1 - self.complete_count)?;
        self.drop_expired_segments(Instant::now());
        if self.first_mark_deadline.is_some() {
            warn_about_no_marks();
        }
        if let Some(thread) = self.save_thread.take() {
            let _ = thread.join();
        }
        let failure = self.describe_saved_data();
        let files = self.segments.into_iter().map(|segment| segment.file).collect();
        merge_segments(files, self.final_output, self.final_writer, self.keeps_backup)
            .map(Some)
            .context(failure)
    }
}

fn warn_about_no_marks() {
    log::warn!(
        "no mark with a duration has arrived, so --save-slower-than has saved nothing; the program must \
         send marks through syscap's or Sysprof's library. SIGUSR1 saves a capture at any time"
    );
}

fn merge_segments(
    files: Vec<File>,
    mut output: Output,
    mut writer: Writer,
    keeps_backup: bool,
) -> Result<Output> {
    let inputs = files
        .into_iter()
        .map(|file| Ok(Input::from_file(file, "a flight recorder segment".into())));
    syscap_capture::merge(inputs, &mut writer)?;
    output.publish(keeps_backup)?;
    Ok(output)
}

/// Turns `a.syscap.zst` into `a-TIME.syscap.zst`.
fn with_timestamp(path: &Path, time: Timestamp) -> PathBuf {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let (stem, extension) =
        name.split_at(name.rfind(".syscap").or(name.rfind('.')).unwrap_or(name.len()));
    path.with_file_name(format!("{stem}-{}{extension}", time_for_file_name(time)))
}

#[cfg(test)]
mod tests {
    use super::*;

    const NO_MARK: Nanos = Nanos(0);
    const THRESHOLD_NS: i64 = 50_000_000;
    const SLOW_MARK: Nanos = Nanos(THRESHOLD_NS + 1);

    /// A flight recorder with a span of 40 s. Times are given in seconds since its start.
    struct Fixture {
        recorder: FlightRecorder,
        start: Instant,
        _folder: tempfile::TempDir,
    }

    impl Fixture {
        fn new() -> Self {
            let folder = tempfile::tempdir().unwrap();
            let path = folder.path().join("last.syscap");
            let threshold = Some(Duration::from_nanos(THRESHOLD_NS as u64));
            let (recorder, _) =
                FlightRecorder::start(&path, false, Duration::from_secs(40), threshold).unwrap();
            Self { start: recorder.segments[0].start, recorder, _folder: folder }
        }

        /// Does what the session does on each pass, and returns whether a segment began.
        fn poll(&mut self, second: u64, longest_mark: Nanos) -> bool {
            let now = self.start + Duration::from_secs(second);
            let should_end = self.recorder.should_end_segment_at(longest_mark, now);
            if should_end {
                self.recorder.begin_segment(now).unwrap();
            }
            should_end
        }

        fn segment_starts(&self) -> Vec<u64> {
            let segments = self.recorder.segments.iter();
            segments.map(|segment| (segment.start - self.start).as_secs()).collect()
        }

        /// The times at which the segments that are marked for saving ended.
        fn save_times(&self) -> Vec<u64> {
            let ends = self.segment_starts().into_iter().skip(1);
            let segments = self.recorder.segments.iter().zip(ends);
            segments.filter(|(segment, _)| segment.save_as.is_some()).map(|(_, end)| end).collect()
        }
    }

    #[test]
    fn only_the_segments_that_cover_the_span_are_kept() {
        let mut flight = Fixture::new();
        for second in 1..=75 {
            if flight.poll(second, NO_MARK) {
                flight.recorder.after_flush(1).unwrap();
            }
        }
        assert_eq!(flight.segment_starts(), [30, 40, 50, 60, 70]);
    }

    #[test]
    fn a_segment_is_not_dropped_before_it_is_complete() {
        let mut flight = Fixture::new();
        for second in 1..=60 {
            flight.poll(second, NO_MARK);
        }
        flight.recorder.after_flush(1).unwrap();
        flight.recorder.drop_expired_segments(flight.start + Duration::from_secs(1000));
        assert_eq!(flight.segment_starts(), [10, 20, 30, 40, 50, 60]);
    }

    #[test]
    fn only_a_mark_above_the_threshold_triggers_a_save() {
        let mut flight = Fixture::new();
        assert!(!flight.poll(1, Nanos(THRESHOLD_NS)));
        assert!(flight.poll(2, SLOW_MARK));
        assert_eq!(flight.save_times(), [2]);
    }

    #[test]
    fn slow_marks_soon_after_a_save_share_one_save_half_a_span_later() {
        let mut flight = Fixture::new();
        for second in 1..=60 {
            flight.poll(second, if [1, 5, 15].contains(&second) { SLOW_MARK } else { NO_MARK });
        }
        assert_eq!(flight.save_times(), [1, 21]);
    }

    #[test]
    fn the_time_goes_before_the_extension() {
        for (name, expected) in [
            ("a.b.syscap.zst", "a.b-1970-01-01T000000.000Z.syscap.zst"),
            ("x/a.out", "x/a-1970-01-01T000000.000Z.out"),
            ("a", "a-1970-01-01T000000.000Z"),
        ] {
            assert_eq!(with_timestamp(name.as_ref(), Timestamp::UNIX_EPOCH), Path::new(expected));
        }
    }
}
