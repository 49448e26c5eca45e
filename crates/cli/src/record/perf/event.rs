//! The events that can drive sampling.

use std::fs;

use perf_event_open_sys::bindings::{self as sys, PERF_TYPE_HARDWARE, PERF_TYPE_SOFTWARE};

use super::Access;
use super::sys::cpu_list;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Event {
    #[value(alias = "task-clock")]
    CpuClock,
    #[value(alias = "faults")]
    PageFaults,
    MinorFaults,
    MajorFaults,
    #[value(alias = "cs")]
    ContextSwitches,
    #[value(alias = "migrations")]
    CpuMigrations,
    #[value(alias = "cpu-cycles")]
    Cycles,
    Instructions,
    CacheReferences,
    CacheMisses,
    #[value(alias = "branch-instructions")]
    Branches,
    BranchMisses,
}

impl Event {
    pub fn name(self) -> String {
        clap::ValueEnum::to_possible_value(&self)
            .map(|it| it.get_name().to_owned())
            .unwrap_or_default()
    }

    pub fn is_cpu_time(self) -> bool {
        self == Self::CpuClock
    }

    /// Whether it happens in the kernel only, so that a user who may not sample there sees none.
    pub fn needs_kernel(self) -> bool {
        matches!(self, Self::ContextSwitches | Self::CpuMigrations)
    }

    /// A period that takes about `hz` samples a second from a thread that causes the event as fast
    /// as programs usually do. It is fixed, so that all samples weigh the same, in Sysprof too.
    /// A period of CPU time is moved a little, so that it cannot lock on to periodic work.
    pub fn period_for(self, hz: u64) -> u64 {
        let per_second: u64 = match self {
            Self::CpuClock => {
                return syscap_rt::period::for_rate(hz, 1_000_000_000 / Access::highest_rate());
            }
            Self::Branches => 1_000_000_000,
            Self::Cycles | Self::Instructions => 3_000_000_000,
            Self::CacheReferences => 100_000_000,
            Self::CacheMisses | Self::BranchMisses => 10_000_000,
            Self::PageFaults | Self::MinorFaults => 100_000,
            Self::ContextSwitches => 10_000,
            Self::MajorFaults | Self::CpuMigrations => 1_000,
        };
        ((per_second + hz / 2) / hz).max(1)
    }

    /// The attribute's `type` and `config` on `cpu`.
    pub(super) fn code(self, cpu: u32) -> (u32, u64) {
        let software = |config: u32| (PERF_TYPE_SOFTWARE, config.into());
        let hardware = |config: u32| {
            (PERF_TYPE_HARDWARE, u64::from(config) | hybrid_unit(cpu).unwrap_or(0) << 32)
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

/// On a processor with several kinds of core, the type of the counting unit that `cpu` has.
fn hybrid_unit(cpu: u32) -> Option<u64> {
    ["cpu_core", "cpu_atom", "cpu_lowpower"].into_iter().find_map(|unit| {
        let read =
            |file| fs::read_to_string(format!("/sys/bus/event_source/devices/{unit}/{file}"));
        cpu_list(&read("cpus").ok()?)
            .contains(&cpu)
            .then(|| read("type").ok()?.trim().parse().ok())?
    })
}
