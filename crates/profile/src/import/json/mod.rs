//! Imports the profile formats that are JSON. They are told apart by their top-level keys.

mod cpuprofile;
mod firefox;
mod speedscope;

use std::io::Read;

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use serde::de::IgnoredAny;
use syscap_base::text::{bytes, decode, file_name};
use syscap_capture::{Input, Sink};

use super::{Options, other_formats};

/// A parsed file takes up to about ten times its size in memory.
const MAX_BYTES: u64 = 256 << 20;
const DANGLING: &str = "it refers to an entry that it does not have";

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Keys {
    nodes: Option<IgnoredAny>,
    snapshot: Option<IgnoredAny>,
    profiles: Option<IgnoredAny>,
    threads: Option<IgnoredAny>,
    processes: Option<IgnoredAny>,
    trace_events: Option<IgnoredAny>,
    head: Option<IgnoredAny>,
}

/// Folded stacks may start with a bracket too, as in `{main}` or `[unknown]`.
pub fn detect(start: &[u8]) -> bool {
    let text = decode(start);
    let mut characters = text.chars().filter(|character| !character.is_whitespace());
    matches!(
        [characters.next(), characters.next()],
        [Some('{'), Some('"')] | [Some('['), Some('{')]
    )
}

pub fn import(input: &Input, options: &Options<'_>, sink: &mut impl Sink) -> Result<()> {
    let mut raw = Vec::new();
    input.contents()?.take(MAX_BYTES + 1).read_to_end(&mut raw)?;
    ensure!(raw.len() as u64 <= MAX_BYTES, "it has more than {} of JSON", bytes(MAX_BYTES));
    let text = &*decode(&raw);
    let refuse = |name| bail!(other_formats::refusal(name));
    if text.trim_start().starts_with('[') {
        return refuse("a trace in Chrome's format");
    }
    match serde_json::from_str(text).context("its JSON is damaged or cut short")? {
        Keys { trace_events: Some(_), .. } => refuse("a trace in Chrome's format"),
        Keys { snapshot: Some(_), .. } => refuse("a heap snapshot of V8"),
        Keys { head: Some(_), .. } => refuse("a heap profile or an early CPU profile of V8"),
        Keys { nodes: Some(_), .. } => cpuprofile::import(text, input, sink),
        Keys { profiles: Some(_), .. } => speedscope::import(text, input, sink),
        Keys { threads: Some(_), processes: Some(_), .. } => bail!(
            "it is a raw Gecko profile; open it in the Firefox Profiler, and download it from there"
        ),
        Keys { threads: Some(_), .. } => firefox::import(text, input, options, sink),
        _ => {
            bail!("it is JSON, but not a profile of V8, speedscope, the Firefox Profiler or samply")
        }
    }
}

/// The path in a script's URL, and the name of its file.
fn script_path(url: &str) -> (&str, &str) {
    let path = url.strip_prefix("file://").unwrap_or(url);
    (path, file_name(path))
}
