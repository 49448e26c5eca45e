//! A series of captures in a folder, of which the oldest make room for the newest.

use std::collections::VecDeque;
use std::fs;
use std::io::ErrorKind;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use syscap_format::{Nanos, Writer};

use super::{Sink, TIME_IN_NAME, time_for_name};
use crate::capture::Output;
use crate::files::{self, NameLock};

const ENDING: &str = ".syscap.zst";
/// One part in this many of the limit stays free for what is written between two looks, and a
/// piece that is as large ends early.
const SHARES: u64 = 8;

pub struct Rotation {
    folder: PathBuf,
    /// Keeps out a second recorder, whose `--keep` would remove the pieces of this one.
    _lock: NameLock,
    every: Duration,
    keep: u64,
    due: Instant,
    is_full: bool,
    /// Oldest first. The last is the current one.
    open: VecDeque<Output>,
    /// Oldest first, with their sizes.
    complete: VecDeque<(PathBuf, u64)>,
}

impl Rotation {
    pub fn start(folder: &Path, every: Duration, keep: Option<u64>) -> Result<(Self, Writer)> {
        ensure!(folder != Path::new("-"), "--rotate writes to a folder, not to standard output");
        let cannot_use = || format!("cannot use {} as a folder", folder.display());
        fs::DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(folder)
            .with_context(cannot_use)?;
        let lock = lock_series(folder)?;
        let list = || {
            let entries = fs::read_dir(folder)?.collect::<Result<Vec<_>, _>>()?;
            let sized = |entry: fs::DirEntry| {
                Some((entry.path(), entry.metadata().ok().filter(|it| it.is_file())?.len()))
            };
            std::io::Result::Ok(entries.into_iter().filter(is_piece).filter_map(sized).collect())
        };
        let mut complete: Vec<_> = list().with_context(cannot_use)?;
        complete.sort();
        let mut rotation = Self {
            folder: folder.into(),
            _lock: lock,
            every,
            keep: keep.unwrap_or(u64::MAX),
            due: Instant::now(),
            is_full: false,
            open: VecDeque::new(),
            complete: complete.into(),
        };
        rotation.next_piece().map(|writer| (rotation, writer))
    }
}

fn lock_series(folder: &Path) -> Result<NameLock> {
    NameLock::acquire(folder, format!("*{ENDING}").as_ref()).with_context(|| {
        format!("another recorder is writing to {}; give each its own folder", folder.display())
    })
}

/// No other file is counted or removed.
fn is_piece(entry: &fs::DirEntry) -> bool {
    let name = entry.file_name();
    let time = name.to_str().and_then(|name| name.strip_suffix(ENDING));
    time.is_some_and(|time| jiff::civil::DateTime::strptime(TIME_IN_NAME, time).is_ok())
}

impl Sink for Rotation {
    fn publish(&mut self) -> Result<()> {
        self.open.back_mut().map_or(Ok(()), |output| output.publish(true))
    }

    fn size(&self) -> u64 {
        self.open.back().map_or(0, Output::size)
    }

    fn is_due(&mut self, _: Nanos) -> bool {
        self.is_full || Instant::now() >= self.due
    }

    fn next_piece(&mut self) -> Result<Writer> {
        // It may have been moved away. If it cannot be made again, creating the piece says why.
        if fs::DirBuilder::new().mode(0o700).create(&self.folder).is_ok() {
            self._lock = lock_series(&self.folder)?;
        }
        let (output, writer) = Output::create(&self.folder.join(time_for_name() + ENDING))?;
        self.open.push_back(output);
        (self.due, self.is_full) = (Instant::now() + self.every, false);
        Ok(writer)
    }

    fn flushed(&mut self, completed: usize) -> Result<()> {
        self.complete.extend(self.open.drain(..completed).map(|it| (it.path.clone(), it.size())));
        self.is_full = self.size() > self.keep / SHARES;
        let sizes = self.open.iter().map(Output::size).chain(self.complete.iter().map(|it| it.1));
        let mut total: u64 = sizes.sum();
        while total > self.keep - self.keep / SHARES
            && let Some((path, size)) = self.complete.pop_front()
        {
            total -= size;
            // The folder's lock does not reach a recorder on another host, but a piece's does.
            if files::is_locked(&path) {
                continue;
            }
            match fs::remove_file(&path) {
                Err(error) if error.kind() != ErrorKind::NotFound => {
                    return Err(error).with_context(|| format!("cannot remove {}", path.display()));
                }
                _ => {}
            }
        }
        Ok(())
    }

    fn what_is_saved(&self) -> String {
        let folder = self.folder.display();
        let mut paths =
            self.open.iter().map(|it| &it.path).chain(self.complete.iter().map(|it| &it.0));
        if paths.any(|path| path.exists()) {
            format!("{folder} has what came before")
        } else {
            format!("its captures are no longer in {folder}")
        }
    }

    fn finish(mut self: Box<Self>) -> Result<Option<Output>> {
        self.flushed(self.open.len() - 1).map(|()| None)
    }
}
