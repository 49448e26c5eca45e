//! What a profile can be weighed by.

use super::Facts;
use crate::text;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Metric {
    /// CPU time, in microseconds
    Cpu,
    /// The number of samples
    Samples,
    /// The number of samples that programs took of themselves
    OwnSamples,
    /// Time off the CPU, in microseconds
    Wait,
    /// Time on and off the CPU, in microseconds
    Wall,
    /// Bytes that were allocated
    Allocated,
    /// The number of allocations
    Allocations,
    /// The number of blocks that their thread freed before it allocated another
    ShortLived,
    /// Bytes that were live at the high-water mark
    Peak,
    /// Bytes that were not freed at exit, be they lost or still in use
    Leaked,
}

/// What a metric is made from.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Source {
    Samples,
    Waits,
    Heap,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Unit {
    Microseconds,
    Count,
    Bytes,
}

impl Unit {
    pub fn name(self) -> &'static str {
        match self {
            Self::Microseconds => "microseconds",
            Self::Count => "count",
            Self::Bytes => "bytes",
        }
    }
}

impl Metric {
    /// Its name, its source, its unit, and a title for its column.
    fn traits(self) -> (&'static str, Source, Unit, &'static str) {
        match self {
            Self::Cpu => ("cpu", Source::Samples, Unit::Microseconds, "CPU"),
            Self::Samples => ("samples", Source::Samples, Unit::Count, "Samples"),
            Self::OwnSamples => ("own-samples", Source::Samples, Unit::Count, "Samples"),
            Self::Wait => ("wait", Source::Waits, Unit::Microseconds, "Waits"),
            Self::Wall => ("wall", Source::Waits, Unit::Microseconds, "Threads"),
            Self::Allocated => ("allocated", Source::Heap, Unit::Bytes, "Bytes"),
            Self::Allocations => ("allocations", Source::Heap, Unit::Count, "Blocks"),
            Self::ShortLived => ("short-lived", Source::Heap, Unit::Count, "Blocks"),
            Self::Peak => ("peak", Source::Heap, Unit::Bytes, "At peak"),
            Self::Leaked => ("leaked", Source::Heap, Unit::Bytes, "Unfreed"),
        }
    }

    pub fn name(self) -> &'static str {
        self.traits().0
    }

    pub fn source(self) -> Source {
        self.traits().1
    }

    pub fn unit(self) -> Unit {
        self.traits().2
    }

    pub fn title(self) -> &'static str {
        self.traits().3
    }

    pub fn show(self, value: u64) -> String {
        match self.unit() {
            Unit::Microseconds => text::micros(value),
            Unit::Count => text::count(value),
            Unit::Bytes => text::bytes(value),
        }
    }

    /// Those that a capture has.
    pub fn all_of(facts: &Facts) -> impl Iterator<Item = Self> {
        let has_samples = facts.parts.iter().any(|part| part.samples > 0)
            || facts.recordings().any(|it| it.period > 0);
        let is_there = move |metric: &Self| match metric {
            _ if facts.untimed.contains(metric) => true,
            Self::Cpu | Self::Samples if !has_samples => false,
            Self::OwnSamples => facts.own_samples > 0,
            _ => Self::choose(Some(*metric), facts) == Ok(*metric),
        };
        <Self as clap::ValueEnum>::value_variants().iter().copied().filter(is_there)
    }

    /// The one to show if `asked` is asked for. The error says how to record what is missing.
    pub fn choose(asked: Option<Self>, facts: &Facts) -> Result<Self, &'static str> {
        let has_no_samples =
            facts.own_samples == 0 && facts.parts.iter().all(|part| part.samples == 0);
        let is_sampling = facts.recordings().any(|it| it.period > 0);
        let metric = asked.or(facts.untimed.first().copied()).unwrap_or(match () {
            _ if facts.has_wall_samples() => Self::Wall,
            _ if has_no_samples && !is_sampling && facts.has_heap() => Self::Allocated,
            _ if has_no_samples && !is_sampling && facts.has_waits() => Self::Wait,
            _ => Self::Cpu,
        });
        match (metric, metric.source()) {
            _ if facts.untimed.contains(&metric) => Ok(metric),
            (Self::Cpu, _) if facts.untimed.contains(&Self::Samples) => Ok(Self::Samples),
            _ if has_no_samples && !facts.untimed.is_empty() => {
                Err("the file does not have that metric")
            }
            (_, Source::Samples) if facts.has_only_own_samples() => Ok(Self::OwnSamples),
            (Self::Cpu, _) if !facts.has_cpu_time() => Ok(Self::Samples),
            (Self::Wall, _) if facts.has_wall_samples() => Ok(metric),
            (_, Source::Waits) if !facts.has_waits() => {
                Err("the capture has no waits; record with --waits")
            }
            (_, Source::Heap) if !facts.has_heap() => {
                Err("the capture has no allocations; record with --heap")
            }
            (Self::ShortLived, _) if facts.heap_interval() > 0 => {
                Err("short-lived allocations are not sampled; record with --heap=all")
            }
            _ => Ok(metric),
        }
    }
}
