//! Weighs samples by their periods, as `perf report` does.
//!
//! A capture's samples all weigh the same. So the weighted figures are stored beside them, as totals of the
//! metric `events`. Totals have names in place of addresses, for which the samples are loaded once here.

use anyhow::Result;
use syscap_capture::totals::{NamedFrame, TotalsBuilder};
use syscap_capture::{Event, FileSummary, NodeId, Sink};
use syscap_format::{Nanos, Stamp};

use crate::import::Options;
use crate::load::ProfileBuilder;
use crate::model::Metric;

/// Passes events on, and keeps a copy if the samples need weights.
pub struct WeighingSink<'a, S> {
    sink: &'a mut S,
    builder: Option<ProfileBuilder>,
}

impl<S: Sink> Sink for WeighingSink<'_, S> {
    fn emit(&mut self, stamp: Stamp, event: Event<'_>) -> Result<()> {
        if let Some(builder) = &mut self.builder {
            builder.emit(stamp, event.clone())?;
        }
        self.sink.emit(stamp, event)
    }
}

impl<'a, S: Sink> WeighingSink<'a, S> {
    pub fn new(sink: &'a mut S, needs_weights: bool) -> Self {
        Self { sink, builder: needs_weights.then(ProfileBuilder::default) }
    }

    /// `periods` has the time and the period of each sample, in the order in which they were emitted.
    pub fn finish(
        self,
        end: Stamp,
        mut periods: Vec<(Nanos, u64)>,
        options: &Options<'_>,
    ) -> Result<&'a mut S> {
        let Some(builder) = self.builder else { return Ok(self.sink) };
        let file =
            FileSummary { wall_time: jiff::Timestamp::now().to_string(), ..FileSummary::default() };
        let profile = builder.finish(file, &options.symbol_dirs.cloned().unwrap_or_default())?;
        periods.sort_by_key(|&(time, _)| time);

        let mut totals = TotalsBuilder::default();
        let mut stacks = vec![NodeId::ROOT];
        for (_, caller, id) in profile.stacks.iter() {
            let location = profile.code.location(id);
            let function = profile.code.function_at(id);
            let texts =
                [&*function.name, &function.library, location.file.as_deref().unwrap_or_default()];
            let [function, library, file] = texts.map(|text| totals.intern_string(text));
            let frame = NamedFrame {
                function,
                library,
                file,
                line: location.line,
                is_inlined: location.is_inlined,
            };
            stacks.push(totals.intern_stack(stacks[caller.slot()], frame));
        }
        for (sample, (_, period)) in profile.samples.iter().zip(periods) {
            let thread = profile.thread(sample.thread);
            totals.add(
                profile.process(thread.process).pid,
                thread.tid,
                stacks[sample.stack.slot()],
                &[period],
            );
        }
        self.sink.emit(end, Event::Totals(&totals.finish(vec![Metric::Events.to_string()])))?;
        Ok(self.sink)
    }
}
