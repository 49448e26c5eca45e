//! Looks up the symbols that loaded objects export, without `dlsym`.
//!
//! `dlsym` takes the loader's lock, may allocate, and clears the program's `dlerror`. Before glibc
//! 2.34 it is unavailable unless the program links `libdl`.

use core::ffi::CStr;

use libc::Elf64_Sym;

use super::link_map::Entry;

const DT_HASH: u64 = 4;
const DT_STRTAB: u64 = 5;
const DT_SYMTAB: u64 = 6;
const DT_GNU_HASH: u64 = 0x6FFF_FEF5;
const DT_VERSYM: u64 = 0x6FFF_FFF0;
const STT_GNU_IFUNC: u8 = 10;
/// Marks an old version of a symbol, which only programs that were linked against it get.
const VERSION_HIDDEN: u16 = 0x8000;

impl Entry {
    /// The name of the object's file, without its folder.
    pub fn file_name(&self) -> &'static [u8] {
        // SAFETY: the loader keeps the name, a C string, for as long as the object.
        let path = if self.name == 0 { c"" } else { unsafe { CStr::from_ptr(self.name as _) } };
        path.to_bytes().rsplit(|&byte| byte == b'/').next().unwrap_or_default()
    }

    /// The address of the function `name`, if this object defines it.
    pub fn function(&self, name: &CStr) -> Option<usize> {
        let symbol = self.symbol(name)?;
        let address = self.bias.wrapping_add(symbol.st_value) as usize;
        if symbol.st_info & 0xF != STT_GNU_IFUNC {
            return Some(address);
        }
        // SAFETY: an IFUNC symbol is a resolver that returns the function's address. On AArch64 the
        // resolver takes the hardware capabilities.
        let resolve =
            unsafe { core::mem::transmute::<usize, extern "C" fn(usize) -> usize>(address) };
        Some(resolve(crate::sys::auxv(libc::AT_HWCAP)))
    }

    /// The address of the symbol `name`, if this object defines it.
    pub fn address(&self, name: &CStr) -> Option<u64> {
        Some(self.bias.wrapping_add(self.symbol(name)?.st_value))
    }

    pub fn defines(&self, name: &CStr) -> bool {
        self.symbol(name).is_some()
    }

    fn symbol(&self, name: &CStr) -> Option<&'static Elf64_Sym> {
        let symbols = self.table(DT_SYMTAB)?.cast::<Elf64_Sym>();
        let strings = self.table(DT_STRTAB)?.cast::<core::ffi::c_char>();
        let versions = self.table(DT_VERSYM).map(|table| table.cast::<u16>());
        // SAFETY: the loader relies on the same tables, and the hash tables give valid indices.
        unsafe {
            let is_wanted = |&index: &usize| {
                let symbol = &*symbols.add(index);
                symbol.st_shndx != 0
                    && versions.is_none_or(|table| *table.add(index) & VERSION_HIDDEN == 0)
                    && CStr::from_ptr(strings.add(symbol.st_name as usize)) == name
            };
            let index = match self.table(DT_GNU_HASH) {
                Some(table) => gnu_chain(table, name).find(is_wanted),
                // The second word of the `DT_HASH` table is the number of symbols.
                None => (0..*self.table(DT_HASH)?.add(1) as usize).find(is_wanted),
            };
            Some(&*symbols.add(index?))
        }
    }

    /// The table that the dynamic section gives for `tag`.
    fn table(&self, tag: u64) -> Option<*const u32> {
        let first =
            Some(self.dynamic_section as *const [u64; 2]).filter(|first| !first.is_null())?;
        // SAFETY: the section holds pairs of a tag and a value, up to the tag 0.
        let pairs = (0..).map(|index| unsafe { *first.add(index) });
        let [_, value] = pairs.take_while(|pair| pair[0] != 0).find(|pair| pair[0] == tag)?;
        Some(self.relocated(value) as *const u32)
    }

    /// The address that a value in the dynamic section stands for.
    pub(super) fn relocated(&self, value: u64) -> u64 {
        // glibc adds the bias in place where the section is writable, and musl never does. The
        // right address lies in the same object as the section.
        core::cmp::min_by_key(value, self.bias.wrapping_add(value), |address| {
            address.abs_diff(self.dynamic_section)
        })
    }
}

/// The indices of the symbols that share the hash bucket of `name`.
///
/// # Safety
///
/// `table` is a loaded `.gnu.hash` section.
unsafe fn gnu_chain(table: *const u32, name: &CStr) -> impl Iterator<Item = usize> {
    let hash = name
        .to_bytes()
        .iter()
        .fold(5381u32, |hash, &byte| hash.wrapping_mul(33).wrapping_add(byte.into()));
    // SAFETY: the section has four words, a Bloom filter of 64-bit words, the buckets, and then a
    // word for each hashed symbol, whose low bit ends a chain.
    unsafe {
        let [bucket_count, first_hashed, filter_len, _] = table.cast::<[u32; 4]>().read();
        let buckets = table.add(4 + 2 * filter_len as usize);
        let chains = buckets.add(bucket_count as usize);
        let first = hash.checked_rem(bucket_count).map(|bucket| *buckets.add(bucket as usize));
        let indices = core::iter::successors(first.filter(|&index| index != 0), move |&index| {
            (*chains.add((index - first_hashed) as usize) & 1 == 0).then_some(index + 1)
        });
        indices.map(|index| index as usize)
    }
}

#[cfg(test)]
mod tests {
    use crate::loader::link_map;

    #[test]
    fn functions_are_found_where_dlsym_finds_them() {
        // The cases are a plain function, one that also has an old version, an IFUNC, and a missing
        // one.
        for name in [c"malloc", c"pthread_create", c"strlen", c"no_such_function"] {
            // SAFETY: no test loads a library, and the name is a C string.
            let (mut objects, expected) =
                unsafe { (link_map::entries(), libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr())) };
            assert_eq!(
                objects.find_map(|object| object.function(name)).unwrap_or(0),
                expected as usize
            );
        }
    }
}
