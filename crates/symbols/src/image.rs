//! Gives the bytes of an ELF file, and decompresses its sections.

use std::borrow::Cow;
use std::io::Read;
use std::path::Path;

use object::{CompressionFormat, Object, ObjectSection};

use crate::file_copy::FileCopy;
use crate::mapped::{MappedFile, open_regular};

/// A section that claims a larger decompressed size is ignored.
const MAX_SECTION: u64 = 4 << 30;

pub enum Image {
    File(MappedFile),
    Copy(FileCopy),
    Memory(Vec<u8>),
}

impl Image {
    pub fn open(path: &Path) -> Option<Self> {
        MappedFile::new(open_regular(path)?).ok().map(Self::File)
    }

    pub fn bytes(&self) -> &[u8] {
        match self {
            Self::File(mapped) => mapped.bytes(),
            Self::Copy(copy) => copy.bytes(),
            Self::Memory(bytes) => bytes,
        }
    }

    /// Parses only the headers, so calling this repeatedly is cheap.
    pub fn elf(&self) -> Option<object::File<'_>> {
        object::File::parse(self.bytes()).ok()
    }

    pub fn build_id(&self) -> Option<&[u8]> {
        self.elf()?.build_id().ok()?.filter(|id| !id.is_empty())
    }

    pub fn has_section(&self, name: &str) -> bool {
        let size = self.elf().and_then(|elf| find(&elf, name)?.file_range()).map(|(_, size)| size);
        size.is_some_and(|size| size > 0)
    }

    pub fn section(&self, name: &str) -> Option<Cow<'_, [u8]>> {
        let stored = find(&self.elf()?, name)?.compressed_data().ok()?;
        let decoder: Box<dyn Read> = match stored.format {
            CompressionFormat::None => return Some(Cow::Borrowed(stored.data)),
            _ if stored.uncompressed_size > MAX_SECTION => return None,
            CompressionFormat::Zlib => Box::new(flate2::bufread::ZlibDecoder::new(stored.data)),
            CompressionFormat::Zstandard => Box::new(zstd::Decoder::with_buffer(stored.data).ok()?),
            _ => return None,
        };
        let mut bytes = vec![0; stored.uncompressed_size as usize];
        decoder.take(MAX_SECTION).read_exact(&mut bytes).ok()?;
        Some(Cow::Owned(bytes))
    }
}

fn find<'data, 'file>(
    elf: &'file object::File<'data>,
    name: &str,
) -> Option<object::Section<'data, 'file>> {
    let older_spelling = || format!(".z{}", name.trim_start_matches('.'));
    elf.section_by_name(name).or_else(|| elf.section_by_name(&older_spelling()))
}

/// Whether `path` is a readable regular file that contains `bytes`.
pub fn file_contains(path: &Path, bytes: &[u8]) -> bool {
    Image::open(path).is_some_and(|it| memchr::memmem::find(it.bytes(), bytes).is_some())
}
