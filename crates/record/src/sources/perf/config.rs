//! The configuration of a recording's perf events, after it was fitted to the machine's limits.

use std::time::Duration;

use syscap_capture::metadata;

use super::Sampling;
use super::features::Features;
use super::waking::WakingTracepoint;

/// The largest copy of the stack that the kernel makes for a sample, in bytes.
const MAX_STACK_COPY: usize = 65_528;
/// The approximate size of a sample without its copy of the stack, in bytes.
pub const SAMPLE_OVERHEAD: usize = 512;

/// The configuration of a recording's perf events and rings.
#[derive(Clone, Debug)]
pub struct PerfConfig {
    pub(super) features: Features,
    pub(super) sampling: Option<Sampling>,
    /// The bytes of stack that each sample copies. With 0, the kernel follows frame pointers
    /// instead.
    pub stack_copy_size: usize,
    /// The size of each CPU's sample ring, in bytes.
    pub ring_size: usize,
    /// Whether forks, execs, mappings and exits have events and rings of their own. If not, the
    /// sampling events report them, which takes fewer file descriptors.
    pub(super) separate_tracking: bool,
    pub(super) starts_at_exec: bool,
    pub(super) records_switches: bool,
    pub(super) waking: Option<WakingTracepoint>,
    /// Messages for the user about each way in which the recording falls short of the request.
    pub notes: Vec<String>,
}

impl PerfConfig {
    /// The configuration before any limit on locked memory or file descriptors is applied.
    pub(super) fn unlimited(features: Features) -> Self {
        Self {
            features,
            sampling: None,
            stack_copy_size: if features.stack_copies { MAX_STACK_COPY } else { 0 },
            ring_size: 0,
            separate_tracking: true,
            starts_at_exec: false,
            records_switches: false,
            waking: None,
            notes: Vec::new(),
        }
    }

    /// The nanoseconds of CPU time between samples, or `None` if CPU time is not what is sampled.
    pub(super) fn cpu_time_period(&self) -> Option<u64> {
        let sampling = self.sampling?;
        sampling.event.is_cpu_time().then_some(sampling.period)
    }

    /// How often to poll the rings. A wakeup costs the target two interrupts. Samples of CPU time
    /// have a known maximum rate, so polling can replace wakeups for them.
    pub(super) fn poll_timeout(&self) -> Option<Duration> {
        let period = self.cpu_time_period()?;
        let samples = (self.ring_size / (self.stack_copy_size + SAMPLE_OVERHEAD) / 4).clamp(1, 32);
        Some(Duration::from_nanos(period * samples as u64).max(Duration::from_micros(500)))
    }

    /// Fills in the part of a capture's metadata that says how samples were taken.
    pub(super) fn describe(&self, info: &mut metadata::RecordingInfo) {
        info.notes.extend(self.notes.iter().cloned());
        let Some(sampling) = self.sampling else { return };
        info.sampler = "perf".into();
        info.event = sampling.event.name();
        info.period = sampling.period;
        info.is_cpu_time = sampling.event.is_cpu_time();
        info.unwind = if self.stack_copy_size > 0 { "dwarf" } else { "fp" }.into();
        info.kernel = self.features.kernel_samples;
    }
}
