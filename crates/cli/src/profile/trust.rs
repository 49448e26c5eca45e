//! The figures that say how far a whole capture can be trusted.

use std::sync::Arc;

use foldhash::HashMap;

use super::{Code, NodeId, Profile, Sample, Source};

pub struct Trust {
    pub samples: u64,
    /// Samples whose stack is marked as cut short.
    pub truncated: u64,
    /// Frames over all samples, not counting inlined ones.
    pub frames: u64,
    /// Those of them without a name, by library, most first.
    pub unnamed: Vec<(Arc<str>, u64)>,
    /// The CPU time that samples stand for, in microseconds.
    pub sampled_cpu: Option<u64>,
    /// The CPU time that the kernel counted, and the part of it that was in the kernel.
    pub counted_cpu: Option<u64>,
    pub system_cpu: Option<u64>,
}

impl Trust {
    pub fn of(profile: &Profile) -> Self {
        let mut own = vec![0; profile.stacks.slots()];
        profile
            .samples
            .iter()
            .for_each(|sample| own[sample.stack.slot()] += u64::from(sample.count));
        Self::weighed(profile, &own)
    }

    /// Its counts of samples and frames are in the unit of the selection's source: microseconds for
    /// waits, and allocations for the heap.
    pub fn of_source(profile: &Profile, source: Source) -> Self {
        let mut own = vec![0u64; profile.stacks.slots()];
        let mut add = |stack: NodeId, weight: u64| own[stack.slot()] += weight.min(1 << 40);
        match source {
            Source::Waits if profile.facts.has_waits() => profile
                .waits
                .iter()
                .filter(|wait| wait.is_caught)
                .for_each(|wait| add(wait.stack, wait.nanos() / 1_000)),
            Source::Heap => profile
                .heap
                .sites
                .iter()
                .zip(&profile.heap.whole.sites)
                .for_each(|(site, usage)| add(site.stack, usage.recorded)),
            _ => return Self::of(profile),
        }
        Self::weighed(profile, &own)
    }

    fn weighed(profile: &Profile, own: &[u64]) -> Self {
        let totals = profile.stacks.totals(own);
        let (mut truncated, mut frames, mut unnamed) = (0, 0, HashMap::<&Arc<str>, u64>::default());
        for (node, _, location) in profile.stacks.iter() {
            let (samples, function) = (totals[node.slot()], profile.code.function_at(location));
            if location == Code::TRUNCATED {
                truncated += samples;
            } else if !Code::is_marker(location) && !profile.code.location(location).is_inlined {
                frames = samples.saturating_add(frames);
                if !function.is_named {
                    let count = unnamed.entry(&function.library).or_default();
                    *count = count.saturating_add(samples);
                }
            }
        }
        let mut unnamed: Vec<_> =
            unnamed.into_iter().map(|(name, count)| (name.clone(), count)).collect();
        unnamed.sort_unstable_by(|a, b| b.1.cmp(&a.1).then_with(|| a.0.cmp(&b.0)));

        let facts = &profile.facts;
        let counted = |field: fn(crate::capture::extension::End) -> Option<u64>| {
            let mut ours = facts
                .parts
                .iter()
                .filter(|part| part.recording.is_some() || part.samples > 0)
                .peekable();
            ours.peek()?;
            ours.try_fold(0, |sum: u64, part| Some(sum.saturating_add(field(part.end?)? / 1_000)))
        };
        let sampled_cpu = facts
            .has_cpu_time()
            .then(|| profile.samples.iter().map(Sample::cpu).fold(0, u64::saturating_add));
        // Without perf events, the count lacks the children that no one waited for.
        let is_complete = |counted: &u64| {
            !facts.recordings().any(|it| it.sampler == "signal")
                || sampled_cpu <= Some(counted.saturating_add(counted / 10 + 10_000))
        };
        Self {
            samples: totals[NodeId::ROOT.slot()],
            truncated,
            frames,
            unnamed,
            sampled_cpu,
            counted_cpu: counted(|end| end.cpu_ns).filter(is_complete),
            system_cpu: counted(|end| end.system_ns),
        }
    }

    pub fn unnamed_frames(&self) -> u64 {
        self.unnamed.iter().map(|(_, count)| count).sum()
    }

    /// The CPU time that the kernel counted and no sample stands for.
    pub fn unsampled_cpu(&self) -> Option<u64> {
        Some(self.counted_cpu?.saturating_sub(self.sampled_cpu?))
    }
}
