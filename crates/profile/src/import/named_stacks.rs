//! Collects the stacks of a format whose frames have names, and emits them as totals.

use anyhow::{Result, ensure};
use foldhash::HashSet;
use syscap_base::text::truncate_bytes;
use syscap_capture::metadata::{Program, ThreadName};
use syscap_capture::totals::{NamedFrame, TotalsBuilder};
use syscap_capture::{Event, Input, NodeId, Sink, emit_metadata};
use syscap_format::{Pid, Stamp, Tid};

use super::common::{self, DEFAULT_STAMP};
use super::limits::{self, MAX_DEPTH};
use crate::IndexMap;
use crate::model::Metric;

const MAX_NAME_BYTES: usize = 255;
const MAX_THREADS: usize = 1 << 20;

#[derive(Default)]
pub struct NamedStacks {
    totals: TotalsBuilder,
    /// The depth of each stack but the empty one, by its slot.
    depths: Vec<u32>,
    /// The names of each thread's process and of the thread.
    threads: IndexMap<(Pid, Tid), [String; 2]>,
    /// What rounding has left over in each column. It goes to the next value, so that the total stays right.
    remainders: Vec<f64>,
    has_values: bool,
    pub warnings: Vec<String>,
    pub notes: Vec<String>,
}

impl NamedStacks {
    pub fn frame(&mut self, function: &str, library: &str, file: &str, line: u32) -> NamedFrame {
        let [function, library, file] =
            [function, library, file].map(|text| self.totals.intern_string(text));
        NamedFrame { function, library, file, line, is_inlined: false }
    }

    /// Returns the stack in which `caller` calls `frame`.
    pub fn call(&mut self, caller: NodeId, frame: NamedFrame) -> Result<NodeId> {
        let stack = self.totals.intern_stack(caller, frame);
        if stack.slot() > self.depths.len() {
            let depth = caller.slot().checked_sub(1).map_or(0, |index| self.depths[index]) + 1;
            ensure!(depth as usize <= MAX_DEPTH, "a stack has more than {MAX_DEPTH} frames");
            self.depths.push(depth);
            limits::check_distinct_frames(self.depths.len())?;
        }
        Ok(stack)
    }

    pub fn name_thread(&mut self, ids: (Pid, Tid), process: &str, thread: &str) -> Result<()> {
        if self.threads.get(&ids).is_none_or(|names| *names != [process, thread]) {
            self.threads.insert(
                ids,
                [process, thread].map(|name| truncate_bytes(name.into(), MAX_NAME_BYTES)),
            );
        }
        ensure!(self.threads.len() <= MAX_THREADS, "it has more than {MAX_THREADS} threads");
        Ok(())
    }

    /// `values` has one value for each metric, in that metric's unit.
    pub fn add<const N: usize>(
        &mut self,
        (pid, tid): (Pid, Tid),
        stack: NodeId,
        values: [f64; N],
    ) -> Result<()> {
        ensure!(
            values.iter().all(|value| *value >= 0.0),
            "it has negative values, as a difference of profiles does; give the two to `syscap diff`"
        );
        self.remainders.resize(N, 0.0);
        let rounded: [u64; N] = std::array::from_fn(|column| {
            let exact = values[column] + self.remainders[column];
            let rounded = if values[column] == 0.0 { 0 } else { exact.round() as u64 };
            self.remainders[column] = (exact - rounded as f64).clamp(-1.0, 1.0);
            rounded
        });
        self.totals.add(pid, tid, stack, &rounded);
        self.has_values |= rounded != [0; N];
        Ok(())
    }

    /// `metrics` has the metric of each column, with the default first. A column without one is dropped.
    pub fn emit(
        self,
        format_name: &str,
        input: &Input,
        metrics: &[Option<Metric>],
        sink: &mut impl Sink,
    ) -> Result<()> {
        ensure!(
            self.has_values,
            "it is a profile in the format of {format_name}, but has no samples"
        );
        common::emit_totals_start(sink, format_name, input, self.notes)?;
        let mut processes = HashSet::default();
        for ((pid, tid), [process, thread]) in self.threads {
            let stamp = Stamp::new(DEFAULT_STAMP.time, pid);
            if processes.insert(pid) {
                common::emit_program(
                    sink,
                    stamp,
                    Program { name: process.clone(), ..Program::default() },
                    &process,
                )?;
            }
            emit_metadata(sink, stamp, ThreadName { tid: tid.0, name: thread, is_renamed: false })?;
        }
        let names = metrics.iter().map(|metric| metric.map_or("", Metric::name).to_owned());
        sink.emit(DEFAULT_STAMP, Event::Totals(&self.totals.finish(names.collect())))?;
        common::emit_end(sink, DEFAULT_STAMP, self.warnings)
    }
}
