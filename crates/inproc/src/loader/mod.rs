//! What the dynamic loader has loaded, found without any of the loader's locks.
//!
//! glibc 2.35 and later have `_dl_find_object` for this. Everywhere else, the list of objects that
//! the loader keeps for debuggers is [read directly](link_map).

pub mod link_map;
mod object;
pub mod symbols;

use core::ffi::{CStr, c_int};

pub use object::Object;

use crate::{sys, weak_address};

/// The name that stands for the kernel's vDSO, which each C library calls something else.
pub const VDSO: &CStr = c"[vdso]";

/// The object whose code may include `address`. It is safe in a signal handler.
pub fn find(address: u64) -> Option<Object> {
    let mut from_kernel = [Object::executable, Object::vdso].into_iter().filter_map(|get| get());
    from_kernel.find(|it| it.contains(address)).or_else(|| match weak_address!("_dl_find_object") {
        0 => link_map::find_library(address),
        function => find_in_glibc(function, address),
    })
}

/// `function` is the address of `_dl_find_object`.
fn find_in_glibc(function: usize, address: u64) -> Option<Object> {
    /// glibc's `struct dl_find_object`.
    #[repr(C)]
    #[derive(Default)]
    struct Found {
        flags: u64,
        start: u64,
        end: u64,
        link_map: u64,
        unwind_index: u64,
        reserved: [u64; 7],
    }
    type FindObject = unsafe extern "C" fn(u64, *mut Found) -> c_int;

    let mut found = Found::default();
    // SAFETY: that is the function's signature. A link map lasts as long as its object.
    let entry: link_map::Entry = unsafe {
        let find_object = core::mem::transmute::<usize, FindObject>(function);
        (find_object(address, &mut found) == 0).then(|| *(found.link_map as *const _))?
    };
    // The kernel maps the loader, and may leave gaps in it. glibc then gives only one segment.
    let loader = sys::auxiliary(libc::AT_BASE) as u64;
    let base = if entry.bias == loader && loader != 0 { loader } else { found.start };
    Object::library(&entry, base, address, |at, words| {
        let last = at.wrapping_add(size_of_val(words) as u64 - 8);
        let is_own =
            |at| (base..found.end.next_multiple_of(4096)).contains(&at) && sys::is_readable(at);
        let is_readable = (base <= at && last < base + 4096) || (is_own(at) && is_own(last));
        if is_readable {
            // SAFETY: the words lie in the library's first page, or in others that have been tried.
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
        // The second search of the link map goes by the hint that the first has left.
        for _ in 0..2 {
            let [usual, listed] = [find, link_map::find_library].map(|find| find(code).unwrap());
            assert_eq!(
                (usual.name(), usual.unwind_index()),
                (listed.name(), listed.unwind_index())
            );
        }
        assert_eq!(find(find as *const () as u64).unwrap().name(), c"");
        assert!(find(8).is_none() && link_map::find_library(8).is_none());
    }

    #[test]
    fn unwind_tables_are_lent_only_as_far_as_they_are_mapped() {
        let object = find(libc::getpid as *const () as u64).unwrap();
        let tables = object.bytes_from(object.unwind_index().unwrap()).unwrap().as_ptr_range();
        assert!(tables.start < tables.end && object.contains(tables.end as u64 - 1));
        assert!((tables.start as u64..tables.end as u64 - 8).step_by(4096).all(sys::is_readable));
    }
}
