//! Tracks the mappings that a capture already has, and looks up the ones that it lacks.

use std::collections::BTreeMap;
use std::ops::Range;

const PAGE_MASK: u64 = 0xFFF;

/// The end address and the file name of each mapping in the capture, by its start address.
#[derive(Default)]
pub struct WrittenMappings(BTreeMap<u64, (u64, String)>);

impl WrittenMappings {
    pub fn insert(&mut self, addresses: &Range<u64>, path: &str) {
        let file_name = path.rsplit('/').next().unwrap_or(path);
        self.0.insert(addresses.start, (addresses.end, file_name.to_owned()));
    }

    /// Returns the name of the file that is mapped at `address`. The end of a mapping counts as
    /// inside it, because a return address may point there.
    pub fn file_name_at(&self, address: u64) -> Option<&str> {
        let (_, (end, file_name)) = self.0.range(..=address).next_back()?;
        (address <= *end).then_some(file_name)
    }
}

/// One line of `/proc/self/maps`.
pub struct ProcMapping {
    pub addresses: Range<u64>,
    pub offset: u64,
    pub inode: u64,
    pub path: String,
}

impl ProcMapping {
    /// Returns the mapping that contains `address`, or an anonymous page if there is none.
    pub fn containing(address: u64) -> Self {
        let maps = std::fs::read("/proc/self/maps").unwrap_or_default();
        let maps = String::from_utf8_lossy(&maps);
        let mut mappings = maps.lines().filter_map(Self::parse);
        mappings.find(|mapping| mapping.addresses.contains(&address)).unwrap_or_else(|| Self {
            addresses: address & !PAGE_MASK..(address | PAGE_MASK) + 1,
            offset: 0,
            inode: 0,
            path: String::new(),
        })
    }

    fn parse(line: &str) -> Option<Self> {
        let [range, _, offset, _, inode, path] = line.splitn(6, ' ').collect::<Vec<_>>()[..] else {
            return None;
        };
        let (start, end) = range.split_once('-')?;
        let hex = |text| u64::from_str_radix(text, 16).ok();
        Some(Self {
            addresses: hex(start)?..hex(end)?,
            offset: hex(offset)?,
            inode: inode.parse().ok()?,
            path: path.trim_start().to_owned(),
        })
    }
}
