//! pprof's format, with a column for each metric.

use std::collections::BTreeMap;
use std::io::{self, Write};

use indexmap::IndexSet;
use prost::Message;

use crate::pprof::{Function, Label, Line, Location, Mapping, Profile, Sample, ValueType};
use crate::profile::{LocationId, Selection};
use crate::report;

/// Numbers things from 1, as they first come.
struct Ids<T>(IndexSet<T, foldhash::fast::RandomState>);

impl<T: std::hash::Hash + Eq> Ids<T> {
    fn new() -> Self {
        Self(IndexSet::default())
    }

    fn id(&mut self, thing: T) -> u64 {
        self.0.insert_full(thing).0 as u64 + 1
    }
}

pub fn write(out: &mut dyn Write, selection: &Selection<'_>) -> io::Result<()> {
    let (profile, all) = (selection.profile, selection.by_metric());
    let mut strings = Ids::<String>::new();
    let mut text = |text: &str| {
        if text.is_empty() {
            0
        } else {
            strings.0.get_index_of(text).map_or_else(|| strings.id(text.into()), |at| at as u64 + 1)
        }
    };
    let mut rows = BTreeMap::<_, Vec<i64>>::new();
    for (column, row) in
        all.iter().enumerate().flat_map(|(column, it)| it.rows.iter().map(move |row| (column, row)))
    {
        rows.entry((row.thread, row.stack)).or_insert_with(|| vec![0; all.len()])[column] +=
            row.value as i64;
    }

    // A location is a function with those that are inlined into it.
    let mut locations = Ids::<Vec<LocationId>>::new();
    let samples = rows.into_iter().map(|((thread, stack), values)| {
        let frames: Vec<LocationId> =
            selection.stacks.ancestry(stack).map(|(_, frame)| frame).collect();
        let groups = frames.split_inclusive(|&frame| !profile.code.location(frame).is_inlined);
        let thread = profile.thread(thread);
        let ids = [profile.process(thread.process).pid.0, thread.tid.0].map(|id| id.to_string());
        let labels = [
            ("process", &*thread.program),
            ("thread", &thread.name),
            ("pid", &ids[0]),
            ("tid", &ids[1]),
        ];
        let labels = labels
            .into_iter()
            .filter(|_| !thread.program.is_empty())
            .map(|(key, value)| Label { key: text(key), text: text(value) });
        Sample {
            locations: groups.map(|group| locations.id(group.to_vec())).collect(),
            values,
            labels: labels.collect(),
        }
    });
    let samples = samples.collect();

    let (mut functions, mut libraries) = (Ids::new(), Ids::new());
    // pprof takes the first for the program.
    profile.threads.iter().take(1).for_each(|thread| _ = libraries.id(&*thread.program));
    let locations = locations.0.iter().zip(1..).map(|(frames, id)| {
        let lines = frames.iter().map(|&frame| profile.code.location(frame));
        let lines = lines.map(|it| Line {
            function: functions.id((it.function, it.file.as_deref())),
            line: it.line.into(),
        });
        Location {
            id,
            mapping: libraries.id(&profile.code.function_at(frames[0]).library),
            address: 0,
            lines: lines.collect(),
        }
    });
    let locations = locations.collect();
    let functions = functions.0.iter().zip(1..).map(|(&(function, file), id)| Function {
        id,
        name: text(&profile.code.function(function).name),
        system_name: 0,
        file: text(file.unwrap_or_default()),
    });
    let mut message = Profile {
        samples,
        locations,
        functions: functions.collect(),
        mappings: libraries
            .0
            .iter()
            .zip(1..)
            .map(|(name, id)| Mapping {
                id,
                file: text(name),
                has_functions: true,
                start: 0,
                offset: 0,
            })
            .collect(),
        sample_types: all
            .iter()
            .map(|it| ValueType {
                name: text(it.metric.name()),
                unit: text(it.metric.unit().name()),
            })
            .collect(),
        default_sample_type: text(selection.metric.name()),
        comments: report::warnings(selection).iter().map(|warning| text(warning)).collect(),
        time_nanos: profile.facts.wall_seconds().unwrap_or(0).saturating_mul(1_000_000_000),
        duration_nanos: profile.facts.duration_nanos().0,
        strings: vec![Vec::new()],
    };
    message.strings.extend(strings.0.into_iter().map(String::into_bytes));
    out.write_all(&message.encode_to_vec())
}
