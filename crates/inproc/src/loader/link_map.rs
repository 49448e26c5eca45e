//! The loader's list of objects, in the layout that glibc and musl both publish for debuggers.
//!
//! Another thread may be unloading a library while a signal handler searches the list. So
//! [`find_library`] copies each entry and each ELF header through the kernel, which cannot fault. It reads an object
//! directly only once that proves to hold the address, since code on the stack cannot be unloaded.

use core::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

use super::object::Object;
use crate::{sys, weak_address};

/// A list that seems longer than this has been overwritten.
const MAX_OBJECTS: usize = 8192;

/// The public start of `struct link_map`.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct Entry {
    pub bias: u64,
    pub name: u64,
    pub dynamic_section: u64,
    pub next: u64,
    pub previous: u64,
}

/// The bias and the address of entries that recent searches found. They are only hints, and are
/// checked at each use.
static HINTS: [[AtomicU64; 2]; 32] = [const { [AtomicU64::new(0), AtomicU64::new(0)] }; 32];
static NEXT_HINT: AtomicUsize = AtomicUsize::new(0);

/// The address of the executable's entry, or 0 in a static program.
fn first_entry() -> u64 {
    let (glibcs, musls) = (weak_address!("_r_debug"), weak_address!("_dl_debug_addr"));
    // SAFETY: glibc's symbol is a `struct r_debug`, whose second word starts the list, and musl's
    // is a pointer to one.
    unsafe {
        let debug = if glibcs == 0 && musls != 0 { *(musls as *const usize) } else { glibcs };
        if debug == 0 { 0 } else { *(debug as *const u64).add(1) }
    }
}

/// The loaded objects, in the order in which the loader searches them for symbols.
///
/// # Safety
///
/// No other thread may load or unload a library meanwhile.
pub unsafe fn entries() -> impl Iterator<Item = &'static Entry> + Clone {
    // SAFETY: each link is null or an entry, and the caller promises that they stay.
    let at = |address: u64| unsafe { (address as *const Entry).as_ref() };
    core::iter::successors(at(first_entry()), move |entry| at(entry.next))
}

fn copy_entry(address: u64) -> Option<Entry> {
    let mut entry = Entry::default();
    // SAFETY: an entry is five integers.
    (address != 0 && unsafe { sys::read_checked(address, &mut entry) }).then_some(entry)
}

/// The library that spans `address`.
pub fn find_library(address: u64) -> Option<Object> {
    let hints = HINTS.iter().map(|[bias, entry]| (bias.load(Relaxed), entry.load(Relaxed)));
    if let Some(object) = nearest_below(address, hints).and_then(|(_, entry)| check(entry, address))
    {
        return Some(object);
    }

    let mut next = first_entry();
    let listed = core::iter::from_fn(|| {
        let entry = copy_entry(next)?;
        Some((entry.bias, core::mem::replace(&mut next, entry.next)))
    });
    let (bias, entry) = nearest_below(address, listed.take(MAX_OBJECTS))?;
    let object = check(entry, address)?;
    // A stale hint inside this object would hide the new one at every search.
    for [bias, _] in HINTS.iter().filter(|[bias, _]| object.contains(bias.load(Relaxed))) {
        bias.store(0, Relaxed);
    }
    let [hinted_bias, hinted_entry] = &HINTS[NEXT_HINT.fetch_add(1, Relaxed) % HINTS.len()];
    hinted_entry.store(entry, Relaxed);
    hinted_bias.store(bias, Relaxed);
    Some(object)
}

/// Of pairs of a bias and an entry, that of the last library that starts below `address`.
fn nearest_below(address: u64, entries: impl Iterator<Item = (u64, u64)>) -> Option<(u64, u64)> {
    entries.filter(|(bias, _)| (1..=address).contains(bias)).max()
}

/// The library of the entry at `entry_address`, if it is still loaded and spans `address`.
fn check(entry_address: u64, address: u64) -> Option<Object> {
    let entry = copy_entry(entry_address)?;
    (copy_entry(entry.previous)?.next == entry_address).then_some(())?;
    // SAFETY: any bytes are valid words.
    Object::library(&entry, entry.bias, address, |at, words| unsafe {
        sys::read_checked(at, words)
    })
}
