//! The metrics by which a profile can be weighed.

use syscap_base::text;

// The doc comments of the variants are the command line's help.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    strum::Display,
    strum::EnumMessage,
    strum::EnumString,
    strum::IntoStaticStr,
    strum::VariantArray,
)]
#[strum(serialize_all = "kebab-case")]
pub enum Metric {
    /// CPU time, in microseconds
    Cpu,
    /// The number of samples
    Samples,
    /// The number of samples that programs took of themselves
    OwnSamples,
    /// The number of events, such as cycles, that the samples of an imported file stand for
    Events,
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

/// The kind of data from which a metric is computed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum MetricSource {
    Samples,
    Waits,
    Heap,
}

#[derive(Clone, Copy, PartialEq, Eq, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum Unit {
    Microseconds,
    Count,
    Bytes,
}

impl Unit {
    pub fn name(self) -> &'static str {
        self.into()
    }
}

impl Metric {
    pub fn name(self) -> &'static str {
        self.into()
    }

    pub fn source(self) -> MetricSource {
        match self {
            Self::Cpu | Self::Samples | Self::OwnSamples | Self::Events => MetricSource::Samples,
            Self::Wait | Self::Wall => MetricSource::Waits,
            Self::Allocated | Self::Allocations | Self::ShortLived | Self::Peak | Self::Leaked => {
                MetricSource::Heap
            }
        }
    }

    pub fn unit(self) -> Unit {
        match self {
            Self::Cpu | Self::Wait | Self::Wall => Unit::Microseconds,
            Self::Samples
            | Self::OwnSamples
            | Self::Events
            | Self::Allocations
            | Self::ShortLived => Unit::Count,
            Self::Allocated | Self::Peak | Self::Leaked => Unit::Bytes,
        }
    }

    /// The title of the metric's column in a table.
    pub fn title(self) -> &'static str {
        match self {
            Self::Cpu => "CPU",
            Self::Samples | Self::OwnSamples => "Samples",
            Self::Events => "Events",
            Self::Wait => "Waits",
            Self::Wall => "Threads",
            Self::Allocated => "Bytes",
            Self::Allocations | Self::ShortLived => "Blocks",
            Self::Peak => "At peak",
            Self::Leaked => "Unfreed",
        }
    }

    /// Formats a value of the metric with its unit.
    pub fn format(self, value: u64) -> String {
        match self.unit() {
            Unit::Microseconds => text::micros(value),
            Unit::Count => text::count(value),
            Unit::Bytes => text::bytes(value),
        }
    }
}
