//! Numbers a program's counters, and sends their definitions and values.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use syscap_rt::event;

use super::clock::now;
use super::thread_ring::{Reservation, send};

/// The identity of a counter, which is assigned when the counter is first set.
#[derive(Default)]
pub struct CounterId {
    /// The counter's number within the process, or 0 if it has none yet.
    number: AtomicU32,
    /// The process epoch in which the counter's definition was last sent.
    defined_in_epoch: AtomicU32,
}

impl CounterId {
    pub const fn new() -> Self {
        Self { number: AtomicU32::new(0), defined_in_epoch: AtomicU32::new(0) }
    }

    /// Returns the counter's id in the capture.
    ///
    /// Sysprof's recorder copies ids unchanged, beside its own, which start at 1. An offset that
    /// depends on the process avoids most collisions.
    #[inline]
    fn capture_id(&self, pid: i32) -> u32 {
        const ID_COUNT: u32 = 1 << 24;
        const RESERVED_FOR_SYSPROF: u32 = 1 << 16;
        static LAST_NUMBER: AtomicU32 = AtomicU32::new(0);
        if self.number.load(Relaxed) == 0 {
            let new = LAST_NUMBER.fetch_add(1, Relaxed).wrapping_add(1);
            // If another thread assigned a number first, that number is kept.
            let _ = self.number.compare_exchange(0, new, Relaxed, Relaxed);
        }
        let index = (pid as u32 % 0xFF00 * 256).wrapping_add(self.number.load(Relaxed));
        RESERVED_FOR_SYSPROF + index % (ID_COUNT - RESERVED_FOR_SYSPROF)
    }
}

/// Sends a counter's value, preceded by its definition if the recorder does not have that yet.
/// `strings` returns the category, the name and the description.
pub fn set_counter<'a>(
    id: &CounterId,
    strings: &dyn Fn() -> [&'a [u8]; 3],
    is_float: bool,
    bits: u64,
) {
    let time = now();
    // Both capture frames share one reservation, so a value is never sent without its definition.
    send(
        event::COUNTER_DEFINITION_LEN + event::COUNTER_VALUE_LEN,
        |Reservation { buffer, owner, .. }| {
            let origin = owner.origin(time);
            let capture_id = id.capture_id(owner.pid);
            let mut len = 0;
            if id.defined_in_epoch.load(Relaxed) != owner.epoch {
                len = event::encode_counter_definition(
                    buffer,
                    origin,
                    capture_id,
                    is_float,
                    strings(),
                    bits,
                );
                id.defined_in_epoch.store(owner.epoch, Relaxed);
            }
            len + event::encode_counter_value(&mut buffer[len..], origin, capture_id, bits)
        },
    );
}
