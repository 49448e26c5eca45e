//! The limits on the stacks of an imported profile.
//!
//! Storing the largest allowed profile takes gigabytes and many seconds. To refuse a larger one
//! sooner, a first pass counts its distinct frames with a Bloom filter of a fixed size. The filter
//! can mistake a new frame for a known one but never the reverse, so its count is a lower bound, and
//! no profile within the limit is refused. The importers still check the exact count.

use std::hash::{BuildHasher, Hash};

use anyhow::{Result, ensure};

/// The maximum number of frames in one stack.
pub const MAX_DEPTH: usize = 100_000;
/// The maximum number of frames in the tree of all stacks, in which stacks share their outer frames.
const MAX_DISTINCT_FRAMES: usize = 20_000_000;
/// The filter takes 64 MiB, and misses about one frame in a thousand at the limit.
const FILTER_WORDS: usize = 1 << 23;

pub fn check_distinct_frames(count: usize) -> Result<()> {
    ensure!(
        count <= MAX_DISTINCT_FRAMES,
        "its stacks have more than {MAX_DISTINCT_FRAMES} distinct frames"
    );
    Ok(())
}

/// Fails if `stacks` certainly have too many distinct frames. Each stack starts at its outermost
/// frame. `total_frames` is at least the sum of their depths.
pub fn precheck(
    total_frames: usize,
    stacks: impl Iterator<Item = impl Iterator<Item = impl Hash>>,
) -> Result<()> {
    if total_frames <= MAX_DISTINCT_FRAMES {
        return Ok(());
    }
    let hasher = foldhash::quality::FixedState::default();
    let mut filter = vec![0_u64; FILTER_WORDS];
    let mut distinct = 0;
    for stack in stacks {
        let mut hash = 0_u64;
        for frame in stack.take(MAX_DEPTH) {
            hash = hasher.hash_one((hash, frame));
            let word = &mut filter[hash as usize % FILTER_WORDS];
            let bits =
                [40, 46, 52, 58].iter().fold(0, |bits, shift| bits | 1 << (hash >> shift & 63));
            distinct += usize::from(*word & bits != bits);
            *word |= bits;
        }
        check_distinct_frames(distinct)?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_profile_past_the_limit_is_refused() {
        let check = |roots: u32| {
            let stacks = (0..roots).chain(0..50).map(|root| std::iter::repeat_n(root, MAX_DEPTH));
            precheck(usize::MAX, stacks)
        };
        assert!(check(200).is_ok());
        assert!(check(201).is_err());
    }
}
