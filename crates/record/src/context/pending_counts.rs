//! Counts losses and flawed stacks between flushes, so that each kind takes one event.

use std::collections::BTreeMap;

use anyhow::Result;
use syscap_capture::metadata::{FlawedStacks, Loss, StackFlaw, TickSamples};
use syscap_capture::{Sink, emit_metadata};
use syscap_format::Stamp;

#[derive(Default)]
pub struct PendingCounts {
    loss: Loss,
    tick_samples: u64,
    /// The number of stacks with each flaw, by the library in which the flaw occurred.
    flaws: BTreeMap<(StackFlaw, String), u64>,
    /// The losses of the whole recording, including those that have been emitted.
    total_loss: Loss,
}

impl PendingCounts {
    pub fn add_loss(&mut self, loss: Loss) {
        self.loss.add(loss);
        self.total_loss.add(loss);
    }

    pub fn add_tick_samples(&mut self, samples: u64) {
        self.tick_samples += samples;
    }

    pub fn add_flaw(&mut self, flaw: StackFlaw, library: String) {
        *self.flaws.entry((flaw, library)).or_default() += 1;
    }

    pub fn total_loss(&self) -> Loss {
        self.total_loss
    }

    /// Emits the counts that are not zero, and resets them.
    pub fn emit(&mut self, sink: &mut dyn Sink, stamp: Stamp) -> Result<()> {
        let loss = std::mem::take(&mut self.loss);
        if loss != Loss::default() {
            emit_metadata(sink, stamp, loss)?;
        }
        let samples = std::mem::take(&mut self.tick_samples);
        if samples > 0 {
            emit_metadata(sink, stamp, TickSamples { samples })?;
        }
        for ((flaw, library), count) in std::mem::take(&mut self.flaws) {
            emit_metadata(sink, stamp, FlawedStacks { flaw, library, count })?;
        }
        Ok(())
    }
}
