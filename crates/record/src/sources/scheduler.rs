//! The interface through which the perf source reports scheduling to the waits source.

use std::cell::RefCell;
use std::rc::Rc;

use anyhow::Result;
use syscap_format::{Nanos, Pid, Stamp, Tid};

use crate::context::SourceContext;

/// Something that happened to a thread.
#[derive(Clone, Copy)]
pub enum SchedulerEvent {
    /// The thread existed before the recording started.
    Adopted,
    Created {
        creator: Tid,
    },
    SwitchedIn,
    SwitchedOut {
        is_preempted: bool,
    },
    /// The thread was woken by another thread, or by an interrupt if `waker` is `None`. The stamp's
    /// process is not the woken thread's.
    Woken {
        waker: Option<(Pid, Tid)>,
    },
    Sampled,
    /// The signal sampler took a sample that stands for this many periods. The event may come out of order.
    SampledInside {
        periods: u64,
    },
    Renamed,
    Execed,
    Exited,
}

pub trait SchedulerObserver {
    /// Receives events in the order of their times, each before the process tracker does.
    fn observe(
        &mut self,
        stamp: Stamp,
        tid: Tid,
        event: SchedulerEvent,
        context: &mut SourceContext,
    ) -> Result<()>;

    /// Notes that all events from before `horizon` have been observed.
    fn advance_horizon(&mut self, horizon: Nanos);
}

pub type SharedObserver = Rc<RefCell<dyn SchedulerObserver>>;
