//! An executable or a shared library, whose tables are parsed on first use.

pub(crate) mod debug_file;
mod symbol_table;
mod unwind_tables;

use std::fs::{File, Metadata};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use object::{Object, ObjectSegment, ObjectSymbol, SymbolKind};
use syscap_rt::unwind::{CodeInfo, MAX_ENTRY_STUB_LEN, UnwindEntry};

use crate::image::Image;
use crate::mapped::MappedFile;
use crate::open_files::OpenFiles;
use crate::root::ForeignRoot;
use crate::{demangle, go, plt};
use symbol_table::SymbolTable;
use unwind_tables::UnwindTables;

/// A loaded segment of an ELF file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Segment {
    pub offset: u64,
    pub address: u64,
    pub file_size: u64,
}

/// An ELF file that is held open or copied. Its methods take link-time addresses, unless they say
/// "offset".
pub struct Binary {
    pub(super) image: Image,
    /// A number that no other binary in this process has had.
    pub(super) number: u32,
    /// The path at which the process saw the file. The search for debug files starts from there.
    pub(super) path: PathBuf,
    /// The root folder of that process, if it differs from the recorder's.
    root: Option<ForeignRoot>,
    /// The files that this binary holds open. Only the recorder tracks them.
    open_files: Option<OpenFiles>,
    build_id: Option<String>,
    /// Other files with the same build id, which may have the sections that were stripped from this
    /// one.
    pub(super) same_build_paths: Vec<PathBuf>,
    /// The loaded parts of the file, each with its address.
    segments: Vec<(Range<u64>, u64)>,
    entry_point: u64,
    is_go: bool,
    go_table: Option<go::Location>,
    unwind_tables: OnceLock<UnwindTables>,
    symbols: OnceLock<SymbolTable>,
    stubs: OnceLock<Vec<Range<u64>>>,
    debug_file: OnceLock<Option<Image>>,
}

impl Binary {
    /// Returns `None` if `file` is not an ELF file.
    pub fn open(file: File, path: &Path, root: Option<ForeignRoot>) -> Option<Self> {
        Self::new(Image::File(MappedFile::new(file).ok()?), path, root)
    }

    /// Returns the vDSO, copied from this process. The kernel maps the same one into every 64-bit
    /// process.
    pub fn vdso() -> Option<Self> {
        use object::read::elf::FileHeader;
        type Header = object::elf::FileHeader64<object::NativeEndian>;
        // SAFETY: `getauxval` has no preconditions.
        let start = unsafe { libc::getauxval(libc::AT_SYSINFO_EHDR) } as *const u8;
        // SAFETY: the kernel maps the whole file there, read-only, for the life of the process. Its
        // section headers come last, so the header tells the size.
        let bytes = |len| unsafe { std::slice::from_raw_parts(start, len) };
        if start.is_null() {
            return None;
        }
        let (header, order) = (Header::parse(bytes(size_of::<Header>())).ok()?, Default::default());
        let sections = usize::from(header.e_shnum(order)) * usize::from(header.e_shentsize(order));
        let image = Image::Memory(bytes(header.e_shoff(order) as usize + sections).to_vec());
        Self::new(image, Path::new("[vdso]"), None)
    }

    fn new(image: Image, path: &Path, root: Option<ForeignRoot>) -> Option<Self> {
        static COUNT: AtomicU32 = AtomicU32::new(0);
        let elf = image.elf()?;
        let segments = elf.segments().map(|segment| {
            let (offset, size) = segment.file_range();
            (offset..offset.saturating_add(size), segment.address())
        });
        Some(Self {
            number: COUNT.fetch_add(1, Relaxed),
            path: path.to_owned(),
            root,
            open_files: None,
            build_id: image.build_id().map(hex::encode),
            same_build_paths: Vec::new(),
            segments: segments.collect(),
            entry_point: if can_start(&elf) { elf.entry() } else { 0 },
            is_go: elf.section_by_name(".go.buildinfo").is_some(),
            go_table: go::Location::find(&elf),
            unwind_tables: OnceLock::new(),
            symbols: OnceLock::new(),
            stubs: OnceLock::new(),
            debug_file: OnceLock::new(),
            image,
        })
    }

    pub fn with_same_build_paths(self, paths: &[PathBuf]) -> Self {
        Self { same_build_paths: paths.to_vec(), ..self }
    }

    /// Keeps track of the files that this binary holds open. With `makes_copies`, small files that
    /// would keep a mount busy are copied and closed.
    pub fn for_recording(self, makes_copies: bool) -> Self {
        let open_files = OpenFiles::new(makes_copies);
        let image = open_files.copy_or_track(self.image, &self.path);
        let binary = Self { image, open_files: Some(open_files), ..self };
        if makes_copies && (binary.is_copy() || binary.root.is_some()) {
            // The separate debug file may be out of reach by the time that it is needed.
            binary.image_with(".debug_info");
        }
        binary
    }

    /// Whether the file was copied and closed, so that another file may have its inode by now.
    pub fn is_copy(&self) -> bool {
        matches!(self.image, Image::Copy(_))
    }

    /// Whether this binary keeps a mount busy, or keeps the disk space of a deleted file in use.
    pub fn holds_resources(&self) -> bool {
        self.open_files.as_ref().is_some_and(OpenFiles::holds_resources)
    }

    /// Returns false for a separate debug file, whose offsets differ from those of its binary.
    pub fn has_code(&self) -> bool {
        self.image.has_section(".text")
    }

    /// Whether the file was built by Go.
    pub fn is_go(&self) -> bool {
        self.is_go
    }

    pub fn build_id(&self) -> Option<&str> {
        self.build_id.as_deref()
    }

    /// The file's state when it was opened.
    pub fn metadata(&self) -> Option<&Metadata> {
        match &self.image {
            Image::File(mapped) => Some(mapped.metadata()),
            Image::Copy(copy) => Some(copy.metadata()),
            Image::Memory(_) => None,
        }
    }

    /// Whether the file was overwritten in place since it was opened.
    pub fn has_changed(&self) -> bool {
        matches!(&self.image, Image::File(mapped) if mapped.has_changed())
    }

    pub fn address_of(&self, offset: u64) -> Option<u64> {
        let (bytes, address) = self.segments.iter().find(|(bytes, _)| bytes.contains(&offset))?;
        Some(address.wrapping_add(offset - bytes.start))
    }

    /// What to add to link-time addresses, in a process that maps code from `offset` at `addresses`.
    pub fn load_bias(&self, addresses: &Range<u64>, offset: u64) -> Option<u64> {
        let end = offset.saturating_add(addresses.end - addresses.start);
        // A mapping is made of whole pages, which may also hold parts of other segments.
        let is_mapped_code = |segment: &object::Segment<'_, '_>| {
            let (start, size) = segment.file_range();
            segment.permissions().executable() && start < end && offset < start.saturating_add(size)
        };
        let elf = self.image.elf()?;
        let segment = elf.segments().find(is_mapped_code)?;
        let file_start = addresses.start.wrapping_sub(offset);
        Some(file_start.wrapping_add(segment.file_range().0).wrapping_sub(segment.address()))
    }

    pub fn segments(&self) -> impl Iterator<Item = Segment> {
        self.segments.iter().map(|(bytes, address)| Segment {
            offset: bytes.start,
            address: *address,
            file_size: bytes.end - bytes.start,
        })
    }

    /// Whether the code at `offset` is the trampoline to which signal handlers return.
    pub fn is_signal_frame(&self, offset: u64) -> bool {
        self.address_of(offset)
            .and_then(|address| self.unwind_entry(address))
            .is_some_and(|entry| entry.is_signal_frame())
    }

    /// The `len` bytes at `offset` in the file.
    pub fn bytes_at(&self, offset: u64, len: u64) -> Option<&[u8]> {
        self.image.bytes().get(offset as usize..)?.get(..len as usize)
    }

    /// The bytes of the file from `address` to the end of its segment.
    pub(super) fn loaded_from(&self, address: u64) -> Option<Range<usize>> {
        self.segments.iter().find_map(|(bytes, start)| {
            let from = bytes.start.checked_add(address.checked_sub(*start)?)?;
            (from < bytes.end).then_some(from as usize..bytes.end as usize)
        })
    }

    /// Tells the unwinder how to step out of the code at `address`.
    pub fn place(&self, address: u64) -> CodeInfo<'_> {
        let is_entry = |at: u64| {
            self.entry_point != 0 && at.wrapping_sub(self.entry_point) < MAX_ENTRY_STUB_LEN
        };
        let stubs = || self.stubs.get_or_init(|| plt::sections(&self.image));
        if let Some(place) = self.go_table().and_then(|table| table.place(address)) {
            return place;
        }
        match self.unwind_entry(address) {
            // Some loaders describe their entry point as if something had called it.
            Some(entry) if is_entry(address) && entry.addresses().start == self.entry_point => {
                CodeInfo::EntryPoint
            }
            _ if self.is_go
                && self.symbol_at(address).is_some_and(|(_, name)| go::is_root(name)) =>
            {
                CodeInfo::EntryPoint
            }
            Some(entry) => CodeInfo::HasEntry(entry, address),
            None if stubs().iter().any(|stubs| stubs.contains(&address)) => CodeInfo::Stub,
            None if is_entry(address) && self.unwind_entry(self.entry_point).is_none() => {
                CodeInfo::EntryPoint
            }
            None => CodeInfo::NoUnwindInfo,
        }
    }

    pub fn has_go_function(&self, address: u64) -> bool {
        self.go_table().is_some_and(|table| table.symbol(address).is_some())
    }

    pub(super) fn unwind_entry(&self, address: u64) -> Option<UnwindEntry<'_>> {
        self.unwind_tables.get_or_init(|| UnwindTables::new(self)).find(self, address)
    }

    /// Returns the start and the mangled name of the function that contains `address`.
    pub fn symbol_at(&self, address: u64) -> Option<(u64, &[u8])> {
        let listed = self.symbols.get_or_init(|| SymbolTable::new(self)).find(self, address);
        listed.or_else(|| self.go_table()?.symbol(address))
    }

    /// The file offsets of the function that contains `offset`, from its symbol or its unwind entry.
    pub fn function_extent(&self, offset: u64) -> Option<Range<u64>> {
        let address = self.address_of(offset)?;
        let sized = self.symbols.get_or_init(|| SymbolTable::new(self)).extent(self, address);
        let Range { start, end } =
            sized.or_else(|| Some(self.unwind_entry(address)?.addresses()))?;
        Some(
            offset.checked_sub(address.checked_sub(start)?)?
                ..offset.checked_add(end.checked_sub(address)?)?,
        )
    }

    /// What must follow the name of the function at `address` to keep it from misleading: the functions that
    /// share its code, or else its file, if it has a namesake and no debug information to tell them apart.
    pub fn remark_at(&self, address: u64, has_source: bool) -> Option<String> {
        self.symbols.get_or_init(|| SymbolTable::new(self)).remark(self, address, has_source)
    }

    /// The name of the variable that contains `address`. It ends in an offset if the variable is larger
    /// than any one lock. This searches the whole symbol table.
    pub fn variable_at(&self, address: u64) -> Option<String> {
        const MAX_LOCK_BYTES: u64 = 64;
        let own = self.image.elf()?;
        own.segments().find(|segment| address.wrapping_sub(segment.address()) < segment.size())?;
        let elf = self.image_with(".symtab").and_then(Image::elf).unwrap_or(own);
        let symbol = elf.symbols().chain(elf.dynamic_symbols()).find(|symbol| {
            symbol.kind() == SymbolKind::Data
                && address.wrapping_sub(symbol.address()) < symbol.size()
        })?;
        let name = demangle::readable(symbol.name_bytes().ok()?);
        Some(match address - symbol.address() {
            offset @ 1.. if symbol.size() > MAX_LOCK_BYTES => format!("{name}+{offset:#x}"),
            _ => name,
        })
    }

    /// The address of the symbol `name`, if this is a 64-bit file that exports it.
    pub fn export(&self, name: &[u8]) -> Option<u64> {
        let elf = self.image.elf().filter(Object::is_64)?;
        let mut symbols = elf.dynamic_symbols().filter(|symbol| !symbol.is_undefined());
        Some(symbols.find(|symbol| symbol.name_bytes() == Ok(name))?.address())
    }

    /// Whether this is an executable that the dynamic loader starts, so that it can preload libraries.
    pub fn has_loader(&self) -> bool {
        self.image.elf().is_some_and(|elf| elf.is_64()) && self.image.has_section(".interp")
    }

    pub(super) fn go_table(&self) -> Option<go::Table<'_>> {
        Some(self.go_table.as_ref()?.table(&self.image))
    }

    /// Returns the file that has the section `name`: the binary itself, or else its separate debug
    /// file.
    pub(super) fn image_with(&self, name: &str) -> Option<&Image> {
        if self.image.has_section(name) {
            return Some(&self.image);
        }
        let separate = self.debug_file.get_or_init(|| debug_file::find(self));
        separate.as_ref().filter(|image| image.has_section(name))
    }

    /// Returns the first of `paths` that `is_wanted` accepts. Each path is tried under the profiled
    /// process's root, and then under the recorder's.
    pub(super) fn find_companion(
        &self,
        paths: impl IntoIterator<Item = PathBuf>,
        is_wanted: impl Fn(&Image) -> bool,
    ) -> Option<Image> {
        let root = self.root.as_ref().and_then(ForeignRoot::path);
        let places = paths.into_iter().flat_map(|path| {
            let inside = path.strip_prefix("/").ok().zip(root.as_ref());
            [inside.map(|(path, root)| root.join(path)), Some(path)]
        });
        let mut images = places.flatten().filter_map(|path| Some((Image::open(&path)?, path)));
        let (image, path) = images.find(|(image, _)| is_wanted(image))?;
        Some(match &self.open_files {
            Some(open_files) => open_files.copy_or_track(image, &path),
            None => image,
        })
    }
}

/// The store opens each file once, so equal binaries are the same object.
impl PartialEq for Binary {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
    }
}

/// Whether a process can start in this file. Old linkers gave ordinary libraries an entry point too, at
/// the start of their code. Such a library needs other libraries, but names no dynamic loader.
fn can_start(elf: &object::File<'_>) -> bool {
    let needs_others = elf.import_libraries().is_ok_and(|mut needed| needed.next().is_some());
    !needs_others || elf.section_by_name(".interp").is_some()
}
