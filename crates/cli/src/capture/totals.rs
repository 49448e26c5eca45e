//! The embedded file that holds a profile of named stacks without times, as imports give.

use std::sync::Arc;

use anyhow::{Result, ensure};
use foldhash::HashMap;
use indexmap::IndexSet;
use serde::{Deserialize, Serialize};
use syscap_format::{Stamp, Writer};

use super::compress::LARGEST_WHOLE;
use super::{Compression, embed};

pub const FILE: &str = "syscap.totals/1.zst";

type Set<T> = IndexSet<T, foldhash::fast::RandomState>;

/// The indices of its function, its library and its file, its line, and whether it is inlined.
pub type Frame = (u32, u32, u32, u32, bool);

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Totals {
    pub metrics: Vec<String>,
    pub strings: Vec<Arc<str>>,
    /// Numbered from 1. Each is an earlier stack, or 0, with a frame inside it.
    pub stacks: Vec<(u32, Frame)>,
    /// Process, thread, stack, and a value for each metric.
    pub rows: Vec<(i32, i32, u32, Vec<u64>)>,
}

#[derive(Default)]
pub struct Builder {
    strings: Set<Arc<str>>,
    stacks: Set<(u32, Frame)>,
    rows: HashMap<(i32, i32, u32), Vec<u64>>,
}

impl Builder {
    pub fn string(&mut self, text: &str) -> u32 {
        self.strings.get_index_of(text).unwrap_or_else(|| self.strings.insert_full(text.into()).0)
            as u32
    }

    pub fn stack(&mut self, outer: u32, frame: Frame) -> u32 {
        self.stacks.insert_full((outer, frame)).0 as u32 + 1
    }

    pub fn stack_count(&self) -> usize {
        self.stacks.len()
    }

    pub fn add(&mut self, pid: i32, tid: i32, stack: u32, values: &[u64]) {
        let sums = self.rows.entry((pid, tid, stack)).or_insert_with(|| vec![0; values.len()]);
        sums.iter_mut().zip(values).for_each(|(sum, value)| *sum = sum.saturating_add(*value));
    }

    pub fn write(self, metrics: &[&str], writer: &mut Writer, stamp: Stamp) -> Result<()> {
        let mut rows: Vec<_> = self
            .rows
            .into_iter()
            .map(|((pid, tid, stack), values)| (pid, tid, stack, values))
            .collect();
        rows.sort_unstable();
        let (strings, stacks) =
            (self.strings.into_iter().collect(), self.stacks.into_iter().collect());
        let totals = Totals {
            metrics: metrics.iter().map(|&it| it.into()).collect(),
            strings,
            stacks,
            rows,
        };
        let json = serde_json::to_vec(&totals)?;
        // The reader would pass over a larger embedded file, and show an empty profile.
        ensure!(json.len() as u64 <= LARGEST_WHOLE, "its names and stacks take more than 1 GiB");
        Ok(embed(writer, stamp, FILE, &Compression::Zstd.compress(&json)?)?)
    }
}
