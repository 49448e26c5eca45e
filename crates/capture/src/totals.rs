//! Totals, which are stacks with values but no times, and the embedded file that stores them.
//!
//! Importers of pprof profiles and folded stacks build totals. The file is JSON, in which each of the
//! small structs is an array of its fields.

use std::sync::Arc;

use anyhow::{Result, ensure};
use foldhash::HashMap;
use indexmap::IndexSet;
use serde::{Deserialize, Serialize, Serializer};
use syscap_format::{Pid, Tid};

use crate::compress::{Compression, MAX_FILE_BYTES};
use crate::tree::{NodeId, Tree};

pub const FILE: &str = "syscap.totals/1.zst";

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Totals {
    pub metrics: Vec<String>,
    pub strings: Vec<Arc<str>>,
    /// The stacks, which are numbered from 1. Number 0 is the empty stack.
    pub stacks: Vec<StackNode>,
    pub rows: Vec<Row>,
}

/// A stack, as its leaf and the stack of its caller.
#[derive(Clone, Copy, Deserialize)]
pub struct StackNode {
    /// The number of an earlier stack.
    pub caller: u32,
    pub frame: NamedFrame,
}

/// A stack frame whose function, library and file are indices into the strings.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Deserialize)]
pub struct NamedFrame {
    pub function: u32,
    pub library: u32,
    pub file: u32,
    pub line: u32,
    pub is_inlined: bool,
}

/// The values of one stack in one thread.
#[derive(Deserialize)]
pub struct Row {
    pub pid: i32,
    pub tid: i32,
    /// The number of the stack.
    pub stack: u32,
    /// One value for each metric.
    pub values: Vec<u64>,
}

// A derived `Deserialize` reads an array of fields, but a derived `Serialize` would write an object.

impl Serialize for StackNode {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        (self.caller, self.frame).serialize(serializer)
    }
}

impl Serialize for NamedFrame {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        (self.function, self.library, self.file, self.line, self.is_inlined).serialize(serializer)
    }
}

impl Serialize for Row {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        (self.pid, self.tid, self.stack, &self.values).serialize(serializer)
    }
}

impl Totals {
    /// Returns the compressed file.
    pub(crate) fn encode(&self) -> Result<Vec<u8>> {
        let json = serde_json::to_vec(self)?;
        // The reader would skip a larger embedded file, and show an empty profile.
        ensure!(json.len() as u64 <= MAX_FILE_BYTES, "its names and stacks take more than 1 GiB");
        Ok(Compression::Zstd.compress(&json)?)
    }

    /// Reads a decompressed file. Returns `None` if it is damaged, so every index in it is valid.
    pub(crate) fn decode(bytes: &[u8]) -> Option<Self> {
        let totals: Self = serde_json::from_slice(bytes).ok()?;
        for (index, StackNode { caller, frame }) in totals.stacks.iter().enumerate() {
            let last_string = frame.function.max(frame.library).max(frame.file) as usize;
            if *caller as usize > index || last_string >= totals.strings.len() {
                return None;
            }
        }
        totals.rows.iter().all(|row| row.stack as usize <= totals.stacks.len()).then_some(totals)
    }
}

/// Interns strings and stacks, and sums the values of each stack and thread.
#[derive(Default)]
pub struct TotalsBuilder {
    strings: IndexSet<Arc<str>, foldhash::fast::RandomState>,
    stacks: Tree<NamedFrame>,
    sums: HashMap<(Pid, Tid, NodeId), Vec<u64>>,
}

impl TotalsBuilder {
    pub fn intern_string(&mut self, text: &str) -> u32 {
        let known = self.strings.get_index_of(text);
        known.unwrap_or_else(|| self.strings.insert_full(text.into()).0) as u32
    }

    /// Returns the stack in which `caller` calls `frame`. The empty stack is [`NodeId::ROOT`].
    pub fn intern_stack(&mut self, caller: NodeId, frame: NamedFrame) -> NodeId {
        self.stacks.child(caller, frame)
    }

    pub fn stack_count(&self) -> usize {
        self.stacks.slots() - 1
    }

    /// `values` has one value for each metric.
    pub fn add(&mut self, pid: Pid, tid: Tid, stack: NodeId, values: &[u64]) {
        let sums = self.sums.entry((pid, tid, stack)).or_insert_with(|| vec![0; values.len()]);
        for (sum, value) in sums.iter_mut().zip(values) {
            *sum = sum.saturating_add(*value);
        }
    }

    pub fn finish(self, metrics: Vec<String>) -> Totals {
        let mut rows = Vec::with_capacity(self.sums.len());
        for ((pid, tid, stack), values) in self.sums {
            rows.push(Row { pid: pid.0, tid: tid.0, stack: stack.slot() as u32, values });
        }
        rows.sort_unstable_by_key(|row| (row.pid, row.tid, row.stack));
        let stacks = self
            .stacks
            .iter()
            .map(|(_, caller, frame)| StackNode { caller: caller.slot() as u32, frame });
        Totals {
            metrics,
            strings: self.strings.into_iter().collect(),
            stacks: stacks.collect(),
            rows,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn structs_are_stored_as_arrays() {
        let mut builder = TotalsBuilder::default();
        let function = builder.intern_string("main");
        let frame = NamedFrame { function, library: 0, file: 0, line: 7, is_inlined: false };
        let stack = builder.intern_stack(NodeId::ROOT, frame);
        builder.add(Pid(1), Tid(2), stack, &[3]);
        builder.add(Pid(1), Tid(2), stack, &[4]);
        let json = serde_json::to_string(&builder.finish(vec!["cpu".into()])).unwrap();
        assert_eq!(
            json,
            r#"{"metrics":["cpu"],"strings":["main"],"stacks":[[0,[0,0,0,7,false]]],"rows":[[1,2,1,[7]]]}"#
        );
        assert_eq!(serde_json::to_string(&Totals::decode(json.as_bytes()).unwrap()).unwrap(), json);
    }
}
