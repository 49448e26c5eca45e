//! Builds the `perf_event_attr` for each kind of event that a recording opens.

use perf_event_open_sys::bindings::{self as sys, perf_event_attr};

use super::config::PerfConfig;
use super::event::SampledEvent;

impl PerfConfig {
    /// An event that never fires, and only owns a ring. It is opened on the recorder itself, so
    /// that the ring outlives every thread of the target. The kernel wakes the recorder when
    /// `watermark` bytes are unread.
    pub(super) fn ring_attr(&self, watermark: usize) -> perf_event_attr {
        let mut attr = self.base_attr();
        attr.set_watermark(1);
        attr.wakeup_watermark = watermark as u32;
        attr
    }

    /// An event that reports forks, execs, mappings and exits.
    pub(super) fn tracking_attr(&self) -> perf_event_attr {
        let mut attr = self.target_attr();
        attr.config = sys::PERF_COUNT_SW_DUMMY.into();
        self.add_tracking(&mut attr);
        attr
    }

    /// An event that reports each thread's CPU time when the thread exits.
    pub(super) fn thread_time_attr(&self) -> perf_event_attr {
        let mut attr = self.target_attr();
        attr.config = sys::PERF_COUNT_SW_TASK_CLOCK.into();
        attr.set_inherit_stat(1);
        attr
    }

    /// An event that reports each context switch, and each wakeup if the tracepoint is available.
    pub(super) fn switches_attr(&self) -> perf_event_attr {
        let mut attr = self.target_attr();
        attr.config = sys::PERF_COUNT_SW_DUMMY.into();
        attr.set_context_switch(1);
        if let Some(waking) = self.waking {
            attr.type_ = sys::PERF_TYPE_TRACEPOINT;
            attr.config = waking.id;
            attr.sample_period = 1;
            attr.sample_type |= u64::from(sys::PERF_SAMPLE_RAW);
            attr.set_exclude_kernel(0);
        }
        attr
    }

    /// An event that takes a sample on `cpu` after every `period` occurrences of `event`.
    pub(super) fn sampling_attr(
        &self,
        event: SampledEvent,
        period: u64,
        cpu: u32,
    ) -> perf_event_attr {
        let mut attr = self.target_attr();
        (attr.type_, attr.config) = event.type_and_config(cpu);
        attr.sample_period = period;
        attr.sample_type |= u64::from(sys::PERF_SAMPLE_CALLCHAIN);
        attr.set_exclude_kernel((!self.features.kernel_samples).into());
        attr.set_exclude_callchain_kernel((!self.features.kernel_samples).into());
        // Hardware counters often cannot exclude idle time, and an idle CPU does not advance them.
        attr.set_exclude_idle((attr.type_ == sys::PERF_TYPE_SOFTWARE).into());
        if self.stack_copy_size > 0 {
            attr.sample_type |= u64::from(sys::PERF_SAMPLE_REGS_USER | sys::PERF_SAMPLE_STACK_USER);
            attr.sample_regs_user = syscap_rt::unwind::Registers::PERF_REGS_MASK;
            attr.sample_stack_user = self.stack_copy_size as u32;
        }
        if !self.separate_tracking {
            self.add_tracking(&mut attr);
        }
        attr
    }

    fn base_attr(&self) -> perf_event_attr {
        let mut attr = perf_event_attr { type_: sys::PERF_TYPE_SOFTWARE, ..Default::default() };
        attr.set_disabled(1);
        attr.set_exclude_kernel(1);
        attr.set_exclude_hv((!self.features.kernel_samples).into());
        if self.features.monotonic_clock {
            attr.set_use_clockid(1);
            attr.clockid = libc::CLOCK_MONOTONIC;
        }
        attr
    }

    /// The settings that all events on the target share. The parser in `records` relies on the
    /// `sample_type` that is set here.
    fn target_attr(&self) -> perf_event_attr {
        let mut attr = self.base_attr();
        attr.sample_type =
            (sys::PERF_SAMPLE_TID | sys::PERF_SAMPLE_TIME | sys::PERF_SAMPLE_ID).into();
        attr.set_sample_id_all(1);
        attr.set_inherit(1);
        attr.set_enable_on_exec(self.starts_at_exec.into());
        if self.features.read_lost {
            attr.read_format = sys::PERF_FORMAT_LOST.into();
        }
        attr
    }

    /// Makes an event report forks, execs, mappings and exits.
    ///
    /// Build ids are not requested. Many kernels, Debian's 6.1 among them, would then flag the
    /// mapping records of other programs' events as having one too, which corrupts what `perf
    /// record` writes.
    fn add_tracking(&self, attr: &mut perf_event_attr) {
        attr.set_task(1);
        attr.set_comm(1);
        attr.set_mmap(1);
        attr.set_mmap2(self.features.mmap2.into());
        attr.set_comm_exec(self.features.mmap2.into());
    }
}

#[cfg(test)]
mod tests {
    use super::super::features::Features;
    use super::*;

    #[test]
    fn no_event_asks_for_build_ids() {
        let config =
            PerfConfig { separate_tracking: false, ..PerfConfig::unlimited(Features::ALL) };
        for attr in
            [config.tracking_attr(), config.sampling_attr(SampledEvent::CpuClock, 1_000_000, 0)]
        {
            assert_eq!((attr.mmap2(), attr.build_id()), (1, 0));
        }
    }
}
