//! The sources of a recording's events.

mod child_captures;
mod counters;
mod heap;
mod marks;
pub mod perf;
mod run_queue;
mod scheduler;
mod signal;
pub(crate) mod waits;

use anyhow::Result;
pub(crate) use child_captures::ChildCaptureSource;
pub(crate) use counters::CounterSource;
pub(crate) use run_queue::RunQueueSource;
pub(crate) use signal::{AgentPreloader, AgentRole, SignalSource};
pub(crate) use waits::{PolledWaitSource, SwitchWaitSource};

use crate::client_rings::listener::RingListener;

/// Opens the listener for clients' rings, with the sources that read them. Allocations are recorded
/// only if `heap_interval` is given.
pub(crate) fn listen_for_clients(
    samples: SignalSource,
    heap_interval: Option<u64>,
) -> Result<RingListener> {
    let mut listener = RingListener::open()?;
    // Without perf, only the signal sampler reports processes and threads, so it is read first.
    listener.add_source(samples);
    listener.add_source(marks::MarkSource::new());
    if let Some(interval) = heap_interval {
        listener.add_source(heap::HeapSource::install(interval, listener.address())?);
    }
    Ok(listener)
}
