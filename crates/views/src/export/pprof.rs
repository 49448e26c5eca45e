//! Writes pprof's format, with one sample type for each metric.

use std::collections::BTreeMap;
use std::hash::Hash;
use std::io::{self, Write};

use prost::Message;
use syscap_profile::pprof_proto::{
    Function, Label, Line, Location, Mapping, Profile, Sample, ValueType,
};
use syscap_profile::{LocationId, Selection};

use crate::shared::IndexSet;
use crate::shared::warnings::serious_warnings;

/// Assigns IDs from 1, in the order of first use. pprof reserves the ID 0.
struct IdTable<T>(IndexSet<T>);

impl<T: Hash + Eq> IdTable<T> {
    fn new() -> Self {
        Self(IndexSet::default())
    }

    fn id(&mut self, value: T) -> u64 {
        self.0.insert_full(value).0 as u64 + 1
    }

    fn iter(&self) -> impl Iterator<Item = (u64, &T)> {
        (1..).zip(&self.0)
    }
}

impl IdTable<String> {
    /// Returns the index of `text` in pprof's string table, whose first entry is the empty string.
    fn intern(&mut self, text: &str) -> u64 {
        if text.is_empty() {
            return 0;
        }
        match self.0.get_index_of(text) {
            Some(index) => index as u64 + 1,
            None => self.id(text.into()),
        }
    }
}

pub fn write(out: &mut dyn Write, selection: &Selection<'_>) -> io::Result<()> {
    let profile = selection.profile;
    let metrics = selection.by_metric();
    let mut strings = IdTable::new();
    let mut location_ids = IdTable::new();
    let samples = samples(selection, &metrics, &mut strings, &mut location_ids);

    let mut function_ids = IdTable::new();
    let mut mapping_ids = IdTable::new();
    // pprof assumes that the first mapping is the main program.
    if let Some(thread) = profile.threads.first() {
        mapping_ids.id(&*thread.program);
    }
    let mut locations = Vec::new();
    for (id, frames) in location_ids.iter() {
        let mapping = mapping_ids.id(&profile.code.function_at(frames[0]).library);
        let lines = frames.iter().map(|&frame| {
            let location = profile.code.location(frame);
            let function = function_ids.id((location.function, location.file.as_deref()));
            Line { function, line: location.line.into() }
        });
        locations.push(Location { id, mapping, address: 0, lines: lines.collect() });
    }

    let functions = function_ids.iter().map(|(id, &(function, file))| Function {
        id,
        name: strings.intern(&profile.code.function(function).name),
        system_name: 0,
        file: strings.intern(file.unwrap_or_default()),
    });
    let functions = functions.collect();
    let mappings = mapping_ids.iter().map(|(id, library)| Mapping {
        id,
        file: strings.intern(library),
        has_functions: true,
        start: 0,
        offset: 0,
    });
    let mappings = mappings.collect();
    let sample_types = metrics.iter().map(|Selection { metric, .. }| ValueType {
        name: strings.intern(metric.name()),
        unit: strings.intern(metric.unit().name()),
    });
    let mut message = Profile {
        samples,
        locations,
        functions,
        mappings,
        sample_types: sample_types.collect(),
        default_sample_type: strings.intern(selection.metric.name()),
        comments: serious_warnings(selection)
            .iter()
            .map(|warning| strings.intern(warning))
            .collect(),
        time_nanos: profile.info.start_unix_seconds().unwrap_or(0).saturating_mul(1_000_000_000),
        duration_nanos: profile.info.duration_nanos().0,
        strings: vec![Vec::new()],
    };
    message.strings.extend(strings.0.into_iter().map(String::into_bytes));
    out.write_all(&message.encode_to_vec())
}

/// Returns one sample for each thread and stack, with a value for each of `metrics`.
fn samples(
    selection: &Selection<'_>,
    metrics: &[Selection<'_>],
    strings: &mut IdTable<String>,
    location_ids: &mut IdTable<Vec<LocationId>>,
) -> Vec<Sample> {
    let profile = selection.profile;
    let mut sums = BTreeMap::<_, Vec<i64>>::new();
    for (column, metric) in metrics.iter().enumerate() {
        for row in &metric.rows {
            let values =
                sums.entry((row.thread, row.stack)).or_insert_with(|| vec![0; metrics.len()]);
            values[column] += row.value as i64;
        }
    }

    let mut samples = Vec::with_capacity(sums.len());
    for ((thread, stack), values) in sums {
        let frames: Vec<LocationId> =
            selection.stacks.ancestry(stack).map(|(_, frame)| frame).collect();
        // A pprof location is one physical frame, together with the frames inlined into it.
        let locations = frames
            .split_inclusive(|&frame| !profile.code.location(frame).is_inlined)
            .map(|group| location_ids.id(group.to_vec()))
            .collect();
        let thread = profile.thread(thread);
        let mut labels = Vec::new();
        if !thread.program.is_empty() {
            let pid = profile.process(thread.process).pid.0.to_string();
            let tid = thread.tid.0.to_string();
            let pairs = [
                ("process", &*thread.program),
                ("thread", &thread.name),
                ("pid", &pid),
                ("tid", &tid),
            ];
            for (key, value) in pairs {
                labels.push(Label { key: strings.intern(key), text: strings.intern(value) });
            }
        }
        samples.push(Sample { locations, values, labels });
    }
    samples
}
