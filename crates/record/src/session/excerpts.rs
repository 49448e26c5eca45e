//! Copies the samples of a stretch of time into a capture of their own, while the recording goes on.
//!
//! Live views read such *excerpts*. An excerpt goes to a temporary file, and another thread reads that once
//! it is complete, so no reader can hold up the recording.

use std::fs::File;
use std::io::Seek;
use std::ops::Range;
use std::sync::mpsc::Sender;
use std::time::Duration;

use anyhow::{Context, Result};
use syscap_base::clock;
use syscap_capture::metadata::{Extension, RecordingEnd, RecordingInfo};
use syscap_capture::{Encoder, Event, Sink, emit_metadata};
use syscap_format::{Nanos, Pid, Stamp, Writer};

/// How long after its end an excerpt still takes in samples that were waiting in a ring.
const LATE_SAMPLE_GRACE: Nanos = Nanos(250_000_000);

/// Asks a running session for the samples from now on.
#[derive(Clone)]
pub struct ExcerptRequest {
    pub length: Duration,
    /// Whether each excerpt is followed by another, without a gap. Their lengths then vary a little.
    pub repeats: bool,
    /// Receives each complete capture. It is shorter than asked for if the recording ends first.
    pub reply: Sender<Result<File>>,
}

pub struct Excerpt {
    request: ExcerptRequest,
    /// The capture, or the error that ended it.
    capture: Result<(File, Encoder)>,
    /// The times of the samples. An excerpt that repeats has no end until the next one starts.
    span: Range<Nanos>,
    /// Once the excerpt takes no more samples, the flush of the symbolizer that has its last symbols.
    last_flush: Option<u64>,
}

impl Excerpt {
    /// `settings_time` must not be later than the descriptions of processes that follow.
    pub fn start(request: ExcerptRequest, info: &RecordingInfo, settings_time: Nanos) -> Self {
        let start = clock::now();
        let create = || {
            let file = tempfile::tempfile().context("cannot make a temporary file")?;
            let mut encoder = Encoder::new(Writer::from_file(file.try_clone()?)?);
            let info = RecordingInfo { waits: false, heap_interval: None, ..info.clone() };
            emit_metadata(&mut encoder, Stamp::new(settings_time, Pid::NONE), info)?;
            Ok((file, encoder))
        };
        let end = if request.repeats { Nanos(i64::MAX) } else { after(start, request.length) };
        Self { request, capture: create(), span: start..end, last_flush: None }
    }

    fn wants(&self, time: Nanos, event: &Event<'_>) -> bool {
        match event {
            Event::Symbols(_) => true,
            _ if self.last_flush.is_some() => false,
            Event::Sample { .. } => self.span.contains(&time),
            Event::Map(_) | Event::CommandLine(_) | Event::Fork { .. } | Event::Exit => true,
            Event::Metadata(metadata) => match metadata {
                Extension::Program(_) | Extension::ThreadName(_) | Extension::Warning(_) => true,
                Extension::Loss(_)
                | Extension::FlawedStacks(_)
                | Extension::TickSamples(_)
                | Extension::Unsampled(_) => self.span.contains(&time),
                _ => false,
            },
            _ => false,
        }
    }

    fn complete(self) {
        let end = Stamp::new(self.span.end.min(clock::now()), Pid::NONE);
        let capture = self.capture.and_then(|(mut file, mut encoder)| {
            emit_metadata(&mut encoder, end, RecordingEnd::default())?;
            encoder.emit(end, Event::Timestamp)?;
            encoder.flush()?;
            drop(encoder);
            file.rewind()?;
            Ok(file)
        });
        // The reader may have gone.
        let _ = self.request.reply.send(capture);
    }
}

impl Sink for Excerpt {
    /// An error ends only the excerpt, and never the recording.
    fn emit(&mut self, mut stamp: Stamp, event: Event<'_>) -> Result<()> {
        if self.wants(stamp.time, &event)
            && let Ok((_, encoder)) = &mut self.capture
        {
            // The stamp of a late batch of symbols would lengthen the capture.
            if matches!(event, Event::Symbols(_)) {
                stamp.time = self.span.start;
            }
            if let Err(error) = encoder.emit(stamp, event) {
                self.capture = Err(error);
            }
        }
        Ok(())
    }
}

fn after(time: Nanos, length: Duration) -> Nanos {
    Nanos(time.0.saturating_add(length.as_nanos().try_into().unwrap_or(i64::MAX)))
}

/// The excerpts that are being written.
#[derive(Default)]
pub struct Excerpts(Vec<Excerpt>);

impl Excerpts {
    pub fn push(&mut self, excerpt: Excerpt) {
        self.0.push(excerpt);
    }

    #[inline]
    pub fn copy(&mut self, stamp: Stamp, event: &Event<'_>) -> Result<()> {
        for excerpt in &mut self.0 {
            excerpt.emit(stamp, event.clone())?;
        }
        Ok(())
    }

    /// Ends a repeating excerpt that is long enough, and returns the request for the next.
    pub fn take_due_repeat(&mut self) -> Option<ExcerptRequest> {
        let now = clock::now();
        let is_due =
            |it: &&mut Excerpt| it.span.end > now && now >= after(it.span.start, it.request.length);
        let excerpt = self.0.iter_mut().find(is_due)?;
        excerpt.span.end = now;
        Some(excerpt.request.clone())
    }

    /// Whether an excerpt is past its end, and so should be completed soon.
    pub fn is_any_ending(&self) -> bool {
        self.0.iter().any(|excerpt| excerpt.span.end <= clock::now())
    }

    /// Call this after each flush, with the numbers of the symbolizer's latest flush and of the latest
    /// whose symbols have been emitted.
    pub fn after_flush(&mut self, requested: u64, emitted: u64) {
        let now = clock::now();
        for excerpt in &mut self.0 {
            if now.0.saturating_sub(excerpt.span.end.0) >= LATE_SAMPLE_GRACE.0 {
                excerpt.last_flush.get_or_insert(requested);
            }
        }
        for excerpt in self.0.extract_if(.., |it| it.last_flush.is_some_and(|last| last <= emitted))
        {
            excerpt.complete();
        }
    }

    pub fn complete_all(self) {
        for excerpt in self.0 {
            excerpt.complete();
        }
    }
}

/// The sink of a session, which writes the current segment and the excerpts.
pub struct SessionSink {
    pub encoder: Encoder,
    pub excerpts: Excerpts,
}

impl Sink for SessionSink {
    #[inline]
    fn emit(&mut self, stamp: Stamp, event: Event<'_>) -> Result<()> {
        self.excerpts.copy(stamp, &event)?;
        self.encoder.emit(stamp, event)
    }
}
