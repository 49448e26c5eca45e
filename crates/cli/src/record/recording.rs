//! The capture in the making: what sources write to.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::fs::File;
use std::io::Seek;
use std::sync::Arc;
use std::sync::mpsc::TryRecvError;

use anyhow::Result;
use syscap_format::{Body, Context, ErrorKind, FrameKind, Nanos, Pid, Reader, Stamp, Tid, Writer};

use super::modules::Module;
use super::naming::{Embedded, LastFiles, Naming};
use super::now;
use super::process::Process;
use super::processes::Processes;
use super::runtimes::perf_map;
use crate::address_map::Mapping;
use crate::capture::extension::{self, End, Flaw, Loss};
use crate::capture::{self, TRUNCATED, embed, instruction};
use crate::symbols::UNKNOWN;

/// The most user addresses that one sample keeps. With a kernel stack they still fit a frame.
pub const MAX_DEPTH: usize = 7_900;

/// A sampled stack, each half leaf first.
pub struct Stack<'a> {
    pub kernel: &'a [u64],
    pub user: &'a [u64],
    /// Why it does not reach its root.
    pub cut: Option<Flaw>,
    /// An address whose caller was found without unwind tables.
    pub guessed_at: Option<u64>,
}

/// A sample that is ready for the capture, but whose outer callers may yet prove unreliable.
pub struct InferredSample {
    pub stamp: Stamp,
    tid: Tid,
    addresses: Vec<u64>,
    /// How many of the addresses are certain.
    proven_len: usize,
    /// Why even the inferred callers do not reach the root.
    cut: Option<Flaw>,
    /// The library in which the certain part ends.
    library: String,
    truncated_marker: u64,
}

pub struct Recording {
    pub writer: Writer,
    pub processes: Processes,
    /// Sources fill in what they know.
    pub end: End,
    pub started: Nanos,
    /// How many of the sampled event each sample stands for.
    pub period: u64,
    /// Whether runtimes write maps only because the recorder asked.
    pub removes_maps: bool,
    /// In seconds since 1970.
    pub wall_start: i64,
    /// The ends of processes that were too brief to sample, if they are to share the time of exits.
    pub brief_processes: Option<Vec<Stamp>>,
    /// Since it was last taken.
    pub longest_mark: Nanos,
    how: extension::Recording,
    /// When the current piece of a series took over from the last.
    piece_start: Nanos,
    /// Earlier pieces that await their last names, with their ends. The oldest is first.
    closing: VecDeque<(Writer, LastFiles, Stamp)>,
    naming: Naming,
    loss: Loss,
    unwritten_loss: Loss,
    unwritten_flaws: BTreeMap<(Flaw, String), u64>,
    unwritten_tick_samples: u64,
    addresses: Vec<u64>,
    speaker: Option<(Pid, Tid)>,
    warnings: BTreeSet<String>,
}

impl Recording {
    pub fn start(mut writer: Writer, how: &extension::Recording) -> Result<Self> {
        how.write(&mut writer, unowned())?;
        Ok(Self {
            writer,
            processes: Processes::default(),
            end: End::default(),
            started: now(),
            period: how.period,
            removes_maps: false,
            wall_start: rustix::time::clock_gettime(rustix::time::ClockId::Realtime).tv_sec,
            brief_processes: None,
            longest_mark: Nanos(0),
            how: how.clone(),
            piece_start: Nanos(0),
            closing: VecDeque::new(),
            naming: Naming::start()?,
            loss: Loss::default(),
            unwritten_loss: Loss::default(),
            unwritten_flaws: BTreeMap::new(),
            unwritten_tick_samples: 0,
            addresses: Vec::new(),
            speaker: None,
            warnings: BTreeSet::new(),
        })
    }

    /// Adds a sample of the sampler's.
    pub fn sample(&mut self, stamp: Stamp, tid: Tid, stack: Stack<'_>) -> Result<()> {
        let stamp = self.encode(stamp, tid, &stack)?;
        if let Some(cut) = stack.cut {
            let library = self.outermost_library(stamp.pid, stack.user);
            self.count_flaw(cut, library);
        }
        Ok(self.writer.sample(stamp, tid, &self.addresses)?)
    }

    /// Prepares a sample of which only the first `proven_len` user addresses are certain. It is
    /// named at once, since its process may be gone by the time that it is written.
    pub fn prepare_inferred(
        &mut self,
        stamp: Stamp,
        tid: Tid,
        stack: Stack<'_>,
        proven_len: usize,
    ) -> Result<InferredSample> {
        let stamp = self.encode(stamp, tid, &stack)?;
        let inferred_len = stack.user.len() - proven_len + usize::from(stack.cut.is_some());
        Ok(InferredSample {
            stamp,
            tid,
            proven_len: self.addresses.len() - inferred_len,
            addresses: self.addresses.clone(),
            cut: stack.cut,
            library: self.outermost_library(stamp.pid, &stack.user[..proven_len]),
            truncated_marker: self.named_address(stamp.pid, TRUNCATED)?,
        })
    }

    /// Adds such a sample, with its inferred callers if they are `trusted`, or else cut short.
    pub fn write_inferred(&mut self, mut sample: InferredSample, trusted: bool) -> Result<()> {
        if !trusted {
            sample.addresses.truncate(sample.proven_len);
            sample.addresses.push(sample.truncated_marker);
        }
        let flaw = if trusted { sample.cut.unwrap_or(Flaw::Inferred) } else { Flaw::TooDeep };
        self.count_flaw(flaw, sample.library);
        Ok(self.writer.sample(sample.stamp, sample.tid, &sample.addresses)?)
    }

    /// Counts samples of threads that could be sampled only at the kernel's tick.
    pub fn count_tick_samples(&mut self, samples: u64) {
        self.unwritten_tick_samples += samples;
    }

    fn count_flaw(&mut self, flaw: Flaw, library: String) {
        *self.unwritten_flaws.entry((flaw, library)).or_default() += 1;
    }

    fn outermost_library(&mut self, pid: Pid, stack: &[u64]) -> String {
        let outermost = stack.last().map_or(0, |&it| instruction(it, stack.len() == 1));
        self.processes.known(pid).map_or(UNKNOWN, |it| it.library_at(outermost)).to_owned()
    }

    /// Puts the capture's form of `stack` in `addresses`, and has its names found. Returns the
    /// stamp to write it with.
    fn encode(&mut self, mut stamp: Stamp, tid: Tid, stack: &Stack<'_>) -> Result<Stamp> {
        // One that waited in its ring must not come before the maps.
        stamp.time = stamp.time.max(self.piece_start);
        let Self { writer, naming, addresses, .. } = self;
        let process = self.processes.get(writer, stamp)?;
        process.introduce(writer, stamp, tid)?;
        addresses.clear();
        for (context, half) in [(Context::Kernel, stack.kernel), (Context::User, stack.user)] {
            if !half.is_empty() || (context == Context::User && stack.cut.is_some()) {
                addresses.push(context.marker());
                addresses.extend_from_slice(half);
                naming.request_stack(stamp.pid, process, context, half);
            }
        }
        let first = addresses.len() - stack.user.len();
        name_generated(&mut addresses[first..], stamp.pid, process, writer, naming)?;
        if stack.cut.is_some() {
            let marker = writer.intern_name(TRUNCATED)?;
            addresses.push(marker);
            naming.request_named(stamp.pid, process, marker, TRUNCATED);
        }
        if let Some(at) = stack.guessed_at.filter(|_| !process.has_generated) {
            let library = process.library_at(at).to_owned();
            self.count_flaw(Flaw::Guessed, library);
        }
        Ok(stamp)
    }

    /// Has the names found for a stack that a program took of itself, and marks it if it is cut.
    pub fn name_own_stack(
        &mut self,
        stamp: Stamp,
        tid: Tid,
        stack: &mut Vec<u64>,
        is_cut: bool,
    ) -> Result<()> {
        let marker = is_cut.then(|| self.named_address(stamp.pid, TRUNCATED)).transpose()?;
        if let Some(process) = self.processes.known(stamp.pid) {
            process.introduce(&mut self.writer, stamp, tid)?;
            self.naming.request_stack(stamp.pid, process, Context::User, stack);
            name_generated(stack, stamp.pid, process, &mut self.writer, &mut self.naming)?;
        }
        stack.extend(marker);
        Ok(())
    }

    /// To be called before a stack of `pid` is unwound.
    pub fn read_generated(&mut self, pid: Pid) {
        if self.processes.known(pid).is_some_and(|process| process.has_generated) {
            self.processes.read_generated(pid, self.wall_start, false);
        }
    }

    pub fn lists_its_code(&mut self, pid: Pid) -> bool {
        self.processes.read_generated(pid, self.wall_start, true);
        self.processes.known(pid).is_some_and(|process| !process.generated.functions.is_empty())
    }

    /// Names the generated code that was listed only after it was sampled, as Java's is at its exit.
    fn name_late_code(&mut self, is_last: bool) {
        for (pid, process) in self.processes.all_mut().filter(|(_, it)| !it.unlisted.is_empty()) {
            process.generated.catch_up(pid, self.wall_start, is_last || process.exited.is_some());
            let Process { unlisted, generated, maps, .. } = process;
            unlisted.retain(|&(address, is_leaf)| {
                let place = instruction(address, is_leaf);
                let found = generated.functions.find(place).zip(maps.find(place));
                found
                    .inspect(|(function, mapping)| {
                        self.naming.request_listed(
                            pid,
                            address,
                            is_leaf,
                            mapping,
                            &function.module.name,
                        )
                    })
                    .is_none()
            });
        }
    }

    /// Has the name found for a return address, whatever its process has mapped by now.
    pub fn name_call(&mut self, pid: Pid, address: u64, mapping: &Mapping<Arc<Module>>) {
        self.naming.request_call(pid, address, mapping);
    }

    /// The address that stands for `name` in the stacks of `pid`.
    pub fn named_address(&mut self, pid: Pid, name: &str) -> Result<u64> {
        let name = crate::text::at_most_bytes(name.to_owned(), 4096);
        let address = self.writer.intern_name(&name)?;
        if let Some(process) = self.processes.known(pid) {
            self.naming.request_named(pid, process, address, &name);
        }
        Ok(address)
    }

    /// Says whose marks and logs follow, since their frames have no room for a thread.
    #[inline]
    pub fn speak_as(&mut self, pid: Pid, tid: Option<Tid>) -> Result<()> {
        let speaker = tid.map(|tid| (pid, tid));
        if std::mem::replace(&mut self.speaker, speaker) == speaker {
            return Ok(());
        }
        let stamp = Stamp::new(now(), pid);
        if let Some((process, tid)) = self.processes.known(pid).zip(tid) {
            process.introduce(&mut self.writer, stamp, tid)?;
        }
        extension::Speaker { tid: tid.map(|tid| tid.0) }.write(&mut self.writer, stamp)
    }

    /// Adds the capture that a child wrote to the descriptor in `variable`.
    pub fn append(&mut self, variable: &str, mut file: File) -> Result<()> {
        file.rewind()?;
        let mut reader = match Reader::new(file) {
            Ok(reader) => reader,
            Err(error) => {
                return self.warn(format!("what was written to {variable} is left out: {error}"));
            }
        };
        self.speak_as(Pid::NONE, None)?;
        let processes = &mut self.processes;
        let appended = self.writer.append_with(&mut reader, |frame| match frame.body {
            // What the kernel told of a process is better, and has the build ids that names go by.
            Body::Map { .. } | Body::Process { .. } | Body::Fork { .. } | Body::Exit => {
                !processes.was_followed(frame.stamp.pid)
            }
            Body::Metadata { id: name, .. } | Body::FileChunk { path: name, .. } => {
                !capture::is_recorders(&name.to_string_lossy())
            }
            Body::Sample { .. } => {
                frame.stamp.cpu = -1;
                true
            }
            Body::Timestamp => false,
            _ => true,
        });
        let refusal = match appended {
            Err(error) if error.kind() == ErrorKind::Io => return Err(error.into()),
            appended => appended.err().map(|error| error.to_string()),
        };
        let mut warnings = capture::warnings(&reader).into_iter().chain(refusal);
        warnings.try_for_each(|warning| {
            self.warn(format!("in what was written to {variable}, {warning}"))
        })
    }

    /// perf stops counting a process before the kernel takes it apart, so `nanos` for all exits is
    /// known only as a difference. Each brief process gets an even share, up to what a small one takes.
    pub fn share_exits(&mut self, nanos: u64) -> Result<()> {
        const LONGEST_EXIT: u64 = 500_000;
        let exits = self.brief_processes.take().unwrap_or_default();
        let micros =
            (nanos.checked_div(exits.len() as u64).unwrap_or(0).min(LONGEST_EXIT) / 1_000) as u32;
        exits.into_iter().filter(|_| micros > 0).try_for_each(|stamp| {
            extension::Unsampled { tid: stamp.pid.0, micros, is_exit: true }
                .write(&mut self.writer, stamp)
        })
    }

    /// Tells the reader of the capture, once.
    pub fn warn(&mut self, text: String) -> Result<()> {
        if self.warnings.insert(text.clone()) {
            extension::Warning { text }.write(&mut self.writer, unowned())?;
        }
        Ok(())
    }

    pub fn lose(&mut self, loss: Loss) {
        self.loss.add(loss);
        self.unwritten_loss.add(loss);
    }

    /// The samples and the marks that were kept so far, and how many of all kinds were lost.
    pub fn progress(&self) -> (u64, u64, u64) {
        let counts = self.writer.counts();
        (
            counts.get(FrameKind::Sample),
            counts.get(FrameKind::Mark),
            self.loss
                .samples
                .saturating_add(self.loss.dropped)
                .saturating_add(self.loss.heap_events),
        )
    }

    /// Does what waits on the sources, once they have all been drained.
    pub fn settle(&mut self) -> Result<()> {
        self.naming.send_if_due();
        if self.processes.release_files(self.wall_start) {
            self.naming.release_binaries();
        }
        self.processes.settle_execs(&mut self.writer, false)
    }

    /// Puts all that is known so far on disk.
    pub fn flush(&mut self) -> Result<()> {
        self.name_late_code(false);
        self.processes.forget_exited();
        let files = self.naming.flush()?;
        self.write_out(files, unowned())
    }

    /// Ends the capture at `time`, and goes on in `next`. The sources were drained after that time.
    pub fn next_piece(&mut self, next: Writer, time: Nanos) -> Result<()> {
        let stamp = Stamp::new(time, Pid::NONE);
        self.write_end(stamp)?;
        let old = std::mem::replace(&mut self.writer, next);
        self.closing.push_back((old, self.naming.next_piece(), stamp));
        (self.piece_start, self.speaker, self.how.clock_offset_ns) =
            (time, None, Some(super::clock_offset()));
        self.warnings.clear();
        self.how.write(&mut self.writer, stamp)?;
        self.processes.write_again(&mut self.writer, time)?;
        Ok(self.writer.flush()?)
    }

    /// Gives earlier pieces the names that are ready. Returns how many more are complete.
    pub fn complete_pieces(&mut self) -> Result<usize> {
        let before = self.closing.len();
        while let Some((writer, files, stamp)) = self.closing.front_mut() {
            match files.try_recv() {
                Ok(file) => {
                    let (path, bytes) = file?;
                    embed(writer, *stamp, path, &bytes)?;
                }
                Err(TryRecvError::Empty) => break,
                Err(TryRecvError::Disconnected) => {
                    writer.flush()?;
                    self.closing.pop_front();
                }
            }
        }
        Ok(before - self.closing.len())
    }

    /// Completes the capture. `keep_waiting` is asked now and then while names are being found.
    pub fn finish(mut self, keep_waiting: impl FnMut() -> bool) -> Result<()> {
        let stamp = unowned();
        self.write_end(stamp)?;
        let files = self.naming.finish(keep_waiting)?;
        self.complete_pieces()?;
        self.write_out(files, stamp)
    }

    fn write_end(&mut self, stamp: Stamp) -> Result<()> {
        self.processes.settle_execs(&mut self.writer, true)?;
        self.name_late_code(true);
        if self.removes_maps {
            perf_map::remove(self.processes.all_ids(), self.wall_start);
        }
        std::mem::take(&mut self.end).write(&mut self.writer, stamp)?;
        self.write_out(Vec::new(), stamp)
    }

    fn write_out(&mut self, files: Vec<Embedded>, stamp: Stamp) -> Result<()> {
        let loss = std::mem::take(&mut self.unwritten_loss);
        if loss != Loss::default() {
            loss.write(&mut self.writer, stamp)?;
        }
        if let samples @ 1.. = std::mem::take(&mut self.unwritten_tick_samples) {
            extension::Ticks { samples }.write(&mut self.writer, stamp)?;
        }
        for ((flaw, library), count) in std::mem::take(&mut self.unwritten_flaws) {
            extension::Stacks { flaw, library, count }.write(&mut self.writer, stamp)?;
        }
        for (path, bytes) in files {
            embed(&mut self.writer, stamp, path, &bytes)?;
        }
        self.writer.timestamp(stamp)?;
        Ok(self.writer.flush()?)
    }
}

/// Replaces the addresses in generated code by those of their names, since other code may be there later.
fn name_generated(
    stack: &mut [u64],
    pid: Pid,
    process: &mut Process,
    writer: &mut Writer,
    naming: &mut Naming,
) -> Result<()> {
    /// A process that lists none of its code may have any number of places.
    const MOST_UNLISTED: usize = 1 << 20;
    let len = if process.has_generated { stack.len() } else { 0 };
    for (depth, address) in stack[..len].iter_mut().enumerate() {
        let place = instruction(*address, depth == 0);
        if !process.is_generated(place) {
            continue;
        }
        match process.generated.functions.find(place).map(|function| function.module.name.clone()) {
            Some(name) => {
                *address = writer.intern_name(&*name)?;
                naming.request_named(pid, process, *address, &name);
            }
            None if process.unlisted.len() < MOST_UNLISTED => {
                _ = process.unlisted.insert((*address, depth == 0))
            }
            None => {}
        }
    }
    Ok(())
}

/// Now, and in no process.
fn unowned() -> Stamp {
    Stamp::new(now(), Pid::NONE)
}
