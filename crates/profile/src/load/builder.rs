//! The sink that collects events for a profile. Events come in any order, so it resolves nothing yet.

use std::sync::Arc;

use anyhow::{Context, Result};
use foldhash::HashMap;
use syscap_capture::metadata::{Extension, ThreadName};
use syscap_capture::{
    Event, FileSummary, MappedCode, SampleOrigin, Sink, Stack, damaged_file_warning, heap, symbols,
};
use syscap_format::{Body, Nanos, Stamp, Tid};
use syscap_symbols::SymbolDirs;
use syscap_symbols::address_map::Mapping;

use super::events::EventCollector;
use super::interner::BATCH_SIZE;
use super::module::Module;
use super::processes::{ChangeKind, ProcessChange};
use super::raw_samples::{RawSample, RawSamples};
use super::raw_stacks::StackScope;
use super::replay::RawProfile;
use crate::model::{Part, Profile};

const SPOOL_ERROR: &str = "cannot store its allocations in a temporary file";

/// Builds a [`Profile`] from the events of a capture, or from those of a running recorder.
#[derive(Default)]
pub struct ProfileBuilder {
    raw: RawProfile,
    /// The current part, which is not yet in the capture's list of parts.
    part: Part,
    /// Whether the current part has an event that makes it count as a part. Symbols, timestamps and
    /// most metadata do not. Symbol files refer to parts by number, so this rule is part of the format.
    part_has_data: bool,
    /// The samples whose stacks are queued for interning.
    queued_samples: Vec<(Stamp, Tid)>,
    events: EventCollector,
    /// The first and the last time that came from a recorder's own clock.
    recorded_range: Option<(Nanos, Nanos)>,
    modules: HashMap<Module, Arc<Module>>,
}

impl Sink for ProfileBuilder {
    /// Samples come by the million, so they get a short path that can be inlined.
    #[inline]
    fn emit(&mut self, stamp: Stamp, event: Event<'_>) -> Result<()> {
        let Event::Sample { tid, origin, stack } = event else {
            return self.emit_other(stamp, event);
        };
        self.add_sample(stamp, tid, origin, stack);
        Ok(())
    }
}

impl ProfileBuilder {
    /// Returns a builder that aggregates equal samples. The caller must check that this succeeded.
    pub(super) fn aggregating() -> Self {
        let raw = RawProfile { samples: RawSamples::aggregating(), ..RawProfile::default() };
        Self { raw, ..Self::default() }
    }

    /// Resolves all stacks, and returns the profile. `file` comes from [`syscap_capture::decode`]; for
    /// events that were never in a file, pass the default.
    pub fn finish(self, file: FileSummary, symbol_dirs: &SymbolDirs) -> Result<Profile> {
        Ok(self.into_raw(file)?.resolve(symbol_dirs, None))
    }

    pub(super) fn into_raw(mut self, file: FileSummary) -> Result<RawProfile> {
        self.flush_samples();
        self.raw.last_part = self.part_index();
        self.end_part();
        let mut raw = RawProfile { events: self.events.finish(), ..self.raw };

        let info = &mut raw.info;
        // Programs give their marks any time that they like, so a recorder's times are more reliable.
        let is_all_recorded = info.parts.iter().all(|part| part.recording.is_some());
        info.time_range = self.recorded_range.filter(|_| is_all_recorded).or(file.time_range);
        info.wall_time = file.wall_time;
        info.big_endian = file.big_endian;
        info.counts = file.counts;
        info.embedded_files = file.embedded_files;
        info.is_damaged = file.is_damaged;
        info.warnings.splice(..0, file.warnings);

        let (_, end) = info.time_range.unwrap_or_default();
        raw.heap.spool_program_allocations(end).context(SPOOL_ERROR)?;
        Ok(raw)
    }

    fn emit_other(&mut self, stamp: Stamp, event: Event<'_>) -> Result<()> {
        let part = self.part_index();
        self.part_has_data |= is_part_data(&event);
        if is_stored_with_timestamp(&event) {
            self.extend_recorded_range(stamp.time);
        }
        let RawProfile { info, symbols, stacks, heap, waits, totals, .. } = &mut self.raw;
        let scope = StackScope { pid: stamp.pid, part, is_program_sample: false };
        match event {
            Event::Sample { tid, origin, stack } => self.add_sample(stamp, tid, origin, stack),
            Event::Allocation { tid, address, size, stack } => {
                info.program_allocations += 1;
                if size > 0 {
                    let stack = stacks.intern(scope, stack, &mut symbols.frame_names);
                    heap.add_allocation(part, stamp, tid, address, size as u64, stack);
                } else {
                    heap.add_free(part, stamp, tid, address);
                }
            }
            Event::HeapChunk(bytes) => {
                if !heap.add_chunk(part, stamp.pid, bytes).context(SPOOL_ERROR)? {
                    info.warn(damaged_file_warning(heap::FILE));
                }
            }
            Event::Waits(batch) => waits.add(stamp.pid, batch, |stack| {
                stacks.intern(scope, stack, &mut symbols.frame_names)
            }),
            Event::Totals(table) => info.untimed_metrics.extend(totals.add(stamp.time, table)),

            Event::Mark { tid, duration, group, name, message } => {
                self.events.add_mark(stamp, tid, duration, group, name, message);
            }
            Event::EncodedMark { tid, bytes } => self.add_encoded_mark(tid, bytes)?,
            Event::Log { tid, severity, domain, message } => {
                self.events.add_log(stamp, tid, severity, domain, message);
            }
            Event::CounterDefinitions(counters) => self.events.define_counters(stamp, counters),
            Event::CounterValues(values) => self.events.set_counters(stamp, values),

            Event::Map(code) => self.add_mapping(stamp, code),
            Event::CommandLine(line) => {
                self.add_change(
                    stamp,
                    ChangeKind::CommandLine(String::from_utf8_lossy(line).into()),
                );
            }
            Event::Fork { child } => self.add_change(stamp, ChangeKind::Fork { child }),
            Event::Exit => self.add_change(stamp, ChangeKind::Exit),
            Event::Metadata(metadata) => self.add_metadata(stamp, metadata),

            Event::FrameName { word, frame } => symbols.frame_names.define(word, frame.clone()),
            Event::Symbols(batch) => {
                if !symbols.add_batch(part, batch) {
                    info.warn(damaged_file_warning(symbols::FILE));
                }
            }
            Event::Code(functions) => symbols.code.extend_from_slice(functions),
            // A recording of syscap's has all of its kernel symbols in its symbol batches too.
            Event::KernelSymbols(_) if self.part.recording.is_some() => {}
            Event::KernelSymbols(lines) => symbols.add_kallsyms(part, lines),
            Event::SysprofSymbols(ranges) => symbols.add_sysprof_ranges(ranges),

            Event::ChildCapture(child) => info.warn(format!(
                "what was written to {} is left out of a live profile; record to a file to keep it",
                child.variable
            )),
            Event::Timestamp => self.extend_recorded_range(stamp.time),
            Event::Trace { .. } | Event::Unsupported => {}
        }
        Ok(())
    }

    #[inline]
    fn add_sample(&mut self, stamp: Stamp, tid: Tid, origin: SampleOrigin, stack: Stack<'_>) {
        let is_program_sample = origin == SampleOrigin::Program;
        let scope = StackScope { pid: stamp.pid, part: self.part_index(), is_program_sample };
        self.raw.stacks.enqueue(scope, stack, &mut self.raw.symbols.frame_names);
        self.queued_samples.push((stamp, tid));
        if self.queued_samples.len() == BATCH_SIZE {
            self.flush_samples();
        }
        if is_program_sample {
            self.raw.info.program_samples += 1;
        } else {
            self.part.samples += 1;
            self.extend_recorded_range(stamp.time);
        }
        self.part_has_data = true;
    }

    fn flush_samples(&mut self) {
        let mut queued = self.queued_samples.drain(..);
        self.raw.stacks.intern_queued(|stack| {
            if let Some((Stamp { time, pid, .. }, tid)) = queued.next() {
                self.raw.samples.push(RawSample { time, pid, tid, stack, count: 1 });
            }
        });
    }

    fn add_encoded_mark(&mut self, tid: Option<Tid>, bytes: &[u8]) -> Result<()> {
        let Some(syscap_format::Frame {
            stamp,
            body: Body::Mark { duration, group, name, message, .. },
            ..
        }) = syscap_format::Frame::parse(bytes)
        else {
            anyhow::bail!("an encoded mark is not a valid capture frame");
        };
        self.events.add_mark(
            stamp,
            tid,
            duration,
            group.as_bytes(),
            name.as_bytes(),
            message.as_bytes(),
        );
        Ok(())
    }

    fn add_mapping(&mut self, stamp: Stamp, code: MappedCode<'_>) {
        let module = Module::new(self.part_index(), code.path, code.inode, code.build_id);
        let module = self.modules.entry(module).or_insert_with_key(|key| Arc::new(key.clone()));
        let mapping =
            Mapping { addresses: code.addresses, offset: code.offset, module: module.clone() };
        self.add_change(stamp, ChangeKind::Map(mapping));
    }

    fn add_change(&mut self, stamp: Stamp, kind: ChangeKind) {
        let affected_pid = match kind {
            ChangeKind::ThreadName(ThreadName { is_renamed: false, .. }) => None,
            ChangeKind::Fork { child } => Some(child),
            _ => Some(stamp.pid),
        };
        if let Some(pid) = affected_pid {
            self.raw.samples.start_epoch(pid, stamp.time);
        }
        let is_from_syscap = self.part.recording.is_some();
        self.raw.changes.push(ProcessChange { stamp, is_from_syscap, kind });
    }

    fn add_metadata(&mut self, stamp: Stamp, metadata: &Extension) {
        let info = &mut self.raw.info;
        match metadata {
            Extension::Program(program) => {
                self.add_change(stamp, ChangeKind::Program(program.clone()))
            }
            Extension::ThreadName(name) => {
                self.add_change(stamp, ChangeKind::ThreadName(name.clone()))
            }
            // Each mark and log names its thread itself.
            Extension::CurrentThread(_) => {}
            Extension::RecordingInfo(recording) => {
                self.end_part();
                self.extend_recorded_range(stamp.time);
                self.part = Part { recording: Some(recording.clone()), ..Part::default() };
                self.part_has_data = true;
            }
            Extension::PartStart(start) => {
                info.open_parts += usize::from(start.is_being_written);
                for warning in &start.warnings {
                    info.warn(warning.clone());
                }
                self.end_part();
            }
            Extension::Unsampled(unsampled) => self.raw.unsampled.add(stamp, unsampled),
            Extension::RunStart(_) => info.run_starts.push(stamp.time),
            Extension::Warning(warning) => info.warn(warning.text.clone()),
            Extension::RecordingEnd(end) => self.part.end = Some(*end),
            Extension::Loss(loss) => info.loss.add(*loss),
            Extension::TickSamples(ticks) => {
                info.tick_samples = info.tick_samples.saturating_add(ticks.samples);
            }
            Extension::FlawedStacks(stacks) => {
                let count =
                    info.stack_flaws.entry((stacks.flaw, stacks.library.clone())).or_default();
                *count = count.saturating_add(stacks.count);
            }
        }
    }

    /// Writers use 0 and -1 for "no time".
    #[inline]
    fn extend_recorded_range(&mut self, time: Nanos) {
        if time.0 > 0 {
            let (first, last) = self.recorded_range.unwrap_or((time, time));
            self.recorded_range = Some((first.min(time), last.max(time)));
        }
    }

    #[inline]
    fn part_index(&self) -> usize {
        self.raw.info.parts.len()
    }

    fn end_part(&mut self) {
        if std::mem::take(&mut self.part_has_data) {
            self.raw.info.parts.push(std::mem::take(&mut self.part));
        }
    }
}

/// Whether the event makes its part count as one.
fn is_part_data(event: &Event<'_>) -> bool {
    !matches!(
        event,
        Event::Metadata(_)
            | Event::FrameName { .. }
            | Event::Symbols(_)
            | Event::Code(_)
            | Event::KernelSymbols(_)
            | Event::SysprofSymbols(_)
            | Event::ChildCapture(_)
            | Event::Timestamp
    )
}

/// A capture has a timestamp before each of syscap's embedded files. These events therefore extend the
/// recording, whether or not they went through a file.
fn is_stored_with_timestamp(event: &Event<'_>) -> bool {
    matches!(
        event,
        Event::HeapChunk(_)
            | Event::Waits(_)
            | Event::Totals(_)
            | Event::Symbols(_)
            | Event::Code(_)
    )
}
