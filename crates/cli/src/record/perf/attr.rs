//! What to ask of the kernel, and what to do without when it refuses.

use std::io;

use perf_event_open_sys::bindings::{self as sys, perf_event_attr};

use super::{Event, Plan};

/// What this kernel offers this user.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Features {
    /// Samples in kernel code.
    pub kernel: bool,
    /// Linux 6.0: losses can be read at any time.
    pub read_lost: bool,
    /// Linux 4.1: records are stamped by the monotonic clock.
    pub clock: bool,
    /// Linux 3.16: map records have inodes, and `exec` is told from a rename.
    pub mmap2: bool,
    /// Copies of the registers and the stack. Some sandboxes withhold them.
    pub stack_copies: bool,
}

impl Features {
    pub const ALL: Self =
        Self { kernel: true, read_lost: true, clock: true, mmap2: true, stack_copies: true };

    /// The most that `try_open` accepts. A kernel does not say which feature it lacks, so they go
    /// from the newest on.
    pub fn negotiate(mut try_open: impl FnMut(Self) -> io::Result<()>) -> io::Result<Self> {
        let mut features = Self::ALL;
        loop {
            let Err(error) = try_open(features) else { return Ok(features) };
            let Self { kernel, read_lost, clock, mmap2, stack_copies } = &mut features;
            let candidates = match error.raw_os_error() {
                Some(libc::EACCES | libc::EPERM) => vec![kernel, stack_copies],
                Some(libc::EINVAL | libc::E2BIG | libc::EOPNOTSUPP) => {
                    vec![read_lost, clock, mmap2, stack_copies]
                }
                _ => vec![],
            };
            match candidates.into_iter().find(|is_on| **is_on) {
                Some(feature) => *feature = false,
                None => return Err(error),
            }
        }
    }
}

impl Plan {
    /// An event that never fires. Rings are mapped from these, on the recorder itself, so that they
    /// outlive every thread of the target. It wakes the recorder when `wake_at` bytes are waiting.
    pub(super) fn ring_attr(&self, wake_at: usize) -> perf_event_attr {
        let mut attr = self.base();
        attr.set_watermark(1);
        attr.wakeup_watermark = wake_at as u32;
        attr
    }

    /// An event that reports forks, execs, maps and exits.
    pub(super) fn tracking_attr(&self) -> perf_event_attr {
        let mut attr = self.following();
        attr.config = sys::PERF_COUNT_SW_DUMMY.into();
        self.track(&mut attr);
        attr
    }

    /// An event that reports each thread's CPU time at its end.
    pub(super) fn counts_attr(&self) -> perf_event_attr {
        let mut attr = self.following();
        attr.config = sys::PERF_COUNT_SW_TASK_CLOCK.into();
        attr.set_inherit_stat(1);
        attr
    }

    /// An event that reports each switch, and each waking if it may.
    pub(super) fn switches_attr(&self) -> perf_event_attr {
        let mut attr = self.following();
        attr.config = sys::PERF_COUNT_SW_DUMMY.into();
        attr.set_context_switch(1);
        if let Some(waking) = self.waking {
            (attr.type_, attr.config, attr.sample_period) =
                (sys::PERF_TYPE_TRACEPOINT, waking.id, 1);
            attr.sample_type |= u64::from(sys::PERF_SAMPLE_RAW);
            attr.set_exclude_kernel(0);
        }
        attr
    }

    pub(super) fn sampling_attr(&self, event: Event, period: u64, cpu: u32) -> perf_event_attr {
        let mut attr = self.following();
        (attr.type_, attr.config) = event.code(cpu);
        attr.sample_period = period;
        attr.sample_type |= u64::from(sys::PERF_SAMPLE_CALLCHAIN);
        attr.set_exclude_kernel((!self.features.kernel).into());
        attr.set_exclude_callchain_kernel((!self.features.kernel).into());
        // Hardware counters often cannot exclude it, and an idle CPU does not advance them.
        attr.set_exclude_idle((attr.type_ == sys::PERF_TYPE_SOFTWARE).into());
        if self.stack_copy > 0 {
            attr.sample_type |= u64::from(sys::PERF_SAMPLE_REGS_USER | sys::PERF_SAMPLE_STACK_USER);
            attr.sample_regs_user = syscap_rt::unwind::Registers::KERNELS_MASK;
            attr.sample_stack_user = self.stack_copy as u32;
            attr.set_exclude_callchain_user(1);
        }
        if !self.separate_tracking {
            self.track(&mut attr);
        }
        attr
    }

    fn base(&self) -> perf_event_attr {
        let mut attr = perf_event_attr { type_: sys::PERF_TYPE_SOFTWARE, ..Default::default() };
        attr.set_disabled(1);
        attr.set_exclude_kernel(1);
        attr.set_exclude_hv((!self.features.kernel).into());
        if self.features.clock {
            attr.set_use_clockid(1);
            attr.clockid = libc::CLOCK_MONOTONIC;
        }
        attr
    }

    /// What all events on the target share. `records` relies on this layout.
    fn following(&self) -> perf_event_attr {
        let mut attr = self.base();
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

    /// It asks for no build ids. Many kernels, Debian's 6.1 among them, would then flag the map
    /// records of other programs' events as having one too, and so damage what `perf record` writes.
    fn track(&self, attr: &mut perf_event_attr) {
        attr.set_task(1);
        attr.set_comm(1);
        attr.set_mmap(1);
        attr.set_mmap2(self.features.mmap2.into());
        attr.set_comm_exec(self.features.mmap2.into());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_event_asks_for_build_ids() {
        let plan = Plan { separate_tracking: false, ..Plan::unlimited(Features::ALL) };
        for attr in [plan.tracking_attr(), plan.sampling_attr(Event::CpuClock, 1_000_000, 0)] {
            assert_eq!((attr.mmap2(), attr.build_id()), (1, 0));
        }
    }

    #[test]
    fn an_old_kernel_and_an_ordinary_user_get_what_is_left() {
        let refuse = |code| Err(io::Error::from_raw_os_error(code));
        let linux_5_4 = |asked: Features| match asked {
            Features { read_lost: true, .. } => refuse(libc::EINVAL),
            Features { kernel: true, .. } => refuse(libc::EACCES),
            _ => Ok(()),
        };
        let left = Features { kernel: false, read_lost: false, ..Features::ALL };
        assert_eq!(Features::negotiate(linux_5_4).unwrap(), left);
        let denied = Features::negotiate(|_| refuse(libc::EPERM)).unwrap_err();
        assert_eq!(denied.raw_os_error(), Some(libc::EPERM));
    }
}
