//! Reads inline frames, files and lines from DWARF. Each compilation unit is parsed on first use.

mod scopes;
mod units;

use std::borrow::Cow;
use std::cell::RefCell;
use std::convert::Infallible;
use std::ffi::OsStr;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use addr2line::{LookupContinuation, LookupResult, SplitDwarfLoad};
use gimli::{Dwarf, DwarfPackage, EndianSlice, NativeEndian, SectionId};
use typed_arena::Arena;

use crate::binary::{Binary, debug_file};
use crate::image::Image;
use crate::plt;
use scopes::Scopes;
use units::Units;

pub type Slice<'a> = EndianSlice<'a, NativeEndian>;

/// One function at an address, with its name still mangled.
pub struct Frame<'a> {
    pub function: Option<Cow<'a, [u8]>>,
    pub file: Option<&'a str>,
    pub line: u32,
    /// See [`SourceFrame`](syscap_capture::symbols::SourceFrame).
    pub definition: u32,
}

impl<'a> Frame<'a> {
    pub fn named(function: &'a [u8]) -> Self {
        Self { function: Some(function.into()), file: None, line: 0, definition: 0 }
    }
}

/// Owns all the bytes that the parsed form points into.
struct Storage {
    binary: Arc<Binary>,
    companions: Arena<Image>,
    decompressed: Arena<Vec<u8>>,
}

struct Parsed<'a> {
    units: Units<'a>,
    /// The PLT stubs. No unit describes them, and a search for them would parse every unit.
    stubs: Vec<Range<u64>>,
    package: Option<DwarfPackage<Slice<'a>>>,
    scopes: RefCell<Scopes>,
}

self_cell::self_cell!(
    pub struct DebugInfo {
        owner: Storage,
        #[not_covariant]
        dependent: Parsed,
    }
);

impl DebugInfo {
    pub fn load(binary: &Arc<Binary>) -> Option<Self> {
        let storage = Storage {
            binary: binary.clone(),
            companions: Arena::new(),
            decompressed: Arena::new(),
        };
        Self::try_new(storage, |storage| storage.parse().ok_or(())).ok()
    }

    /// The functions at `address`, innermost first.
    pub fn frames(&self, address: u64) -> Vec<Frame<'_>> {
        self.with_dependent(|storage, parsed| {
            if parsed.stubs.iter().any(|stubs| stubs.contains(&address)) {
                return Vec::new();
            }
            let Some((context, base)) = parsed.units.context_at(address) else { return Vec::new() };
            let mut lookup = context.find_frames(address);
            let found = loop {
                match lookup {
                    LookupResult::Output(found) => break found,
                    LookupResult::Load { load, continuation } => {
                        lookup =
                            continuation.resume(storage.split_unit(parsed, &load).map(Arc::new));
                    }
                }
            };
            let mut frames = Vec::new();
            let Ok(mut found) = found else { return frames };
            let unit = context.find_dwarf_and_unit(address).skip_all_loads();
            let mut outermost = None;
            while let Ok(Some(frame)) = found.next() {
                outermost = unit.zip(frame.dw_die_offset);
                let is_qualified = frame
                    .function
                    .as_ref()
                    .is_some_and(|function| is_qualified(function.name.slice()));
                let definition = outermost
                    .filter(|_| !is_qualified)
                    .and_then(|(unit, entry)| scopes::definition(unit, base, entry));
                let location = frame.location.as_ref();
                frames.push(Frame {
                    function: frame.function.map(|function| {
                        let name = function.name.slice();
                        let scoped = scopes::lacks_scope(name, function.language).then(|| {
                            parsed.scopes.borrow_mut().qualify(unit?, frame.dw_die_offset?)
                        });
                        scoped.flatten().map_or(name.into(), |scoped| scoped.into_bytes().into())
                    }),
                    file: location.and_then(|location| location.file),
                    line: location.and_then(|location| location.line).unwrap_or(0),
                    definition: definition.unwrap_or(0),
                });
            }
            if outermost.is_some_and(|(unit, entry)| scopes::is_discarded(unit, entry)) {
                frames.clear();
            }
            frames
        })
    }
}

/// Whether a name says where its function is defined, as a mangled name or one of Go's does.
fn is_qualified(name: &[u8]) -> bool {
    crate::demangle::is_mangled(name) || name.contains(&b'.')
}

impl Storage {
    fn parse(&self) -> Option<Parsed<'_>> {
        let image = self.binary.image_with(".debug_info")?;
        let mut dwarf = self.dwarf(image, |id| Some(id.name()));
        if let Some(shared) = debug_file::supplement(&self.binary, image) {
            dwarf.set_sup(self.dwarf(self.companions.alloc(shared), |id| Some(id.name())));
        }
        let package = debug_file::package(&self.binary).and_then(|image| {
            let image = &*self.companions.alloc(image);
            let section = |id| Ok::<_, gimli::Error>(self.section(image, SectionId::dwo_name(id)));
            DwarfPackage::load(section, Slice::default()).ok()
        });
        Some(Parsed {
            units: Units::new(dwarf),
            stubs: plt::sections(&self.binary.image),
            package,
            scopes: RefCell::default(),
        })
    }

    /// The part of a unit that `-gsplit-dwarf` left in a `.dwo` file or a package.
    fn split_unit<'a>(
        &'a self,
        parsed: &Parsed<'a>,
        wanted: &SplitDwarfLoad<Slice<'a>>,
    ) -> Option<Dwarf<Slice<'a>>> {
        let packaged = parsed.package.as_ref().map(|it| it.find_cu(wanted.dwo_id, &wanted.parent));
        if let Some(Ok(Some(unit))) = packaged {
            return Some(unit);
        }
        let path = |text: Slice<'a>| Path::new(OsStr::from_bytes(text.slice()));
        let name = path(wanted.path?);
        let as_built = wanted.comp_dir.map(path).unwrap_or(Path::new("")).join(name);
        let beside = self.binary.path.with_file_name(name.file_name()?);
        [as_built, beside].into_iter().find_map(|path| {
            let image = self.companions.alloc(self.binary.find_companion([path], |_| true)?);
            let mut dwarf = self.dwarf(image, SectionId::dwo_name);
            dwarf.make_dwo(&wanted.parent);
            let mut headers = dwarf.units();
            let mut units = std::iter::from_fn(|| dwarf.unit(headers.next().ok()??).ok());
            units.any(|unit| unit.dwo_id == Some(wanted.dwo_id)).then_some(dwarf)
        })
    }

    fn dwarf<'a>(&'a self, image: &'a Image, name: SectionName) -> Dwarf<Slice<'a>> {
        use SectionId::{
            DebugLoc, DebugLocLists, DebugMacinfo, DebugMacro, DebugNames, DebugTypes,
        };
        // These sections do not describe functions, and would take time to decompress.
        let unused = [DebugLoc, DebugLocLists, DebugMacinfo, DebugMacro, DebugNames, DebugTypes];
        let section = |id| self.section(image, name(id).filter(|_| !unused.contains(&id)));
        let Ok(dwarf) = Dwarf::load(|id| Ok::<_, Infallible>(section(id)));
        dwarf
    }

    fn section<'a>(&'a self, image: &'a Image, name: Option<&str>) -> Slice<'a> {
        let bytes = match name.and_then(|name| image.section(name)) {
            Some(Cow::Borrowed(bytes)) => bytes,
            Some(Cow::Owned(bytes)) => self.decompressed.alloc(bytes),
            None => &[][..],
        };
        Slice::new(bytes, NativeEndian)
    }
}

type SectionName = fn(SectionId) -> Option<&'static str>;

/// A source path without the `.` and `..` that include paths leave in it.
pub fn normalize_path(raw: &[u8]) -> String {
    let mut tidy = PathBuf::new();
    for part in Path::new(OsStr::from_bytes(raw)).components() {
        match part {
            Component::CurDir => {}
            Component::ParentDir if tidy.file_name().is_some() => drop(tidy.pop()),
            part => tidy.push(part),
        }
    }
    tidy.to_string_lossy().into_owned()
}
