//! Writes speedscope's native format, with one profile for each thread.

use std::io::{self, Write};

use serde_json::json;
use syscap_profile::{HotLines, Selection, TimedValue, Unit};

use super::stack::map_frames;
use crate::shared::IndexSet;
use crate::shared::title::title;

/// The format spells out the stack of every sample. To limit the file's size, more samples than
/// this are summed by stack, which loses their order in time.
const MAX_ORDERED_SAMPLES: usize = 100_000;
const SCHEMA: &str = "https://www.speedscope.app/file-format-schema.json";

pub fn write(out: &mut dyn Write, selection: &Selection<'_>) -> io::Result<()> {
    let profile = selection.profile;
    let mut samples = selection.timed_by_thread();
    let stacks = selection.stacks_by_function();
    for timed in &mut samples {
        timed.stack = stacks[timed.stack.slot()];
    }
    if samples.len() > MAX_ORDERED_SAMPLES {
        samples.sort_by_key(|timed| (timed.thread, timed.stack));
    }
    let unit = match selection.metric.unit() {
        Unit::Count => "none",
        unit => unit.name(),
    };
    let sum = |values: &[TimedValue]| values.iter().map(|timed| timed.value).sum::<f64>();
    let mut threads: Vec<&[TimedValue]> = samples.chunk_by(|a, b| a.thread == b.thread).collect();
    threads.sort_by(|a, b| sum(b).total_cmp(&sum(a)));

    let name = json!(title(profile));
    write!(out, r#"{{"$schema":"{SCHEMA}","exporter":"syscap","name":{name},"profiles":["#)?;
    let mut functions = IndexSet::default();
    let mut index_of = |frame| functions.insert_full(profile.code.location(frame).function).0;
    for (index, values) in threads.into_iter().enumerate() {
        let thread = profile.thread(values[0].thread);
        let runs = values.chunk_by(|a, b| a.stack == b.stack);
        let stacks: Vec<Vec<usize>> =
            runs.clone().map(|run| map_frames(selection, run[0].stack, &mut index_of)).collect();
        let fields = json!({
            "type": "sampled",
            "name": format!("{} ({}) of {}", thread.name, thread.tid, thread.program),
            "unit": unit,
            "startValue": 0,
            "endValue": sum(values),
            "weights": runs.map(sum).collect::<Vec<_>>(),
        })
        .to_string();
        // The stacks are large, so they are streamed into the object before its closing brace.
        let separator = if index > 0 { "," } else { "" };
        write!(out, r#"{separator}{},"samples":"#, &fields[..fields.len() - 1])?;
        serde_json::to_writer(&mut *out, &stacks)?;
        write!(out, "}}")?;
    }
    let hot_lines = HotLines::new(selection);
    let frames = functions.iter().map(|&id| {
        let function = profile.code.function(id);
        let file = function.script_file.as_deref().unwrap_or(&function.library);
        let mut frame = json!({ "name": profile.code.label(id), "file": file });
        if let Some(line) = hot_lines.line(id) {
            frame["line"] = line.into();
        }
        frame
    });
    writeln!(out, r#"],"shared":{}}}"#, json!({ "frames": frames.collect::<Vec<_>>() }))
}
