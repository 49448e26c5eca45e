//! The first pass over a `perf.data` file, which finds out what the file holds.

use std::ffi::CStr;

use linux_perf_data::PerfFile;
use linux_perf_data::linux_perf_event_reader::{CpuMode, EventRecord, RecordType};
use syscap_format::Context;
use syscap_symbols::KernelSymbols;

use super::layout::Bytes;

/// The samples of one of the file's attributes.
#[derive(Clone, Copy, Default)]
pub struct SampleCounts {
    pub samples: u64,
    /// The sum of the samples' periods. A sample without a period counts as 1.
    pub period_sum: u64,
    pub has_variable_period: bool,
    last_period: u64,
}

#[derive(Default)]
pub struct Survey {
    /// The counts of each attribute, up to the last one that has samples.
    pub counts: Vec<SampleCounts>,
    /// What the kernel reported as lost from the rings, and what perf counted at the end. Newer versions
    /// count the same samples in both.
    lost: [u64; 2],
    pub first_time: Option<u64>,
    pub has_kernel_samples: bool,
    /// Whether a sample has user frames that the kernel found by frame pointers, and no copy of its stack.
    pub has_frame_pointer_stacks: bool,
    kernel_start: Option<KernelStart>,
}

/// The symbol at the start of the kernel's code, such as `_text`, with its address in the recording.
struct KernelStart {
    name: String,
    address: u64,
}

impl Survey {
    pub fn add(&mut self, attribute: usize, time: u64, record: EventRecord<'_>) {
        if self.first_time.is_none() && time > 0 {
            self.first_time = Some(time);
        }
        match record {
            EventRecord::Sample(sample) => {
                if self.counts.len() <= attribute {
                    self.counts.resize(attribute + 1, SampleCounts::default());
                }
                let counts = &mut self.counts[attribute];
                let period = sample.period.unwrap_or(1);
                counts.has_variable_period |= std::mem::replace(&mut counts.last_period, period)
                    != period
                    && counts.samples > 0;
                counts.samples += 1;
                counts.period_sum = counts.period_sum.saturating_add(period);
                self.has_kernel_samples |= sample.cpu_mode == CpuMode::Kernel;
                if let (Some(chain), None) = (sample.callchain, sample.user_stack) {
                    self.has_frame_pointer_stacks |=
                        (0..chain.len()).any(|at| chain.get(at) == Some(Context::User.marker()));
                }
            }
            EventRecord::Lost(lost) => self.lost[0] = self.lost[0].saturating_add(lost.count),
            EventRecord::Raw(record) if record.record_type == RecordType::LOST_SAMPLES => {
                let count =
                    Bytes { data: &record.data.as_slice(), endian: record.parse_info.endian }
                        .u64(0);
                self.lost[1] = self.lost[1].saturating_add(count.unwrap_or(0));
            }
            EventRecord::Mmap(map) => self.add_mapping(&map.path.as_slice(), map.page_offset),
            EventRecord::Mmap2(map) => self.add_mapping(&map.path.as_slice(), map.page_offset),
            _ => {}
        }
    }

    pub fn lost_samples(&self) -> u64 {
        self.lost[0].max(self.lost[1])
    }

    /// In perf's mapping of the kernel, the path ends in a symbol, and the offset is its address.
    fn add_mapping(&mut self, path: &[u8], offset: u64) {
        if let Some(name) = path.strip_prefix(b"[kernel.kallsyms]") {
            let name = String::from_utf8_lossy(name).into();
            self.kernel_start = Some(KernelStart { name, address: offset });
        }
    }

    /// Whether the running kernel's symbols apply to the file. The kernel moves at each boot.
    pub fn is_from_this_boot(&self, file: &PerfFile) -> bool {
        let system = rustix::system::uname();
        let matches = |recorded: Result<Option<&str>, _>, local: &CStr| {
            recorded.ok().flatten().is_some_and(|recorded| recorded.as_bytes() == local.to_bytes())
        };
        matches(file.hostname(), system.nodename())
            && matches(file.os_release(), system.release())
            && self.kernel_start.as_ref().is_some_and(KernelStart::matches_running_kernel)
    }
}

impl KernelStart {
    fn matches_running_kernel(&self) -> bool {
        // The kernel hides its addresses from most users, and perf then records 0.
        self.address != 0 && KernelSymbols::local().address_of(&self.name) == Some(self.address)
    }
}
