//! Reads many rings as one stream, in an order in which every cause comes before its effect.
//!
//! A round first notes the latest time that any ring shows, and then looks at all rings again. If
//! one record led to another, as a map to a sample inside it, the first was complete before the
//! second was stamped. So the second look shows the causes of all records up to that time, and those
//! records can go out by time. Later ones wait for the next round.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use anyhow::Result;

use super::ring::{Content, Ring};

/// Where a record came from.
#[derive(Clone, Copy)]
pub struct Position {
    pub ring: usize,
    pub cpu: u32,
    pub content: Content,
}

pub fn drain(
    rings: &mut [Ring],
    mut handle: impl FnMut(Position, &[u8]) -> Result<()>,
) -> Result<()> {
    rings.iter_mut().for_each(Ring::refresh);
    let Some(latest) = rings.iter().flat_map(Ring::times).max() else { return Ok(()) };
    rings.iter_mut().for_each(Ring::refresh);

    let next = |ring: &Ring, index| {
        ring.times().next().filter(|&time| time <= latest).map(|time| Reverse((time, index)))
    };
    let fronts = rings.iter().enumerate().filter_map(|(index, ring)| next(ring, index));
    let mut fronts: BinaryHeap<_> = fronts.collect();
    let mut scratch = Vec::new();
    while let Some(Reverse((_, index))) = fronts.pop() {
        let ring = &mut rings[index];
        let at = Position { ring: index, cpu: ring.cpu, content: ring.content };
        if let Some(handled) = ring.pop(&mut scratch, |record| handle(at, record)) {
            handled?;
            fronts.extend(next(ring, index));
        }
    }
    Ok(())
}
