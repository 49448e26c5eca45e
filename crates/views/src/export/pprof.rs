//! Writes pprof's format, with one sample type for each metric.

use std::collections::BTreeMap;
use std::hash::Hash;
use std::io::{self, Write};

use prost::Message;
use syscap_capture::metadata::WALL_CLOCK;
use syscap_capture::symbols::ModuleId;
use syscap_profile::pprof_proto::{
    Function, Label, Line, Location, Mapping, Profile, Sample, ValueType,
};
use syscap_profile::{CodeModuleId, LocationId, Metric, MetricSource, Selection, Thread};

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

/// Processes map a module at different addresses. In the export, each module has one range of this size,
/// in which an address is the range's start plus the offset in the file.
const MAPPING_BYTES: u64 = 1 << 36;

/// A module, or else the name of a library whose addresses are unknown.
type MappingKey<'a> = Result<CodeModuleId, &'a str>;

/// One value of each sample.
struct Column<'a> {
    selection: Selection<'a>,
    unit: &'static str,
    /// The number of those units in one unit of the selection's metric.
    scale: i64,
}

pub fn write(out: &mut dyn Write, selection: &Selection<'_>) -> io::Result<()> {
    let metrics = selection.by_metric().into_iter();
    let columns: Vec<_> = metrics
        .map(|selection| Column { unit: selection.metric.unit().name(), selection, scale: 1 })
        .collect();
    write_columns(out, selection, &columns)
}

/// Writes the sample types of Go's own CPU profiles, by which profiling servers recognize one.
pub fn write_like_go(out: &mut dyn Write, selection: &Selection<'_>) -> io::Result<()> {
    let mut columns =
        vec![Column { selection: selection.with_metric(Metric::Samples), unit: "count", scale: 1 }];
    if selection.metric == Metric::Cpu {
        columns.push(Column {
            selection: selection.with_metric(Metric::Cpu),
            unit: "nanoseconds",
            scale: 1_000,
        });
    }
    write_columns(out, selection, &columns)
}

fn write_columns(
    out: &mut dyn Write,
    selection: &Selection<'_>,
    columns: &[Column<'_>],
) -> io::Result<()> {
    let profile = selection.profile;
    let (code, info) = (&profile.code, &profile.info);
    let mut strings = IdTable::new();
    let mut location_ids = IdTable::new();
    let samples = samples(selection, columns, &mut strings, &mut location_ids);

    let mapping_key = |frame: LocationId| -> MappingKey<'_> {
        let address = code.location(frame).address.filter(|it| it.offset < MAPPING_BYTES);
        address.map(|address| address.module).ok_or(&code.function_at(frame).library)
    };
    let mut function_ids = IdTable::new();
    let mut mapping_ids = IdTable::new();
    // pprof assumes that the first mapping is the main program.
    if let Some(Thread { program, .. }) = profile.threads.first() {
        let mut frames = location_ids.iter().map(|(_, frames)| frames[0]);
        let in_program = frames.find(|&frame| code.function_at(frame).library == *program);
        mapping_ids.id(in_program.map_or(Err(&**program), mapping_key));
    }
    let mut locations = Vec::new();
    for (id, frames) in location_ids.iter() {
        let key = mapping_key(frames[0]);
        let mapping = mapping_ids.id(key);
        let address = code.location(frames[0]).address.filter(|_| key.is_ok());
        let address = address.map_or(0, |address| mapping * MAPPING_BYTES + address.offset);
        let lines = frames.iter().map(|&frame| {
            let location = code.location(frame);
            let function = function_ids.id((location.function, location.file.as_deref()));
            Line { function, line: location.line.into() }
        });
        locations.push(Location { id, mapping, address, lines: lines.collect() });
    }

    let functions = function_ids.iter().map(|(id, &(function, file))| Function {
        id,
        name: strings.intern(&code.function(function).name),
        system_name: 0,
        file: strings.intern(file.unwrap_or_default()),
    });
    let functions = functions.collect();
    let mappings = mapping_ids.iter().map(|(id, key)| {
        let named = Mapping { id, has_functions: true, ..Mapping::default() };
        match key.map(|module| code.module(module)) {
            Err(library) => Mapping { file: strings.intern(library), ..named },
            Ok(module) => Mapping {
                start: id * MAPPING_BYTES,
                end: (id + 1) * MAPPING_BYTES,
                file: strings.intern(&module.path),
                build_id: if let ModuleId::BuildId(id) = &module.id {
                    strings.intern(id)
                } else {
                    0
                },
                ..named
            },
        }
    });
    let mappings = mappings.collect();
    let mut value_type =
        |name, unit| ValueType { name: strings.intern(name), unit: strings.intern(unit) };
    let sample_types =
        columns.iter().map(|it| value_type(it.selection.metric.name(), it.unit)).collect();
    let (name, unit, period) = period(selection).unwrap_or_default();
    let mut message = Profile {
        samples,
        locations,
        functions,
        mappings,
        sample_types,
        period_type: (period > 0).then(|| value_type(name, unit)),
        period: period as i64,
        default_sample_type: strings.intern(selection.metric.name()),
        comments: serious_warnings(selection)
            .iter()
            .map(|warning| strings.intern(warning))
            .collect(),
        time_nanos: info.unix_span().map_or_else(
            || info.start_unix_seconds().unwrap_or(0).saturating_mul(1_000_000_000),
            |span| span.start,
        ),
        duration_nanos: info.duration_nanos().0,
        strings: vec![Vec::new()],
    };
    message.strings.extend(strings.0.into_iter().map(String::into_bytes));
    out.write_all(&message.encode_to_vec())
}

/// The name and the unit of what triggers a sample, and the amount of it between two samples.
fn period<'a>(selection: &Selection<'a>) -> Option<(&'a str, &'static str, u64)> {
    let info = &selection.profile.info;
    if selection.metric.source() == MetricSource::Heap {
        return Some(("space", "bytes", info.heap_interval().max(1)));
    }
    let recording = info.recordings().next()?;
    Some(match &*recording.event {
        _ if recording.is_cpu_time => ("cpu", "nanoseconds", recording.period),
        WALL_CLOCK => ("wall", "nanoseconds", recording.period),
        event => (event, "count", recording.period),
    })
}

/// Returns one sample for each thread and stack, with a value for each of `columns`.
fn samples(
    selection: &Selection<'_>,
    columns: &[Column<'_>],
    strings: &mut IdTable<String>,
    location_ids: &mut IdTable<Vec<LocationId>>,
) -> Vec<Sample> {
    let profile = selection.profile;
    let mut sums = BTreeMap::<_, Vec<i64>>::new();
    for (index, column) in columns.iter().enumerate() {
        for row in &column.selection.rows {
            let values =
                sums.entry((row.thread, row.stack)).or_insert_with(|| vec![0; columns.len()]);
            values[index] =
                values[index].saturating_add((row.value as i64).saturating_mul(column.scale));
        }
    }

    // The labels of `record --label` apply to all samples only if all recordings have them.
    let recordings = || profile.info.recordings();
    let mut shared_labels: Vec<_> = recordings().take(1).flat_map(|first| &first.labels).collect();
    shared_labels
        .retain(|&(key, value)| recordings().all(|other| other.labels.get(key) == Some(value)));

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
        let mut label =
            |key: &str, text: &str| Label { key: strings.intern(key), text: strings.intern(text) };
        let mut labels: Vec<_> =
            shared_labels.iter().map(|(key, value)| label(key, value)).collect();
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
                if shared_labels.iter().all(|&(shared, _)| shared != key) {
                    labels.push(label(key, value));
                }
            }
        }
        samples.push(Sample { locations, values, labels });
    }
    samples
}
