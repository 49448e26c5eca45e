//! Writes the Firefox Profiler's processed format.

use std::io::{self, Write};
use std::time::{Duration, UNIX_EPOCH};

use foldhash::HashMap;
use fxprof_processed_profile::{
    CategoryColor, CategoryHandle, CpuDelta, Frame, FrameFlags, FrameInfo, MarkerFieldFlags,
    MarkerFieldFormat, MarkerTiming, ProcessHandle, Profile, SamplingInterval, StackHandle,
    StaticSchemaMarker, StaticSchemaMarkerField, StringHandle, ThreadHandle, Timestamp, WeightType,
};
use syscap_format::{Nanos, Pid, Tid};
use syscap_profile::{
    Counter, FunctionKind, HotLines, NodeId, Selection, Sender, TimedValue, Unit,
};

use crate::shared::time::nanos_since_start;
use crate::shared::title::title;

/// The Firefox marker for a mark or a log.
struct Marker {
    name: StringHandle,
    message: StringHandle,
}

impl StaticSchemaMarker for Marker {
    const UNIQUE_MARKER_TYPE_NAME: &'static str = "syscap";
    const CHART_LABEL: Option<&'static str> = Some("{marker.data.message}");
    const TABLE_LABEL: Option<&'static str> = Some("{marker.data.message}");
    const FIELDS: &'static [StaticSchemaMarkerField] = &[StaticSchemaMarkerField {
        key: "message",
        label: "Message",
        format: MarkerFieldFormat::String,
        flags: MarkerFieldFlags::SEARCHABLE,
    }];

    fn name(&self, _: &mut Profile) -> StringHandle {
        self.name
    }

    fn category(&self, _: &mut Profile) -> CategoryHandle {
        CategoryHandle::OTHER
    }

    fn string_field_value(&self, _: u32) -> StringHandle {
        self.message
    }

    fn number_field_value(&self, _: u32) -> f64 {
        0.0
    }
}

struct Builder<'a> {
    selection: &'a Selection<'a>,
    hot_lines: HotLines<'a>,
    output: Profile,
    native_category: CategoryHandle,
    kernel_category: CategoryHandle,
    script_category: CategoryHandle,
    processes: HashMap<Pid, ProcessHandle>,
    threads: HashMap<(Pid, Tid), ThreadHandle>,
    /// The stacks that are already in the output, which has a stack table for each thread.
    stacks: HashMap<(ThreadHandle, NodeId), StackHandle>,
}

pub fn write(out: &mut dyn Write, selection: &Selection<'_>) -> io::Result<()> {
    let mut builder = Builder::new(selection);
    for values in selection.timed_by_thread().chunk_by(|a, b| a.thread == b.thread) {
        builder.add_samples(values);
    }
    builder.add_marks_and_logs();
    for counter in &selection.profile.events.counters {
        builder.add_counter(counter);
    }
    Ok(serde_json::to_writer(out, &builder.output)?)
}

impl<'a> Builder<'a> {
    fn new(selection: &'a Selection<'a>) -> Self {
        let info = &selection.profile.info;
        let start =
            UNIX_EPOCH + Duration::from_secs(info.start_unix_seconds().unwrap_or(0).max(0) as u64);
        let period_micros =
            info.parts.iter().find_map(|part| part.cpu_micros_per_sample()).unwrap_or(1_000);
        let interval = SamplingInterval::from_nanos(1_000 * period_micros);
        let mut output = Profile::new(&title(selection.profile), start.into(), interval);
        output.set_symbolicated(true);
        Self {
            selection,
            hot_lines: HotLines::new(selection),
            native_category: output.add_category("Native", CategoryColor::Blue),
            kernel_category: output.add_category("Kernel", CategoryColor::Orange),
            script_category: output.add_category("Script", CategoryColor::Yellow),
            output,
            processes: HashMap::default(),
            threads: HashMap::default(),
            stacks: HashMap::default(),
        }
    }

    fn timestamp(&self, time: Nanos) -> Timestamp {
        let nanos = nanos_since_start(&self.selection.profile.info, time);
        Timestamp::from_nanos_since_reference(nanos.max(0) as u64)
    }

    /// Adds the thread and its process to the output if they are new.
    fn intern_thread(&mut self, pid: Pid, tid: Tid) -> ThreadHandle {
        let start = Timestamp::from_nanos_since_reference(0);
        *self.threads.entry((pid, tid)).or_insert_with(|| {
            let process = *self.processes.entry(pid).or_insert_with(|| {
                self.output.add_process(&format!("process {pid}"), pid.0 as u32, start)
            });
            self.output.add_thread(process, tid.0 as u32, start, tid == pid.into())
        })
    }

    fn add_marks_and_logs(&mut self) {
        let events = &self.selection.profile.events;
        for mark in self.selection.marks() {
            let (group, name) = &events.mark_kinds[mark.kind as usize];
            let span = mark.span();
            let timing =
                MarkerTiming::Interval(self.timestamp(span.start), self.timestamp(span.end));
            let sender = events.senders[mark.sender as usize];
            self.add_marker(sender, timing, &format!("{group}/{name}"), &events.message(mark));
        }
        for log in self.selection.logs() {
            let timing = MarkerTiming::Instant(self.timestamp(log.time));
            let name = format!("{} {}", log.domain, log.level());
            self.add_marker(log.sender, timing, &name, &log.message);
        }
    }

    fn add_marker(&mut self, sender: Sender, timing: MarkerTiming, name: &str, message: &str) {
        let thread = self.intern_thread(sender.pid, sender.tid.unwrap_or(sender.pid.into()));
        let name = self.output.intern_string(name);
        let message = self.output.intern_string(message);
        self.output.add_marker(thread, timing, Marker { name, message });
    }

    /// Chooses the process in which Firefox draws the counter, or `None` to omit the counter.
    ///
    /// Of the recorder's counters, only those about process memory make sense inside a process.
    /// They go to the process with the lowest PID.
    fn counter_process(&self, counter: &Counter) -> Option<Pid> {
        if counter.pid != Pid::NONE {
            self.selection.filter.keeps_process(counter.pid).then_some(counter.pid)
        } else if counter.category == "Process" {
            self.threads.keys().map(|&(pid, _)| pid).min()
        } else {
            None
        }
    }

    fn add_counter(&mut self, counter: &Counter) {
        let Some(pid) = self.counter_process(counter) else { return };
        self.intern_thread(pid, pid.into());
        let category = if counter.is_bytes() { "Memory" } else { &counter.category };
        let process = self.processes[&pid];
        let handle =
            self.output.add_counter(process, &counter.name, category, &counter.description);
        // The format stores the change since the previous value.
        let mut previous = 0.0;
        for (time, value) in counter.floats() {
            if self.selection.windows.contains(time) {
                self.output.add_counter_sample(handle, self.timestamp(time), value - previous, 0);
                previous = value;
            }
        }
    }

    /// Adds one thread's samples. The format's weights are integers, and its times whole
    /// milliseconds, so each rounding error is carried over to the next sample.
    fn add_samples(&mut self, values: &[TimedValue]) {
        let thread = self.selection.profile.thread(values[0].thread);
        let process = self.selection.profile.process(thread.process);
        let handle = self.intern_thread(process.pid, thread.tid);
        self.output.set_thread_name(handle, &thread.name);
        self.output.set_process_name(self.processes[&process.pid], &process.name);
        let (kind, scale) = match self.selection.metric.unit() {
            Unit::Microseconds => (WeightType::TracingMs, 1e-3),
            Unit::Count => (WeightType::Samples, 1.0),
            Unit::Bytes => (WeightType::Bytes, 1.0),
        };
        self.output.set_thread_samples_weight_type(handle, kind);
        let mut remainder = 0.0;
        for timed in values {
            let stack = self.intern_stack(handle, timed.stack);
            let time = self.timestamp(timed.span.start);
            let is_running = timed.cause.is_none() && scale < 1.0;
            let cpu = CpuDelta::from_micros(if is_running { timed.value as u64 } else { 0 });
            remainder += timed.value * scale;
            // A weight above `i32::MAX` is split over several samples. Only a forged capture reaches
            // the loop's limit.
            for _ in 0..1 << 16 {
                let weight = remainder.round() as i32;
                remainder -= f64::from(weight);
                self.output.add_sample(handle, time, stack, cpu, weight);
                if weight < i32::MAX {
                    break;
                }
            }
        }
    }

    /// Adds the frames of `stack` that the thread's stack table lacks.
    fn intern_stack(&mut self, thread: ThreadHandle, stack: NodeId) -> Option<StackHandle> {
        let stacks = &self.selection.stacks;
        let code = &self.selection.profile.code;
        let new_frames: Vec<_> = stacks
            .ancestry(stack)
            .take_while(|(node, _)| !self.stacks.contains_key(&(thread, *node)))
            .collect();
        let known_prefix =
            new_frames.last().map_or(Some(stack), |&(node, _)| Some(stacks.get(node)?.0));
        let mut caller = known_prefix.and_then(|node| self.stacks.get(&(thread, node)).copied());
        for (node, location) in new_frames.into_iter().rev() {
            let function = code.function_at(location);
            let category = match function.kind() {
                FunctionKind::Kernel => self.kernel_category,
                FunctionKind::Script => self.script_category,
                FunctionKind::Native => self.native_category,
                FunctionKind::Marker => CategoryHandle::OTHER,
            };
            // A label has no fields for a source position, so that goes into its name.
            let name = if function.script_file.is_some() {
                let place = self.hot_lines.place(code.location(location).function);
                &format!("{} ({place})", function.name)
            } else {
                &*function.name
            };
            let frame = Frame::Label(self.output.intern_string(name));
            let frame = self.output.intern_frame(
                thread,
                FrameInfo { frame, category_pair: category.into(), flags: FrameFlags::empty() },
            );
            let handle = self.output.intern_stack(thread, caller, frame);
            self.stacks.insert((thread, node), handle);
            caller = Some(handle);
        }
        caller
    }
}
