//! Chooses the blocks that are recorded.
//!
//! Sampling points fall on the bytes that a thread allocates as a Poisson process does, and a block
//! is picked if it gets one. Its chance is then `1 - exp(-size / interval)`, whatever came before.

use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use core::sync::atomic::{AtomicPtr, AtomicU8, AtomicU64};

use syscap_inproc::memory::{Mapping, READ_WRITE};
use syscap_inproc::sys::now;

use crate::INTERVAL;
use crate::thread::Guard;

const BUCKETS: usize = 1 << 16;
/// In place of a count, once a bucket has had no room.
const OVERFLOWED: u8 = u8::MAX;

type Table = [[AtomicU64; 8]; BUCKETS];

/// The picked blocks that are live. Most frees look only at the counts, which stay in the cache.
/// The allocator orders an address's insertion before its removal.
static BLOCKS: AtomicPtr<Table> = AtomicPtr::new(core::ptr::null_mut());
static COUNTS: [AtomicU8; BUCKETS] = [const { AtomicU8::new(0) }; BUCKETS];

/// The blocks in one bucket. It has no room until the table has been mapped.
fn blocks(bucket: usize) -> &'static [AtomicU64] {
    // SAFETY: the table is never unmapped, and zeros are an empty one.
    unsafe { BLOCKS.load(Acquire).as_ref() }.map_or(&[], |table| &table[bucket])
}

/// Under a limit on address space there may be no table. All frees in a bucket are then sent.
fn map_table() {
    if BLOCKS.load(Acquire).is_null()
        && let Some(table) = Mapping::anonymous(size_of::<Table>(), READ_WRITE)
        && BLOCKS
            .compare_exchange(core::ptr::null_mut(), table.start().cast(), AcqRel, Acquire)
            .is_ok()
    {
        table.leak();
    }
}

/// Neighbours are often freed together, so each KiB shares one, and 64 KiB have adjacent counts.
#[inline(always)]
fn bucket(block: u64) -> usize {
    ((block >> 16).wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 48 ^ (block >> 10 & 63)) as usize
}

/// Whether the free of `block` can pass without a guard.
#[inline(always)]
pub fn is_surely_unpicked(block: u64) -> bool {
    INTERVAL.load(Relaxed) != 0 && COUNTS[bucket(block)].load(Relaxed) == 0
}

fn change_count(bucket: usize, change: i8) {
    let _ = COUNTS[bucket].fetch_update(Relaxed, Relaxed, |count| {
        (count != OVERFLOWED).then(|| count.wrapping_add_signed(change))
    });
}

impl Guard {
    /// Whether a new block is to be recorded.
    #[inline(always)]
    pub fn picks(&self, block: u64, size: u64) -> bool {
        if self.interval == 0 {
            return true;
        }
        let left = self.thread.bytes_to_sample.get();
        if size < left {
            self.thread.bytes_to_sample.set(left - size);
            return false;
        }
        self.reach_point(block, size)
    }

    #[cold]
    fn reach_point(&self, block: u64, size: u64) -> bool {
        let is_new_thread = self.thread.random.get() == 0;
        self.thread.bytes_to_sample.set(self.distance());
        if is_new_thread {
            return self.picks(block, size);
        }
        self.remember(block);
        true
    }

    pub fn remember(&self, block: u64) {
        if self.interval == 0 {
            return;
        }
        map_table();
        let bucket = bucket(block);
        match blocks(bucket)
            .iter()
            .any(|slot| slot.compare_exchange(0, block, Relaxed, Relaxed).is_ok())
        {
            true => change_count(bucket, 1),
            false => COUNTS[bucket].store(OVERFLOWED, Relaxed),
        }
    }

    /// Forgets a block that is about to be freed, and returns whether it may have been recorded.
    #[inline(always)]
    pub fn remove_if_recorded(&self, block: u64) -> bool {
        #[cold]
        fn remove(bucket: usize, block: u64) -> bool {
            let slot = blocks(bucket).iter().find(|slot| slot.load(Relaxed) == block);
            slot.inspect(|slot| {
                slot.store(0, Relaxed);
                change_count(bucket, -1);
            });
            slot.is_some() || COUNTS[bucket].load(Relaxed) == OVERFLOWED
        }
        self.interval == 0
            || (COUNTS[bucket(block)].load(Relaxed) > 0 && remove(bucket(block), block))
    }

    /// The bytes up to the next point.
    fn distance(&self) -> u64 {
        let state = match self.thread.random.get() {
            0 => now() as u64 ^ (core::ptr::from_ref(self.thread).addr() as u64) << 20,
            state => state,
        };
        // SplitMix64.
        let state = state.wrapping_add(0x9E37_79B9_7F4A_7C15);
        self.thread.random.set(state);
        let mixed = (state ^ state >> 30).wrapping_mul(0xBF58_476D_1CE4_E5B9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94D0_49BB_1331_11EB);
        let uniform = (((mixed ^ mixed >> 31) >> 11) + 1) as f64 / (1u64 << 53) as f64;
        (-logarithm(uniform) * self.interval as f64) as u64 + 1
    }
}

/// To five digits. `f64::ln` needs the maths library.
fn logarithm(value: f64) -> f64 {
    let exponent = (value.to_bits() >> 52) as i64 - 1023;
    let mantissa = f64::from_bits(value.to_bits() & ((1 << 52) - 1) | 1023 << 52);
    let ratio = (mantissa - 1.0) / (mantissa + 1.0);
    let series =
        [9.0, 7.0, 5.0, 3.0, 1.0].iter().fold(0.0, |sum, odd| sum * ratio * ratio + 1.0 / odd);
    exponent as f64 * core::f64::consts::LN_2 + 2.0 * ratio * series
}
