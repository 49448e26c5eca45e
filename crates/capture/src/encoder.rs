//! The sink that writes events as a capture.

use std::io::Seek;

use anyhow::Result;
use foldhash::HashMap;
use syscap_base::{clock, text};
use syscap_format::{Body, CounterId, ErrorKind, FrameCounts, Pid, Reader, Stamp, Tid, Writer};

use crate::damage::damage_warnings;
use crate::embedded::embed;
use crate::event::{ChildCapture, Event, SampleOrigin, Sink};
use crate::metadata::{self, CurrentThread, Warning};
use crate::stack::{Frame, Stack};
use crate::sysprof_symbols::{self, RangeSpool, SymbolRange};
use crate::waits::{self, WaitBatch};
use crate::{KALLSYMS, code, heap, symbols, totals};

const MAX_FRAME_NAME_BYTES: usize = 4096;
/// A program that keeps forking or generating code keeps adding words, so more than this are spooled.
const MAX_CACHED_WORDS: usize = 1 << 14;

pub struct Encoder {
    writer: Writer,
    /// The word for each script frame and marker, by process, since Sysprof's symbols go by process.
    frame_words: HashMap<(Pid, Frame), u64>,
    spooled_words: RangeSpool,
    /// The file's id for each counter id that an emitter chose.
    counter_ids: HashMap<CounterId, CounterId>,
    /// The thread that the file last named as the sender of marks and logs.
    current_thread: Option<(Pid, Tid)>,
    /// The stack that is being written.
    words: Vec<u64>,
}

impl Encoder {
    pub fn new(writer: Writer) -> Self {
        Self {
            writer,
            frame_words: HashMap::default(),
            spooled_words: RangeSpool::default(),
            counter_ids: HashMap::default(),
            current_thread: None,
            words: Vec::new(),
        }
    }

    /// The capture frames that have been written so far.
    pub fn counts(&self) -> &FrameCounts {
        self.writer.counts()
    }

    /// Writes all buffered events to the file.
    pub fn flush(&mut self) -> Result<()> {
        Ok(self.writer.flush()?)
    }

    /// Puts `stack` into `self.words`.
    fn encode_stack(&mut self, pid: Pid, stack: Stack<'_>, marks_context: bool) -> Result<()> {
        self.words.clear();
        if self.frame_words.len() > MAX_CACHED_WORDS {
            let ranges = self.take_word_ranges();
            self.spooled_words.push(ranges);
        }
        stack.encode(&mut self.words, marks_context, |frame| {
            let key = (pid, frame.clone());
            if let Some(&word) = self.frame_words.get(&key) {
                return Ok(word);
            }
            let word = self.writer.intern_name(stored_name(frame))?;
            self.frame_words.insert(key, word);
            Ok(word)
        })
    }

    /// Marks and logs have no field for a thread, so metadata names it whenever it changes.
    #[inline]
    fn set_current_thread(&mut self, pid: Pid, tid: Option<Tid>) -> Result<()> {
        let thread = tid.map(|tid| (pid, tid));
        if self.current_thread != thread {
            self.current_thread = thread;
            let metadata = CurrentThread { tid: tid.map(|tid| tid.0) };
            metadata.write(&mut self.writer, Stamp::new(clock::now(), pid))?;
        }
        Ok(())
    }

    fn counter_id(&mut self, emitted: CounterId) -> Result<CounterId> {
        if let Some(&id) = self.counter_ids.get(&emitted) {
            return Ok(id);
        }
        let id = self.writer.new_counter_id()?;
        self.counter_ids.insert(emitted, id);
        Ok(id)
    }

    fn write_waits(&mut self, stamp: Stamp, batch: &WaitBatch) -> Result<()> {
        let bytes = batch.encode(|stack| {
            self.encode_stack(stamp.pid, stack, false)?;
            Ok(self.words.clone())
        })?;
        Ok(embed(&mut self.writer, stamp, waits::FILE, &bytes)?)
    }

    fn take_word_ranges(&mut self) -> Vec<SymbolRange> {
        let to_range = |((pid, frame), word)| SymbolRange {
            pid,
            first: word,
            last: word,
            name: stored_name(&frame).into(),
            tag: "".into(),
        };
        self.frame_words.drain().map(to_range).collect()
    }

    /// Sysprof looks up the words of script frames and markers in these symbols too.
    fn write_sysprof_symbols(&mut self, stamp: Stamp, native: &[SymbolRange]) -> Result<()> {
        let mut ranges = self.spooled_words.take()?;
        ranges.extend(self.take_word_ranges());
        ranges.extend_from_slice(native);
        let bytes = sysprof_symbols::encode(ranges);
        Ok(embed(&mut self.writer, stamp, sysprof_symbols::FILE, &bytes)?)
    }

    fn append(&mut self, stamp: Stamp, child: ChildCapture<'_>) -> Result<()> {
        let ChildCapture { variable, mut file, is_tracked } = child;
        file.rewind()?;
        let mut reader = match Reader::new(file) {
            Ok(reader) => reader,
            Err(error) => {
                let text = format!("what was written to {variable} is left out: {error}");
                return Ok(Warning { text }.write(&mut self.writer, stamp)?);
            }
        };
        self.set_current_thread(Pid::NONE, None)?;
        let appended = self.writer.append_with(&mut reader, |frame| match frame.body {
            // The recorder's own account of a process is better, and has the build ids for symbols.
            Body::Map { .. } | Body::Process { .. } | Body::Fork { .. } | Body::Exit => {
                !is_tracked(frame.stamp.pid)
            }
            Body::Metadata { id: name, .. } | Body::FileChunk { path: name, .. } => {
                !belongs_to_recorder(&name.to_string_lossy())
            }
            Body::Sample { .. } => {
                frame.stamp.cpu = NO_CPU;
                true
            }
            Body::Timestamp => false,
            _ => true,
        });
        let mut warnings = damage_warnings(&reader);
        match appended {
            Ok(()) => {}
            Err(error) if error.kind() == ErrorKind::Io => return Err(error.into()),
            Err(error) => warnings.push(error.to_string()),
        }
        for warning in warnings {
            let text = format!("in what was written to {variable}, {warning}");
            Warning { text }.write(&mut self.writer, stamp)?;
        }
        Ok(())
    }

    fn emit_other(&mut self, stamp: Stamp, event: Event<'_>) -> Result<()> {
        match event {
            Event::Sample { tid, origin, stack } => {
                let is_sampler = origin == SampleOrigin::Sampler;
                self.encode_stack(stamp.pid, stack, is_sampler)?;
                let cpu = if is_sampler { stamp.cpu.max(0) } else { NO_CPU };
                self.writer.sample(stamp.on_cpu(cpu), tid, &self.words)?;
            }
            Event::Trace { tid, entering, stack } => {
                self.encode_stack(stamp.pid, stack, false)?;
                self.writer.trace(stamp, tid, entering, &self.words)?;
            }
            Event::Allocation { tid, address, size, stack } => {
                self.encode_stack(stamp.pid, stack, false)?;
                self.writer.allocation(stamp, tid, address, size, &self.words)?;
            }
            Event::HeapChunk(bytes) => embed(&mut self.writer, stamp, heap::FILE, bytes)?,
            Event::Waits(batch) => self.write_waits(stamp, batch)?,
            Event::Totals(totals) => {
                embed(&mut self.writer, stamp, totals::FILE, &totals.encode()?)?
            }
            Event::Mark { tid, duration, group, name, message } => {
                self.set_current_thread(stamp.pid, tid)?;
                self.writer.mark(stamp, duration, group, name, message)?;
            }
            Event::EncodedMark { .. } => self.emit(stamp, event)?,
            Event::Log { tid, severity, domain, message } => {
                self.set_current_thread(stamp.pid, tid)?;
                self.writer.log(stamp, severity, domain, message)?;
            }
            Event::CounterDefinitions(counters) => {
                let mut counters = counters.to_vec();
                for counter in &mut counters {
                    counter.id = self.counter_id(counter.id)?;
                }
                self.writer.define_counters(stamp, &counters)?;
            }
            Event::CounterValues(values) => {
                let mut values = values.to_vec();
                for (id, _) in &mut values {
                    *id = self.counter_id(*id)?;
                }
                self.writer.set_counters(stamp, &values)?;
            }
            Event::Map(map) => {
                self.writer.map(
                    stamp,
                    map.addresses,
                    map.offset,
                    map.inode,
                    map.path,
                    map.build_id,
                )?;
            }
            Event::CommandLine(line) => self.writer.process(stamp, line)?,
            Event::Fork { child } => self.writer.fork(stamp, child)?,
            Event::Exit => self.writer.exit(stamp)?,
            Event::Metadata(metadata) => metadata.write(&mut self.writer, stamp)?,
            Event::FrameName { .. } => anyhow::bail!(
                "the encoder names frames itself; copy a capture with `Writer::append` instead"
            ),
            Event::Symbols(batch) => {
                embed(&mut self.writer, stamp, symbols::FILE, batch.encode()?)?
            }
            Event::Code(functions) => {
                embed(&mut self.writer, stamp, code::FILE, &code::encode(functions)?)?
            }
            Event::KernelSymbols(lines) => embed(&mut self.writer, stamp, KALLSYMS, lines)?,
            Event::SysprofSymbols(ranges) => self.write_sysprof_symbols(stamp, ranges)?,
            Event::ChildCapture(child) => self.append(stamp, child)?,
            Event::Timestamp => self.writer.timestamp(stamp)?,
            Event::Unsupported => {}
        }
        Ok(())
    }
}

impl Sink for Encoder {
    /// Marks come by the million, so they get a short path that can be inlined.
    #[inline]
    fn emit(&mut self, stamp: Stamp, event: Event<'_>) -> Result<()> {
        let Event::EncodedMark { tid, bytes } = event else {
            return self.emit_other(stamp, event);
        };
        self.set_current_thread(stamp.pid, tid)?;
        Ok(self.writer.encoded(bytes)?)
    }
}

/// In a recording, a sample without a CPU is one that the program took itself.
const NO_CPU: i16 = -1;

fn stored_name(frame: &Frame) -> String {
    text::truncate_bytes(frame.name().unwrap_or_default(), MAX_FRAME_NAME_BYTES)
}

/// Whether only the recorder may write the metadata id or the embedded file `name`.
fn belongs_to_recorder(name: &str) -> bool {
    metadata::is_syscap_name(name)
        || [sysprof_symbols::FILE, KALLSYMS].contains(&name.trim_end_matches(".gz"))
}
