//! `syscap info`

use std::io::{self, Write};

use anyhow::Result;
use serde_json::{Map, Value, json};

use super::input::InputArgs;
use super::{to_stdout, write_json};
use crate::profile::Facts;
use crate::report;
use crate::text::harmless;

/// Show how a capture was recorded and what it holds
#[derive(clap::Args)]
pub struct Info {
    #[command(flatten)]
    input: InputArgs,

    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl Info {
    pub fn run(self) -> Result<()> {
        let facts = Facts::load(&self.input.open()?)?;
        to_stdout(|out| {
            Ok(if self.json {
                write_json(out, &to_json(&facts), true)
            } else {
                print(out, &facts)
            }?)
        })
    }
}

fn print(out: &mut dyn Write, facts: &Facts) -> io::Result<()> {
    report::details(facts)
        .iter()
        .try_for_each(|(title, value)| writeln!(out, "{title:<12}{}", harmless(value)))
}

fn to_json(facts: &Facts) -> Value {
    let frames: Map<_, _> =
        facts.counts.iter().map(|(kind, count)| (kind.name().into(), count.into())).collect();
    let recordings = facts.parts.iter().filter_map(|part| {
        let it = part.recording.as_ref()?;
        let is_sampled = it.period > 0;
        Some(json!({
            "target": it.target,
            "sampler": it.sampler,
            "event": is_sampled.then_some(&it.event),
            "period": is_sampled.then_some(it.period),
            "unwind": is_sampled.then_some(&it.unwind),
            "kernel_stacks": it.kernel,
            "host": it.host,
            "labels": it.labels,
            "kernel_release": it.kernel_release,
            "architecture": it.architecture,
            "recorder_version": it.recorder,
            "finished": part.end.is_some(),
            "exit_status": part.end.and_then(|end| end.exit_status),
            "notes": it.notes,
        }))
    });
    let mut samplers: Vec<&str> = facts.recordings().map(|it| &*it.sampler).collect();
    samplers.dedup();
    json!({
        "started": facts.wall_time,
        "duration": facts.duration(),
        "byte_order": if facts.big_endian { "big" } else { "little" },
        "sampler": match samplers[..] { [] => "unknown", [only] => only, _ => "mixed" },
        "recordings": recordings.collect::<Vec<_>>(),
        "frames": frames,
        "lost": {
            "samples": facts.loss.samples,
            "events": facts.loss.all_events(),
            "counted": facts.is_accounted(),
        },
        "files": facts.files,
        "damaged": facts.is_damaged,
        "warnings": facts.warnings,
    })
}
