//! Measures the quality of a whole profile: its truncated stacks, missing symbols and unsampled time.

use std::sync::Arc;

use foldhash::HashMap;
use syscap_capture::NodeId;
use syscap_capture::metadata::RecordingEnd;

use syscap_capture::waits::Cause;

use super::Selection;
use crate::model::{CaptureInfo, CodeTable, MetricSource, Profile, Sample, Stacks, Wait};

/// The limit on one wait's or one site's weight, so that sums of weights do not overflow.
const MAX_WEIGHT: u64 = 1 << 40;

pub struct Quality {
    pub samples: u64,
    /// The number of samples whose stack is truncated.
    pub truncated: u64,
    /// The number of frames in all samples, without inlined frames and those that are hidden.
    pub frames: u64,
    /// The number of those frames that have no symbol, by library. The largest count comes first.
    pub unnamed: Vec<(Arc<str>, u64)>,
    /// The CPU time that samples stand for, in microseconds.
    pub sampled_cpu: Option<u64>,
    /// The CPU time that context switches show beyond the samples, in microseconds.
    pub switched_cpu: u64,
    /// An estimate of the time that threads waited for a CPU, in microseconds.
    pub runnable: Option<u64>,
    /// The CPU time that the kernel counted, in microseconds.
    pub counted_cpu: Option<u64>,
    /// The share of the counted time that was spent in the kernel, in microseconds.
    pub system_cpu: Option<u64>,
}

impl Quality {
    /// Measures the stacks of the profile's samples.
    pub fn of(profile: &Profile) -> Self {
        Self::measure(profile, MetricSource::Samples, &profile.stacks, |stack| stack)
    }

    /// Measures all stacks of `source`, without the frames that `selection` hides. The counts of
    /// samples and frames are weighted: by microseconds for waits, and by allocations for the heap.
    pub fn of_source(selection: &Selection<'_>, source: MetricSource) -> Self {
        Self::measure(selection.profile, source, &selection.stacks, |stack| {
            selection.map_stack(stack)
        })
    }

    /// `map_stack` converts one of the profile's stacks to a node in `stacks`.
    fn measure(
        profile: &Profile,
        source: MetricSource,
        stacks: &Stacks,
        map_stack: impl Fn(NodeId) -> NodeId,
    ) -> Self {
        let mut weights = vec![0_u64; stacks.slots()];
        let mut add = |stack, weight| weights[map_stack(stack).slot()] += weight;
        match source {
            MetricSource::Waits if profile.info.has_waits() => {
                for wait in profile.waits.iter().filter(|wait| wait.has_stack) {
                    add(wait.stack, (wait.nanos() / 1_000).min(MAX_WEIGHT));
                }
            }
            MetricSource::Heap => {
                for (site, usage) in profile.heap.sites.iter().zip(&profile.heap.summary.sites) {
                    add(site.stack, usage.recorded.min(MAX_WEIGHT));
                }
            }
            _ => {
                for sample in &profile.samples {
                    add(sample.stack, sample.count.into());
                }
            }
        }
        Self::from_weights(profile, stacks, &weights)
    }

    /// `weights` has the self value of each of `stacks`.
    fn from_weights(profile: &Profile, stacks: &Stacks, weights: &[u64]) -> Self {
        let totals = stacks.totals(weights);
        let mut truncated = 0;
        let mut frames = 0_u64;
        let mut unnamed = HashMap::<&Arc<str>, u64>::default();
        for (node, _, location) in stacks.iter() {
            let samples = totals[node.slot()];
            if location == CodeTable::TRUNCATED {
                truncated += samples;
            } else if !CodeTable::is_reserved(location)
                && !profile.code.location(location).is_inlined
            {
                frames = frames.saturating_add(samples);
                let function = profile.code.function_at(location);
                if !function.has_symbol {
                    let count = unnamed.entry(&function.library).or_default();
                    *count = count.saturating_add(samples);
                }
            }
        }
        let mut unnamed: Vec<_> =
            unnamed.into_iter().map(|(library, count)| (library.clone(), count)).collect();
        unnamed.sort_unstable_by(|a, b| b.1.cmp(&a.1).then_with(|| a.0.cmp(&b.0)));

        let info = &profile.info;
        let sampled_cpu = info
            .has_cpu_time()
            .then(|| profile.samples.iter().map(Sample::cpu_micros).fold(0, u64::saturating_add));
        // With the signal sampler, the kernel's count lacks the children that no one waited for. So
        // a count that is well below the sampled time is incomplete.
        let is_complete = |counted: &u64| {
            !info.recordings().any(|recording| recording.sampler == "signal")
                || sampled_cpu <= Some(counted.saturating_add(counted / 10 + 10_000))
        };
        let unsampled_waits = profile.waits.iter().filter(|wait| wait.cause == Cause::Unsampled);
        let counted_cpu = counted_micros(info, |end| end.cpu_ns).filter(is_complete);
        // The estimate cannot exceed the time that the threads spent off a CPU.
        let max_runnable = (info.duration_micros().saturating_mul(profile.threads.len() as u64))
            .saturating_sub(counted_cpu.unwrap_or(0));
        Self {
            samples: totals[NodeId::ROOT.slot()],
            truncated,
            frames,
            unnamed,
            sampled_cpu,
            switched_cpu: unsampled_waits.map(Wait::nanos).fold(0, u64::saturating_add) / 1_000,
            runnable: counted_micros(info, |end| end.runnable_ns).map(|it| it.min(max_runnable)),
            counted_cpu,
            system_cpu: counted_micros(info, |end| end.system_ns),
        }
    }

    pub fn unnamed_frames(&self) -> u64 {
        self.unnamed.iter().map(|(_, count)| count).sum()
    }

    /// The CPU time that the kernel counted and no sample stands for, in microseconds.
    pub fn unsampled_cpu(&self) -> Option<u64> {
        Some(self.counted_cpu?.saturating_sub(self.sampled_cpu?))
    }
}

/// Sums one of the kernel's counts over the capture's parts. Returns `None` if any part lacks it.
fn counted_micros(info: &CaptureInfo, nanos_of: fn(RecordingEnd) -> Option<u64>) -> Option<u64> {
    let mut sum = None;
    for part in &info.parts {
        if part.recording.is_some() || part.samples > 0 {
            let micros = nanos_of(part.end?)? / 1_000;
            sum = Some(micros.saturating_add(sum.unwrap_or(0)));
        }
    }
    sum
}
