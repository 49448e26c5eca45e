//! A flight recorder: the last few pieces, in files without names, joined when they are wanted.

use std::collections::VecDeque;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use syscap_format::{Nanos, Writer};

use super::{Sink, time_for_name};
use crate::capture::{self, Input, Output};
use crate::record::Options;
use crate::text::say;

/// So many pieces make up the span, and one more may be kept.
const PIECES: u32 = 4;

pub struct Flight {
    last: (Output, Writer),
    keeps_old: bool,
    quiet: bool,
    span: Duration,
    slower_than: Option<Duration>,
    /// Oldest first. The last is the current one.
    pieces: VecDeque<Piece>,
    /// How many of them are complete.
    complete: usize,
    /// When the current piece is to end and be saved, and the earliest that a mark may cause that.
    save_at: Option<Instant>,
    rests_until: Instant,
    saver: Option<JoinHandle<()>>,
}

struct Piece {
    file: File,
    start: Instant,
    /// Where to save the past that ends with it.
    save_as: Option<PathBuf>,
}

impl Flight {
    pub fn start(
        options: &Options,
        span: Duration,
        slower_than: Option<Duration>,
    ) -> Result<(Self, Writer)> {
        let Options { keeps_old, quiet, .. } = *options;
        let (last, pieces, rests_until) =
            (Output::create(&options.output)?, VecDeque::new(), Instant::now());
        let mut flight = Self {
            last,
            keeps_old,
            quiet,
            span,
            slower_than,
            pieces,
            complete: 0,
            save_at: None,
            rests_until,
            saver: None,
        };
        flight.next_piece().map(|writer| (flight, writer))
    }

    /// Drops the complete pieces that were over a span before `end`.
    fn forget(&mut self, end: Instant) {
        while self.complete > 0
            && self.pieces.get(1).is_some_and(|next| end - next.start >= self.span)
        {
            self.pieces.pop_front();
            self.complete -= 1;
        }
    }

    /// On another thread, since samples keep coming. A failure costs only this file.
    fn save(&mut self, path: PathBuf) -> Result<()> {
        let files = self.pieces.iter().take(self.complete).map(|piece| piece.file.try_clone());
        let (files, earlier, quiet) =
            (files.collect::<Result<Vec<_>, _>>()?, self.saver.take(), self.quiet);
        self.saver = Some(std::thread::Builder::new().spawn(move || {
            // Both would move the same files' offsets.
            drop(earlier.map(JoinHandle::join));
            match Output::create(&path).and_then(|output| join(files, output, true)) {
                Ok(_) if quiet => {}
                Ok(_) => say!("saved {}", path.display()),
                Err(error) => say!("cannot save {}: {error:#}", path.display()),
            }
        })?);
        Ok(())
    }
}

fn join(
    files: Vec<File>,
    (mut output, mut writer): (Output, Writer),
    keeps_old: bool,
) -> Result<Output> {
    let inputs = files.into_iter().map(|file| Ok(Input::from_file(file, "the recent past".into())));
    capture::merge(inputs, &mut writer)?;
    output.publish(keeps_old).map(|()| output)
}

/// `a.syscap.zst` becomes `a-TIME.syscap.zst`.
fn dated(path: &Path) -> PathBuf {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let (stem, ending) =
        name.split_at(name.rfind(".syscap").or(name.rfind('.')).unwrap_or(name.len()));
    path.with_file_name(format!("{stem}-{}{ending}", time_for_name()))
}

impl Sink for Flight {
    fn publish(&mut self) -> Result<()> {
        Ok(())
    }

    fn size(&self) -> u64 {
        self.pieces.iter().filter_map(|piece| piece.file.metadata().ok()).map(|it| it.len()).sum()
    }

    fn is_due(&mut self, longest_mark: Nanos) -> bool {
        if self
            .slower_than
            .is_some_and(|limit| i128::from(longest_mark.0) > limit.as_nanos() as i128)
        {
            self.save_at.get_or_insert(self.rests_until);
        }
        let is_old = |piece: &Piece| piece.start.elapsed() >= self.span / PIECES;
        self.save_at.is_some_and(|at| Instant::now() >= at)
            || self.pieces.back().is_some_and(is_old)
    }

    fn ask_to_save(&mut self) {
        self.save_at = Some(Instant::now());
    }

    fn next_piece(&mut self) -> Result<Writer> {
        let (start, path) = (Instant::now(), std::path::absolute(&self.last.0.path)?);
        if let Some((piece, _)) =
            self.pieces.back_mut().zip(self.save_at.take_if(|at| start >= *at))
        {
            piece.save_as = Some(dated(&self.last.0.path));
            self.rests_until = start + self.span / 2;
        }
        let beside = path.parent().and_then(|folder| tempfile::tempfile_in(folder).ok());
        let file =
            beside.map_or_else(tempfile::tempfile, Ok).context("cannot make a temporary file")?;
        let writer = Writer::from_file(file.try_clone()?)?;
        self.pieces.push_back(Piece { file, start, save_as: None });
        Ok(writer)
    }

    fn flushed(&mut self, completed: usize) -> Result<()> {
        for _ in 0..completed {
            self.complete += 1;
            self.forget(self.pieces[self.complete].start);
            self.pieces[self.complete - 1].save_as.take().map_or(Ok(()), |path| self.save(path))?;
        }
        Ok(())
    }

    fn what_is_saved(&self) -> String {
        format!("nothing was saved as {}", self.last.0.path.display())
    }

    fn finish(mut self: Box<Self>) -> Result<Option<Output>> {
        self.flushed(self.pieces.len() - 1 - self.complete)?;
        self.forget(Instant::now());
        drop(self.saver.take().map(JoinHandle::join));
        let failure = self.what_is_saved();
        join(self.pieces.into_iter().map(|piece| piece.file).collect(), self.last, self.keeps_old)
            .map(Some)
            .context(failure)
    }
}
