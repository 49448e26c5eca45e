//! The Firefox Profiler's processed format.

use std::io::{self, Write};
use std::time::{Duration, UNIX_EPOCH};

use foldhash::HashMap;
use fxprof_processed_profile::{
    CategoryColor, CategoryHandle, CpuDelta, Frame, FrameFlags, FrameInfo, MarkerFieldFlags,
    MarkerFieldFormat, MarkerTiming, ProcessHandle, Profile, SamplingInterval, StackHandle,
    StaticSchemaMarker, StaticSchemaMarkerField, StringHandle, ThreadHandle, Timestamp, WeightType,
};
use syscap_format::{Nanos, Pid, Tid};

use crate::profile::{Kind, NodeId, Selection, Sender, Timed, Unit};
use crate::report;

/// A mark or a log.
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
    built: Profile,
    /// For native code, the kernel's, and scripts.
    categories: [CategoryHandle; 3],
    processes: HashMap<Pid, ProcessHandle>,
    threads: HashMap<(Pid, Tid), ThreadHandle>,
    stacks: HashMap<(ThreadHandle, NodeId), StackHandle>,
}

pub fn write(out: &mut dyn Write, selection: &Selection<'_>) -> io::Result<()> {
    let (profile, events) = (selection.profile, &selection.profile.events);
    let started =
        UNIX_EPOCH + Duration::from_secs(profile.facts.wall_seconds().unwrap_or(0).max(0) as u64);
    let period = profile.facts.parts.iter().find_map(|part| part.cpu_per_sample()).unwrap_or(1_000);
    let mut built = Profile::new(
        &report::title(profile),
        started.into(),
        SamplingInterval::from_nanos(1_000 * period),
    );
    built.set_symbolicated(true);
    let categories = [
        ("Native", CategoryColor::Blue),
        ("Kernel", CategoryColor::Orange),
        ("Script", CategoryColor::Yellow),
    ];
    let categories = categories.map(|(name, color)| built.add_category(name, color));
    let (processes, threads, stacks) = Default::default();
    let mut builder = Builder { selection, built, categories, processes, threads, stacks };

    selection
        .in_time_order()
        .chunk_by(|a, b| a.thread == b.thread)
        .for_each(|values| builder.samples(values));
    for mark in selection.marks() {
        let ((group, name), span) = (&events.mark_kinds[mark.kind as usize], mark.span());
        let timing = MarkerTiming::Interval(builder.time(span.start), builder.time(span.end));
        builder.marker(
            events.senders[mark.sender as usize],
            timing,
            &format!("{group}/{name}"),
            &events.message(mark),
        );
    }
    for log in selection.logs() {
        let timing = MarkerTiming::Instant(builder.time(log.time));
        builder.marker(
            log.sender,
            timing,
            &format!("{} {}", log.domain, log.level()),
            &log.message,
        );
    }
    // A counter is drawn in a process, and of the machine's only those about memory mean something there.
    for counter in
        events.counters.iter().filter(|it| it.pid != Pid::NONE || it.category == "Process")
    {
        let first =
            builder.threads.keys().map(|&(pid, _)| pid).min().filter(|_| counter.pid == Pid::NONE);
        let Some(pid) = first.or(Some(counter.pid)
            .filter(|&pid| pid != Pid::NONE && selection.filter.keeps_process(pid)))
        else {
            continue;
        };
        builder.thread(pid, pid.into());
        let category = if counter.is_bytes() { "Memory" } else { &counter.category };
        let (handle, mut last) = (
            builder.built.add_counter(
                builder.processes[&pid],
                &counter.name,
                category,
                &counter.description,
            ),
            0.0,
        );
        for (time, value) in counter.floats().filter(|(time, _)| selection.windows.contains(*time))
        {
            builder.built.add_counter_sample(
                handle,
                builder.time(time),
                value - std::mem::replace(&mut last, value),
                0,
            );
        }
    }
    Ok(serde_json::to_writer(out, &builder.built)?)
}

impl Builder<'_> {
    fn time(&self, time: Nanos) -> Timestamp {
        let (start, _) = self.selection.profile.facts.time_range.unwrap_or_default();
        Timestamp::from_nanos_since_reference(time.0.saturating_sub(start.0).max(0) as u64)
    }

    fn thread(&mut self, pid: Pid, tid: Tid) -> ThreadHandle {
        let (Self { built, processes, threads, .. }, start) =
            (self, Timestamp::from_nanos_since_reference(0));
        *threads.entry((pid, tid)).or_insert_with(|| {
            let process = *processes.entry(pid).or_insert_with(|| {
                built.add_process(&format!("process {pid}"), pid.0 as u32, start)
            });
            built.add_thread(process, tid.0 as u32, start, tid == pid.into())
        })
    }

    fn marker(
        &mut self,
        Sender { pid, tid }: Sender,
        timing: MarkerTiming,
        name: &str,
        message: &str,
    ) {
        let thread = self.thread(pid, tid.unwrap_or(pid.into()));
        let [name, message] = [name, message].map(|text| self.built.intern_string(text));
        self.built.add_marker(thread, timing, Marker { name, message });
    }

    /// Weights are whole numbers, and times whole milliseconds, so what rounding leaves is carried on.
    fn samples(&mut self, values: &[Timed]) {
        let (profile, thread) =
            (self.selection.profile, self.selection.profile.thread(values[0].thread));
        let process = profile.process(thread.process);
        let handle = self.thread(process.pid, thread.tid);
        self.built.set_thread_name(handle, &thread.name);
        self.built.set_process_name(self.processes[&process.pid], &process.name);
        let (kind, scale) = match self.selection.metric.unit() {
            Unit::Microseconds => (WeightType::TracingMs, 1e-3),
            Unit::Count => (WeightType::Samples, 1.0),
            Unit::Bytes => (WeightType::Bytes, 1.0),
        };
        self.built.set_thread_samples_weight_type(handle, kind);
        let mut owed = 0.0;
        for timed in values {
            let (stack, time) = (self.stack(handle, timed.stack), self.time(timed.span.start));
            let is_running = timed.cause.is_none() && scale < 1.0;
            let cpu = CpuDelta::from_micros(if is_running { timed.value as u64 } else { 0 });
            owed += timed.value * scale;
            // Only a made-up capture has more than this holds.
            for _ in 0..1 << 16 {
                let weight = owed.round() as i32;
                owed -= f64::from(weight);
                self.built.add_sample(handle, time, stack, cpu, weight);
                if weight < i32::MAX {
                    break;
                }
            }
        }
    }

    fn stack(&mut self, thread: ThreadHandle, stack: NodeId) -> Option<StackHandle> {
        let (stacks, code) = (&self.selection.stacks, &self.selection.profile.code);
        let new: Vec<_> = stacks
            .ancestry(stack)
            .take_while(|(node, _)| !self.stacks.contains_key(&(thread, *node)))
            .collect();
        let known = new.last().map_or(Some(stack), |&(node, _)| Some(stacks.get(node)?.0));
        let mut outer = known.and_then(|node| self.stacks.get(&(thread, node)).copied());
        for (node, location) in new.into_iter().rev() {
            let function = code.function_at(location);
            let category = match function.kind() {
                Kind::Kernel => self.categories[1],
                Kind::Script => self.categories[2],
                Kind::Native => self.categories[0],
                Kind::Marker => CategoryHandle::OTHER,
            };
            let frame = Frame::Label(self.built.intern_string(&function.name));
            let frame = self.built.intern_frame(
                thread,
                FrameInfo { frame, category_pair: category.into(), flags: FrameFlags::empty() },
            );
            outer = Some(
                *self
                    .stacks
                    .entry((thread, node))
                    .or_insert(self.built.intern_stack(thread, outer, frame)),
            );
        }
        outer
    }
}
