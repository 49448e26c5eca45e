//! Chrome's trace events, which Perfetto reads: marks, counters and logs, and stacks as a flame chart.

use std::io::{self, Write};

use serde_json::{Value, json};
use syscap_format::{Nanos, Pid};

use crate::profile::{FunctionId, Mark, Selection, Sender, Source, Timed, Unit};

/// A thread's stacks get a track of their own, with its id plus this, since its marks do not nest with them.
const STACKS_TRACK: i64 = 1 << 30;

struct Trace<'a> {
    out: &'a mut dyn Write,
    start: Nanos,
    is_empty: bool,
}

impl Trace<'_> {
    fn add(&mut self, event: Value) -> io::Result<()> {
        let separator = if std::mem::take(&mut self.is_empty) { "" } else { "," };
        writeln!(self.out, "{separator}{event}")
    }

    fn micros(&self, time: Nanos) -> f64 {
        time.0.saturating_sub(self.start.0) as f64 / 1e3
    }

    fn name_thread(&mut self, pid: Pid, tid: i64, name: &str) -> io::Result<()> {
        self.add(json!({ "ph": "M", "name": "thread_name", "pid": pid.0, "tid": tid, "args": { "name": name } }))
    }
}

fn ids(Sender { pid, tid }: Sender) -> (i32, i32) {
    (pid.0.max(0), tid.map_or(pid.0, |tid| tid.0).max(0))
}

pub fn write(out: &mut dyn Write, selection: &Selection<'_>) -> io::Result<()> {
    let (profile, events) = (selection.profile, &selection.profile.events);
    writeln!(out, r#"{{"displayTimeUnit":"ms","traceEvents":["#)?;
    let mut trace =
        Trace { out, start: profile.facts.time_range.unwrap_or_default().0, is_empty: true };
    trace.add(
        json!({ "ph": "M", "name": "process_name", "pid": 0, "args": { "name": "Machine" } }),
    )?;
    for process in profile
        .processes
        .iter()
        .filter(|it| it.is_evident && selection.filter.keeps_process(it.pid))
    {
        trace.add(json!({ "ph": "M", "name": "process_name", "pid": process.pid.0, "args": { "name": &*process.name } }))?;
    }
    for thread in &profile.threads {
        trace.name_thread(
            profile.process(thread.process).pid,
            thread.tid.0.into(),
            &thread.name,
        )?;
    }
    if selection.metric.source() != Source::Heap {
        let all = selection.in_time_order();
        all.chunk_by(|a, b| a.thread == b.thread)
            .try_for_each(|values| flame_chart(&mut trace, selection, values))?;
    }
    marks(&mut trace, selection)?;
    for log in selection.logs() {
        let ((pid, tid), args) = (ids(log.sender), json!({ "level": log.level() }));
        trace.add(json!({ "ph": "i", "s": "t", "name": log.message, "cat": log.domain, "ts": trace.micros(log.time), "pid": pid, "tid": tid, "args": args }))?;
    }
    for counter in events.counters.iter().filter(|it| selection.filter.keeps_process(it.pid)) {
        let name = format!("{}/{}", counter.category, counter.name);
        for (time, value) in counter.floats().filter(|(time, _)| selection.windows.contains(*time))
        {
            trace.add(json!({ "ph": "C", "name": name, "ts": trace.micros(time), "pid": counter.pid.0.max(0), "args": { "value": value } }))?;
        }
    }
    writeln!(trace.out, "]}}")
}

/// Each value lasts as long as it weighs, and a sample of unknown period a millisecond.
fn flame_chart(
    trace: &mut Trace<'_>,
    selection: &Selection<'_>,
    values: &[Timed],
) -> io::Result<()> {
    let (profile, thread) = (selection.profile, selection.profile.thread(values[0].thread));
    let (pid, tid) = (profile.process(thread.process).pid, i64::from(thread.tid.0) + STACKS_TRACK);
    trace.name_thread(
        pid,
        tid,
        &format!("{} ({}) {}", thread.name, thread.tid, selection.metric.name()),
    )?;
    let scale = if selection.metric.unit() == Unit::Count { 1e3 } else { 1.0 };
    let (mut open, mut end) = (Vec::<FunctionId>::new(), 0.0);
    let mut change_to = |stack: &[FunctionId], time: f64, trace: &mut Trace<'_>| {
        let kept = open.iter().zip(stack).take_while(|(old, new)| old == new).count();
        let ending = open.drain(kept..).rev().map(|function| ("E", function)).collect::<Vec<_>>();
        open.extend(&stack[kept..]);
        ending.into_iter().chain(stack[kept..].iter().map(|&function| ("B", function))).try_for_each(|(phase, function)| {
            trace.add(json!({ "ph": phase, "name": &*profile.code.function(function).name, "ts": time, "pid": pid.0, "tid": tid }))
        })
    };
    for timed in values {
        let len = timed.value * scale;
        // A sample stands for the time before it.
        let start = trace.micros(timed.span.start) - if timed.span.is_empty() { len } else { 0.0 };
        // Timers drift, and a gap within that would split a call in two.
        if start - end > len.min(1e3) {
            change_to(&[], end, trace)?;
            end = start;
        }
        let mut stack: Vec<_> = selection
            .stacks
            .ancestry(timed.stack)
            .map(|(_, frame)| profile.code.location(frame).function)
            .collect();
        stack.reverse();
        change_to(&stack, end, trace)?;
        end += len;
    }
    change_to(&[], end, trace)
}

/// One that overlaps another of its thread without nesting in it becomes an asynchronous event.
fn marks(trace: &mut Trace<'_>, selection: &Selection<'_>) -> io::Result<()> {
    let events = &selection.profile.events;
    let mut all: Vec<&Mark> = selection.marks().collect();
    all.sort_by_key(|mark| (mark.sender, mark.start, std::cmp::Reverse(mark.duration)));
    let mut open = Vec::<&Mark>::new();
    for (id, mark) in all.into_iter().enumerate() {
        while open
            .pop_if(|outer| outer.sender != mark.sender || outer.span().end <= mark.start)
            .is_some()
        {}
        let ((group, name), (pid, tid)) =
            (&events.mark_kinds[mark.kind as usize], ids(events.senders[mark.sender as usize]));
        let (start, end, args) = (
            trace.micros(mark.start),
            trace.micros(mark.span().end),
            json!({ "message": events.message(mark) }),
        );
        if open.last().is_none_or(|outer| mark.span().end <= outer.span().end) {
            open.push(mark);
            let duration = mark.duration.0 as f64 / 1e3;
            trace.add(json!({ "ph": "X", "name": name, "cat": group, "ts": start, "dur": duration, "pid": pid, "tid": tid, "args": args }))?;
            continue;
        }
        for (phase, time) in [("b", start), ("e", end)] {
            trace.add(json!({ "ph": phase, "id": id, "name": name, "cat": group, "ts": time, "pid": pid, "tid": tid, "args": args }))?;
        }
    }
    Ok(())
}
