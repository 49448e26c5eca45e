//! Finds out which functions the loader has bound a library's calls to.
//!
//! The callers ask only while the library cannot be unloaded: before its handle is closed, or while the
//! loader runs destructors. Memory is still probed before it is read, because a handle may be invalid.

use super::link_map::{Copying::Probed, Entry, copy_entry};
use super::search::MAX_OBJECTS;
use crate::sys;

const DT_PLTRELSZ: u64 = 2;
const DT_PLTGOT: u64 = 3;
const RELOCATION_BYTES: u64 = 24;
/// The loader keeps the first slots of the table for itself.
const RESERVED_SLOTS: u64 = 3;
const MAX_TAGS: u64 = 256;
const MAX_SLOTS: u64 = 1 << 16;
const CHUNK_SLOTS: usize = 64;

/// The entries of the link map from the one at `address` on.
pub fn entries_from(address: u64) -> impl Iterator<Item = Entry> {
    core::iter::successors(copy_entry(address, Probed), |entry| copy_entry(entry.next, Probed))
        .take(MAX_OBJECTS)
}

/// Whether the object's PLT leads to one of `functions`.
pub fn calls_any(object: &Entry, functions: &[u64]) -> bool {
    let (mut table, mut slots) = (0, 0);
    for index in 0..MAX_TAGS {
        match copy(object.dynamic_section.wrapping_add(16 * index)) {
            None | Some([0, _]) => break,
            Some([DT_PLTGOT, address]) => table = object.relocated(address),
            Some([DT_PLTRELSZ, bytes]) => slots = (bytes / RELOCATION_BYTES).min(MAX_SLOTS),
            Some(_) => {}
        }
    }
    let start = table.wrapping_add(8 * RESERVED_SLOTS);
    // Aligned chunks never cross a page, so the last one can be read wherever the table ends.
    let chunk_bytes = 8 * CHUNK_SLOTS as u64;
    let wanted = start..start.saturating_add(8 * slots);
    (start & !(chunk_bytes - 1)..wanted.end).step_by(8 * CHUNK_SLOTS).any(|at| {
        let mut words = copy::<CHUNK_SLOTS>(at).into_iter().flatten().zip((at..).step_by(8));
        words.any(|(word, slot)| word != 0 && wanted.contains(&slot) && functions.contains(&word))
    })
}

fn copy<const WORDS: usize>(address: u64) -> Option<[u64; WORDS]> {
    let mut words = [0; WORDS];
    // SAFETY: any bytes are valid words, and the callers copy less than a page.
    unsafe { sys::read_probed(address, &mut words) }.then_some(words)
}
