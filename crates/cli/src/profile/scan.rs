//! The one pass over a capture. Frames come in any order, so nothing is interpreted yet.

use std::io::Read;
use std::sync::Arc;

use anyhow::{Context, Result};
use foldhash::HashMap;
use syscap_format::{Body, Frame, Nanos, Pid, Reader, Stamp, Tid};

use super::events::{Events, Gatherer, Sender};
use super::facts::{Facts, Part};
use super::numbering::BATCH;
use super::raw_stacks::RawStacks;
use super::resolve::{Module, Names};
use super::samples::{RawSample, RawSamples};
use super::{heap, totals, waits};
use crate::address_map::Mapping;
use crate::capture::extension::{self, Extension};
use crate::capture::names::ModuleId;
use crate::capture::{self, EmbeddedFiles};

#[derive(Default)]
pub struct Scan {
    pub facts: Facts,
    pub names: Names,
    pub changes: Vec<Change>,
    pub samples: RawSamples,
    pub unsampled: Vec<(Stamp, extension::Unsampled)>,
    pub stacks: RawStacks,
    pub events: Events,
    pub waits: waits::Gatherer,
    pub heap: heap::Gatherer,
    pub totals: totals::Gatherer,
    /// The index of the part that the capture ends in.
    pub last_part: usize,
}

/// Something that happened to a process.
pub struct Change {
    pub stamp: Stamp,
    /// Whether syscap recorded it, and so says outright when a program starts.
    pub is_ours: bool,
    pub what: What,
}

pub enum What {
    Map(Mapping<Arc<Module>>),
    CommandLine(Arc<str>),
    Program(extension::Program),
    Thread(extension::Thread),
    Fork(Pid),
    Exit,
}

const NO_SPOOL: &str = "cannot keep its allocations in a temporary file";

pub fn scan(reader: &mut Reader<impl Read>, sums: bool) -> Result<Scan> {
    let mut scanner = Scanner::default();
    scanner.scan.samples.sums = sums;
    scanner.scan.facts.big_endian = reader.header().big_endian;
    while let Some(frame) = reader.next_frame()? {
        scanner.take(frame);
        if let Some(error) = scanner.failure.take() {
            return Err(error).context(NO_SPOOL);
        }
    }
    scanner.settle_samples();
    scanner.scan.last_part = scanner.scan.facts.parts.len();
    scanner.end_part();
    let mut scan = Scan { events: scanner.events.finish(), ..scanner.scan };
    let facts = &mut scan.facts;
    facts.wall_time = reader.header().wall_time.clone();
    // Programs give their marks any time that they like, so a recorder's own is the better measure.
    let is_all_ours = facts.parts.iter().all(|part| part.recording.is_some());
    facts.time_range = scanner.recorded.filter(|_| is_all_ours).or(reader.time_range());
    facts.counts = reader.counts().clone();
    facts.is_damaged = reader.damage().is_some();
    facts.warnings.splice(..0, capture::warnings(reader));
    scan.heap.settle(facts.time_range.unwrap_or_default().1).context(NO_SPOOL)?;
    Ok(scan)
}

#[derive(Default)]
struct Scanner {
    scan: Scan,
    /// It will have the next index in the facts.
    part: Part,
    /// The samples whose stacks are queued.
    queued: Vec<(Stamp, Tid)>,
    files: EmbeddedFiles,
    events: Gatherer,
    /// The first and last time that a recorder stamped itself.
    recorded: Option<(Nanos, Nanos)>,
    modules: HashMap<Module, Arc<Module>>,
    failure: Option<std::io::Error>,
}

impl Scanner {
    fn take(&mut self, Frame { stamp, body, .. }: Frame<'_>) {
        let part = self.scan.facts.parts.len();
        let what = match body {
            Body::Sample { tid, stack, .. } => {
                let tid = tid.filter(|tid| tid.0 > 0).unwrap_or(stamp.pid.into());
                let is_own = stamp.cpu < 0 && self.part.recording.is_some();
                self.scan.stacks.queue(stamp.pid, part, is_own, stack.iter());
                self.queued.push((stamp, tid));
                if self.queued.len() == BATCH {
                    self.settle_samples();
                }
                if is_own {
                    self.scan.facts.own_samples += 1;
                } else {
                    self.part.samples += 1;
                    self.note_time(stamp.time);
                }
                None
            }
            Body::Allocation { tid, address, size, stack, .. } => {
                let stack = if size > 0 {
                    self.scan.stacks.intern(stamp.pid, part, false, stack.iter())
                } else {
                    0
                };
                self.scan.heap.add_frame(part, stamp, tid, address, size.max(0) as u64, stack);
                self.scan.facts.allocation_frames += 1;
                None
            }
            Body::Timestamp => return self.note_time(stamp.time),
            Body::Map { start, end, offset, inode, path, build_id, .. } => {
                let path = path.to_string_lossy();
                let module = Module {
                    part,
                    id: ModuleId::of_map(&path, inode, build_id),
                    path: path.into(),
                };
                let module =
                    self.modules.entry(module).or_insert_with_key(|it| Arc::new(it.clone()));
                Some(What::Map(Mapping { addresses: start..end, offset, module: module.clone() }))
            }
            Body::Process { command_line, .. } => {
                Some(What::CommandLine(command_line.to_string_lossy().into()))
            }
            Body::Fork { child, .. } => Some(What::Fork(child)),
            Body::Exit => Some(What::Exit),
            Body::Jitmap { names, .. } => {
                let names = names.map(|(address, name)| (address, name.to_string_lossy().into()));
                return self.scan.names.jit.extend(names);
            }
            Body::Metadata { id, value, .. } => {
                match Extension::parse(id.as_bytes(), value.as_bytes()) {
                    Some(Ok(extension)) => return self.extension(stamp, extension),
                    Some(Err(warning)) => return self.scan.facts.warn(warning),
                    None => None,
                }
            }
            Body::FileChunk { path, is_last, data, .. } => {
                return self.chunk(stamp, &path.to_string_lossy(), is_last, data);
            }
            body => {
                self.events.take(stamp, body);
                None
            }
        };
        self.part.has_frames = true;
        if let Some(what) = what {
            self.change(stamp, what);
        }
    }

    fn settle_samples(&mut self) {
        let mut queued = self.queued.drain(..);
        self.scan.stacks.settle(|stack| {
            if let Some((Stamp { time, pid, .. }, tid)) = queued.next() {
                self.scan.samples.push(RawSample { time, pid, tid, stack, count: 1 });
            }
        });
    }

    fn note_time(&mut self, time: Nanos) {
        if time.0 > 0 {
            let (first, last) = self.recorded.unwrap_or((time, time));
            self.recorded = Some((first.min(time), last.max(time)));
        }
    }

    fn change(&mut self, stamp: Stamp, what: What) {
        match what {
            What::Thread(_) => {}
            What::Fork(child) => self.scan.samples.note_change(child, stamp.time),
            _ => self.scan.samples.note_change(stamp.pid, stamp.time),
        }
        self.scan.changes.push(Change { stamp, is_ours: self.part.recording.is_some(), what });
    }

    fn extension(&mut self, stamp: Stamp, extension: Extension) {
        match extension {
            Extension::Program(program) => self.change(stamp, What::Program(program)),
            Extension::Thread(thread) => self.change(stamp, What::Thread(thread)),
            Extension::Speaker(speaker) => {
                self.events.speaker = Some(Sender { pid: stamp.pid, tid: speaker.tid.map(Tid) });
            }
            Extension::Recording(recording) => {
                self.end_part();
                self.note_time(stamp.time);
                self.part =
                    Part { recording: Some(recording), has_frames: true, ..Part::default() };
            }
            Extension::Part(next) => {
                next.warnings.into_iter().for_each(|warning| self.scan.facts.warn(warning));
                self.end_part();
            }
            Extension::Unsampled(it) => self.scan.unsampled.push((stamp, it)),
            Extension::Run(_) => self.scan.facts.run_starts.push(stamp.time),
            Extension::Warning(warning) => self.scan.facts.warn(warning.text),
            Extension::End(end) => self.part.end = Some(end),
            Extension::Loss(loss) => self.scan.facts.loss.add(loss),
            Extension::Ticks(it) => {
                self.scan.facts.tick_samples =
                    self.scan.facts.tick_samples.saturating_add(it.samples);
            }
            Extension::Stacks(it) => {
                let count = self.scan.facts.flaws.entry((it.flaw, it.library)).or_default();
                *count = count.saturating_add(it.count);
            }
        }
    }

    fn chunk(&mut self, stamp: Stamp, path: &str, is_last: bool, data: &[u8]) {
        let Scan { facts, names, waits, heap, totals, stacks, .. } = &mut self.scan;
        *facts.files.entry(path.to_owned()).or_default() += data.len() as u64;
        if Names::wants(path, self.part.recording.is_some()) {
            let whole = self.files.add(path, is_last, data);
            let added =
                whole.map(|bytes| names.add(facts.parts.len(), path, bytes?, facts.big_endian));
            added.and_then(Result::err).into_iter().for_each(|warning| facts.warn(warning));
        } else if [capture::waits::FILE, capture::heap::FILE, capture::totals::FILE].contains(&path)
        {
            let (part, pid) = (facts.parts.len(), stamp.pid);
            self.part.has_frames = true;
            let is_sound = match self.files.add(path, is_last, data) {
                None => true,
                Some(Err(_)) => false,
                Some(Ok(bytes)) if path == capture::totals::FILE => {
                    totals.add(stamp, &bytes).map(|it| facts.untimed.extend(it)).is_some()
                }
                Some(Ok(bytes)) if path == capture::waits::FILE => {
                    waits.add(part, pid, &bytes, stacks).is_some()
                }
                Some(Ok(bytes)) => heap
                    .add_piece(part, pid, &bytes)
                    .map_err(|error| self.failure = Some(error))
                    .unwrap_or(true),
            };
            if !is_sound {
                facts.warn(format!("a damaged {path} file was passed over"));
            }
        } else if extension::is_ours(path) {
            facts.warn(extension::unknown(path));
        }
    }

    fn end_part(&mut self) {
        self.files = EmbeddedFiles::default();
        self.events.speaker = None;
        if self.part.has_frames {
            self.scan.facts.parts.push(std::mem::take(&mut self.part));
        }
    }
}
