//! Chooses the sizes of a recording's perf rings, and maps them.
//!
//! Each CPU has two rings. Samples are large and may be lost under load. Records about processes
//! are small and have a ring of their own, because one lost mapping would give many samples the
//! wrong symbols. A third ring holds context switches if waits are recorded, and otherwise the CPU
//! times of threads that exit.

use std::io;

use anyhow::{Context, Result, ensure};
use rustix::param::page_size;
use syscap_base::text;

use super::config::{PerfConfig, SAMPLE_OVERHEAD};
use super::ring::Ring;
use super::ring_kind::RingKind;
use super::sys::{PerfEvent, Scope};

/// With a smaller copy of the stack than this, frame pointers give better stacks.
const MIN_STACK_COPY: usize = 2 << 10;
/// The copies of the stack shrink until a ring holds this many samples.
const MIN_SAMPLES_PER_RING: usize = 8;

struct RingSpec {
    kind: RingKind,
    size: usize,
    /// The number of unread bytes at which the kernel wakes the recorder.
    watermark: usize,
}

/// Maps the largest rings that the limit on locked memory allows, and fits `config` to them.
pub fn map_rings(config: &mut PerfConfig, cpus: &[u32], owner: Scope) -> Result<Vec<Ring>> {
    let preferred_size = preferred_ring_size(config, cpus.len());
    let mut size = preferred_size;
    let rings = loop {
        match map_on_each_cpu(config, &ring_specs(config, size), cpus, owner) {
            Ok(rings) => break rings,
            Err(error) if matches!(error.raw_os_error(), Some(libc::EPERM | libc::ENOMEM)) => {
                size /= 2;
                ensure!(
                    size >= page_size(),
                    "no locked memory is left for perf's rings; raise `ulimit -l`"
                );
            }
            Err(error) => return Err(error).context("cannot map perf's rings"),
        }
    };
    config.ring_size = size;
    if config.sampling.is_some() && size < preferred_size.min(1 << 20) {
        fit_to_small_ring(config);
    }
    Ok(rings)
}

/// Maps the rings for the CPU times of threads that exit.
pub fn map_thread_time_rings(config: &PerfConfig, cpus: &[u32]) -> io::Result<Vec<Ring>> {
    let size = (config.ring_size / 64).max(page_size());
    let spec = RingSpec { kind: RingKind::ThreadTimes, size, watermark: size / 2 };
    map_on_each_cpu(config, &[spec], cpus, Scope::Recorder)
}

fn map_on_each_cpu(
    config: &PerfConfig,
    specs: &[RingSpec],
    cpus: &[u32],
    owner: Scope,
) -> io::Result<Vec<Ring>> {
    let mut rings = Vec::new();
    for &cpu in cpus {
        for spec in specs {
            let event = PerfEvent::open(config.ring_attr(spec.watermark), owner, cpu)?;
            rings.push(Ring::map(event, spec.size, cpu, spec.kind)?);
        }
    }
    Ok(rings)
}

/// The rings that each CPU needs if its sample ring has `sample_ring_size` bytes.
fn ring_specs(config: &PerfConfig, sample_ring_size: usize) -> Vec<RingSpec> {
    // The recorder must see a new process at once, because its files may soon be gone.
    const WAKE_AT_ONCE: usize = 1;
    let mut specs = Vec::new();
    if config.sampling.is_some() {
        let watermark = if !config.separate_tracking {
            WAKE_AT_ONCE
        } else if config.cpu_time_period().is_some() {
            sample_ring_size / 4 * 3
        } else {
            sample_ring_size / 8
        };
        specs.push(RingSpec { kind: RingKind::Samples, size: sample_ring_size, watermark });
    }
    if config.separate_tracking {
        let size = (sample_ring_size / 16).clamp(page_size(), 1 << 20);
        specs.push(RingSpec { kind: RingKind::Processes, size, watermark: WAKE_AT_ONCE });
    }
    if config.records_switches {
        let size = (sample_ring_size / 2).clamp(page_size(), 4 << 20);
        specs.push(RingSpec { kind: RingKind::Switches, size, watermark: size / 2 });
    }
    specs
}

/// Shrinks or drops the copies of the stack to suit the ring, and adds a note for the user.
fn fit_to_small_ring(config: &mut PerfConfig) {
    let max_copy = config.ring_size / MIN_SAMPLES_PER_RING;
    let mut note =
        format!("`ulimit -l` limits each CPU's ring to {}", text::bytes(config.ring_size as u64));
    if config.stack_copy_size > max_copy && max_copy >= MIN_STACK_COPY {
        config.stack_copy_size = max_copy;
        note += &format!(", and stacks to their top {}", text::bytes(max_copy as u64));
    } else if config.stack_copy_size > max_copy {
        config.stack_copy_size = 0;
        note += ", so only frame pointers are followed";
    }
    config.notes.push(note);
}

/// The size that holds about a tenth of a second of samples, within bounds that suit a machine with
/// many CPUs.
fn preferred_ring_size(config: &PerfConfig, cpus: usize) -> usize {
    let samples_per_second = match config.cpu_time_period() {
        Some(period) => (1_000_000_000 / period) as usize,
        None if config.sampling.is_some() => 10_000,
        None => 1_000,
    };
    let sample_size = (config.stack_copy_size + SAMPLE_OVERHEAD).min(1 << 16);
    let size = (samples_per_second / 8).max(32) * sample_size;
    let max_size = ((128 << 20) / cpus.max(1)).clamp(2 << 20, 32 << 20);
    size.clamp(2 << 20, max_size).next_power_of_two()
}
