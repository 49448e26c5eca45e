//! Finds the objects (executable and libraries) that the dynamic loader has loaded, without taking
//! any of its locks.
//!
//! glibc 2.35 and later have `_dl_find_object` for this. Everywhere else, the list of objects that
//! the loader keeps for debuggers is [searched directly](search).

pub mod bindings;
pub mod link_map;
mod object;
mod search;
pub mod symbols;

use core::ffi::{CStr, c_int};

pub use object::Object;

use crate::{sys, weak_address};

/// The name that is used here for the kernel's vDSO, since each C library names it differently.
pub const VDSO: &CStr = c"[vdso]";

/// Finds the object that contains `address`. This is safe in a signal handler.
pub fn find(address: u64) -> Option<Object> {
    let mut from_kernel = [Object::executable, Object::vdso].into_iter().filter_map(|get| get());
    from_kernel.find(|object| object.contains(address)).or_else(|| {
        match weak_address!("_dl_find_object") {
            0 => search::find_library(address),
            function => find_in_glibc(function, address),
        }
    })
}

/// Finds a library with `_dl_find_object`, whose address is `function`.
fn find_in_glibc(function: usize, address: u64) -> Option<Object> {
    /// glibc's `struct dl_find_object`.
    #[repr(C)]
    #[derive(Default)]
    struct DlFindObject {
        flags: u64,
        start: u64,
        end: u64,
        link_map: u64,
        eh_frame_hdr: u64,
        reserved: [u64; 7],
    }
    type FindObject = unsafe extern "C" fn(u64, *mut DlFindObject) -> c_int;

    let mut found = DlFindObject::default();
    // SAFETY: `FindObject` is the signature of `_dl_find_object`, and a link map entry lives as
    // long as its object.
    let entry: link_map::Entry = unsafe {
        let find_object = core::mem::transmute::<usize, FindObject>(function);
        (find_object(address, &mut found) == 0).then(|| *(found.link_map as *const _))?
    };
    // The kernel maps the loader, and may leave gaps in it. glibc then gives only one segment.
    let loader = sys::auxv(libc::AT_BASE) as u64;
    let base = if entry.bias == loader && loader != 0 { loader } else { found.start };
    Object::library(&entry, base, address, |at, words| {
        let last = at.wrapping_add(size_of_val(words) as u64 - 8);
        let is_mapped =
            |at| (base..found.end.next_multiple_of(4096)).contains(&at) && sys::is_readable(at);
        let is_readable = (base <= at && last < base + 4096) || (is_mapped(at) && is_mapped(last));
        if is_readable {
            // SAFETY: the words lie in the library's first page, or in pages that were just found
            // to be readable.
            *words = unsafe { *(at as *const _) };
        }
        is_readable
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_link_map_finds_the_same_library_as_glibc() {
        let code = libc::getpid as *const () as u64;
        // The second search of the link map uses the hint that the first one left.
        for _ in 0..2 {
            let [by_glibc, by_link_map] =
                [find, search::find_library].map(|find| find(code).unwrap());
            assert_eq!(
                (by_glibc.name(), by_glibc.eh_frame_hdr()),
                (by_link_map.name(), by_link_map.eh_frame_hdr())
            );
        }
        assert_eq!(find(find as *const () as u64).unwrap().name(), c"");
        assert!(find(8).is_none() && search::find_library(8).is_none());
    }

    #[test]
    fn unwind_tables_end_within_mapped_memory() {
        let object = find(libc::getpid as *const () as u64).unwrap();
        let tables = object.bytes_from(object.eh_frame_hdr().unwrap()).unwrap().as_ptr_range();
        assert!(tables.start < tables.end && object.contains(tables.end as u64 - 1));
        assert!((tables.start as u64..tables.end as u64 - 8).step_by(4096).all(sys::is_readable));
    }
}
