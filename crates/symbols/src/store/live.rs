//! Opens each file that a running process maps, once, and before it can be deleted.
//!
//! A module that nothing uses any more stays cached, so that a build parses its compiler only once.
//! It is dropped if its binary keeps a mount busy or has been deleted.

use std::ffi::OsStr;
use std::fs::{File, Metadata};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};
use std::time::{SystemTime, UNIX_EPOCH};

use foldhash::HashMap;
use syscap_base::procfs;
use syscap_format::Pid;

use super::BinaryStore;
use super::locate::{Identity, locate};
use super::module::Module;
use crate::binary::Binary;
use crate::mapped::open_regular;
use crate::maps::{FileId, MapRecord, code_maps};
use crate::root::ForeignRoot;

/// How the recorder learned of a mapping.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Discovery {
    /// The process mapped the file during the recording.
    Reported,
    /// The process was already running. Its files are not copied, as a machine may have thousands.
    Adopted,
}

/// What tells apart two files that had the same inode at different times.
#[derive(Clone, Copy, PartialEq, Eq)]
struct FileVersion {
    len: u64,
    modified: (i64, i64),
}

impl FileVersion {
    fn of(file: &Metadata) -> Self {
        Self { len: file.len(), modified: (file.mtime(), file.mtime_nsec()) }
    }
}

struct Cached {
    module: Arc<Module>,
    /// The value of [`Cache::lookups`] when a process last mapped the module.
    last_lookup: u64,
}

impl Cached {
    fn is_in_use(&self) -> bool {
        Arc::strong_count(&self.module) > 1
    }
}

#[derive(Default)]
pub(super) struct Cache {
    known: HashMap<(FileId, Vec<u8>), Cached>,
    by_build_id: HashMap<String, Weak<Binary>>,
    /// For each path and inode without a build id, the last file that had them and its generation.
    generations: HashMap<(String, u64), (Option<FileVersion>, u64)>,
    lookups: u64,
}

impl BinaryStore {
    /// Drops all modules that are not in use.
    pub fn forget_unused(&mut self) {
        self.live.known.retain(|_, cached| cached.is_in_use());
        self.live.by_build_id.retain(|_, binary| binary.strong_count() > 0);
        let paths: foldhash::HashSet<_> =
            self.live.known.values().map(|it| &it.module.path).collect();
        self.live.generations.retain(|(path, _), _| paths.contains(path));
    }

    /// Drops the unused modules for which `must_release` returns true. If memory for copies is short,
    /// it also drops the oldest unused copies. Returns whether it dropped any module.
    pub fn release_unused(&mut self, mut must_release: impl FnMut(&Module) -> bool) -> bool {
        let before = self.live.known.len();
        self.live.known.retain(|_, cached| cached.is_in_use() || !must_release(&cached.module));
        if crate::file_copy::is_copy_budget_low() {
            let is_spare = |cached: &Cached| {
                !cached.is_in_use() && cached.module.binary.as_ref().is_some_and(|it| it.is_copy())
            };
            let spare = self.live.known.values().filter(|it| is_spare(it));
            let mut lookups: Vec<_> = spare.map(|it| it.last_lookup).collect();
            lookups.sort_unstable();
            if let Some(&newest_dropped) = lookups.get(lookups.len() / 4) {
                self.live.known.retain(|_, it| !is_spare(it) || it.last_lookup > newest_dropped);
            }
        }
        self.live.known.len() < before
    }

    pub fn module_for(&mut self, pid: Pid, map: &MapRecord, discovery: Discovery) -> Arc<Module> {
        let path = match map.path.strip_suffix(b" (deleted)").unwrap_or(&map.path) {
            b"" | b"//anon" | b"/dev/zero" | b"/anon_hugepage" => {
                syscap_capture::ANONYMOUS.as_bytes()
            }
            // .NET maps its JIT code from this file, once to write it and once to run it.
            b"/memfd:doublemapper" => syscap_capture::ANONYMOUS.as_bytes(),
            // The vDSO of a 32-bit process is a different file.
            b"[vdso]" if map.addresses.end >> 32 == 0 => b"[vdso32]",
            path => path,
        };
        if path == syscap_capture::ANONYMOUS.as_bytes() {
            // Symbols of JIT code are keyed by the inode, so each process needs its own.
            return Arc::new(Module {
                path: syscap_capture::ANONYMOUS.into(),
                inode: pid.0 as u64,
                build_id: None,
                binary: None,
            });
        }
        let key = (map.file.clone(), path.to_vec());
        self.live.lookups += 1;
        let was_in_use = self.live.known.get(&key).is_some_and(Cached::is_in_use);
        let before = self.live.known.get_mut(&key).map(|cached| {
            cached.last_lookup = self.live.lookups;
            cached.module.clone()
        });
        let is_file = path.starts_with(b"/");
        let is_current = |module: &Arc<Module>| match (&module.binary, &map.file) {
            (None, _) => !is_file,
            (Some(_), FileId::Unknown) if is_file => false,
            (Some(binary), FileId::Inode { .. }) if binary.is_copy() => false,
            (Some(binary), _) => !binary.has_changed(),
        };
        if let Some(module) = before.clone().filter(is_current) {
            return module;
        }

        let earlier = before.as_ref().and_then(|module| module.binary.as_ref());
        let binary = match path {
            b"[vdso]" => Binary::vdso().map(Arc::new),
            _ if is_file => {
                self.binary(pid, map, Path::new(OsStr::from_bytes(path)), earlier, discovery)
            }
            _ => None,
        };
        let is_same_binary = earlier.is_some_and(|earlier| match &binary {
            Some(binary) => Arc::ptr_eq(earlier, binary),
            // A library that was deleted while it is mapped cannot be opened again to check the copy.
            None => earlier.is_copy() && was_in_use && procfs::is_running(pid),
        });
        if let Some(module) = before.filter(|_| is_same_binary) {
            return module;
        }
        let (build_id, inode) = match &map.file {
            FileId::BuildId(id) => (Some(id.clone()), None),
            FileId::Inode { inode, .. } => (None, Some(*inode)),
            FileId::Unknown => (None, None),
        };
        let build_id = build_id.or_else(|| Some(binary.as_ref()?.build_id()?.to_owned()));
        let file = binary.as_ref().and_then(|binary| binary.metadata());
        let mut inode = inode.or(file.map(Metadata::ino)).unwrap_or(0);
        let path = String::from_utf8_lossy(path).into_owned();
        if is_file && build_id.is_none() {
            inode = self.distinct_inode(&path, inode, file.map(FileVersion::of));
        }
        let module = Arc::new(Module { path, inode, build_id, binary });
        self.live
            .known
            .insert(key, Cached { module: module.clone(), last_lookup: self.live.lookups });
        module
    }

    /// A capture tells files without a build id apart only by path and inode. A file that overwrote
    /// another, or that was given the inode of a deleted one, therefore gets a number of its own.
    fn distinct_inode(&mut self, path: &str, inode: u64, version: Option<FileVersion>) -> u64 {
        let (last_version, generation) =
            self.live.generations.entry((path.to_owned(), inode)).or_insert((version, 0));
        if *last_version != version {
            *last_version = version;
            *generation += 1;
        }
        inode.wrapping_add(*generation << 48)
    }

    /// `earlier` is the binary that the same path and file id last stood for.
    fn binary(
        &mut self,
        pid: Pid,
        map: &MapRecord,
        path: &Path,
        earlier: Option<&Arc<Binary>>,
        discovery: Discovery,
    ) -> Option<Arc<Binary>> {
        let parsed = |id: &str| {
            self.live.by_build_id.get(id)?.upgrade().filter(|binary| !binary.has_changed())
        };
        if let FileId::BuildId(id) = &map.file
            && let Some(binary) = parsed(id)
        {
            return Some(binary);
        }
        let binary = Self::open(pid, map, path)?;
        let identity = |it: &Binary| it.metadata().map(|it| (it.ino(), FileVersion::of(it)));
        let same = match binary.build_id() {
            Some(id) => parsed(id),
            None => earlier.filter(|it| identity(it) == identity(&binary)).cloned(),
        };
        if same.is_some() {
            return same;
        }
        let binary = Arc::new(binary.for_recording(discovery == Discovery::Reported));
        if let Some(id) = binary.build_id() {
            self.live.by_build_id.insert(id.to_owned(), Arc::downgrade(&binary));
        }
        Some(binary)
    }

    /// Tries each path to the file, and returns the first file that proves to be the mapped one.
    fn open(pid: Pid, map: &MapRecord, path: &Path) -> Option<Binary> {
        let process = PathBuf::from(format!("/proc/{pid}"));
        let is_deleted = map.path.ends_with(b" (deleted)");
        let Range { start, end } = map.addresses;
        let by_name = [process.join("root").join(path.strip_prefix("/").ok()?), path.to_owned()];
        let by_handle = [process.join(format!("map_files/{start:x}-{end:x}")), process.join("exe")];
        // A preloaded library gives a wrong path for what was loaded from an earlier working folder.
        let as_mapped = std::iter::once_with(|| code_maps(pid, |_| None))
            .flatten()
            .filter(|it| it.addresses.contains(&start))
            .map(|it| PathBuf::from(OsStr::from_bytes(&it.path)));
        let candidates = by_name.iter().cloned().chain(by_handle).chain(as_mapped);
        let identity = match &map.file {
            FileId::BuildId(id) => Some(Identity::BuildId(id.clone())),
            FileId::Inode { .. } | FileId::Unknown => None,
        };
        locate(candidates, identity.as_ref(), |file, candidate| {
            let is_named = !is_deleted && by_name.iter().any(|name| name == candidate);
            let may_be = match map.file {
                FileId::BuildId(_) => true,
                // An overlay may show another inode than the one that is mapped from under it.
                FileId::Inode { inode, .. } => {
                    file.metadata().ok()?.ino() == inode
                        || (is_named && candidate == by_name[0] && is_on_overlay(&file))
                }
                FileId::Unknown => is_named,
            };
            if !may_be || map.mapped_at.is_some_and(|time| was_written_since(&file, time)) {
                return None;
            }
            // Opening the same file through the recorder's own path keeps no mount of another namespace
            // busy.
            let file = reopen(path, &file).unwrap_or(file);
            Binary::open(file, path, ForeignRoot::new(&process.join("root")))
        })
    }
}

/// Whether `file` was written or created after `time`, in nanoseconds since 1970. It is then not
/// what was mapped at that time, even if it has the same inode.
fn was_written_since(file: &File, time: i64) -> bool {
    let Ok(metadata) = file.metadata() else { return false };
    let nanos =
        |time: SystemTime| time.duration_since(UNIX_EPOCH).map_or(0, |it| it.as_nanos() as i64);
    // A time in the future comes from another machine's clock, and tells nothing.
    let since = time + 1..=nanos(SystemTime::now());
    [metadata.modified(), metadata.created()]
        .into_iter()
        .flatten()
        .any(|it| since.contains(&nanos(it)))
}

/// Opens `path`, if it is the same file as `file`.
fn reopen(path: &Path, file: &File) -> Option<File> {
    let identity = |file: &File| file.metadata().ok().map(|it| (it.dev(), it.ino()));
    open_regular(path).filter(|reopened| identity(reopened) == identity(file))
}

fn is_on_overlay(file: &File) -> bool {
    rustix::fs::fstatfs(file).is_ok_and(|system| system.f_type == libc::OVERLAYFS_SUPER_MAGIC)
}
