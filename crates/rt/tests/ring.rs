//! Checks the ring under every interleaving of producer and consumer that the memory model allows.

use std::sync::atomic::Ordering;

use loom::cell::UnsafeCell;
use loom::sync::Arc;
use syscap_rt::ring::{Consumer, Position, Producer};

const SIZE: u32 = 4;

#[derive(Default)]
struct LoomPosition(loom::sync::atomic::AtomicU32);

impl Position for LoomPosition {
    fn load(&self, order: Ordering) -> u32 {
        self.0.load(order)
    }

    fn store(&self, value: u32, order: Ordering) {
        self.0.store(value, order);
    }
}

/// A ring of loom cells. loom fails the test if two accesses to a cell are not ordered.
#[derive(Default)]
struct Ring {
    head: LoomPosition,
    tail: LoomPosition,
    body: [UnsafeCell<u32>; SIZE as usize],
}

impl Ring {
    fn cell(&self, at: u32) -> &UnsafeCell<u32> {
        &self.body[(at % SIZE) as usize]
    }
}

fn drain(ring: &Ring, consumer: &mut Consumer, received: &mut Vec<u32>) {
    let (start, len) = consumer.unread(&ring.tail).unwrap();
    // SAFETY: the protocol gives these cells to the consumer, which is what loom checks.
    received.extend((start..start + len).map(|at| ring.cell(at).with(|cell| unsafe { *cell })));
    consumer.consume(len);
}

#[test]
fn every_frame_is_received_whole_and_in_order_or_refused() {
    // These lengths wrap around the ring, and fill it unless the consumer keeps up.
    const LENGTHS: [u32; 4] = [2, 1, 2, 3];
    for delays_release in [false, true] {
        loom::model(move || {
            let ring = Arc::new(Ring::default());
            let shared = ring.clone();
            let sender = loom::thread::spawn(move || {
                let mut producer = Producer::new(SIZE);
                let mut sent = Vec::new();
                for (frame, len) in (1..).zip(LENGTHS) {
                    let Some(start) = producer.reserve(&shared.head, len) else { continue };
                    for at in start..start + len {
                        // SAFETY: the protocol gives the reserved cells to the producer, which is
                        // what loom checks.
                        shared.cell(at).with_mut(|cell| unsafe { *cell = frame });
                        sent.push(frame);
                    }
                    producer.commit(&shared.tail, len);
                }
                sent
            });
            let mut consumer = Consumer::new(SIZE);
            let mut received = Vec::new();
            for round in 0..3 {
                drain(&ring, &mut consumer, &mut received);
                if !delays_release || round == 1 {
                    consumer.release(&ring.head);
                }
            }
            let sent = sender.join().unwrap();
            drain(&ring, &mut consumer, &mut received);
            assert_eq!(received, sent);
            assert_eq!(sent[..3], [1, 1, 2]);
        });
    }
}

#[test]
fn invalid_positions_are_rejected() {
    use std::sync::atomic::AtomicU32;
    let mut consumer = Consumer::new(64);
    assert_eq!(consumer.unread(&AtomicU32::new(64)), None);
    consumer.consume(16);
    assert_eq!(consumer.unread(&AtomicU32::new(8)), None);
    assert_eq!(consumer.unread(&AtomicU32::new(40)), Some((16, 24)));
    assert_eq!(Producer::new(64).reserve(&AtomicU32::new(u32::MAX), 8), None);
}
