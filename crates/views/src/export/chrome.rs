//! Writes Chrome's trace event format, which Perfetto reads. Stacks become a flame chart, beside
//! the marks, logs and counters.

use std::cmp::Reverse;
use std::convert::identity;
use std::io::{self, Write};

use foldhash::HashMap;
use serde_json::{Value, json};
use syscap_format::{Nanos, Pid};
use syscap_profile::{
    FunctionId, LocationId, Mark, MetricSource, Selection, Sender, TimedValue, Unit,
};

use super::stack::map_frames;
use crate::shared::time::micros_since_start;

/// A thread's stacks do not nest with its marks, so they get a separate track. That track's ID is
/// the thread's ID plus this offset.
const STACK_TRACK_OFFSET: i64 = 1 << 30;

struct TraceWriter<'a> {
    out: &'a mut dyn Write,
    selection: &'a Selection<'a>,
    is_empty: bool,
    /// The label of each function, as a JSON string.
    names: HashMap<FunctionId, String>,
}

/// The track that shows one thread's stacks.
struct StackTrack {
    pid: Pid,
    tid: i64,
    /// The frames whose slices have begun and not yet ended, outermost first.
    open_calls: Vec<LocationId>,
}

pub fn write(out: &mut dyn Write, selection: &Selection<'_>) -> io::Result<()> {
    writeln!(out, r#"{{"displayTimeUnit":"ms","traceEvents":["#)?;
    let mut trace = TraceWriter { out, selection, is_empty: true, names: HashMap::default() };
    trace.write_names()?;
    if selection.metric.source() != MetricSource::Heap {
        for values in selection.timed_by_thread().chunk_by(|a, b| a.thread == b.thread) {
            trace.write_flame_chart(values)?;
        }
    }
    trace.write_marks()?;
    trace.write_logs()?;
    trace.write_counters()?;
    writeln!(trace.out, "]}}")
}

fn pid_and_tid(Sender { pid, tid }: Sender) -> (i32, i32) {
    (pid.0.max(0), tid.map_or(pid.0, |tid| tid.0).max(0))
}

impl TraceWriter<'_> {
    fn write_event(&mut self, event: Value) -> io::Result<()> {
        let separator = if std::mem::take(&mut self.is_empty) { "" } else { "," };
        writeln!(self.out, "{separator}{event}")
    }

    fn timestamp(&self, time: Nanos) -> f64 {
        micros_since_start(&self.selection.profile.info, time)
    }

    fn name_process(&mut self, pid: i32, name: &str) -> io::Result<()> {
        self.write_event(json!({
            "ph": "M", "name": "process_name", "pid": pid, "args": { "name": name },
        }))
    }

    fn name_thread(&mut self, pid: Pid, tid: i64, name: &str) -> io::Result<()> {
        self.write_event(json!({
            "ph": "M", "name": "thread_name", "pid": pid.0, "tid": tid, "args": { "name": name },
        }))
    }

    fn write_names(&mut self) -> io::Result<()> {
        let profile = self.selection.profile;
        self.name_process(0, "Machine")?;
        for process in &profile.processes {
            if process.is_confirmed && self.selection.filter.keeps_process(process.pid) {
                self.name_process(process.pid.0, &process.name)?;
            }
        }
        for thread in &profile.threads {
            let pid = profile.process(thread.process).pid;
            self.name_thread(pid, thread.tid.0.into(), &thread.name)?;
        }
        Ok(())
    }

    /// Writes one thread's stacks. Each lasts as long as the time that it stands for, and a sample
    /// of unknown period lasts a millisecond.
    fn write_flame_chart(&mut self, values: &[TimedValue]) -> io::Result<()> {
        let selection = self.selection;
        let thread = selection.profile.thread(values[0].thread);
        let mut track = StackTrack {
            pid: selection.profile.process(thread.process).pid,
            tid: i64::from(thread.tid.0) + STACK_TRACK_OFFSET,
            open_calls: Vec::new(),
        };
        let name = format!("{} ({}) {}", thread.name, thread.tid, selection.metric.name());
        self.name_thread(track.pid, track.tid, &name)?;

        let micros_per_unit = if selection.metric.unit() == Unit::Count { 1e3 } else { 1.0 };
        let mut end = 0.0;
        for timed in values {
            let duration = timed.value * micros_per_unit;
            let mut start = self.timestamp(timed.span.start);
            // A sample stands for the time before it.
            if timed.span.is_empty() {
                start -= duration;
            }
            // Timers drift, so a small gap is ignored. It would otherwise split one call in two.
            if start - end > duration.min(1e3) {
                self.switch_stack(&mut track, &[], end)?;
                end = start;
            }
            self.switch_stack(&mut track, &map_frames(selection, timed.stack, identity), end)?;
            end += duration;
        }
        self.switch_stack(&mut track, &[], end)
    }

    /// Ends the open calls that are not in `stack`, and begins the calls that are new in it. A script
    /// function's slice has the line at which it was first seen.
    fn switch_stack(
        &mut self,
        track: &mut StackTrack,
        stack: &[LocationId],
        time: f64,
    ) -> io::Result<()> {
        let code = &self.selection.profile.code;
        let function_of = |frame: &LocationId| code.location(*frame).function;
        let pairs = track.open_calls.iter().zip(stack);
        let common = pairs.take_while(|(old, new)| function_of(old) == function_of(new)).count();
        let ending = track.open_calls.drain(common..).rev().map(|frame| ("E", frame));
        let beginning = stack[common..].iter().map(|&frame| ("B", frame));
        // These events come by the million, so they are put together from pieces of text. The process's name
        // has been written before them.
        let place = format!(r#","ts":{},"pid":{},"tid":{}"#, json!(time), track.pid.0, track.tid);
        let mut events = String::new();
        for (phase, frame) in ending.chain(beginning) {
            let function = function_of(&frame);
            let name = self
                .names
                .entry(function)
                .or_insert_with(|| json!(code.label(function)).to_string());
            events.extend([r#",{"ph":""#, phase, r#"","name":"#, name, &place]);
            if phase == "B"
                && let Some(file) = code.function(function).script_file.as_deref()
            {
                let line = Some(code.location(frame).line).filter(|&line| line > 0);
                events += &format!(r#","args":{{"file":{},"line":{}}}"#, json!(file), json!(line));
            }
            events += "}\n";
        }
        self.out.write_all(events.as_bytes())?;
        track.open_calls.extend(&stack[common..]);
        Ok(())
    }

    /// A mark that overlaps another of its thread without nesting in it becomes an async event.
    fn write_marks(&mut self) -> io::Result<()> {
        let events = &self.selection.profile.events;
        let mut marks: Vec<&Mark> = self.selection.marks().collect();
        marks.sort_by_key(|mark| (mark.sender, mark.start, Reverse(mark.duration)));
        let mut enclosing = Vec::<&Mark>::new();
        for (id, mark) in marks.into_iter().enumerate() {
            while let Some(outer) = enclosing.last()
                && (outer.sender != mark.sender || outer.span().end <= mark.start)
            {
                enclosing.pop();
            }
            let (group, name) = &events.mark_kinds[mark.kind as usize];
            let (pid, tid) = pid_and_tid(events.senders[mark.sender as usize]);
            let start = self.timestamp(mark.start);
            let args = json!({ "message": events.message(mark) });
            if enclosing.last().is_none_or(|outer| mark.span().end <= outer.span().end) {
                enclosing.push(mark);
                let duration = mark.duration.0 as f64 / 1e3;
                self.write_event(json!({
                    "ph": "X", "name": name, "cat": group, "ts": start, "dur": duration,
                    "pid": pid, "tid": tid, "args": args,
                }))?;
            } else {
                for (phase, time) in [("b", start), ("e", self.timestamp(mark.span().end))] {
                    self.write_event(json!({
                        "ph": phase, "id": id, "name": name, "cat": group, "ts": time,
                        "pid": pid, "tid": tid, "args": args,
                    }))?;
                }
            }
        }
        Ok(())
    }

    fn write_logs(&mut self) -> io::Result<()> {
        for log in self.selection.logs() {
            let (pid, tid) = pid_and_tid(log.sender);
            self.write_event(json!({
                "ph": "i", "s": "t", "name": log.message, "cat": log.domain,
                "ts": self.timestamp(log.time), "pid": pid, "tid": tid,
                "args": { "level": log.level() },
            }))?;
        }
        Ok(())
    }

    fn write_counters(&mut self) -> io::Result<()> {
        let Selection { profile, filter, windows, .. } = self.selection;
        let counters = &profile.events.counters;
        for counter in counters.iter().filter(|counter| filter.keeps_process(counter.pid)) {
            let name = format!("{}/{}", counter.category, counter.name);
            for (time, value) in counter.floats().filter(|(time, _)| windows.contains(*time)) {
                self.write_event(json!({
                    "ph": "C", "name": name, "ts": self.timestamp(time),
                    "pid": counter.pid.0.max(0), "args": { "value": value },
                }))?;
            }
        }
        Ok(())
    }
}
