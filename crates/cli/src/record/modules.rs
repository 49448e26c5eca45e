//! Opens the files that processes map, while they are still there and once each.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use foldhash::HashMap;
use syscap_format::{Body, Pid, Stamp, Writer};

use super::procfs;
use crate::capture::names::ModuleId;
use crate::symbols::{self, Binary, open_regular};

/// Code that a process has mapped, as the kernel reports it.
pub struct MapRecord {
    pub addresses: Range<u64>,
    pub offset: u64,
    pub file: FileId,
    pub path: Vec<u8>,
}

impl MapRecord {
    /// From a frame of a preloaded library's. `None` for one that is no map, or not a credible one.
    pub fn of_frame(body: &Body<'_>) -> Option<Self> {
        let &Body::Map { start, end, offset, inode, path, build_id, .. } = body else {
            return None;
        };
        let by_id = build_id.filter(|id| id.len() <= 128).map(|id| FileId::BuildId(id.into()));
        let file = by_id.unwrap_or(FileId::Inode { device: (0, 0), inode });
        (path.as_bytes().len() <= 4096).then(|| Self {
            addresses: start..end,
            offset,
            file,
            path: path.as_bytes().to_vec(),
        })
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum FileId {
    BuildId(String),
    Inode {
        device: (u32, u32),
        inode: u64,
    },
    /// Old kernels give only the path.
    Unknown,
}

/// A mapped file as the capture names it.
pub struct Module {
    pub path: String,
    pub inode: u64,
    pub build_id: Option<String>,
    /// `None` for generated code, and for a file that could not be opened or is no longer the same.
    pub binary: Option<Arc<Binary>>,
}

impl Module {
    pub fn id(&self) -> ModuleId {
        ModuleId::of_map(&self.path, self.inode, self.build_id.as_deref())
    }

    pub fn is_generated(&self) -> bool {
        self.binary.is_none()
            && (self.path == symbols::ANONYMOUS || self.path.starts_with("/memfd:"))
    }

    pub fn write_map(
        &self,
        writer: &mut Writer,
        stamp: Stamp,
        addresses: Range<u64>,
        offset: u64,
    ) -> anyhow::Result<()> {
        Ok(writer.map(
            stamp,
            addresses,
            offset,
            self.inode,
            &self.path,
            self.build_id.as_deref(),
        )?)
    }

    pub fn library(&self) -> &str {
        symbols::library_name(&self.path)
    }
}

impl PartialEq for Module {
    fn eq(&self, other: &Self) -> bool {
        (&self.path, self.inode, &self.build_id) == (&other.path, other.inode, &other.build_id)
    }
}

#[derive(Default)]
pub struct Modules {
    known: HashMap<(FileId, Vec<u8>), Arc<Module>>,
    by_build_id: HashMap<String, Arc<Binary>>,
    /// The root folders of other mount namespaces, by device and inode.
    roots: HashMap<(u64, u64), Arc<File>>,
}

impl Modules {
    /// Closes the files that no process maps any more.
    pub fn forget_unused(&mut self) {
        self.known.retain(|_, module| Arc::strong_count(module) > 1);
        self.by_build_id.retain(|_, binary| Arc::strong_count(binary) > 1);
        self.roots.retain(|_, root| Arc::strong_count(root) > 1);
    }

    pub fn get(&mut self, pid: Pid, map: &MapRecord) -> Arc<Module> {
        let path = match map.path.strip_suffix(b" (deleted)").unwrap_or(&map.path) {
            b"" | b"//anon" | b"/dev/zero" | b"/anon_hugepage" => symbols::ANONYMOUS.as_bytes(),
            // The one in a 32-bit process is another file.
            b"[vdso]" if map.addresses.end >> 32 == 0 => b"[vdso32]",
            path => path,
        };
        if path == symbols::ANONYMOUS.as_bytes() {
            // Names for generated code go by this, so each process has its own.
            return Arc::new(Module {
                path: symbols::ANONYMOUS.into(),
                inode: pid.0 as u64,
                build_id: None,
                binary: None,
            });
        }
        let key = (map.file.clone(), path.to_vec());
        let before = self.known.get(&key).cloned();
        let is_file = path.starts_with(b"/");
        let is_current = |module: &Arc<Module>| match &module.binary {
            Some(binary) => !(binary.has_changed() || (is_file && map.file == FileId::Unknown)),
            None => !is_file,
        };
        if let Some(module) = before.clone().filter(is_current) {
            return module;
        }

        let binary = match path {
            b"[vdso]" => Binary::vdso().map(Arc::new),
            _ if is_file => self.binary(pid, map, Path::new(OsStr::from_bytes(path))),
            _ => None,
        };
        let (build_id, mut inode) = match &map.file {
            FileId::BuildId(id) => (Some(id.clone()), None),
            FileId::Inode { inode, .. } => (None, Some(*inode)),
            FileId::Unknown => (None, None),
        };
        let build_id = build_id.or_else(|| Some(binary.as_ref()?.build_id()?.to_owned()));
        let was_overwritten =
            |old: &Arc<Module>| old.binary.as_ref().is_some_and(|it| it.has_changed());
        if let Some(old) = before.filter(|old| build_id.is_none() && was_overwritten(old)) {
            // Path and inode are all that tell such files apart, so the new one gets its own.
            inode = Some(old.inode.wrapping_add(1 << 48));
        }
        let inode = inode.or_else(|| Some(binary.as_ref()?.metadata()?.ino())).unwrap_or(0);
        let path = String::from_utf8_lossy(path).into_owned();
        let module = Arc::new(Module { path, inode, build_id, binary });
        self.known.insert(key, module.clone());
        module
    }

    fn binary(&mut self, pid: Pid, map: &MapRecord, path: &Path) -> Option<Arc<Binary>> {
        let parsed = |all: &HashMap<String, Arc<Binary>>, id: &str| {
            all.get(id).filter(|binary| !binary.has_changed()).cloned()
        };
        if let FileId::BuildId(id) = &map.file
            && let Some(binary) = parsed(&self.by_build_id, id)
        {
            return Some(binary);
        }
        let binary = self.open(pid, map, path)?;
        let Some(id) = binary.build_id().map(str::to_owned) else { return Some(Arc::new(binary)) };
        let binary = parsed(&self.by_build_id, &id).unwrap_or_else(|| Arc::new(binary));
        self.by_build_id.insert(id, binary.clone());
        Some(binary)
    }

    /// Tries each way to the file, and takes the first that proves to be the mapped one.
    fn open(&mut self, pid: Pid, map: &MapRecord, path: &Path) -> Option<Binary> {
        let process = PathBuf::from(format!("/proc/{pid}"));
        let root = self.foreign_root(&process.join("root"));
        let is_deleted = map.path.ends_with(b" (deleted)");
        let Range { start, end } = map.addresses;
        let by_name = [process.join("root").join(path.strip_prefix("/").ok()?), path.to_owned()];
        let by_handle = [process.join(format!("map_files/{start:x}-{end:x}")), process.join("exe")];
        // A preloaded library gives a wrong path for what was loaded from an earlier working folder.
        let as_mapped = std::iter::once_with(|| procfs::code_maps(pid))
            .flatten()
            .filter(|it| it.addresses.contains(&start))
            .map(|it| PathBuf::from(OsStr::from_bytes(&it.path)));
        by_name.iter().cloned().chain(by_handle).chain(as_mapped).find_map(|candidate| {
            let file = open_regular(&candidate)?;
            let is_named = !is_deleted && by_name.contains(&candidate);
            let may_be = match map.file {
                FileId::BuildId(_) => true,
                // An overlay may show another inode than the one that is mapped from under it.
                FileId::Inode { inode, .. } => {
                    file.metadata().ok()?.ino() == inode
                        || (is_named && candidate == by_name[0] && is_on_overlay(&file))
                }
                FileId::Unknown => is_named,
            };
            let binary = may_be.then(|| Binary::open(file, path, root.clone()))??;
            match &map.file {
                FileId::BuildId(id) => (binary.build_id()? == id).then_some(binary),
                _ => Some(binary),
            }
        })
    }

    fn foreign_root(&mut self, link: &Path) -> Option<Arc<File>> {
        let identity = |path: &Path| fs::metadata(path).ok().map(|it| (it.dev(), it.ino()));
        let theirs = identity(link).filter(|&theirs| Some(theirs) != identity(Path::new("/")))?;
        if let Some(known) = self.roots.get(&theirs) {
            return Some(known.clone());
        }
        let root = File::options().read(true).custom_flags(libc::O_PATH).open(link).ok()?;
        Some(self.roots.entry(theirs).or_insert(Arc::new(root)).clone())
    }
}

fn is_on_overlay(file: &File) -> bool {
    rustix::fs::fstatfs(file).is_ok_and(|system| system.f_type == libc::OVERLAYFS_SUPER_MAGIC)
}
