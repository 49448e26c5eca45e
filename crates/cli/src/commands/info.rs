//! `syscap info`, which prints a capture's metadata.

use std::io::{self, Write};

use anyhow::Result;
use serde_json::{Map, Value, json};
use syscap_base::text::escape_control;
use syscap_profile::CaptureInfo;
use syscap_views::shared::details;

use super::input::InputArgs;
use super::output::{to_stdout, write_json};

/// Show how a capture was recorded and what it contains
#[derive(clap::Args)]
pub struct InfoArgs {
    #[command(flatten)]
    input: InputArgs,

    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl InfoArgs {
    pub fn run(self) -> Result<()> {
        let facts = CaptureInfo::load(&self.input.open(&Default::default())?)?;
        to_stdout(|out| {
            if self.json {
                write_json(out, &to_json(&facts), true)?;
            } else {
                print(out, &facts)?;
            }
            Ok(())
        })
    }
}

fn print(out: &mut dyn Write, facts: &CaptureInfo) -> io::Result<()> {
    for (title, value) in details::details(facts) {
        writeln!(out, "{title:<12}{}", escape_control(&value))?;
    }
    Ok(())
}

fn to_json(facts: &CaptureInfo) -> Value {
    let frame_counts: Map<_, _> =
        facts.counts.iter().map(|(kind, count)| (kind.name().into(), count.into())).collect();
    let recordings = facts.parts.iter().filter_map(|part| {
        let recording = part.recording.as_ref()?;
        let is_sampled = recording.period > 0;
        Some(json!({
            "target": recording.target,
            "sampler": recording.sampler,
            "event": is_sampled.then_some(&recording.event),
            "period": is_sampled.then_some(recording.period),
            "unwind": is_sampled.then_some(&recording.unwind),
            "kernel_stacks": recording.kernel,
            "host": recording.host,
            "labels": recording.labels,
            "kernel_release": recording.kernel_release,
            "architecture": recording.architecture,
            "recorder_version": recording.recorder,
            "finished": part.end.is_some(),
            "exit_status": part.end.and_then(|end| end.exit_status),
            "notes": recording.notes,
        }))
    });
    let mut samplers: Vec<&str> = facts.recordings().map(|recording| &*recording.sampler).collect();
    samplers.dedup();
    json!({
        "started": facts.wall_time,
        "duration": facts.duration_micros(),
        "byte_order": if facts.big_endian { "big" } else { "little" },
        "sampler": match samplers[..] { [] => "unknown", [only] => only, _ => "mixed" },
        "recordings": recordings.collect::<Vec<_>>(),
        "frames": frame_counts,
        "lost": {
            "samples": facts.loss.samples,
            "events": facts.loss.all_events(),
            "counted": facts.tracks_losses(),
        },
        "files": facts.embedded_files,
        "damaged": facts.is_damaged,
        "warnings": facts.warnings,
    })
}
