//! Joins captures into one that both syscap and Sysprof read correctly.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;

use anyhow::{Context, Result};
use syscap_format::{Body, Nanos, Pid, Reader, Stamp, Writer};

use crate::metadata::{Extension, PartStart};
use crate::overlap::{Overlaps, SampleExtent, SystemId};
use crate::{EmbeddedFiles, Input, damage_warnings, embed, sysprof_symbols};

/// Linux never gives out a process id this high.
const FIRST_SPARE_PID: i32 = (1 << 22) + 1;

/// The facts about a capture that must be known before its capture frames are copied.
#[derive(Default)]
struct InputSummary {
    system: Option<SystemId>,
    pids: BTreeSet<Pid>,
    sampled: SampleExtent,
    symbols: Vec<sysprof_symbols::SymbolRange>,
}

/// Copies all `inputs` to `writer`, and returns notes for the user.
pub fn merge(
    inputs: impl Iterator<Item = Result<Input>>,
    writer: &mut Writer,
) -> Result<Vec<String>> {
    let mut notes = Vec::new();
    let mut system_of_pid = BTreeMap::<Pid, Option<SystemId>>::new();
    let mut symbols = Vec::new();
    let mut seen_inputs = BTreeSet::new();
    let mut overlaps = Overlaps::default();
    for input in inputs {
        let input = input?;
        let (mut reader, damage) = input.rewindable_reader()?;
        let summary = summarize(&mut reader).with_context(|| input.cannot_read())?;
        let Input { is_being_written, .. } = input;
        // A file that is being written may end in the middle of a capture frame.
        let found =
            damage.into_iter().chain(damage_warnings(&reader)).filter(|_| !is_being_written);
        let warnings: Vec<String> = found.map(|text| format!("{}: {text}", input.name)).collect();
        notes.extend(warnings.clone());
        if !seen_inputs.insert((summary.system.clone(), summary.pids.clone(), reader.time_range()))
        {
            notes.push(format!(
                "{} repeats an earlier capture, so its figures count twice",
                input.name
            ));
        } else if let Some(system) = summary.system.clone() {
            notes.extend(overlaps.add(&input.name, system, summary.sampled));
        }

        // A capture that does not identify its system is assumed to come from the same one as the
        // others.
        let is_elsewhere = |owner: &Option<SystemId>| {
            owner.as_ref().zip(summary.system.as_ref()).is_some_and(|(theirs, ours)| theirs != ours)
        };
        let conflicting_pids =
            summary.pids.iter().filter(|pid| system_of_pid.get(pid).is_some_and(is_elsewhere));
        let highest =
            system_of_pid.keys().chain(&summary.pids).map(|pid| pid.0.saturating_add(1)).max();
        let spare = (highest.unwrap_or(0).max(FIRST_SPARE_PID)..i32::MAX).map(Pid);
        let new_ids: BTreeMap<Pid, Pid> = conflicting_pids.copied().zip(spare).collect();
        let renumber = |pid: &mut Pid| *pid = new_ids.get(pid).copied().unwrap_or(*pid);
        if let Some((old, new)) = new_ids.first_key_value() {
            let (name, count) = (&input.name, new_ids.len());
            notes.push(format!(
                "{name} comes from another system, so {count} of its process ids were renumbered; \
                 the first, {old}, is now {new}"
            ));
        }
        for mut pid in summary.pids {
            renumber(&mut pid);
            system_of_pid.entry(pid).or_insert_with(|| summary.system.clone());
        }
        symbols.extend(summary.symbols.into_iter().map(|mut range| {
            renumber(&mut range.pid);
            range
        }));

        let start = reader.time_range().map_or(Nanos(0), |(start, _)| start);
        PartStart { warnings, is_being_written }.write(writer, Stamp::new(start, Pid::NONE))?;
        writer.append_with(&mut reader, |frame| {
            renumber(&mut frame.stamp.pid);
            if let Body::Fork { child, .. } = &mut frame.body {
                renumber(child);
            }
            // Each input's symbol file is dropped, since a merged one is written below.
            !matches!(frame.body, Body::FileChunk { path, .. } if sysprof_symbols::is_file(&path.to_string_lossy()))
        })?;
    }
    // Sysprof reads only the first symbol file, so all inputs share one.
    if !symbols.is_empty() {
        let stamp = Stamp::new(Nanos(0), Pid::NONE);
        embed(writer, stamp, sysprof_symbols::FILE, &sysprof_symbols::encode(symbols))?;
    }
    writer.flush()?;
    Ok(notes)
}

fn summarize(reader: &mut Reader<File>) -> Result<InputSummary> {
    let (mut summary, mut files) = (InputSummary::default(), EmbeddedFiles::default());
    let big_endian = reader.header().big_endian;
    while let Some(frame) = reader.next_frame()? {
        summary.pids.insert(frame.stamp.pid);
        match frame.body {
            Body::Sample { .. } => summary.sampled.add(frame.stamp.pid, frame.stamp.time),
            Body::Fork { child, .. } => drop(summary.pids.insert(child)),
            Body::Metadata { id, value, .. } => {
                if let Some(Ok(Extension::RecordingInfo(it))) =
                    Extension::parse(id.as_bytes(), value.as_bytes())
                {
                    summary.system.get_or_insert((it.boot_id, it.pid_namespace));
                }
            }
            Body::FileChunk { path, is_last, data, .. }
                if sysprof_symbols::is_file(&path.to_string_lossy()) =>
            {
                if let Some(bytes) = files.add(&path.to_string_lossy(), is_last, data) {
                    let bytes = bytes.map_err(anyhow::Error::msg)?;
                    summary.symbols.extend(sysprof_symbols::decode(&bytes, big_endian));
                }
            }
            _ => {}
        }
    }
    summary.pids.retain(|pid| pid.0 > 0);
    Ok(summary)
}
