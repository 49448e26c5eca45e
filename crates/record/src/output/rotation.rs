//! Writes a series of segments to a folder, and removes the oldest to stay under a size limit.

use std::collections::VecDeque;
use std::fs;
use std::io::{self, ErrorKind};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use syscap_base::files::{self, NameLock};
use syscap_capture::Output;
use syscap_capture::folder::{SEGMENT_EXTENSION, segment_start, time_for_file_name};
use syscap_format::{Nanos, Writer};

use super::OutputTarget;
use super::hook::{self, RotationHook};

/// The size limit divided by this number is the *headroom*, which stays free for what is written
/// between two flushes. A segment that grows larger than the headroom ends early.
const HEADROOM_DIVISOR: u64 = 8;
/// No segment begins if the recording ends sooner than this, because it would be nearly empty.
const MIN_LAST_SEGMENT: Duration = Duration::from_millis(500);

pub struct Rotation {
    folder: PathBuf,
    /// Keeps out a second recorder, whose `--keep` would remove the segments of this one.
    _lock: NameLock,
    interval: Duration,
    max_total_bytes: u64,
    /// When the current segment ends, unless it grows too large before that.
    segment_deadline: Instant,
    is_segment_full: bool,
    /// The segments that are not complete yet, oldest first. The last is the current segment.
    open: VecDeque<Output>,
    /// The complete segments, oldest first. They include those of earlier recordings.
    complete: VecDeque<CompleteSegment>,
    hook: Option<RotationHook>,
    /// Whether the files that await the hook have pushed the folder over its limit.
    is_over_limit: bool,
}

struct CompleteSegment {
    path: PathBuf,
    size: u64,
}

impl Rotation {
    pub fn start(
        folder: &Path,
        interval: Duration,
        max_total_bytes: Option<u64>,
        hook: Option<RotationHook>,
    ) -> Result<(Self, Writer)> {
        ensure!(folder != Path::new("-"), "--rotate writes to a folder, not to standard output");
        let cannot_use = || format!("cannot use {} as a folder", folder.display());
        fs::DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(folder)
            .with_context(cannot_use)?;
        let lock = lock_folder(folder)?;
        let complete = existing_segments(folder).with_context(cannot_use)?;
        if let Some(hook) = &hook {
            for segment in complete.iter().filter(|segment| hook::is_pending(&segment.path)) {
                hook.enqueue(segment.path.clone());
            }
        }
        let mut rotation = Self {
            folder: folder.into(),
            _lock: lock,
            interval,
            max_total_bytes: max_total_bytes.unwrap_or(u64::MAX),
            segment_deadline: Instant::now(),
            is_segment_full: false,
            open: VecDeque::new(),
            complete: complete.into(),
            hook,
            is_over_limit: false,
        };
        let writer = rotation.begin_segment(Timestamp::now())?;
        Ok((rotation, writer))
    }

    /// Begins a segment whose file is named after `time`.
    fn begin_segment(&mut self, time: Timestamp) -> Result<Writer> {
        // The folder may have been moved away. If it cannot be created again, the error from
        // creating the segment says why.
        if fs::DirBuilder::new().mode(0o700).create(&self.folder).is_ok() {
            self._lock = lock_folder(&self.folder)?;
        }
        let (output, writer) =
            Output::create(&self.folder.join(time_for_file_name(time) + SEGMENT_EXTENSION))?;
        self.open.push_back(output);
        self.segment_deadline = Instant::now() + self.interval;
        self.is_segment_full = false;
        Ok(writer)
    }

    /// Removes the oldest complete segments until all segments together take at most `max_bytes`.
    fn remove_oldest_segments(&mut self, max_bytes: u64) -> Result<()> {
        let complete_sizes = self.complete.iter().map(|segment| segment.size);
        let mut total: u64 = self.open.iter().map(Output::size).chain(complete_sizes).sum();
        let is_removable =
            |segment: &CompleteSegment| self.hook.is_none() || !hook::is_pending(&segment.path);
        while total > max_bytes
            && let Some(oldest) = self.complete.iter().position(is_removable)
            && let Some(CompleteSegment { path, size }) = self.complete.remove(oldest)
        {
            total -= size;
            // A recorder on another host cannot see the folder's lock, but it locks its own
            // segments.
            if files::is_locked(&path) {
                continue;
            }
            if let Err(error) = fs::remove_file(&path)
                && error.kind() != ErrorKind::NotFound
            {
                return Err(error).with_context(|| format!("cannot remove {}", path.display()));
            }
        }
        let is_over_limit = total > self.max_total_bytes && !self.complete.is_empty();
        if !std::mem::replace(&mut self.is_over_limit, is_over_limit) && is_over_limit {
            log::warn!(
                "the folder is larger than --keep, because --on-rotate has not succeeded for its files"
            );
        }
        Ok(())
    }

    /// Notes that the oldest `count` of the open segments are complete.
    fn complete_segments(&mut self, count: usize) {
        for output in self.open.drain(..count) {
            let segment = CompleteSegment { path: output.path.clone(), size: output.size() };
            // This releases the file's lock, by which the hook could take it to be still growing.
            drop(output);
            if let Some(hook) = &self.hook {
                hook.enqueue(segment.path.clone());
            }
            self.complete.push_back(segment);
        }
    }
}

impl OutputTarget for Rotation {
    fn publish(&mut self) -> Result<()> {
        let Some(output) = self.open.back_mut() else { return Ok(()) };
        if self.hook.is_some() {
            hook::mark_pending(&output.path)
                .with_context(|| format!("cannot write to {}", self.folder.display()))?;
        }
        output.publish(true)
    }

    fn size(&self) -> u64 {
        self.open.back().map_or(0, Output::size)
    }

    fn should_end_segment(&mut self, _: Nanos, time_left: Duration) -> bool {
        time_left >= MIN_LAST_SEGMENT
            && (self.is_segment_full || Instant::now() >= self.segment_deadline)
    }

    fn next_segment(&mut self) -> Result<Writer> {
        self.begin_segment(Timestamp::now())
    }

    fn after_flush(&mut self, completed: usize) -> Result<()> {
        self.complete_segments(completed);
        let headroom = self.max_total_bytes / HEADROOM_DIVISOR;
        self.is_segment_full = self.size() > headroom;
        self.remove_oldest_segments(self.max_total_bytes - headroom)
    }

    fn describe_saved_data(&self) -> String {
        let folder = self.folder.display();
        if self.open.iter().any(|output| output.path.exists())
            || self.complete.iter().any(|segment| segment.path.exists())
        {
            format!("{folder} has what was recorded until then")
        } else {
            format!("its captures are no longer in {folder}")
        }
    }

    fn finish(mut self: Box<Self>) -> Result<Option<Output>> {
        self.after_flush(self.open.len() - 1)?;
        self.complete_segments(1);
        if let Some(hook) = self.hook {
            hook.finish();
        }
        Ok(None)
    }
}

fn lock_folder(folder: &Path) -> Result<NameLock> {
    NameLock::acquire(folder, format!("*{SEGMENT_EXTENSION}").as_ref()).with_context(|| {
        format!("another recorder is writing to {}; give each its own folder", folder.display())
    })
}

/// Lists the segments in `folder`, oldest first. No other file is ever counted or removed.
fn existing_segments(folder: &Path) -> io::Result<Vec<CompleteSegment>> {
    let mut segments = Vec::new();
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        if segment_start(&entry.path()).is_some()
            && let Ok(metadata) = entry.metadata()
            && metadata.is_file()
        {
            segments.push(CompleteSegment { path: entry.path(), size: metadata.len() });
        }
    }
    segments.sort_by(|a, b| a.path.cmp(&b.path));
    Ok(segments)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The size limit, of which 1,000 bytes are headroom.
    const LIMIT: u64 = 8000;

    fn segment_path(folder: &Path, day: u32) -> PathBuf {
        folder.join(format!("2001-01-{day:02}T000000.000Z.syscap.zst"))
    }

    fn set_size(path: &Path, size: u64) {
        fs::write(path, vec![0; size as usize]).unwrap();
    }

    /// Starts a rotation whose interval never passes. The writer must outlive the test's checks,
    /// because it may write to the segment when it is dropped.
    fn start(folder: &Path) -> (Rotation, Writer) {
        let (mut rotation, writer) =
            Rotation::start(folder, Duration::from_secs(86_400), Some(LIMIT), None).unwrap();
        rotation.publish().unwrap();
        (rotation, writer)
    }

    fn grow_and_flush(rotation: &mut Rotation, size: u64) {
        set_size(&rotation.open.back().unwrap().path, size);
        rotation.after_flush(0).unwrap();
    }

    #[test]
    fn the_oldest_segments_are_removed_to_keep_the_headroom_free() {
        let folder = tempfile::tempdir().unwrap();
        for day in [3, 1, 4, 2] {
            set_size(&segment_path(folder.path(), day), 2000);
        }
        let remaining_days = || -> Vec<u32> {
            (1..=4).filter(|&day| segment_path(folder.path(), day).exists()).collect()
        };
        let (mut rotation, _writer) = start(folder.path());
        grow_and_flush(&mut rotation, 1000);
        assert_eq!(remaining_days(), [2, 3, 4]);
        grow_and_flush(&mut rotation, 1001);
        assert_eq!(remaining_days(), [3, 4]);
    }

    #[test]
    fn other_files_are_neither_counted_nor_removed() {
        let folder = tempfile::tempdir().unwrap();
        let mut others = Vec::new();
        for name in ["notes.txt", "mine.syscap.zst", "2000-01-01T000000.000Z.syscap"] {
            let path = folder.path().join(name);
            set_size(&path, 2 * LIMIT);
            others.push(path);
        }
        let link = segment_path(folder.path(), 1);
        std::os::unix::fs::symlink("notes.txt", &link).unwrap();
        let subfolder = segment_path(folder.path(), 2);
        fs::create_dir(&subfolder).unwrap();
        others.extend([link, subfolder]);
        let segment = segment_path(folder.path(), 3);
        set_size(&segment, 100);

        let (mut rotation, _writer) = start(folder.path());
        grow_and_flush(&mut rotation, 100);
        assert!(segment.exists());
        grow_and_flush(&mut rotation, 2 * LIMIT);
        assert!(!segment.exists());
        for path in others {
            assert!(path.exists(), "{} was removed", path.display());
        }
    }

    #[test]
    fn a_segment_that_outgrows_the_headroom_ends_early() {
        let folder = tempfile::tempdir().unwrap();
        let (mut rotation, _writer) = start(folder.path());
        grow_and_flush(&mut rotation, 1000);
        assert!(!rotation.should_end_segment(Nanos(0), Duration::MAX));
        grow_and_flush(&mut rotation, 1001);
        assert!(rotation.should_end_segment(Nanos(0), Duration::MAX));
        assert!(!rotation.should_end_segment(Nanos(0), MIN_LAST_SEGMENT / 2));
        rotation.begin_segment(Timestamp::UNIX_EPOCH).unwrap();
        assert!(!rotation.should_end_segment(Nanos(0), Duration::MAX));
    }

    #[test]
    fn a_segment_is_not_removed_before_it_is_complete() {
        let folder = tempfile::tempdir().unwrap();
        let (mut rotation, writer) = start(folder.path());
        // The writer shares the lock on the segment's file.
        drop(writer);
        let first = rotation.open[0].path.clone();
        grow_and_flush(&mut rotation, 2 * LIMIT);
        rotation.begin_segment(Timestamp::UNIX_EPOCH).unwrap();
        rotation.after_flush(0).unwrap();
        assert!(first.exists());
        rotation.after_flush(1).unwrap();
        assert!(!first.exists());
    }
}
