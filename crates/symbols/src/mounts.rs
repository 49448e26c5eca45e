//! Tells which files the recorder can hold open without keeping a mount busy.

use std::fs::{self, File, Metadata};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::Path;
use std::sync::LazyLock;

use syscap_base::procfs::mount_id;

/// The mounts that cannot be unmounted while the recorder runs, because they hold its root folder,
/// its working folder, its executable or the system's libraries.
static PINNED: LazyLock<Vec<u64>> = LazyLock::new(|| {
    ["/", ".", "/proc/self/exe", "/usr"].iter().filter_map(|it| mount_id_of(it.as_ref())).collect()
});

/// Whether `file` was opened through a mount that the recorder keeps busy anyway.
pub fn is_on_pinned_mount(file: &File) -> bool {
    mount_id(file).is_some_and(|id| PINNED.contains(&id))
}

/// Whether `path` leads to the file that `metadata` describes.
pub fn leads_to(path: &Path, metadata: &Metadata) -> bool {
    fs::metadata(path).is_ok_and(|it| (it.dev(), it.ino()) == (metadata.dev(), metadata.ino()))
}

pub fn is_same_mount(first: &Path, second: &Path) -> bool {
    mount_id_of(first) == mount_id_of(second)
}

fn mount_id_of(path: &Path) -> Option<u64> {
    mount_id(&File::options().read(true).custom_flags(libc::O_PATH).open(path).ok()?)
}
