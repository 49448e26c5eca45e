//! pprof's profiles.

use std::borrow::Cow;

use anyhow::{Context, Result, ensure};
use foldhash::{HashMap, HashSet};
use prost::Message;
use syscap_format::{Pid, Stamp, Writer};

use super::STAMP;
use super::limits::{self, MAX_DEPTH};
use crate::capture::extension::{Program, Thread};
use crate::capture::totals::{Builder, Frame};
use crate::capture::{Input, varint};
use crate::pprof::Profile;
use crate::symbols::{UNKNOWN, library_name};
use crate::text::at_most_bytes;

/// Each takes some dozens of bytes of memory, however small it is in the file.
const MOST_FIELDS: usize = 20_000_000;

/// The number of each field at the start of `bytes`, up to one that no profile has.
fn fields(mut bytes: &[u8]) -> impl Iterator<Item = u64> {
    std::iter::from_fn(move || {
        let key = varint::take(&mut bytes)?;
        let len = varint::take(&mut bytes)?;
        match (key >> 3, key & 7) {
            (1..=6 | 11 | 13, 2) => bytes = bytes.get(len.try_into().ok()?..).unwrap_or_default(),
            (7..=10 | 12..=15, 0) => {}
            _ => return None,
        }
        Some(key >> 3)
    })
}

/// The format has no mark of its own, but its small numbers are no text.
pub fn is_start(bytes: &[u8]) -> bool {
    !super::folded::is_start(bytes) && fields(bytes).count() >= 3
}

/// The metric that a kind of value is, and what to multiply by.
fn metric(name: &str, unit: &str) -> Option<(&'static str, f64)> {
    let metric = match name {
        "samples" | "contentions" => "samples",
        "own-samples" => "own-samples",
        "cpu" => "cpu",
        "wait" | "delay" => "wait",
        "wall" => "wall",
        "allocated" | "alloc_space" => "allocated",
        "allocations" | "alloc_objects" => "allocations",
        "short-lived" => "short-lived",
        "peak" => "peak",
        "leaked" | "inuse_space" | "space" => "leaked",
        _ => return None,
    };
    let scale = match (["cpu", "wait", "wall"].contains(&metric), unit) {
        (true, "nanoseconds") => 1e-3,
        (true, "microseconds") | (false, "count" | "bytes") => 1.0,
        (true, "milliseconds") => 1e3,
        (true, "seconds") => 1e6,
        _ => return None,
    };
    Some((metric, scale))
}

pub fn convert(input: &Input, writer: &mut Writer) -> Result<()> {
    let (bytes, warnings) = super::read_whole(input)?;
    ensure!(
        fields(&bytes).nth(MOST_FIELDS).is_none(),
        "it has more than {MOST_FIELDS} samples, locations and names"
    );
    let damaged = "it looks like a pprof profile, but is damaged or cut short";
    let profile = Profile::decode(&bytes[..])
        .ok()
        .filter(|it| warnings.is_empty() && !it.strings.is_empty())
        .context(damaged)?;
    drop(bytes);
    let text = |index: u64| {
        profile.strings.get(index as usize).map(|it| String::from_utf8_lossy(it)).context(damaged)
    };

    let (mut columns, mut notes) = (Vec::<(&str, f64, usize)>::new(), Vec::new());
    // The default is the last, unless the profile names another.
    let mut kinds: Vec<_> = profile.sample_types.iter().enumerate().rev().collect();
    kinds.sort_by_key(|(_, kind)| kind.name != profile.default_sample_type);
    for &(index, kind) in &kinds {
        let name = text(kind.name)?;
        match metric(&name, &text(kind.unit)?)
            .filter(|(new, _)| columns.iter().all(|(old, ..)| old != new))
        {
            Some((metric, scale)) => columns.push((metric, scale, index)),
            None if name != "inuse_objects" => notes.push(format!(
                "its values of {} have no metric, and are left out",
                at_most_bytes(name.into(), 100)
            )),
            None => {}
        }
    }
    if columns.is_empty() {
        let &(index, kind) = kinds.first().context("it has no kind of value")?;
        columns.push(("samples", 1.0, index));
        notes = vec![format!(
            "figures are its values of {}, in {}",
            text(kind.name)?,
            text(kind.unit)?
        )];
    }
    notes.truncate(10);
    super::begin("pprof", input, notes, writer)?;

    let mut totals = Builder::default();
    let frames = frames(&profile, &text, &mut totals).context(damaged)?;
    let most_inlined = frames.values().map(Vec::len).max().unwrap_or(0);
    let locations: usize = profile.samples.iter().map(|sample| sample.locations.len()).sum();
    let stacks = profile.samples.iter().map(|sample| {
        sample.locations.iter().rev().filter_map(|location| frames.get(location)).flatten()
    });
    limits::precheck(locations.saturating_mul(most_inlined), stacks)?;
    let mut introduced = HashSet::default();
    // What rounding left over goes to the next sample, so that totals hold.
    let mut rests = vec![0.0; columns.len()];
    for sample in &profile.samples {
        let mut stack = 0;
        ensure!(sample.locations.len() <= MAX_DEPTH, "a stack has more than {MAX_DEPTH} frames");
        for location in sample.locations.iter().rev() {
            stack = frames
                .get(location)
                .context(damaged)?
                .iter()
                .fold(stack, |outer, &frame| totals.stack(outer, frame));
            limits::check_distinct_frames(totals.stack_count())?;
        }
        let value = |(&(_, scale, index), rest): (&(_, f64, usize), &mut f64)| {
            let value = *sample.values.get(index).context(damaged)?;
            ensure!(
                value >= 0,
                "it has negative values, as a difference of profiles does; give the two to `syscap diff`"
            );
            let exact = value as f64 * scale + *rest;
            let rounded = if value == 0 { 0 } else { exact.round() as u64 };
            *rest = (exact - rounded as f64).clamp(-1.0, 1.0);
            Ok(rounded)
        };
        let label = |key: &str| {
            let found =
                sample.labels.iter().find(|label| text(label.key).is_ok_and(|it| it == key));
            found
                .and_then(|label| text(label.text).ok())
                .map(|text| at_most_bytes(text.into(), 255))
                .unwrap_or_default()
        };
        let pid = label("pid").parse().unwrap_or(STAMP.pid.0);
        let (tid, stamp) = (label("tid").parse().unwrap_or(pid), Stamp::new(STAMP.time, Pid(pid)));
        if introduced.insert((pid, None)) {
            Program { name: label("process"), ..Program::default() }.write(writer, stamp)?;
            writer.process(stamp, label("process"))?;
        }
        if introduced.insert((pid, Some(tid))) {
            Thread { tid, name: label("thread") }.write(writer, stamp)?;
        }
        totals.add(
            pid,
            tid,
            stack,
            &columns.iter().zip(&mut rests).map(value).collect::<Result<Vec<_>>>()?,
        );
    }
    totals.write(&columns.iter().map(|column| column.0).collect::<Vec<_>>(), writer, STAMP)?;
    super::end(warnings, writer, STAMP)
}

/// The frames of each location, outermost first.
fn frames<'a>(
    profile: &Profile,
    text: &dyn Fn(u64) -> Result<Cow<'a, str>>,
    totals: &mut Builder,
) -> Option<HashMap<u64, Vec<Frame>>> {
    let mut functions = HashMap::default();
    for function in &profile.functions {
        let name = if function.name == 0 { function.system_name } else { function.name };
        functions.insert(
            function.id,
            (totals.string(&text(name).ok()?), totals.string(&text(function.file).ok()?)),
        );
    }
    let mappings: HashMap<_, _> =
        profile.mappings.iter().map(|mapping| (mapping.id, mapping)).collect();
    let mut frames = HashMap::default();
    for location in &profile.locations {
        let mapping = mappings.get(&location.mapping);
        let path = text(mapping.map_or(0, |mapping| mapping.file)).ok()?;
        let name = at_most_bytes(library_name(&path).into(), 255);
        let library = totals.string(&name);
        let lines = location.lines.iter().rev().enumerate().map(|(depth, line)| {
            let &(function, file) = functions.get(&line.function)?;
            Some((function, library, file, line.line.try_into().unwrap_or(0), depth > 0))
        });
        let mut lines = lines.collect::<Option<Vec<Frame>>>()?;
        if lines.is_empty() {
            let offset = |it: &&crate::pprof::Mapping| {
                location.address.wrapping_sub(it.start).wrapping_add(it.offset)
            };
            let name =
                mapping.map_or(UNKNOWN.into(), |mapping| format!("{name}+{:#x}", offset(mapping)));
            lines.push((totals.string(&name), library, totals.string(""), 0, false));
        }
        frames.insert(location.id, lines);
    }
    Some(frames)
}
