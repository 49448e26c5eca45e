//! The events that can drive sampling.

use std::fs;

use perf_event_open_sys::bindings::{self as sys, PERF_TYPE_HARDWARE, PERF_TYPE_SOFTWARE};

use super::sys::{max_sample_rate, parse_cpu_list};

/// An event whose occurrences trigger samples. The names are those of `perf list`.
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
pub enum SampledEvent {
    #[strum(to_string = "cpu-clock", serialize = "task-clock")]
    CpuClock,
    #[strum(to_string = "page-faults", serialize = "faults")]
    PageFaults,
    MinorFaults,
    MajorFaults,
    #[strum(to_string = "context-switches", serialize = "cs")]
    ContextSwitches,
    #[strum(to_string = "cpu-migrations", serialize = "migrations")]
    CpuMigrations,
    #[strum(to_string = "cycles", serialize = "cpu-cycles")]
    Cycles,
    Instructions,
    CacheReferences,
    CacheMisses,
    #[strum(to_string = "branches", serialize = "branch-instructions")]
    Branches,
    BranchMisses,
}

impl SampledEvent {
    pub fn name(self) -> String {
        self.to_string()
    }

    pub fn is_cpu_time(self) -> bool {
        self == Self::CpuClock
    }

    /// Whether the event occurs only in kernel code, so that sampling it needs access to the
    /// kernel.
    pub fn needs_kernel(self) -> bool {
        matches!(self, Self::ContextSwitches | Self::CpuMigrations)
    }

    /// Returns a period that gives about `hz` samples per second for a thread that causes the event
    /// at a typical rate. The period is fixed, so that all samples have the same weight, in Sysprof
    /// too. A period of CPU time is shifted slightly, so that it cannot fall in step with periodic
    /// work.
    pub fn period_for_rate(self, hz: u64) -> u64 {
        let events_per_second: u64 = match self {
            Self::CpuClock => {
                return syscap_rt::period::for_rate(hz, 1_000_000_000 / max_sample_rate());
            }
            Self::Branches => 1_000_000_000,
            Self::Cycles | Self::Instructions => 3_000_000_000,
            Self::CacheReferences => 100_000_000,
            Self::CacheMisses | Self::BranchMisses => 10_000_000,
            Self::PageFaults | Self::MinorFaults => 100_000,
            Self::ContextSwitches => 10_000,
            Self::MajorFaults | Self::CpuMigrations => 1_000,
        };
        ((events_per_second + hz / 2) / hz).max(1)
    }

    /// The `type` and `config` fields of the `perf_event_attr` that selects this event on `cpu`.
    pub(super) fn type_and_config(self, cpu: u32) -> (u32, u64) {
        let software = |config: u32| (PERF_TYPE_SOFTWARE, config.into());
        let hardware = |config: u32| {
            (PERF_TYPE_HARDWARE, u64::from(config) | hybrid_pmu_type(cpu).unwrap_or(0) << 32)
        };
        match self {
            Self::CpuClock => software(sys::PERF_COUNT_SW_CPU_CLOCK),
            Self::PageFaults => software(sys::PERF_COUNT_SW_PAGE_FAULTS),
            Self::MinorFaults => software(sys::PERF_COUNT_SW_PAGE_FAULTS_MIN),
            Self::MajorFaults => software(sys::PERF_COUNT_SW_PAGE_FAULTS_MAJ),
            Self::ContextSwitches => software(sys::PERF_COUNT_SW_CONTEXT_SWITCHES),
            Self::CpuMigrations => software(sys::PERF_COUNT_SW_CPU_MIGRATIONS),
            Self::Cycles => hardware(sys::PERF_COUNT_HW_CPU_CYCLES),
            Self::Instructions => hardware(sys::PERF_COUNT_HW_INSTRUCTIONS),
            Self::CacheReferences => hardware(sys::PERF_COUNT_HW_CACHE_REFERENCES),
            Self::CacheMisses => hardware(sys::PERF_COUNT_HW_CACHE_MISSES),
            Self::Branches => hardware(sys::PERF_COUNT_HW_BRANCH_INSTRUCTIONS),
            Self::BranchMisses => hardware(sys::PERF_COUNT_HW_BRANCH_MISSES),
        }
    }
}

/// The type of `cpu`'s performance monitoring unit, on a processor with several kinds of core.
fn hybrid_pmu_type(cpu: u32) -> Option<u64> {
    ["cpu_core", "cpu_atom", "cpu_lowpower"].into_iter().find_map(|pmu| {
        let read = |file| fs::read_to_string(format!("/sys/bus/event_source/devices/{pmu}/{file}"));
        if !parse_cpu_list(&read("cpus").ok()?).contains(&cpu) {
            return None;
        }
        read("type").ok()?.trim().parse().ok()
    })
}
