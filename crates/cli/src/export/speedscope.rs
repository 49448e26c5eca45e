//! speedscope's own format: a profile for each thread.

use std::io::{self, Write};

use indexmap::IndexSet;
use serde_json::json;

use crate::profile::{Selection, Timed, Unit};
use crate::report;

/// Each sample spells out its stack, so with more than this they are summed, and lose their order.
const MOST_IN_ORDER: usize = 100_000;

pub fn write(out: &mut dyn Write, selection: &Selection<'_>) -> io::Result<()> {
    let (profile, mut all) = (selection.profile, selection.in_time_order());
    if all.len() > MOST_IN_ORDER {
        all.sort_by_key(|timed| (timed.thread, timed.stack));
    }
    let unit = if selection.metric.unit() == Unit::Count {
        "none"
    } else {
        selection.metric.unit().name()
    };
    let sum = |values: &[Timed]| values.iter().map(|timed| timed.value).sum::<f64>();
    let mut threads: Vec<&[Timed]> = all.chunk_by(|a, b| a.thread == b.thread).collect();
    threads.sort_by(|a, b| sum(b).total_cmp(&sum(a)));

    let mut functions = IndexSet::<_, foldhash::fast::RandomState>::default();
    write!(
        out,
        r#"{{"$schema":"https://www.speedscope.app/file-format-schema.json","exporter":"syscap","name":{},"profiles":["#,
        json!(report::title(profile))
    )?;
    for (index, values) in threads.into_iter().enumerate() {
        let thread = profile.thread(values[0].thread);
        let runs = values.chunk_by(|a, b| a.stack == b.stack);
        let stacks = runs.clone().map(|run| {
            let frames = selection
                .stacks
                .ancestry(run[0].stack)
                .map(|(_, frame)| profile.code.location(frame).function);
            let mut frames: Vec<usize> =
                frames.map(|function| functions.insert_full(function).0).collect();
            frames.reverse();
            frames
        });
        let name = format!("{} ({}) of {}", thread.name, thread.tid, thread.program);
        let opening = json!({ "type": "sampled", "name": name, "unit": unit, "startValue": 0, "endValue": sum(values), "weights": runs.map(sum).collect::<Vec<_>>() }).to_string();
        write!(
            out,
            r#"{}{},"samples":"#,
            if index > 0 { "," } else { "" },
            &opening[..opening.len() - 1]
        )?;
        serde_json::to_writer(&mut *out, &stacks.collect::<Vec<_>>())?;
        write!(out, "}}")?;
    }
    let frames = functions
        .iter()
        .map(|&id| profile.code.function(id))
        .map(|it| json!({ "name": &*it.name, "file": &*it.library }));
    writeln!(out, r#"],"shared":{}}}"#, json!({ "frames": frames.collect::<Vec<_>>() }))
}
