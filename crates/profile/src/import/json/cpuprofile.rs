//! Imports V8's `.cpuprofile`, which node, Deno and Chrome write. It has a call tree, and the node of each
//! sample.

use anyhow::{Context, Result, ensure};
use foldhash::HashMap;
use serde::Deserialize;
use syscap_capture::{Input, NodeId, Sink};

use super::{DANGLING, script_path};
use crate::import::common::DEFAULT_STAMP;
use crate::import::named_stacks::NamedStacks;
use crate::model::Metric;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Profile {
    nodes: Vec<Node>,
    start_time: f64,
    end_time: f64,
    #[serde(default)]
    samples: Vec<u32>,
    /// The microseconds before each sample.
    #[serde(default)]
    time_deltas: Vec<f32>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Node {
    id: u32,
    call_frame: CallFrame,
    #[serde(default)]
    children: Vec<u32>,
    parent: Option<u32>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct CallFrame {
    function_name: Box<str>,
    #[serde(default)]
    url: Box<str>,
    /// Lines and columns count from 0, and are -1 if they are unknown.
    line_number: Option<i32>,
    column_number: Option<i32>,
}

pub fn import(text: &str, input: &Input, sink: &mut impl Sink) -> Result<()> {
    let profile: Profile =
        serde_json::from_str(text).context("it is not a valid CPU profile of V8")?;
    ensure!(
        profile.samples.len() == profile.time_deltas.len(),
        "its samples and their times differ in number"
    );
    let mut stacks = NamedStacks::default();
    let stack_of_node = intern_tree(&profile.nodes, &mut stacks)?;
    let ids = (DEFAULT_STAMP.pid, DEFAULT_STAMP.pid.into());
    stacks.name_thread(ids, "", "")?;

    // V8 writes some samples out of order. Each lasts until the next.
    let times = profile.time_deltas.iter().scan(profile.start_time, |time, &delta| {
        *time += f64::from(delta);
        Some(*time)
    });
    let mut samples: Vec<_> = times.zip(profile.samples).collect();
    samples.sort_by(|a, b| a.0.total_cmp(&b.0));
    let ends = samples.iter().skip(1).map(|&(time, _)| time).chain([profile.end_time]);
    for (&(time, node), end) in samples.iter().zip(ends) {
        stacks.add(
            ids,
            *stack_of_node.get(&node).context(DANGLING)?,
            [(end - time).max(0.0), 1.0],
        )?;
    }
    stacks.emit("V8", input, &[Some(Metric::Wall), Some(Metric::Samples)], sink)
}

fn intern_tree(nodes: &[Node], stacks: &mut NamedStacks) -> Result<HashMap<u32, NodeId>> {
    let by_id: HashMap<_, _> = nodes.iter().map(|node| (node.id, node)).collect();
    let mut parents: HashMap<_, _> =
        nodes.iter().filter_map(|node| Some((node.id, node.parent?))).collect();
    parents
        .extend(nodes.iter().flat_map(|node| node.children.iter().map(|&child| (child, node.id))));
    let mut stack_of_node = HashMap::default();
    let mut pending = Vec::new();
    for node in nodes {
        let mut next = Some(node.id);
        while let Some(id) = next.filter(|id| !stack_of_node.contains_key(id)) {
            pending.push(*by_id.get(&id).context(DANGLING)?);
            ensure!(pending.len() <= nodes.len(), "its call tree has a cycle");
            next = parents.get(&id).copied();
        }
        let mut stack = next.map_or(NodeId::ROOT, |id| stack_of_node[&id]);
        while let Some(Node { id, call_frame, .. }) = pending.pop() {
            let [line, column] = [call_frame.line_number, call_frame.column_number]
                .map(|number| number.unwrap_or(-1).saturating_add(1).max(0) as u32);
            let name = match &*call_frame.function_name {
                "" => &format!("<anonymous:{line}:{column}>"),
                name => name,
            };
            if name != "(root)" {
                let (path, file) = script_path(&call_frame.url);
                let frame = stacks.frame(name, file, path, line);
                stack = stacks.call(stack, frame)?;
            }
            stack_of_node.insert(*id, stack);
        }
    }
    Ok(stack_of_node)
}
