//! Decides which metrics a capture has, and which one to show.

use strum::VariantArray;

use crate::model::{CaptureInfo, Metric, MetricSource};

impl Metric {
    /// The metrics that a capture has.
    pub fn available_in(info: &CaptureInfo) -> impl Iterator<Item = Self> {
        let is_sampled = info.has_sampler_samples() || info.has_sampler();
        let is_available = move |metric: &Self| match metric {
            _ if info.untimed_metrics.contains(metric) => true,
            Self::Cpu | Self::Samples if !is_sampled => false,
            Self::OwnSamples => info.program_samples > 0,
            _ => Self::choose(Some(*metric), info) == Ok(*metric),
        };
        Self::VARIANTS.iter().copied().filter(is_available)
    }

    /// Returns the requested metric, or the nearest one that the capture has. The error says how to
    /// record what is missing.
    pub fn choose(requested: Option<Self>, info: &CaptureInfo) -> Result<Self, &'static str> {
        let metric = requested.unwrap_or_else(|| Self::default_for(info));
        match (metric, metric.source()) {
            _ if info.untimed_metrics.contains(&metric) => Ok(metric),
            (Self::Cpu, _) if info.untimed_metrics.contains(&Self::Samples) => Ok(Self::Samples),
            _ if !has_samples(info) && !info.untimed_metrics.is_empty() => {
                Err("the file does not have that metric")
            }
            (Self::Events, _) => {
                Err("only perf's files have that metric, if their samples differ in period")
            }
            (_, MetricSource::Samples) if info.has_only_program_samples() => Ok(Self::OwnSamples),
            (Self::Cpu, _) if !info.has_cpu_time() => Ok(Self::Samples),
            (Self::Wall, _) if info.has_wall_samples() => Ok(metric),
            (_, MetricSource::Waits) if !info.has_waits() => {
                Err("the capture has no waits; record with --waits")
            }
            (_, MetricSource::Heap) if !info.has_heap() => {
                Err("the capture has no allocations; record with --heap")
            }
            (Self::ShortLived, _) if info.heap_interval() > 0 => {
                Err("short-lived allocations are not sampled; record with --heap=all")
            }
            _ => Ok(metric),
        }
    }

    /// Like [`choose`](Self::choose), for a metric that is to be filtered by time.
    pub(super) fn choose_timed(
        requested: Option<Self>,
        info: &CaptureInfo,
    ) -> Result<Self, &'static str> {
        match &info.untimed_metrics[..] {
            [] => Self::choose(requested, info),
            // The samples of a `perf.data` file have times, but the sums of their periods do not.
            [Self::Events] if requested != Some(Self::Events) => {
                Self::choose(requested.or(Some(Self::Samples)), info)
            }
            _ => Err("the file has no times to filter by"),
        }
    }

    fn default_for(info: &CaptureInfo) -> Self {
        let is_sampled = has_samples(info) || info.has_sampler();
        if let Some(&metric) = info.untimed_metrics.first() {
            metric
        } else if info.has_gjs_samples() {
            Self::OwnSamples
        } else if info.has_wall_samples() {
            Self::Wall
        } else if !is_sampled && info.has_heap() {
            Self::Allocated
        } else if !is_sampled && info.has_waits() {
            Self::Wait
        } else {
            Self::Cpu
        }
    }
}

fn has_samples(info: &CaptureInfo) -> bool {
    info.program_samples > 0 || info.has_sampler_samples()
}
