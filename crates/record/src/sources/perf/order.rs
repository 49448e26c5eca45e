//! Merges many rings into one stream of records, in which every cause comes before its effect.
//!
//! One record can be the cause of another: a mapping, say, and a sample inside that mapping. The
//! two may be in different rings, and the rings cannot all be read at the same instant. But the
//! kernel completes the cause before it timestamps the effect.
//!
//! So a round refreshes the rings twice. The first refresh fixes a cutoff, which is the latest
//! timestamp in any ring. After the second refresh, the causes of all records up to the cutoff are
//! visible, so those records can be emitted by time. Later records wait for the next round.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use anyhow::Result;

use super::ring::Ring;
use super::ring_kind::RingKind;

/// The ring that a record came from.
#[derive(Clone, Copy)]
pub struct RecordOrigin {
    /// The index of the ring among those that are merged.
    pub ring_index: usize,
    pub cpu: u32,
    pub kind: RingKind,
}

/// The operations of a [`Ring`] that the merge needs. Tests implement them without a kernel.
pub trait RecordQueue {
    /// Makes visible the records that were completed since the last call.
    fn refresh(&mut self);

    /// The timestamp of each visible record, in the order of the queue.
    fn times(&self) -> impl Iterator<Item = u64>;

    /// Removes the first visible record, and passes it to `read`.
    fn pop<T>(&mut self, scratch: &mut Vec<u8>, read: impl FnOnce(&[u8]) -> T) -> Option<T>;

    /// The origin of this queue's records, given its index among the queues.
    fn origin(&self, index: usize) -> RecordOrigin;
}

impl RecordQueue for Ring {
    fn refresh(&mut self) {
        Ring::refresh(self);
    }

    fn times(&self) -> impl Iterator<Item = u64> {
        Ring::times(self)
    }

    fn pop<T>(&mut self, scratch: &mut Vec<u8>, read: impl FnOnce(&[u8]) -> T) -> Option<T> {
        Ring::pop(self, scratch, read)
    }

    fn origin(&self, index: usize) -> RecordOrigin {
        RecordOrigin { ring_index: index, cpu: self.cpu, kind: self.kind }
    }
}

/// Runs one round of the merge, and passes each record to `handle`.
pub fn drain<Q: RecordQueue>(
    rings: &mut [Q],
    mut handle: impl FnMut(RecordOrigin, &[u8]) -> Result<()>,
) -> Result<()> {
    refresh_all(rings);
    let Some(cutoff) = rings.iter().flat_map(Q::times).max() else { return Ok(()) };
    refresh_all(rings);

    let front = |ring: &Q, index| {
        ring.times().next().filter(|&time| time <= cutoff).map(|time| Reverse((time, index)))
    };
    let mut fronts: BinaryHeap<_> =
        rings.iter().enumerate().filter_map(|(index, ring)| front(ring, index)).collect();
    let mut scratch = Vec::new();
    while let Some(Reverse((_, index))) = fronts.pop() {
        let ring = &mut rings[index];
        let origin = ring.origin(index);
        if let Some(result) = ring.pop(&mut scratch, |record| handle(origin, record)) {
            result?;
            fronts.extend(front(ring, index));
        }
    }
    Ok(())
}

fn refresh_all(rings: &mut [impl RecordQueue]) {
    for ring in rings {
        ring.refresh();
    }
}

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;

    use super::*;

    /// A ring whose records consist of a timestamp alone.
    struct FakeRing {
        /// The records that each future refresh makes visible.
        arrivals: VecDeque<Vec<u64>>,
        visible: VecDeque<u64>,
    }

    impl RecordQueue for FakeRing {
        fn refresh(&mut self) {
            self.visible.extend(self.arrivals.pop_front().unwrap_or_default());
        }

        fn times(&self) -> impl Iterator<Item = u64> {
            self.visible.iter().copied()
        }

        fn pop<T>(&mut self, _: &mut Vec<u8>, read: impl FnOnce(&[u8]) -> T) -> Option<T> {
            self.visible.pop_front().map(|time| read(&time.to_ne_bytes()))
        }

        fn origin(&self, index: usize) -> RecordOrigin {
            RecordOrigin { ring_index: index, cpu: 0, kind: RingKind::Samples }
        }
    }

    fn ring(arrivals: &[&[u64]]) -> FakeRing {
        let arrivals = arrivals.iter().map(|times| times.to_vec()).collect();
        FakeRing { arrivals, visible: VecDeque::new() }
    }

    /// Returns the ring and the timestamp of each record that one round emits.
    fn round(rings: &mut [FakeRing]) -> Vec<(usize, u64)> {
        let mut emitted = Vec::new();
        drain(rings, |origin, record| {
            emitted.push((origin.ring_index, u64::from_ne_bytes(record.try_into()?)));
            Ok(())
        })
        .unwrap();
        emitted
    }

    #[test]
    fn records_of_all_rings_are_emitted_by_time() {
        let mut rings = [ring(&[&[10, 40, 50]]), ring(&[]), ring(&[&[20, 30, 60]])];
        assert_eq!(round(&mut rings), [(0, 10), (2, 20), (2, 30), (0, 40), (0, 50), (2, 60)]);
        assert!(round(&mut rings).is_empty());
    }

    #[test]
    fn a_cause_that_appears_at_the_second_refresh_precedes_its_effect() {
        let mappings = ring(&[&[], &[10]]);
        let samples = ring(&[&[20]]);
        assert_eq!(round(&mut [mappings, samples]), [(0, 10), (1, 20)]);
    }

    #[test]
    fn records_after_the_cutoff_wait_for_the_next_round() {
        // The record at 30 appears at the second refresh, and its cause at 25 only at the third.
        let mut rings = [ring(&[&[], &[], &[25]]), ring(&[&[20], &[30]])];
        assert_eq!(round(&mut rings), [(1, 20)]);
        assert_eq!(round(&mut rings), [(0, 25), (1, 30)]);
    }

    #[test]
    fn a_ring_keeps_its_own_order_even_if_its_timestamps_go_back() {
        let mut rings = [ring(&[&[30, 10, 20]]), ring(&[&[15]])];
        assert_eq!(round(&mut rings), [(1, 15), (0, 30), (0, 10), (0, 20)]);
    }
}
