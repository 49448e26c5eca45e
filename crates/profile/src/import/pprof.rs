//! Imports pprof profiles.

use std::borrow::Cow;

use anyhow::{Context, Result, ensure};
use foldhash::{HashMap, HashSet};
use prost::Message;
use syscap_base::text::{file_name, truncate_bytes};
use syscap_base::varint;
use syscap_capture::metadata::{Program, ThreadName};
use syscap_capture::totals::{NamedFrame, TotalsBuilder};
use syscap_capture::{Event, Input, NodeId, Sink, UNKNOWN, emit_metadata};
use syscap_format::{Pid, Stamp, Tid};

use super::common::{self, DEFAULT_STAMP};
use super::limits::{self, MAX_DEPTH};
use crate::model::{Metric, Unit};
use crate::pprof_proto::{Profile, Sample};

/// A decoded field takes some dozens of bytes of memory, however small it is in the file.
const MAX_FIELDS: usize = 20_000_000;
const MAX_NAME_BYTES: usize = 255;
const MAX_NOTES: usize = 10;
const DAMAGED: &str = "it looks like a pprof profile, but is damaged or cut short";

/// The frames of each location, outermost first, by the location's id.
type LocationFrames = HashMap<u64, Vec<NamedFrame>>;

/// One of the profile's sample types, and the metric that it becomes.
struct Column {
    metric: Metric,
    /// The position of the column among a sample's values.
    index: usize,
    /// The factor that converts a value to the metric's unit.
    scale: f64,
    /// What rounding has left over. It goes to the next sample, so that the total stays right.
    remainder: f64,
}

/// The format has no magic number, so this looks for a few plausible fields. Text can look like those
/// too, so the caller must rule it out first.
pub fn detect(start: &[u8]) -> bool {
    field_numbers(start).count() >= 3
}

pub fn import(input: &Input, sink: &mut impl Sink) -> Result<()> {
    let profile = read(input)?;
    let (mut columns, notes) = choose_columns(&profile)?;
    common::emit_totals_start(sink, "pprof", input, notes)?;

    let mut totals = TotalsBuilder::default();
    let frames = location_frames(&profile, &mut totals).context(DAMAGED)?;
    precheck(&profile, &frames)?;
    let mut threads = ThreadNamer::default();
    let mut values = Vec::new();
    for sample in &profile.samples {
        let stack = intern_stack(sample, &frames, &mut totals)?;
        let (pid, tid) = threads.identify(&profile, sample, sink)?;
        values.clear();
        for column in &mut columns {
            values.push(column.convert(sample)?);
        }
        totals.add(pid, tid, stack, &values);
    }
    let metrics = columns.iter().map(|column| column.metric.to_string()).collect();
    sink.emit(DEFAULT_STAMP, Event::Totals(&totals.finish(metrics)))?;
    common::emit_end(sink, DEFAULT_STAMP, Vec::new())
}

fn read(input: &Input) -> Result<Profile> {
    let (bytes, warnings) = common::read_all(input)?;
    ensure!(
        field_numbers(&bytes).nth(MAX_FIELDS).is_none(),
        "it has more than {MAX_FIELDS} samples, locations and names"
    );
    let profile = Profile::decode(&bytes[..]).ok().context(DAMAGED)?;
    ensure!(warnings.is_empty() && !profile.strings.is_empty(), DAMAGED);
    Ok(profile)
}

/// The numbers of the top-level fields in `bytes`, up to the first that no profile has.
fn field_numbers(mut bytes: &[u8]) -> impl Iterator<Item = u64> {
    const VARINT: u64 = 0;
    const LENGTH_DELIMITED: u64 = 2;
    std::iter::from_fn(move || {
        let key = varint::take(&mut bytes)?;
        let value = varint::take(&mut bytes)?;
        let number = key >> 3;
        match (number, key & 7) {
            (1..=6 | 11 | 13, LENGTH_DELIMITED) => {
                bytes = bytes.get(value.try_into().ok()?..).unwrap_or_default();
            }
            (7..=10 | 12..=15, VARINT) => {}
            _ => return None,
        }
        Some(number)
    })
}

fn string(profile: &Profile, index: u64) -> Result<Cow<'_, str>> {
    Ok(String::from_utf8_lossy(profile.strings.get(index as usize).context(DAMAGED)?))
}

/// Returns the columns with the default one first, and notes about the sample types that are left out.
fn choose_columns(profile: &Profile) -> Result<(Vec<Column>, Vec<String>)> {
    // The default type is the last, unless the profile names another.
    let mut types: Vec<_> = profile.sample_types.iter().enumerate().rev().collect();
    types.sort_by_key(|(_, sample_type)| sample_type.name != profile.default_sample_type);

    let mut columns = Vec::<Column>::new();
    let mut notes = Vec::new();
    for &(index, sample_type) in &types {
        let name = string(profile, sample_type.name)?;
        let column = Column::new(index, &name, &string(profile, sample_type.unit)?);
        match column.filter(|new| columns.iter().all(|known| known.metric != new.metric)) {
            Some(column) => columns.push(column),
            // Every heap profile of Go's has this type, so a note about it would only be noise.
            None if name == "inuse_objects" => {}
            None => notes.push(format!(
                "its values of {} have no metric, and are left out",
                truncate_bytes(name.into(), 100)
            )),
        }
    }
    if columns.is_empty() {
        let &(index, sample_type) = types.first().context("it has no sample types")?;
        columns.push(Column { metric: Metric::Samples, index, scale: 1.0, remainder: 0.0 });
        notes = vec![format!(
            "figures are its values of {}, in {}",
            string(profile, sample_type.name)?,
            string(profile, sample_type.unit)?
        )];
    }
    notes.truncate(MAX_NOTES);
    Ok((columns, notes))
}

impl Column {
    /// Returns `None` unless a metric matches the sample type's name and unit.
    fn new(index: usize, name: &str, unit: &str) -> Option<Self> {
        let metric = match name {
            "contentions" => Metric::Samples,
            "delay" => Metric::Wait,
            "alloc_space" => Metric::Allocated,
            "alloc_objects" => Metric::Allocations,
            "inuse_space" | "space" => Metric::Leaked,
            _ => name.parse().ok()?,
        };
        let scale = match (metric.unit(), unit) {
            (Unit::Microseconds, "nanoseconds") => 1e-3,
            (Unit::Microseconds, "microseconds") => 1.0,
            (Unit::Microseconds, "milliseconds") => 1e3,
            (Unit::Microseconds, "seconds") => 1e6,
            (Unit::Count | Unit::Bytes, "count" | "bytes") => 1.0,
            _ => return None,
        };
        Some(Self { metric, index, scale, remainder: 0.0 })
    }

    /// Returns the sample's value in the metric's unit.
    fn convert(&mut self, sample: &Sample) -> Result<u64> {
        let value = *sample.values.get(self.index).context(DAMAGED)?;
        ensure!(
            value >= 0,
            "it has negative values, as a difference of profiles does; give the two to `syscap diff`"
        );
        let exact = value as f64 * self.scale + self.remainder;
        let rounded = if value == 0 { 0 } else { exact.round() as u64 };
        self.remainder = (exact - rounded as f64).clamp(-1.0, 1.0);
        Ok(rounded)
    }
}

/// Returns `None` if the profile refers to a string or a function that it lacks.
fn location_frames(profile: &Profile, totals: &mut TotalsBuilder) -> Option<LocationFrames> {
    let mut functions = HashMap::default();
    for function in &profile.functions {
        let name = if function.name == 0 { function.system_name } else { function.name };
        let name = totals.intern_string(&string(profile, name).ok()?);
        let file = totals.intern_string(&string(profile, function.file).ok()?);
        functions.insert(function.id, (name, file));
    }
    let mappings: HashMap<_, _> =
        profile.mappings.iter().map(|mapping| (mapping.id, mapping)).collect();

    let mut frames_by_id = HashMap::default();
    for location in &profile.locations {
        let mapping = mappings.get(&location.mapping);
        let path = string(profile, mapping.map_or(0, |mapping| mapping.file)).ok()?;
        let library_name = truncate_bytes(file_name(&path).into(), MAX_NAME_BYTES);
        let library = totals.intern_string(&library_name);
        let mut frames = Vec::with_capacity(location.lines.len().max(1));
        for (depth, line) in location.lines.iter().rev().enumerate() {
            let &(function, file) = functions.get(&line.function)?;
            let line = line.line.try_into().unwrap_or(0);
            frames.push(NamedFrame { function, library, file, line, is_inlined: depth > 0 });
        }
        if frames.is_empty() {
            let name = mapping.map_or(UNKNOWN.into(), |mapping| {
                let offset =
                    location.address.wrapping_sub(mapping.start).wrapping_add(mapping.offset);
                format!("{library_name}+{offset:#x}")
            });
            let function = totals.intern_string(&name);
            let file = totals.intern_string("");
            frames.push(NamedFrame { function, library, file, line: 0, is_inlined: false });
        }
        frames_by_id.insert(location.id, frames);
    }
    Some(frames_by_id)
}

/// Refuses a profile with far too many frames before any memory is spent on them.
fn precheck(profile: &Profile, frames: &LocationFrames) -> Result<()> {
    let max_frames_per_location = frames.values().map(Vec::len).max().unwrap_or(0);
    let locations: usize = profile.samples.iter().map(|sample| sample.locations.len()).sum();
    let stacks = profile.samples.iter().map(|sample| {
        sample.locations.iter().rev().filter_map(|location| frames.get(location)).flatten()
    });
    limits::precheck(locations.saturating_mul(max_frames_per_location), stacks)
}

fn intern_stack(
    sample: &Sample,
    frames: &LocationFrames,
    totals: &mut TotalsBuilder,
) -> Result<NodeId> {
    ensure!(sample.locations.len() <= MAX_DEPTH, "a stack has more than {MAX_DEPTH} frames");
    let mut stack = NodeId::ROOT;
    for location in sample.locations.iter().rev() {
        for &frame in frames.get(location).context(DAMAGED)? {
            stack = totals.intern_stack(stack, frame);
        }
        limits::check_distinct_frames(totals.stack_count())?;
    }
    Ok(stack)
}

/// Reads the ids and names of processes and threads from the labels of samples.
#[derive(Default)]
struct ThreadNamer {
    processes: HashSet<Pid>,
    threads: HashSet<(Pid, Tid)>,
}

impl ThreadNamer {
    /// Returns the process and the thread of a sample, and emits their names if they are new.
    fn identify(
        &mut self,
        profile: &Profile,
        sample: &Sample,
        sink: &mut impl Sink,
    ) -> Result<(Pid, Tid)> {
        let pid = label(profile, sample, "pid").parse().map_or(DEFAULT_STAMP.pid, Pid);
        let tid = label(profile, sample, "tid").parse().map_or(pid.into(), Tid);
        let stamp = Stamp::new(DEFAULT_STAMP.time, pid);
        if self.processes.insert(pid) {
            let name = label(profile, sample, "process");
            common::emit_program(
                sink,
                stamp,
                Program { name: name.clone(), ..Program::default() },
                &name,
            )?;
        }
        if self.threads.insert((pid, tid)) {
            emit_metadata(
                sink,
                stamp,
                ThreadName {
                    is_renamed: false,
                    tid: tid.0,
                    name: label(profile, sample, "thread"),
                },
            )?;
        }
        Ok((pid, tid))
    }
}

/// Returns the text of a sample's label, which is empty if the sample has no such label.
fn label(profile: &Profile, sample: &Sample, key: &str) -> String {
    let found =
        sample.labels.iter().find(|label| string(profile, label.key).is_ok_and(|name| name == key));
    let text = found.and_then(|label| string(profile, label.text).ok()).unwrap_or_default();
    truncate_bytes(text.into(), MAX_NAME_BYTES)
}
