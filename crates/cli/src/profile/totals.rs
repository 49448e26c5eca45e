//! Values that have a stack and no time, as imports give.

use syscap_format::{Nanos, Pid, Stamp, Tid};

use super::code::{Function, Location};
use super::{Code, Metric, NodeId, Stacks, ThreadId};
use crate::capture::totals::Totals;

pub struct Total {
    pub thread: ThreadId,
    pub stack: NodeId,
    pub metric: Metric,
    pub value: u64,
}

/// Gathers files while a capture is scanned.
#[derive(Default)]
pub struct Gatherer(Vec<(Stamp, Totals)>);

fn metrics(file: &Totals) -> impl Iterator<Item = Option<Metric>> {
    file.metrics.iter().map(|name| clap::ValueEnum::from_str(name, false).ok())
}

impl Gatherer {
    /// Returns the file's metrics, or `None` if it is damaged.
    pub fn add(&mut self, stamp: Stamp, bytes: &[u8]) -> Option<Vec<Metric>> {
        let file: Totals = serde_json::from_slice(bytes).ok()?;
        let is_sound = |(index, &(outer, (function, library, source, ..))): (
            usize,
            &(u32, crate::capture::totals::Frame),
        )| {
            outer as usize <= index
                && (function.max(library).max(source) as usize) < file.strings.len()
        };
        (file.stacks.iter().enumerate().all(is_sound)
            && file.rows.iter().all(|row| row.2 as usize <= file.stacks.len()))
        .then_some(())?;
        let metrics = metrics(&file).flatten().collect();
        self.0.push((stamp, file));
        Some(metrics)
    }

    /// Each row's process and thread, with a time at which to look those up.
    pub fn threads(&self) -> impl Iterator<Item = (Stamp, Tid)> {
        let stamp = |time: Nanos, pid| Stamp::new(time, Pid(pid));
        self.0.iter().flat_map(move |(at, file)| {
            file.rows.iter().map(move |row| (stamp(at.time, row.0), Tid(row.1)))
        })
    }

    /// `found` has each of [`threads`](Self::threads).
    pub fn finish(
        self,
        mut found: impl Iterator<Item = ThreadId>,
        stacks: &mut Stacks,
        code: &mut Code,
    ) -> Vec<Total> {
        let mut totals = Vec::new();
        for (_, file) in self.0 {
            let mut nodes = vec![NodeId::ROOT];
            for &(outer, (name, library, source, line, is_inlined)) in &file.stacks {
                let [name, library, source] =
                    [name, library, source].map(|index| file.strings[index as usize].clone());
                let function =
                    code.add_function(Function { name, library, is_named: true, is_script: false });
                let location = code.add_location(Location {
                    function,
                    file: Some(source).filter(|it| !it.is_empty()),
                    line,
                    is_inlined,
                });
                nodes.push(stacks.child(nodes[outer as usize], location));
            }
            let metrics: Vec<_> = metrics(&file).collect();
            for ((.., stack, values), thread) in file.rows.iter().zip(&mut found) {
                let stack = if *stack == 0 {
                    stacks.child(NodeId::ROOT, Code::NO_STACK)
                } else {
                    nodes[*stack as usize]
                };
                let known = metrics.iter().zip(values).filter_map(|(metric, &value)| {
                    Some(Total { thread, stack, metric: (*metric)?, value })
                });
                totals.extend(known);
            }
        }
        totals
    }
}
