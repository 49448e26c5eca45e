//! The root folder of a process in another mount namespace or a chroot, where its debug files are.
//!
//! A descriptor of that folder would keep its mount busy, so the folder is reached by a path instead.

use std::fs::{self, Metadata};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use syscap_base::procfs;

use crate::mounts::{is_same_mount, leads_to};

pub struct ForeignRoot {
    folder: Metadata,
    /// The path that last led to the folder, or `None` once no path does.
    path: Mutex<Option<PathBuf>>,
}

impl ForeignRoot {
    /// `link` is `/proc/PID/root`. Returns `None` if it leads to this process's own root folder,
    /// through the same mount.
    pub fn new(link: &Path) -> Option<Self> {
        let folder = fs::metadata(link).ok()?;
        let is_same = |path: &Path| leads_to(path, &folder) && is_same_mount(path, link);
        if is_same(Path::new("/")) {
            return None;
        }
        // The folder of a chroot has a path that outlasts the process.
        let path = fs::read_link(link).ok().filter(|path| is_same(path));
        Some(Self { folder, path: Mutex::new(Some(path.unwrap_or_else(|| link.to_owned()))) })
    }

    /// A path to the folder, through any process that still has it as its root.
    pub(super) fn path(&self) -> Option<PathBuf> {
        let mut path = self.path.lock().unwrap_or_else(PoisonError::into_inner);
        if !leads_to(path.as_ref()?, &self.folder) {
            let root_of = |pid| PathBuf::from(format!("/proc/{pid}/root"));
            let mut roots = procfs::all_processes().into_iter().map(root_of);
            *path = roots.find(|root| leads_to(root, &self.folder));
        }
        path.clone()
    }
}
