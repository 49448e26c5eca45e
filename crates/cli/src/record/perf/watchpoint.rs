//! A hardware watchpoint on one thread, which fires once.

use std::io;

use syscap_format::Tid;

use super::attr::{Watch, watchpoint_attr};
use super::ring::Mapping;
use super::sys::Counter;

pub struct Watchpoint {
    event: Counter,
    /// Gets a record when it fires. Asking the event instead interrupts the thread.
    ring: Option<Mapping>,
}

impl Watchpoint {
    pub fn set(watch: Watch, tid: Tid) -> io::Result<Self> {
        let event = Counter::open_everywhere(watchpoint_attr(watch), tid)?;
        let ring = Mapping::new(&event, rustix::param::page_size()).ok();
        event.arm_once()?;
        Ok(Self { event, ring })
    }

    pub fn has_fired(&self) -> bool {
        match &self.ring {
            Some(ring) => ring.head() > 0,
            None => !self.event.read().is_ok_and(|(count, _)| count == 0),
        }
    }
}
