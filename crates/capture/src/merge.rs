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
struct Survey {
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
    let mut owners = BTreeMap::<Pid, Option<SystemId>>::new();
    let (mut symbols, mut merged) = (Vec::new(), BTreeSet::new());
    let mut overlaps = Overlaps::default();
    for input in inputs {
        let input = input?;
        let (mut reader, damage) = input.rewindable_reader()?;
        let survey = survey(&mut reader).with_context(|| input.cannot_read())?;
        let found = damage.into_iter().chain(damage_warnings(&reader));
        let warnings: Vec<String> = found.map(|text| format!("{}: {text}", input.name)).collect();
        notes.extend(warnings.clone());
        if !merged.insert((survey.system.clone(), survey.pids.clone(), reader.time_range())) {
            notes.push(format!(
                "{} repeats an earlier capture, so its figures count twice",
                input.name
            ));
        } else if let Some(system) = survey.system.clone() {
            notes.extend(overlaps.add(&input.name, system, survey.sampled));
        }

        // A capture that does not identify its system is assumed to come from the same one as the
        // others.
        let is_elsewhere = |owner: &Option<SystemId>| {
            owner.as_ref().zip(survey.system.as_ref()).is_some_and(|(theirs, ours)| theirs != ours)
        };
        let taken = survey.pids.iter().filter(|pid| owners.get(pid).is_some_and(is_elsewhere));
        let highest = owners.keys().chain(&survey.pids).map(|pid| pid.0.saturating_add(1)).max();
        let spare = (highest.unwrap_or(0).max(FIRST_SPARE_PID)..i32::MAX).map(Pid);
        let new_ids: BTreeMap<Pid, Pid> = taken.copied().zip(spare).collect();
        let renumber = |pid: &mut Pid| *pid = new_ids.get(pid).copied().unwrap_or(*pid);
        if let Some((old, new)) = new_ids.first_key_value() {
            let (name, count) = (&input.name, new_ids.len());
            notes.push(format!(
                "{name} comes from another system, so {count} of its process ids were changed, \
                 from {old} to {new} on"
            ));
        }
        for mut pid in survey.pids {
            renumber(&mut pid);
            owners.entry(pid).or_insert_with(|| survey.system.clone());
        }
        symbols.extend(survey.symbols.into_iter().map(|mut range| {
            renumber(&mut range.pid);
            range
        }));

        let start = reader.time_range().map_or(Nanos(0), |(start, _)| start);
        PartStart { warnings }.write(writer, Stamp::new(start, Pid::NONE))?;
        writer.append_with(&mut reader, |frame| {
            renumber(&mut frame.stamp.pid);
            if let Body::Fork { child, .. } = &mut frame.body {
                renumber(child);
            }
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

fn survey(reader: &mut Reader<File>) -> Result<Survey> {
    let (mut survey, mut files) = (Survey::default(), EmbeddedFiles::default());
    let big_endian = reader.header().big_endian;
    while let Some(frame) = reader.next_frame()? {
        survey.pids.insert(frame.stamp.pid);
        match frame.body {
            Body::Sample { .. } => survey.sampled.add(frame.stamp.pid, frame.stamp.time),
            Body::Fork { child, .. } => drop(survey.pids.insert(child)),
            Body::Metadata { id, value, .. } => {
                if let Some(Ok(Extension::RecordingInfo(it))) =
                    Extension::parse(id.as_bytes(), value.as_bytes())
                {
                    survey.system.get_or_insert((it.boot_id, it.pid_namespace));
                }
            }
            Body::FileChunk { path, is_last, data, .. }
                if sysprof_symbols::is_file(&path.to_string_lossy()) =>
            {
                if let Some(bytes) = files.add(&path.to_string_lossy(), is_last, data) {
                    let bytes = bytes.map_err(anyhow::Error::msg)?;
                    survey.symbols.extend(sysprof_symbols::decode(&bytes, big_endian));
                }
            }
            _ => {}
        }
    }
    survey.pids.retain(|pid| pid.0 > 0);
    Ok(survey)
}
