//! One executable or library.

use std::fs::{File, Metadata};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use object::{Object, ObjectSegment};
use syscap_rt::unwind::{ENTRY_STUB, Entry, Place};

use super::holdings::Holdings;
use super::image::Image;
use super::mapped::Mapped;
use super::symbol_table::SymbolTable;
use super::unwind_tables::UnwindTables;
use super::{ForeignRoot, debug_file, go, hex, plt};

/// An ELF file, held open or copied. Its addresses are those that the linker gave, before loading moved them.
pub struct Binary {
    pub(super) image: Image,
    /// Where the process saw it. Debug files are looked for from there.
    pub(super) path: PathBuf,
    /// The process's root folder, if it is not this one's.
    root: Option<ForeignRoot>,
    /// Only the recorder keeps track of these.
    holdings: Option<Holdings>,
    build_id: Option<String>,
    /// Other files with its build id, which may have what was stripped from it.
    pub(super) twins: Vec<PathBuf>,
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
    /// `None` if `file` is not ELF.
    pub fn open(file: File, path: &Path, root: Option<ForeignRoot>) -> Option<Self> {
        Self::new(Image::File(Mapped::new(file).ok()?), path, root)
    }

    /// The library that the kernel maps into every 64-bit process, copied from this one.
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
        let elf = image.elf()?;
        let segments = elf.segments().map(|segment| {
            let (offset, size) = segment.file_range();
            (offset..offset.saturating_add(size), segment.address())
        });
        Some(Self {
            path: path.to_owned(),
            root,
            holdings: None,
            build_id: image.build_id().map(hex),
            twins: Vec::new(),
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

    pub fn with_twins(self, twins: &[PathBuf]) -> Self {
        Self { twins: twins.to_vec(), ..self }
    }

    /// Keeps track of the files that this binary holds open. With `makes_copies`, small files that
    /// would keep a mount busy are copied and closed.
    pub fn for_recording(self, makes_copies: bool) -> Self {
        let holdings = Holdings::new(makes_copies);
        let image = holdings.admit(self.image, &self.path);
        let binary = Self { image, holdings: Some(holdings), ..self };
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
        self.holdings.as_ref().is_some_and(Holdings::holds_resources)
    }

    /// False for a file of debug information alone, whose offsets are not the binary's.
    pub fn has_code(&self) -> bool {
        self.image.has_section(".text")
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

    /// The offset, the address and the size in the file of each loaded segment.
    pub fn segments(&self) -> impl Iterator<Item = (u64, u64, u64)> {
        self.segments
            .iter()
            .map(|(bytes, address)| (bytes.start, *address, bytes.end - bytes.start))
    }

    /// Whether the code at `offset` in the file is what a signal handler returns to.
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

    /// How to unwind the code at `address`.
    pub fn place(&self, address: u64) -> Place<'_> {
        let is_entry =
            |at: u64| self.entry_point != 0 && at.wrapping_sub(self.entry_point) < ENTRY_STUB;
        let stubs = || self.stubs.get_or_init(|| plt::sections(&self.image));
        match self.unwind_entry(address) {
            // Some loaders describe their entry point as if something had called it.
            Some(entry) if is_entry(address) && entry.addresses().start == self.entry_point => {
                Place::EntryPoint
            }
            _ if self.is_go_root(address) => Place::EntryPoint,
            Some(entry) => Place::Described(entry, address),
            None if stubs().iter().any(|stubs| stubs.contains(&address)) => Place::Stub,
            None if is_entry(address) && self.unwind_entry(self.entry_point).is_none() => {
                Place::EntryPoint
            }
            None => self
                .go_table()
                .and_then(|table| table.frame_size(address))
                .map_or(Place::Bare, Place::Sized),
        }
    }

    /// Go's tables describe the functions that goroutines and threads start in like any others.
    fn is_go_root(&self, address: u64) -> bool {
        let is_root = |(_, name): (u64, &[u8])| {
            matches!(
                name.strip_suffix(b".abi0").unwrap_or(name),
                b"runtime.goexit" | b"runtime.mstart" | b"runtime.rt0_go"
            )
        };
        self.is_go && self.symbol_at(address).is_some_and(is_root)
    }

    pub(super) fn unwind_entry(&self, address: u64) -> Option<Entry<'_>> {
        self.unwind_tables.get_or_init(|| UnwindTables::new(self)).find(self, address)
    }

    /// The start and the raw name of the function around `address`.
    pub fn symbol_at(&self, address: u64) -> Option<(u64, &[u8])> {
        let listed = self.symbols.get_or_init(|| SymbolTable::new(self)).find(self, address);
        listed.or_else(|| self.go_table()?.symbol(address))
    }

    pub(super) fn go_table(&self) -> Option<go::Table<'_>> {
        Some(self.go_table.as_ref()?.table(&self.image))
    }

    /// The binary itself if it has the section `name`, or else its separate debug file if that has.
    pub(super) fn image_with(&self, name: &str) -> Option<&Image> {
        if self.image.has_section(name) {
            return Some(&self.image);
        }
        let separate = self.debug_file.get_or_init(|| debug_file::find(self));
        separate.as_ref().filter(|image| image.has_section(name))
    }

    /// The first file that passes `is_right` among `paths`, in the process's root or in this one's.
    pub(super) fn find_companion(
        &self,
        paths: impl IntoIterator<Item = PathBuf>,
        is_right: impl Fn(&Image) -> bool,
    ) -> Option<Image> {
        let root = self.root.as_ref().and_then(ForeignRoot::path);
        let places = paths.into_iter().flat_map(|path| {
            let inside = path.strip_prefix("/").ok().zip(root.as_ref());
            [inside.map(|(path, root)| root.join(path)), Some(path)]
        });
        let mut images = places.flatten().filter_map(|path| Some((Image::open(&path)?, path)));
        let (image, path) = images.find(|(image, _)| is_right(image))?;
        Some(match &self.holdings {
            Some(holdings) => holdings.admit(image, &path),
            None => image,
        })
    }
}

/// Each file is opened once.
impl PartialEq for Binary {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
    }
}

/// Whether a process can start in this file. Old linkers gave plain libraries an entry point too,
/// at the start of their code. Those need other libraries, yet name no loader.
fn can_start(elf: &object::File<'_>) -> bool {
    let needs_others = elf.import_libraries().is_ok_and(|mut needed| needed.next().is_some());
    !needs_others || elf.section_by_name(".interp").is_some()
}
