//! Finds the files that hold a binary's debug information, where GDB would.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use object::Object;

use crate::Binary;
use crate::image::Image;

const DEBUG_ROOT: &str = "/usr/lib/debug";

/// Finds the separate debug file by build id or by debug link, and checks that it belongs to the
/// binary.
pub fn find(binary: &Binary) -> Option<Image> {
    let build_id = binary.image.build_id();
    let same_build = |section| {
        binary.find_companion(binary.same_build_paths.clone(), |image| image.has_section(section))
    };
    let by_id = same_build(".debug_info")
        .or_else(|| same_build(".symtab"))
        .or_else(|| with_build_id(binary, build_id?, None));
    by_id.or_else(|| {
        let (name, checksum) = binary.image.elf()?.gnu_debuglink().ok()??;
        let (name, folder) = (OsStr::from_bytes(name), binary.path.parent()?);
        let mirrored = Path::new(DEBUG_ROOT).join(folder.strip_prefix("/").ok()?);
        let paths = [folder, &folder.join(".debug"), &mirrored].map(|folder| folder.join(name));
        binary.find_companion(paths, |image| {
            let matches = match build_id {
                Some(_) => image.build_id() == build_id,
                None => crc32fast::hash(image.bytes()) == checksum,
            };
            // A link may name the stripped file itself, with the real one in a later folder.
            matches && [".symtab", ".debug_info"].iter().any(|name| image.has_section(name))
        })
    })
}

/// The file into which `dwz` moved what `image` shares with other debug files.
pub fn supplement(binary: &Binary, image: &Image) -> Option<Image> {
    let (path, id) = image.elf()?.gnu_debugaltlink().ok()??;
    let fetched = binary
        .find_companion(binary.same_build_paths.clone(), |image| image.build_id() == Some(id));
    fetched.or_else(|| {
        with_build_id(binary, id, Some(binary.path.parent()?.join(OsStr::from_bytes(path))))
    })
}

/// The `.dwp` package of a binary built with split DWARF.
pub fn package(binary: &Binary) -> Option<Image> {
    let mut path = binary.path.clone().into_os_string();
    path.push(".dwp");
    binary.find_companion([path.into()], |image| image.has_section(".debug_cu_index"))
}

/// The small ELF file of extra symbols in `.gnu_debugdata`.
pub fn mini(binary: &Binary) -> Option<Image> {
    const MAX_SIZE: usize = 256 << 20;
    let packed = binary.image.section(".gnu_debugdata")?;
    // The kernel allocates the pages of this buffer only when they are written.
    let mut unpacked = std::io::Cursor::new(vec![0; MAX_SIZE].into_boxed_slice());
    lzma_rs::xz_decompress(&mut &*packed, &mut unpacked).ok()?;
    Some(Image::Memory(unpacked.get_ref()[..unpacked.position() as usize].to_vec()))
}

fn with_build_id(binary: &Binary, id: &[u8], hint: Option<PathBuf>) -> Option<Image> {
    let (first, rest) = id.split_at_checked(1)?;
    let standard =
        format!("{DEBUG_ROOT}/.build-id/{}/{}.debug", hex::encode(first), hex::encode(rest));
    let paths = hint.into_iter().chain([standard.into()]);
    binary.find_companion(paths, |image| image.build_id() == Some(id))
}
