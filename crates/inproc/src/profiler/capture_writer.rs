//! Converts the capture frames from the process's rings into a capture.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use syscap_format::{Body, Context, Frame, Nanos, Pid, Result, Stamp, Tid, Writer};
use syscap_metadata::{
    CurrentThread, FlawedStacks, Loss, RecordingEnd, StackFlaw, ThreadName, TickSamples, Warning,
};
use syscap_rt::agent::{self, Addresses, Envelope, Message};
use syscap_rt::event;

use super::mappings::{ProcMapping, WrittenMappings};
use super::metadata::{bounded_text, stamp_now};

const UNKNOWN: &str = "[unknown]";

pub struct CaptureWriter<'a> {
    writer: &'a mut Writer,
    start_time: Nanos,
    mappings: WrittenMappings,
    /// The address of each label in the capture, by its address in the rings.
    label_addresses: HashMap<u64, u64>,
    /// The stack that is being written, with the capture's addresses.
    stack: Vec<u64>,
    /// The thread that the capture's marks and logs are currently attributed to.
    current_thread: Option<Tid>,
    written_warnings: BTreeSet<String>,
    /// The samples and other events that were lost since the last flush.
    pub loss: Loss,
    /// The number of samples with each flaw in each library, since the last flush.
    flaws: BTreeMap<(StackFlaw, String), u64>,
    /// The samples since the last flush whose threads could be sampled only at the kernel's tick.
    tick_samples: u64,
}

impl<'a> CaptureWriter<'a> {
    pub fn new(writer: &'a mut Writer) -> Self {
        Self {
            writer,
            start_time: stamp_now().time,
            mappings: WrittenMappings::default(),
            label_addresses: HashMap::new(),
            stack: Vec::new(),
            current_thread: None,
            written_warnings: BTreeSet::new(),
            loss: Loss::default(),
            flaws: BTreeMap::new(),
            tick_samples: 0,
        }
    }

    /// Adds a capture frame that the signal sampler sent for the thread `tid`.
    pub fn add_sampler_frame(&mut self, bytes: &[u8], tid: Tid) -> Result<()> {
        let Some(Envelope { time, pid, message }) = agent::decode(bytes) else { return Ok(()) };
        let stamp = Stamp::new(Nanos(time), Pid(pid));
        match message {
            Message::Sample { stack, periods, is_at_tick } => {
                if is_at_tick {
                    self.tick_samples += u64::from(periods);
                }
                self.count_flaws(stack, periods.into());
                self.translate_stack(stack.iter())?;
                self.stack.insert(0, Context::User.marker());
                // Each period gets its own sample, so that all samples have the same weight. A
                // sample needs a CPU to stand for a period.
                for _ in 0..periods {
                    self.writer.sample(stamp.on_cpu(0), tid, &self.stack)?;
                }
            }
            Message::Mapping { addresses, offset, inode, path, build_id } => {
                self.mappings.insert(&addresses, &String::from_utf8_lossy(path));
                self.writer.map(stamp, addresses, offset, inode, path, build_id)?;
            }
            Message::LabelNames(names) => {
                for (address, name) in names {
                    self.label_addresses.insert(address, self.writer.intern_name(name)?);
                }
            }
            Message::ThreadName(name) => {
                let name = ThreadName { is_renamed: false, tid: tid.0, name: bounded_text(name) };
                name.write(self.writer, stamp_now())?;
            }
            // Only the preloaded sampler sends these.
            Message::Exec(_) | Message::Fork(_) => {}
        }
        Ok(())
    }

    /// Adds a capture frame that the program sent from the thread `tid`, such as a mark.
    pub fn add_program_frame(&mut self, bytes: &[u8], tid: Tid) -> Result<()> {
        let Some(Frame { stamp, body, .. }) = Frame::parse(bytes) else { return Ok(()) };
        if let Body::Sample { stack, .. }
        | Body::Trace { stack, .. }
        | Body::Allocation { stack, .. } = body
        {
            self.write_missing_mappings(stack.iter(), stamp)?;
            self.translate_stack(stack.iter())?;
        }
        match body {
            Body::Sample { .. } => self.writer.sample(stamp, tid, &self.stack),
            Body::Trace { entering, .. } => self.writer.trace(stamp, tid, entering, &self.stack),
            Body::Allocation { address, size, .. } => {
                self.writer.allocation(stamp, tid, address, size, &self.stack)
            }
            _ => {
                if self.current_thread.replace(tid) != Some(tid) {
                    CurrentThread { tid: Some(tid.0) }.write(self.writer, stamp_now())?;
                }
                self.writer.encoded(bytes)
            }
        }
    }

    /// Writes the counts since the last flush and any new warnings, and brings the file up to date.
    pub fn flush(&mut self, warnings: &BTreeSet<String>) -> Result<()> {
        let loss = std::mem::take(&mut self.loss);
        if loss != Loss::default() {
            loss.write(self.writer, stamp_now())?;
        }
        let samples = std::mem::take(&mut self.tick_samples);
        if samples > 0 {
            TickSamples { samples }.write(self.writer, stamp_now())?;
        }
        for ((flaw, library), count) in std::mem::take(&mut self.flaws) {
            let stacks = FlawedStacks { flaw, library: bounded_text(library), count };
            stacks.write(self.writer, stamp_now())?;
        }
        for text in warnings {
            if self.written_warnings.insert(text.clone()) {
                Warning { text: bounded_text(text) }.write(self.writer, stamp_now())?;
            }
        }
        self.writer.timestamp(stamp_now())?;
        self.writer.flush()
    }

    /// Ends the run. `cpu_ns` is the CPU time that the samples should add up to, if it is known.
    pub fn finish(self, cpu_ns: Option<u64>) -> Result<()> {
        RecordingEnd { cpu_ns, ..RecordingEnd::default() }.write(self.writer, stamp_now())?;
        self.writer.flush()
    }

    /// Fills `self.stack`, and gives each label and marker its address in the capture.
    fn translate_stack(&mut self, addresses: impl Iterator<Item = u64>) -> Result<()> {
        self.stack.clear();
        for address in addresses {
            let translated = if event::is_code(address) {
                address
            } else if let Some(&label) = self.label_addresses.get(&address) {
                label
            } else {
                self.writer.intern_name(agent::marker_name(address).unwrap_or(UNKNOWN))?
            };
            self.stack.push(translated);
        }
        Ok(())
    }

    fn count_flaws(&mut self, stack: Addresses<'_>, samples: u64) {
        if stack.iter().any(|address| address == agent::MORE_LABELS) {
            *self.flaws.entry((StackFlaw::MoreLabels, String::new())).or_default() += samples;
        }
        if stack.iter().next_back() == Some(event::TRUNCATED) {
            let native = || stack.iter().filter(|&address| event::is_code(address));
            let is_too_deep = native().count() >= agent::MAX_NATIVE_FRAMES;
            let flaw = if is_too_deep { StackFlaw::TooDeep } else { StackFlaw::NoTables };
            let library = native()
                .next_back()
                .and_then(|address| self.mappings.file_name_at(address))
                .unwrap_or(UNKNOWN);
            *self.flaws.entry((flaw, library.to_owned())).or_default() += samples;
        }
    }

    /// Writes the mappings for a stack that the program sent. Only the sampler sends its own.
    fn write_missing_mappings(
        &mut self,
        stack: impl Iterator<Item = u64>,
        stamp: Stamp,
    ) -> Result<()> {
        for address in stack {
            if !event::is_code(address) || self.mappings.file_name_at(address).is_some() {
                continue;
            }
            let ProcMapping { addresses, offset, inode, path } = ProcMapping::containing(address);
            self.mappings.insert(&addresses, &path);
            // The mapping is backdated, because another thread's earlier stack may be read later.
            let stamp = Stamp::new(stamp.time.min(self.start_time), stamp.pid);
            self.writer.map(stamp, addresses, offset, inode, path, None)?;
        }
        Ok(())
    }
}
