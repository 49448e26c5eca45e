//! Finds the file, socket or pipe that a blocked system call works on.

use syscap_base::procfs;
use syscap_format::{Pid, Tid};
use syscap_rt::script::ProcessMemory;
use syscap_symbols::PagedMemory;

use crate::syscall_table::{self, Operand};

/// A wait on more descriptors than this names none of them.
const MAX_DESCRIPTORS: usize = 4;
const MAX_SELECT_BITS: usize = 1024;

/// Returns a path or the kernel's name for each thing that the call waits on.
pub fn read(pid: Pid, tid: Tid, call: &str, [first, second, ..]: [u64; 6]) -> Vec<String> {
    let memory = PagedMemory::new(pid, tid);
    let name = |fd| procfs::descriptor_name(pid, tid, fd);
    let names = |fds: Option<Vec<i32>>| fds.into_iter().flatten().filter_map(name).collect();
    let path = match syscall_table::operand(call) {
        Operand::Descriptor => name(first as i32),
        Operand::Path => read_path(pid, tid, &memory, libc::AT_FDCWD, first),
        Operand::PathAt => read_path(pid, tid, &memory, first as i32, second),
        Operand::PollList => {
            return names(polled_descriptors(&memory, first, second as u32 as usize));
        }
        Operand::SelectSet => {
            return names(selected_descriptors(&memory, second, first as u32 as usize));
        }
        Operand::Other => None,
    };
    path.into_iter().collect()
}

fn read_path(
    pid: Pid,
    tid: Tid,
    memory: &PagedMemory,
    folder: i32,
    address: u64,
) -> Option<String> {
    let mut bytes = Vec::new();
    for offset in 0..libc::PATH_MAX as u64 {
        let mut byte = [0];
        memory.read(address.wrapping_add(offset), &mut byte)?;
        if byte == [0] {
            break;
        }
        bytes.extend(byte);
    }
    let path = String::from_utf8_lossy(&bytes);
    if path.starts_with('/') {
        return Some(path.into_owned());
    }
    let folder = match folder {
        libc::AT_FDCWD => std::fs::read_link(format!("/proc/{pid}/task/{tid}/cwd")).ok()?,
        fd => procfs::descriptor_name(pid, tid, fd)?.into(),
    };
    let whole: std::path::PathBuf = folder.join(&*path).components().collect();
    Some(whole.to_string_lossy().into_owned())
}

fn polled_descriptors(memory: &PagedMemory, address: u64, count: usize) -> Option<Vec<i32>> {
    let mut entries = [[0; size_of::<libc::pollfd>()]; MAX_DESCRIPTORS];
    let entries = entries.get_mut(..count)?;
    memory.read(address, entries.as_flattened_mut())?;
    Some(entries.iter().map(|&[a, b, c, d, ..]| i32::from_ne_bytes([a, b, c, d])).collect())
}

fn selected_descriptors(memory: &PagedMemory, address: u64, count: usize) -> Option<Vec<i32>> {
    let mut set = [0; MAX_SELECT_BITS / 8];
    memory.read(address, set.get_mut(..count.div_ceil(8))?)?;
    let fds: Vec<_> =
        (0..count).filter(|fd| set[fd / 8] >> (fd % 8) & 1 != 0).map(|fd| fd as i32).collect();
    (fds.len() <= MAX_DESCRIPTORS).then_some(fds)
}
