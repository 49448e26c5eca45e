//! Imports speedscope's format. Each of its profiles becomes a thread, and has either samples or the times at
//! which frames opened and closed.

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use syscap_capture::totals::NamedFrame;
use syscap_capture::{Input, NodeId, Sink};
use syscap_format::Tid;

use super::{DANGLING, script_path};
use crate::import::common::DEFAULT_STAMP;
use crate::import::named_stacks::NamedStacks;
use crate::model::Metric;

#[derive(Deserialize)]
struct File {
    shared: Shared,
    profiles: Vec<Profile>,
}

#[derive(Deserialize)]
struct Shared {
    frames: Vec<Frame>,
}

#[derive(Deserialize)]
struct Frame {
    name: Box<str>,
    file: Option<Box<str>>,
    line: Option<i64>,
}

#[derive(Deserialize)]
struct Profile {
    name: Option<Box<str>>,
    unit: Unit,
    /// Each sample lists its frames from the outermost on.
    #[serde(default)]
    samples: Vec<Box<[u32]>>,
    #[serde(default)]
    weights: Vec<f64>,
    #[serde(default)]
    events: Vec<FrameEvent>,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Unit {
    Nanoseconds,
    Microseconds,
    Milliseconds,
    Seconds,
    Bytes,
    None,
}

#[derive(Deserialize)]
struct FrameEvent {
    /// `O` opens a frame, and `C` closes it.
    #[serde(rename = "type")]
    kind: char,
    at: f64,
    frame: u32,
}

impl Unit {
    /// The value in each column that one unit stands for.
    fn factors(&self) -> [f64; 3] {
        match self {
            Self::Nanoseconds => [1e-3, 0.0, 0.0],
            Self::Microseconds => [1.0, 0.0, 0.0],
            Self::Milliseconds => [1e3, 0.0, 0.0],
            Self::Seconds => [1e6, 0.0, 0.0],
            Self::Bytes => [0.0, 1.0, 0.0],
            Self::None => [0.0, 0.0, 1.0],
        }
    }
}

pub fn import(text: &str, input: &Input, sink: &mut impl Sink) -> Result<()> {
    let file: File = serde_json::from_str(text).context("it is not a valid speedscope file")?;
    let mut stacks = NamedStacks::default();
    let mut intern = |frame: &Frame| {
        let (path, library) = script_path(frame.file.as_deref().unwrap_or_default());
        stacks.frame(
            &frame.name,
            library,
            path,
            frame.line.and_then(|line| line.try_into().ok()).unwrap_or(0),
        )
    };
    let frames: Vec<_> = file.shared.frames.iter().map(&mut intern).collect();
    for (profile, tid) in file.profiles.iter().zip((1..).map(Tid)) {
        add_profile(profile, tid, &frames, &mut stacks)?;
    }
    let is_used =
        |column: usize| file.profiles.iter().any(|profile| profile.unit.factors()[column] > 0.0);
    if is_used(0) {
        stacks
            .notes
            .push("the file does not say whether its times are CPU time or wall time".into());
    }
    let metrics = [Metric::Wall, Metric::Allocated, Metric::Samples];
    stacks.emit(
        "speedscope",
        input,
        &[0, 1, 2].map(|column| is_used(column).then_some(metrics[column])),
        sink,
    )
}

fn add_profile(
    profile: &Profile,
    tid: Tid,
    frames: &[NamedFrame],
    stacks: &mut NamedStacks,
) -> Result<()> {
    let ids = (DEFAULT_STAMP.pid, tid);
    let values = |weight: f64| profile.unit.factors().map(|factor| factor * weight);
    let frame = |index: u32| frames.get(index as usize).copied().context(DANGLING);
    stacks.name_thread(ids, "", profile.name.as_deref().unwrap_or_default())?;
    ensure!(
        profile.samples.len() == profile.weights.len(),
        "its samples and their weights differ in number"
    );
    for (sample, &weight) in profile.samples.iter().zip(&profile.weights) {
        let stack = sample
            .iter()
            .try_fold(NodeId::ROOT, |caller, &index| stacks.call(caller, frame(index)?))?;
        stacks.add(ids, stack, values(weight))?;
    }

    let mut open = Vec::<(u32, NodeId)>::new();
    let mut time = f64::NEG_INFINITY;
    for event in &profile.events {
        ensure!(event.at >= time, "its events are not in time order");
        if let Some(&(_, stack)) = open.last() {
            stacks.add(ids, stack, values(event.at - time))?;
        }
        time = event.at;
        if event.kind == 'O' {
            let caller = open.last().map_or(NodeId::ROOT, |&(_, stack)| stack);
            open.push((event.frame, stacks.call(caller, frame(event.frame)?)?));
        } else {
            ensure!(
                open.pop().is_some_and(|(index, _)| index == event.frame),
                "it closes a frame that is not the innermost"
            );
        }
    }
    Ok(())
}
