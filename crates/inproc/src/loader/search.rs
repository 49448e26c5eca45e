//! Searches the link map for the library that contains an address, from a signal handler.
//!
//! Another thread may be unloading a library during the search. So [`find_library`] copies each entry
//! and each ELF header through the kernel, which cannot fault. It reads an object directly only once
//! the object is known to contain the address, since code that is on the stack cannot be unloaded.

use core::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

use super::link_map::{Copying::Checked, copy_entry, first_entry};
use super::object::Object;
use crate::sys;

/// The maximum length of the link map. A list that seems longer is corrupt.
pub(super) const MAX_OBJECTS: usize = 8192;

/// The load bias and the address of the entries that recent searches found. These are only hints,
/// and are checked at each use.
static HINTS: [[AtomicU64; 2]; 32] = [const { [AtomicU64::new(0), AtomicU64::new(0)] }; 32];
static NEXT_HINT: AtomicUsize = AtomicUsize::new(0);

/// Finds the library that contains `address`.
pub fn find_library(address: u64) -> Option<Object> {
    let hints = HINTS.iter().map(|[bias, entry]| (bias.load(Relaxed), entry.load(Relaxed)));
    if let Some(object) =
        nearest_below(address, hints).and_then(|(_, entry)| validate(entry, address))
    {
        return Some(object);
    }

    let mut next = first_entry();
    let listed = core::iter::from_fn(|| {
        let entry = copy_entry(next, Checked)?;
        Some((entry.bias, core::mem::replace(&mut next, entry.next)))
    });
    let (bias, entry) = nearest_below(address, listed.take(MAX_OBJECTS))?;
    let object = validate(entry, address)?;
    // A stale hint inside this object would hide the new one at every search.
    for [bias, _] in HINTS.iter().filter(|[bias, _]| object.contains(bias.load(Relaxed))) {
        bias.store(0, Relaxed);
    }
    let [hinted_bias, hinted_entry] = &HINTS[NEXT_HINT.fetch_add(1, Relaxed) % HINTS.len()];
    hinted_entry.store(entry, Relaxed);
    hinted_bias.store(bias, Relaxed);
    Some(object)
}

/// Takes pairs of a load bias and an entry's address, and returns the pair of the library that
/// starts closest below `address`.
fn nearest_below(address: u64, entries: impl Iterator<Item = (u64, u64)>) -> Option<(u64, u64)> {
    entries.filter(|(bias, _)| (1..=address).contains(bias)).max()
}

/// The library of the entry at `entry_address`, if it is still loaded and contains `address`.
fn validate(entry_address: u64, address: u64) -> Option<Object> {
    let entry = copy_entry(entry_address, Checked)?;
    if copy_entry(entry.previous, Checked)?.next != entry_address {
        return None;
    }
    // SAFETY: any bytes are valid words.
    Object::library(&entry, entry.bias, address, |at, words| unsafe {
        sys::read_checked(at, words)
    })
}
