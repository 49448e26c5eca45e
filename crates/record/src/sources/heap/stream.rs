//! Decodes the records of heap rings, and applies them in the order of their times.
//!
//! One thread may free what another allocated, so the rings of a program have to be merged. The
//! program can corrupt anything in its rings, so no record is trusted.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use anyhow::Result;
use syscap_base::clock::now;
use syscap_capture::NodeId;
use syscap_capture::heap::HeapAction;
use syscap_format::{Nanos, Tid};
use syscap_rt::agent::Message;
use syscap_rt::event;
use syscap_rt::heap::{Record, tag};
use syscap_symbols::address_map::AddressMap;
use syscap_symbols::maps::MapRecord;

use super::builder::{CallAddress, HeapBuilder};
use crate::client_rings::OVERWRITTEN_WARNING;
use crate::client_rings::ring::ClientRing;
use crate::context::SourceContext;

/// The records of one ring.
pub struct RecordStream {
    /// A copy of the ring's bytes, of which those before `position` have been applied.
    bytes: Vec<u8>,
    position: usize,
    /// The thread that is writing to the ring.
    tid: Tid,
    /// The stacks, by the ring's numbers for them.
    stacks: Vec<RingStack>,
    /// The builder's number for each mapping.
    maps: AddressMap<u32>,
}

struct RingStack {
    node: NodeId,
    /// The thread that last allocated with this stack, and its site.
    last_site: Option<(Tid, u32)>,
}

impl RingStack {
    const EMPTY: Self = Self { node: NodeId::ROOT, last_site: None };
}

/// Applies the records of all streams up to `horizon`, in the order of their times.
pub fn merge_streams(
    streams: &mut [RecordStream],
    horizon: Nanos,
    builder: &mut HeapBuilder,
    context: &mut SourceContext,
) -> Result<()> {
    let latest = now().0;
    let mut fronts: BinaryHeap<_> = (0..streams.len()).map(|index| Reverse((0, index))).collect();
    while let Some(Reverse((_, index))) = fronts.pop() {
        let until = fronts.peek().map_or(horizon.0, |Reverse((time, _))| horizon.0.min(*time));
        if let Some(next) = streams[index].apply_until(until, latest, builder, context)?
            && next <= horizon.0
        {
            fronts.push(Reverse((next, index)));
        }
    }
    Ok(())
}

impl RecordStream {
    pub fn new(tid: Tid) -> Self {
        Self {
            bytes: Vec::new(),
            position: 0,
            tid,
            stacks: vec![RingStack::EMPTY],
            maps: AddressMap::default(),
        }
    }

    /// Moves the unread bytes of `ring` into the stream, and returns their number.
    pub fn refill(&mut self, ring: &mut ClientRing) -> usize {
        let len = ring.unread_len();
        self.bytes.drain(..std::mem::take(&mut self.position));
        ring.append_to(len, &mut self.bytes);
        ring.consume(len);
        len
    }

    /// Applies the records up to the time `until`, and returns the time of the next record. A
    /// record that is later than `latest` has been overwritten by the program.
    fn apply_until(
        &mut self,
        until: i64,
        latest: i64,
        builder: &mut HeapBuilder,
        context: &mut SourceContext,
    ) -> Result<Option<i64>> {
        while let Some(record) = Record::read(&self.bytes[self.position..]) {
            if record.time > until && record.time <= latest {
                return Ok(Some(record.time));
            }
            self.position += Record::LEN;
            if record.time > latest || !self.apply(record, builder, context)? {
                context.warn(OVERWRITTEN_WARNING)?;
            }
        }
        Ok(None)
    }

    /// Returns false if the record is invalid.
    #[inline(always)]
    fn apply(
        &mut self,
        record: Record,
        builder: &mut HeapBuilder,
        context: &mut SourceContext,
    ) -> Result<bool> {
        let Record { tag, id: number, address, size, .. } = record;
        let time = Nanos(record.time);
        let tid = self.tid;
        match tag {
            tag::FREED | tag::REALLOCATING => {
                builder.allocations.free(time, tid, address, tag == tag::REALLOCATING)
            }
            tag::ALLOCATED | tag::MAPPED | tag::REMAPPED => {
                let Some(stack) = self.stacks.get_mut(number as usize) else { return Ok(false) };
                if tag == tag::REMAPPED && !builder.has_unmapped_anonymous(tid) {
                    return Ok(true);
                }
                let site = match stack.last_site {
                    Some((last_tid, site)) if last_tid == tid => site,
                    _ => {
                        let site = builder.intern_site(stack.node, tid, time, context)?;
                        stack.last_site = Some((tid, site));
                        site
                    }
                };
                if tag == tag::ALLOCATED {
                    builder.allocations.allocate(time, tid, site, address, size);
                } else {
                    builder.allocations.map(HeapAction::Allocate, time, site, address, size);
                }
            }
            tag::REALLOC_FAILED => builder.allocations.undo_free(time, tid, address),
            tag::UNMAPPED => builder.unmap(time, tid, address, size),
            tag::UNMAP_FAILED => builder.undo_unmap(time, tid, address, size),
            tag::THREAD => self.tid = builder.outer_tid(Tid(number as i32)),
            tag::STACK => {
                let Some(outer) = self.stacks.get(number as usize) else { return Ok(false) };
                let mapping =
                    self.maps.find(address.wrapping_sub(1)).filter(|_| event::is_code(address));
                let call = CallAddress { map: mapping.map_or(0, |found| found.module), address };
                let node = builder.intern_stack(outer.node, call, context)?;
                self.stacks.push(RingStack { node, last_site: None });
            }
            tag::RESET => {
                self.stacks = vec![RingStack::EMPTY];
                self.maps = AddressMap::default();
            }
            tag::CAPTURE_FRAME => {
                let frame = self.bytes[self.position..].get(..size as usize);
                let Some(frame) = frame.and_then(syscap_rt::agent::decode) else {
                    return Ok(false);
                };
                self.position += size as usize;
                if let Message::LabelNames(names) = frame.message {
                    for (word, name) in names {
                        builder.name_script_frame(word, name, context);
                    }
                    return Ok(true);
                }
                let Some(map) = MapRecord::from_message(builder.pid, frame.message) else {
                    return Ok(false);
                };
                self.maps.insert(builder.intern_map(&map, context));
            }
            _ => return Ok(false),
        }
        Ok(true)
    }
}

#[cfg(test)]
mod tests {
    use syscap_capture::heap::{EventReader, HeapChunk, unpack};

    use super::*;
    use crate::fake_sink::{self, PID};

    const BLOCK: u64 = 0x1000;

    fn stream(thread: i32, records: &[Record]) -> RecordStream {
        let mut stream = RecordStream::new(Tid(PID.0 + thread));
        stream.bytes.resize(records.len() * Record::LEN, 0);
        for (record, room) in records.iter().zip(stream.bytes.chunks_mut(Record::LEN)) {
            record.write(room);
        }
        stream
    }

    fn allocate(time: i64, size: u64) -> Record {
        Record { tag: tag::ALLOCATED, id: 0, time, address: BLOCK, size }
    }

    fn free(time: i64) -> Record {
        Record { tag: tag::FREED, id: 0, time, address: BLOCK, size: 0 }
    }

    /// Merges up to each horizon in turn, and returns the actions and sizes of each round.
    fn merge(streams: &mut [RecordStream], horizons: &[i64]) -> Vec<Vec<(HeapAction, u64)>> {
        let mut fake = fake_sink::context();
        let mut builder = HeapBuilder::new(1, 0, PID);
        let mut rounds = Vec::new();
        for &horizon in horizons {
            merge_streams(streams, Nanos(horizon), &mut builder, fake.as_dyn()).unwrap();
            builder.emit_chunks(true, fake.as_dyn()).unwrap();
            let chunks = fake.sink_mut().heap_chunks.drain(..);
            let events = chunks.flat_map(|bytes| {
                EventReader::new(unpack(HeapChunk::parse(&bytes).unwrap().events).unwrap())
            });
            rounds.push(events.map(|event| (event.action, event.size)).collect());
        }
        rounds
    }

    #[test]
    fn a_free_in_one_ring_matches_the_latest_allocation_in_another() {
        use HeapAction::{Allocate, Free};
        let freeing = stream(1, &[free(20), free(40)]);
        let allocating = stream(2, &[allocate(10, 100), allocate(30, 200)]);
        let rounds = merge(&mut [freeing, allocating], &[35, 50]);
        assert_eq!(rounds[0], [(Allocate, 100), (Free, 100), (Allocate, 200)]);
        assert_eq!(rounds[1], [(Free, 200)]);
    }

    #[test]
    fn invalid_records_are_skipped() {
        let unknown_stack = Record { id: 7, ..allocate(10, 1) };
        let records = [unknown_stack, allocate(i64::MAX, 2), allocate(20, 3)];
        assert_eq!(merge(&mut [stream(1, &records)], &[50]), [[(HeapAction::Allocate, 3)]]);
    }
}
