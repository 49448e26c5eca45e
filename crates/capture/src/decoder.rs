//! Reads a capture as events, in the order of the file. That order is not the order of time.

use std::collections::BTreeMap;
use std::io::Read;

use anyhow::{Context, Result};
use syscap_format::{Body, FrameCounts, Nanos, Pid, Reader, Stamp, Tid};

use crate::damage::{damage_warnings, damaged_file_warning};
use crate::embedded::EmbeddedFiles;
use crate::event::{Event, MappedCode, SampleOrigin, Sink, emit_metadata};
use crate::input::Input;
use crate::metadata::{self, Extension, Warning};
use crate::read_ahead::ReadAhead;
use crate::stack::{Frame, Stack};
use crate::symbols::{self, SymbolBatch};
use crate::totals::{self, Totals};
use crate::waits::{self, WaitBatch};
use crate::{KALLSYMS, code, heap, sysprof_symbols};

/// A smaller file is not worth a second thread.
const MIN_READ_AHEAD_BYTES: u64 = 4 << 20;

/// Facts about a capture's file that no event carries.
#[derive(Clone, Default)]
pub struct FileSummary {
    /// When the recording began, as the header has it.
    pub wall_time: String,
    pub big_endian: bool,
    /// The first and the last time in the file.
    pub time_range: Option<(Nanos, Nanos)>,
    pub counts: FrameCounts,
    /// The stored size of each embedded file.
    pub embedded_files: BTreeMap<String, u64>,
    pub is_damaged: bool,
    /// Describes the damage, and the capture frames that were skipped.
    pub warnings: Vec<String>,
}

impl Input {
    /// Emits all of the capture to `sink`.
    pub fn decode(&self, sink: &mut impl Sink) -> Result<FileSummary> {
        let is_large = self.file_size() >= Some(MIN_READ_AHEAD_BYTES);
        let decoded = std::thread::scope(|scope| {
            let mut source = self.contents()?;
            if is_large {
                source =
                    Box::new(ReadAhead::start(scope, source).context("cannot start a thread")?);
            }
            decode(&mut Reader::new(source)?, sink)
        });
        let mut file = decoded.with_context(|| self.cannot_read())?;
        // A file that is being written may end in the middle of a capture frame.
        file.warnings.retain(|_| !self.is_being_written);
        Ok(file)
    }
}

/// Emits all of a capture. A damaged or unknown extension becomes a warning event.
pub fn decode(reader: &mut Reader<impl Read>, sink: &mut impl Sink) -> Result<FileSummary> {
    let mut decoder = Decoder { big_endian: reader.header().big_endian, ..Decoder::default() };
    while let Some(frame) = reader.next_frame()? {
        decoder.decode_frame(frame.stamp, frame.body, sink)?;
    }
    Ok(FileSummary {
        wall_time: reader.header().wall_time.clone(),
        big_endian: decoder.big_endian,
        time_range: reader.time_range(),
        counts: reader.counts().clone(),
        embedded_files: decoder.file_sizes,
        is_damaged: reader.damage().is_some(),
        warnings: damage_warnings(reader),
    })
}

#[derive(Default)]
struct Decoder {
    big_endian: bool,
    /// Whether syscap recorded the current part of the capture.
    is_in_recording: bool,
    /// The thread that sent the marks and logs which follow.
    current_thread: Option<(Pid, Tid)>,
    files: EmbeddedFiles,
    file_sizes: BTreeMap<String, u64>,
}

impl Decoder {
    #[inline]
    fn decode_frame(&mut self, stamp: Stamp, body: Body<'_>, sink: &mut impl Sink) -> Result<()> {
        let event = match body {
            Body::Sample { tid, stack, .. } => {
                let tid = tid.filter(|tid| tid.0 > 0).unwrap_or(stamp.pid.into());
                let is_programs = stamp.cpu < 0 && self.is_in_recording;
                let origin =
                    if is_programs { SampleOrigin::Program } else { SampleOrigin::Sampler };
                return sink
                    .emit(stamp, Event::Sample { tid, origin, stack: Stack::Stored(stack) });
            }
            Body::Trace { tid, entering, stack, .. } => {
                Event::Trace { tid, entering, stack: Stack::Stored(stack) }
            }
            Body::Allocation { tid, address, size, stack, .. } => {
                Event::Allocation { tid, address, size, stack: Stack::Stored(stack) }
            }
            Body::Mark { duration, group, name, message, .. } => Event::Mark {
                tid: self.sender(stamp.pid),
                duration,
                group: group.as_bytes(),
                name: name.as_bytes(),
                message: message.as_bytes(),
            },
            Body::Log { severity, domain, message, .. } => Event::Log {
                tid: self.sender(stamp.pid),
                severity,
                domain: domain.as_bytes(),
                message: message.as_bytes(),
            },
            Body::CounterDefinitions { counters, .. } => {
                return sink.emit(stamp, Event::CounterDefinitions(&counters.collect::<Vec<_>>()));
            }
            Body::CounterValues { values, .. } => {
                // A definition has room for 24 bits of an id, and some writers give a value more.
                let values =
                    values.map(|(id, value)| (syscap_format::CounterId(id.0 & 0xFF_FFFF), value));
                return sink.emit(stamp, Event::CounterValues(&values.collect::<Vec<_>>()));
            }
            Body::Map { start, end, offset, inode, path, build_id, .. } => {
                let path = path.as_bytes();
                Event::Map(MappedCode { addresses: start..end, offset, inode, path, build_id })
            }
            Body::Process { command_line, .. } => Event::CommandLine(command_line.as_bytes()),
            Body::Fork { child, .. } => Event::Fork { child },
            Body::Exit => Event::Exit,
            Body::Timestamp => Event::Timestamp,
            Body::Jitmap { names, .. } => {
                for (word, name) in names {
                    let frame = Frame::from_name(&name.to_string_lossy());
                    sink.emit(stamp, Event::FrameName { word, frame: &frame })?;
                }
                return Ok(());
            }
            Body::Metadata { id, value, .. } => {
                match Extension::parse(id.as_bytes(), value.as_bytes()) {
                    Some(Ok(extension)) => return self.decode_metadata(stamp, &extension, sink),
                    Some(Err(text)) => return emit_metadata(sink, stamp, Warning { text }),
                    None => Event::Unsupported,
                }
            }
            Body::FileChunk { path, is_last, data, .. } => {
                return self.decode_chunk(stamp, &path.to_string_lossy(), is_last, data, sink);
            }
            _ => Event::Unsupported,
        };
        sink.emit(stamp, event)
    }

    fn sender(&self, pid: Pid) -> Option<Tid> {
        self.current_thread.filter(|&(process, _)| process == pid).map(|(_, tid)| tid)
    }

    fn decode_metadata(
        &mut self,
        stamp: Stamp,
        extension: &Extension,
        sink: &mut impl Sink,
    ) -> Result<()> {
        match extension {
            Extension::CurrentThread(thread) => {
                self.current_thread = thread.tid.map(|tid| (stamp.pid, Tid(tid)));
                return Ok(());
            }
            Extension::RecordingInfo(_) | Extension::PartStart(_) => {
                self.is_in_recording = matches!(extension, Extension::RecordingInfo(_));
                self.files = EmbeddedFiles::default();
                self.current_thread = None;
            }
            _ => {}
        }
        sink.emit(stamp, Event::Metadata(extension))
    }

    fn decode_chunk(
        &mut self,
        stamp: Stamp,
        path: &str,
        is_last: bool,
        data: &[u8],
        sink: &mut impl Sink,
    ) -> Result<()> {
        *self.file_sizes.entry(path.to_owned()).or_default() += data.len() as u64;
        let is_data = [waits::FILE, heap::FILE, totals::FILE].contains(&path);
        // A recording of syscap's has all of its kernel symbols in its own symbol files too.
        let is_kallsyms = path.trim_end_matches(".gz") == KALLSYMS && !self.is_in_recording;
        let is_symbols = [symbols::FILE, code::FILE].contains(&path)
            || sysprof_symbols::is_file(path)
            || is_kallsyms;
        if is_data {
            // The file makes its part count as having data, even if it turns out to be damaged.
            sink.emit(stamp, Event::Unsupported)?;
        } else if !is_symbols {
            if metadata::is_syscap_name(path) {
                let text = metadata::unknown_extension_warning(path);
                emit_metadata(sink, stamp, Warning { text })?;
            }
            return Ok(());
        }
        let bytes = match self.files.add(path, is_last, data) {
            None => return Ok(()),
            Some(Ok(bytes)) => bytes,
            Some(Err(text)) => {
                let text = if is_data { damaged_file_warning(path) } else { text };
                return emit_metadata(sink, stamp, Warning { text });
            }
        };
        let emitted = match path {
            heap::FILE => Some(sink.emit(stamp, Event::HeapChunk(&bytes))),
            waits::FILE => WaitBatch::decode(&bytes).map(|it| sink.emit(stamp, Event::Waits(&it))),
            totals::FILE => Totals::decode(&bytes).map(|it| sink.emit(stamp, Event::Totals(&it))),
            symbols::FILE => {
                SymbolBatch::decode(&bytes).map(|it| sink.emit(stamp, Event::Symbols(&it)))
            }
            code::FILE => code::decode(&bytes).map(|it| sink.emit(stamp, Event::Code(&it))),
            _ if is_kallsyms => Some(sink.emit(stamp, Event::KernelSymbols(&bytes))),
            _ => {
                let ranges = sysprof_symbols::decode(&bytes, self.big_endian);
                Some(sink.emit(stamp, Event::SysprofSymbols(&ranges)))
            }
        };
        emitted.unwrap_or_else(|| {
            emit_metadata(sink, stamp, Warning { text: damaged_file_warning(path) })
        })
    }
}
