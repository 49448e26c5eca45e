//! Writes a whole file, and keeps everything about the old file but its contents.
//!
//! The new contents normally go to a [`StagedFile`] that then takes the old file's name. A new file
//! cannot always replace the old one: the folder may be read-only, or the old file may have
//! hard links, an access list or another owner. The contents are then completed elsewhere, and are
//! copied over the old ones once the space for them is certain.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufWriter, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::{MetadataExt, fchown};
use std::path::Path;

use anyhow::{Context, Result};
use rustix::fs::FallocateFlags;
use rustix::io::Errno;
use rustix::process::{Resource, getrlimit};

use super::{Destination, StagedFile};

/// Contents up to this size are buffered in memory, so they need no temporary folder.
const MAX_BYTES_IN_MEMORY: usize = 64 << 20;

/// Replaces the contents of `path` with the output of `write`. An error leaves an old file
/// unchanged.
pub fn replace(
    path: &Path,
    write: impl FnOnce(&mut (dyn Write + Send)) -> Result<()>,
) -> Result<()> {
    let target = match Destination::of(path)? {
        Destination::File(target) if !target.exists() => {
            let staged = StagedFile::create(&target, 0o666)?;
            buffered(staged.file(), write)?;
            return Ok(staged.commit()?);
        }
        Destination::File(target) => Some(target),
        Destination::Special => None,
    };
    // With `O_CREAT`, the kernel also refuses a file that another user has put in a shared folder.
    let old = File::options().write(true).create(true).truncate(false).open(path)?;
    if !old.metadata()?.is_file() {
        return buffered(&old, write);
    }
    let Some(staged) = target.and_then(|target| stage_replacement(&old, &target)) else {
        let mut contents = tempfile::spooled_tempfile(MAX_BYTES_IN_MEMORY);
        buffered(&mut contents, write)
            .context("cannot prepare its contents in a temporary file")?;
        return overwrite(&old, contents);
    };
    let contents = staged.file().try_clone()?;
    buffered(&contents, write)?;
    // A network file system may not report a full disk until the data is synced.
    contents.sync_data()?;
    match staged.commit() {
        // The old file is a mount point, such as a file that is bind-mounted into a container.
        Err(error) if error.kind() == io::ErrorKind::ResourceBusy => overwrite(&old, contents),
        committed => Ok(committed?),
    }
}

fn buffered(
    out: impl Write + Send,
    write: impl FnOnce(&mut (dyn Write + Send)) -> Result<()>,
) -> Result<()> {
    let mut out = BufWriter::with_capacity(64 << 10, out);
    write(&mut out)?;
    Ok(out.flush()?)
}

/// Creates a file with the owner, mode and extended attributes of `old`, if that is possible.
fn stage_replacement(old: &File, target: &Path) -> Option<StagedFile> {
    let metadata = old.metadata().ok().filter(|metadata| metadata.nlink() == 1)?;
    let staged = StagedFile::create(target, 0o600).ok()?;
    fchown(staged.file(), Some(metadata.uid()), Some(metadata.gid())).ok()?;
    staged.file().set_permissions(metadata.permissions()).ok()?;
    (extended_attributes(old) == extended_attributes(staged.file())).then_some(staged)
}

fn extended_attributes(file: &File) -> BTreeMap<Vec<u8>, Vec<u8>> {
    // The kernel limits both the list of names and each value to this size.
    let mut buffer = vec![0; 64 << 10];
    let len = rustix::fs::flistxattr(file, &mut buffer[..]).unwrap_or(0);
    let names = buffer[..len].to_vec();
    let mut attributes = BTreeMap::new();
    for name in names.split(|&byte| byte == 0).filter(|name| !name.is_empty()) {
        let len = rustix::fs::fgetxattr(file, name, &mut buffer[..]).unwrap_or(0);
        attributes.insert(name.to_vec(), buffer[..len].to_vec());
    }
    attributes
}

/// Copies `contents` over `file`. The part past the old end goes first, because that is the part
/// that needs space, and truncation can undo it.
fn overwrite(mut file: &File, mut contents: impl Read + Seek) -> Result<()> {
    let old_len = file.metadata()?.len();
    let new_len = contents.seek(SeekFrom::End(0))?;
    if getrlimit(Resource::Fsize).current.is_some_and(|limit| new_len > limit) {
        return Err(io::Error::from(Errno::FBIG).into());
    }
    let overlap = old_len.min(new_len);
    // Holes in the old file need space too. Not every file system can reserve it.
    if let Err(error @ (Errno::NOSPC | Errno::DQUOT)) =
        rustix::fs::fallocate(file, FallocateFlags::KEEP_SIZE, 0, overlap)
    {
        return Err(io::Error::from(error).into());
    }
    let mut copy = |start: u64, end: u64| {
        contents.seek(SeekFrom::Start(start))?;
        file.seek(SeekFrom::Start(start))?;
        io::copy(&mut contents.by_ref().take(end - start), &mut file)?;
        file.sync_data()?;
        io::Result::Ok(file)
    };
    if let Err(error) = copy(overlap, new_len) {
        file.set_len(old_len)?;
        return Err(error.into());
    }
    copy(0, overlap)
        .and_then(|file| file.set_len(new_len))
        .context("the file is partly overwritten")
}
