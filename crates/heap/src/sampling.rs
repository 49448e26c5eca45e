//! Chooses the blocks that are recorded.
//!
//! Sample points are placed on the bytes that a thread allocates by a Poisson process, and a block
//! is sampled if it contains one. So a block's probability is `1 - exp(-size / interval)`,
//! regardless of earlier allocations.

use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use core::sync::atomic::{AtomicPtr, AtomicU8, AtomicU64};

use syscap_inproc::memory::{Mapping, READ_WRITE};
use syscap_inproc::sys::now;

use crate::INTERVAL;
use crate::thread::ReentrancyGuard;

const BUCKETS: usize = 1 << 16;
/// The value that replaces a bucket's count once the bucket has overflowed.
const OVERFLOWED: u8 = u8::MAX;

type Table = [[AtomicU64; 8]; BUCKETS];

/// The hash table of sampled blocks that are live. Relaxed access to its entries is enough, because
/// the allocator orders an address's insertion before its removal.
static BLOCKS: AtomicPtr<Table> = AtomicPtr::new(core::ptr::null_mut());
/// The number of blocks in each bucket. Most frees read only this array, which stays in the cache.
static COUNTS: [AtomicU8; BUCKETS] = [const { AtomicU8::new(0) }; BUCKETS];

/// The entries of one bucket. There are none until the table has been mapped.
fn blocks(bucket: usize) -> &'static [AtomicU64] {
    // SAFETY: the table is never unmapped, and zeros are a valid, empty table.
    unsafe { BLOCKS.load(Acquire).as_ref() }.map_or(&[], |table| &table[bucket])
}

/// Maps the table, unless it exists. Under a limit on address space this may fail. Buckets then
/// overflow, and every free in them is sent.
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

/// The bucket of a block. Neighbouring blocks are often freed together, so each KiB of addresses
/// shares a bucket, and the buckets of each 64 KiB have adjacent counts.
#[inline(always)]
fn bucket(block: u64) -> usize {
    ((block >> 16).wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 48 ^ (block >> 10 & 63)) as usize
}

/// Whether `block` is known not to be sampled, so that freeing it needs no guard.
#[inline(always)]
pub fn is_known_unsampled(block: u64) -> bool {
    INTERVAL.load(Relaxed) != 0 && COUNTS[bucket(block)].load(Relaxed) == 0
}

fn change_count(bucket: usize, change: i8) {
    let _ = COUNTS[bucket].fetch_update(Relaxed, Relaxed, |count| {
        (count != OVERFLOWED).then(|| count.wrapping_add_signed(change))
    });
}

impl ReentrancyGuard {
    /// Whether a new block is to be recorded.
    #[inline(always)]
    pub fn should_record(&self, block: u64, size: u64) -> bool {
        if self.interval == 0 {
            return true;
        }
        let left = self.thread.bytes_to_sample.get();
        if size < left {
            self.thread.bytes_to_sample.set(left - size);
            return false;
        }
        self.pass_sample_point(block, size)
    }

    /// Handles a block that contains the next sample point, or the first block of a new thread.
    #[cold]
    fn pass_sample_point(&self, block: u64, size: u64) -> bool {
        let is_new_thread = self.thread.random.get() == 0;
        self.thread.bytes_to_sample.set(self.next_sample_distance());
        if is_new_thread {
            return self.should_record(block, size);
        }
        self.insert_sampled(block);
        true
    }

    /// Adds a block to the table of sampled blocks.
    pub fn insert_sampled(&self, block: u64) {
        if self.interval == 0 {
            return;
        }
        map_table();
        let bucket = bucket(block);
        let is_inserted = blocks(bucket)
            .iter()
            .any(|slot| slot.compare_exchange(0, block, Relaxed, Relaxed).is_ok());
        if is_inserted {
            change_count(bucket, 1);
        } else {
            COUNTS[bucket].store(OVERFLOWED, Relaxed);
        }
    }

    /// Removes a block that is about to be freed from the table, and returns whether it may have
    /// been recorded.
    #[inline(always)]
    pub fn remove_if_recorded(&self, block: u64) -> bool {
        #[cold]
        fn remove(bucket: usize, block: u64) -> bool {
            let slot = blocks(bucket).iter().find(|slot| slot.load(Relaxed) == block);
            if let Some(slot) = slot {
                slot.store(0, Relaxed);
                change_count(bucket, -1);
            }
            slot.is_some() || COUNTS[bucket].load(Relaxed) == OVERFLOWED
        }
        self.interval == 0
            || (COUNTS[bucket(block)].load(Relaxed) > 0 && remove(bucket(block), block))
    }

    /// Draws the number of bytes until the next sample point, from an exponential distribution.
    fn next_sample_distance(&self) -> u64 {
        let state = match self.thread.random.get() {
            0 => now() as u64 ^ (core::ptr::from_ref(self.thread).addr() as u64) << 20,
            state => state,
        };
        // The generator is SplitMix64.
        let state = state.wrapping_add(0x9E37_79B9_7F4A_7C15);
        self.thread.random.set(state);
        let mixed = (state ^ state >> 30).wrapping_mul(0xBF58_476D_1CE4_E5B9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94D0_49BB_1331_11EB);
        let uniform = (((mixed ^ mixed >> 31) >> 11) + 1) as f64 / (1u64 << 53) as f64;
        (-logarithm(uniform) * self.interval as f64) as u64 + 1
    }
}

/// The natural logarithm, to five digits. `f64::ln` would need the maths library.
fn logarithm(value: f64) -> f64 {
    let exponent = (value.to_bits() >> 52) as i64 - 1023;
    let mantissa = f64::from_bits(value.to_bits() & ((1 << 52) - 1) | 1023 << 52);
    let ratio = (mantissa - 1.0) / (mantissa + 1.0);
    let series =
        [9.0, 7.0, 5.0, 3.0, 1.0].iter().fold(0.0, |sum, odd| sum * ratio * ratio + 1.0 / odd);
    exponent as f64 * core::f64::consts::LN_2 + 2.0 * ratio * series
}
