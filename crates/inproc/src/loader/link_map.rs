//! The loader's list of objects, in the layout that glibc and musl both publish for debuggers.

use crate::{sys, weak_address};

/// The leading fields of `struct link_map`, which are part of the ABI.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct Entry {
    /// The amount that the loader added to the addresses in the file.
    pub bias: u64,
    /// The address of the path, a C string.
    pub name: u64,
    pub dynamic_section: u64,
    pub next: u64,
    pub previous: u64,
}

/// How to copy an entry whose address may be invalid.
#[derive(Clone, Copy)]
pub enum Copying {
    /// With [`sys::read_checked`], because another thread may be freeing the entry.
    Checked,
    /// With [`sys::read_probed`], which is enough while the object cannot be unloaded.
    Probed,
}

/// Copies the entry at `address`. A handle that `dlopen` has returned is such an address.
pub fn copy_entry(address: u64, copying: Copying) -> Option<Entry> {
    let mut entry = Entry::default();
    let read = match copying {
        Copying::Checked => sys::read_checked::<Entry>,
        Copying::Probed => sys::read_probed::<Entry>,
    };
    // SAFETY: an entry is five integers, so any bytes are valid.
    (address != 0 && unsafe { read(address, &mut entry) }).then_some(entry)
}

/// The address of the executable's entry, or 0 in a static program.
pub(super) fn first_entry() -> u64 {
    let glibc = weak_address!("_r_debug");
    let musl = weak_address!("_dl_debug_addr");
    // SAFETY: glibc's symbol is a `struct r_debug`, whose second word starts the list, and musl's
    // is a pointer to one.
    unsafe {
        let debug = if glibc == 0 && musl != 0 { *(musl as *const usize) } else { glibc };
        if debug == 0 { 0 } else { *(debug as *const u64).add(1) }
    }
}

/// The loaded objects, in the order in which the loader searches them for symbols.
///
/// # Safety
///
/// No other thread may load or unload a library while the iterator or its entries are in use.
pub unsafe fn entries() -> impl Iterator<Item = &'static Entry> + Clone {
    // SAFETY: each link is null or points to an entry, and the caller guarantees that no entry is
    // freed.
    let at = |address: u64| unsafe { (address as *const Entry).as_ref() };
    core::iter::successors(at(first_entry()), move |entry| at(entry.next))
}
