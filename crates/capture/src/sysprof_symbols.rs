//! Reads and writes `__symbols__`, the embedded file from which Sysprof takes function names. It lists
//! address ranges for each process.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Seek, Write};
use std::sync::Arc;

use anyhow::Result;
use foldhash::HashMap;
use syscap_format::Pid;

pub const FILE: &str = "__symbols__";

const ENTRY_BYTES: usize = 32;

pub fn is_file(path: &str) -> bool {
    path.trim_end_matches(".gz") == FILE
}

/// The addresses from `first` to `last`, both included, are in the function `name`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct SymbolRange {
    pub pid: Pid,
    pub first: u64,
    pub last: u64,
    pub name: Arc<str>,
    /// The name of the library, which Sysprof calls a tag.
    pub tag: Arc<str>,
}

/// Holds ranges in a temporary file, since they are needed only when a recording ends.
#[derive(Default)]
pub struct RangeSpool {
    /// One line of JSON for each batch, and the number of whole lines.
    file: Option<(std::fs::File, usize)>,
    /// The ranges that came after the file could no longer be written.
    unwritten: Vec<SymbolRange>,
}

type SpooledRange<S> = (i32, u64, u64, S, S);

impl RangeSpool {
    pub fn push(&mut self, ranges: Vec<SymbolRange>) {
        if !self.unwritten.is_empty() || self.write(&ranges).is_err() {
            self.unwritten.extend(ranges);
        }
    }

    fn write(&mut self, ranges: &[SymbolRange]) -> Result<()> {
        let (file, batches) = match &mut self.file {
            Some(open) => open,
            None => self.file.insert((tempfile::tempfile()?, 0)),
        };
        let rows = ranges.iter().map(|it| (it.pid.0, it.first, it.last, &*it.name, &*it.tag));
        let mut line = serde_json::to_vec(&rows.collect::<Vec<SpooledRange<&str>>>())?;
        line.push(b'\n');
        file.write_all(&line)?;
        *batches += 1;
        Ok(())
    }

    /// Returns all ranges, and leaves the spool empty.
    pub fn take(&mut self) -> Result<Vec<SymbolRange>> {
        let Self { file, unwritten: mut ranges } = std::mem::take(self);
        let Some((mut file, batches)) = file else { return Ok(ranges) };
        file.rewind()?;
        let mut texts = foldhash::HashSet::<Arc<str>>::default();
        let mut share = |text: Arc<str>| match texts.get(&text) {
            Some(known) => known.clone(),
            None => {
                texts.insert(text.clone());
                text
            }
        };
        for line in BufReader::new(file).lines().take(batches) {
            for (pid, first, last, name, tag) in
                serde_json::from_str::<Vec<SpooledRange<Arc<str>>>>(&line?)?
            {
                ranges.push(SymbolRange {
                    pid: Pid(pid),
                    first,
                    last,
                    name: share(name),
                    tag: share(tag),
                });
            }
        }
        Ok(ranges)
    }
}

/// Encodes the file. Sysprof 3.46 reads an entry's end as its last address, and later versions as the
/// address after that. An entry therefore ends one past its last address, unless the next entry starts
/// there.
pub fn encode(mut ranges: Vec<SymbolRange>) -> Vec<u8> {
    ranges.sort_unstable_by_key(|range| (range.pid.0 as u32, range.first, range.last));
    let ranges: Vec<SymbolRange> =
        ranges.chunk_by(|a, b| a.pid == b.pid).flat_map(split_overlaps).collect();
    let strings_start = (ranges.len() + 1) * ENTRY_BYTES;
    let (mut entries, mut strings) = (Vec::with_capacity(strings_start), Vec::new());
    let mut offsets = HashMap::<&str, u32>::default();
    for (index, range) in ranges.iter().enumerate() {
        let after = range.last.saturating_add(1);
        let touches = |next: &SymbolRange| next.pid == range.pid && next.first == after;
        let end = if ranges.get(index + 1).is_some_and(touches) { range.last } else { after };
        let [name, tag] = [&range.name, &range.tag].map(|text| {
            *offsets.entry(text).or_insert_with(|| {
                let offset = strings_start + strings.len();
                strings.extend(text.bytes().chain([0]));
                offset as u32
            })
        });
        entries.extend([range.first, end].into_iter().flat_map(u64::to_le_bytes));
        entries.extend([range.pid.0 as u32, name, tag, 0].into_iter().flat_map(u32::to_le_bytes));
    }
    entries.resize(strings_start, 0);
    entries.extend(strings);
    entries
}

/// Splits the ranges of one process so that none overlap. The file has no times, so an address that
/// held two functions in turn, as after `exec` or `dlopen`, is named `a or b`.
fn split_overlaps(ranges: &[SymbolRange]) -> Vec<SymbolRange> {
    const MAX_NAMES: usize = 4;
    let edges = ranges.iter().enumerate().flat_map(|(index, range)| {
        [(u128::from(range.first), index), (u128::from(range.last) + 1, index)]
    });
    let mut edges: Vec<(u128, usize)> = edges.collect();
    edges.sort_unstable();
    let (mut open, mut split) = (BTreeMap::<usize, &SymbolRange>::new(), Vec::<SymbolRange>::new());
    for (&(at, index), &(next, _)) in edges.iter().zip(edges.iter().skip(1)) {
        if open.remove(&index).is_none() {
            open.insert(index, &ranges[index]);
        }
        let Some(&range) = open.values().next().filter(|_| next > at) else { continue };
        let mut names: Vec<&str> = open.values().take(MAX_NAMES).map(|it| &*it.name).collect();
        names.sort_unstable();
        names.dedup();
        let name = if names.len() == 1 { range.name.clone() } else { names.join(" or ").into() };
        let (first, last) = (at as u64, (next - 1) as u64);
        match split.last_mut() {
            Some(before) if before.name == name && before.last + 1 == first => before.last = last,
            _ => split.push(SymbolRange { first, last, name, ..range.clone() }),
        }
    }
    split
}

/// Returns the ranges of a file, sorted for [`find`]. Entries whose names lie outside the file are left
/// out.
pub fn decode(bytes: &[u8], big_endian: bool) -> Vec<SymbolRange> {
    let number = |field: &[u8]| {
        let push = |value: u64, &byte: &u8| value << 8 | u64::from(byte);
        if big_endian { field.iter().fold(0, push) } else { field.iter().rev().fold(0, push) }
    };
    let mut strings = HashMap::<u64, Option<Arc<str>>>::default();
    let mut string = |field: &[u8]| {
        let read = |&offset: &u64| match offset as usize {
            0 => Some("".into()),
            // A string must start after a NUL. Strings then never overlap, which keeps decoding linear.
            at if *bytes.get(at - 1)? != 0 => None,
            at => Some(
                std::ffi::CStr::from_bytes_until_nul(&bytes[at..]).ok()?.to_string_lossy().into(),
            ),
        };
        strings.entry(number(field)).or_insert_with_key(read).clone()
    };
    let entries = bytes.chunks_exact(ENTRY_BYTES).take_while(|entry| entry[..20] != [0; 20]);
    let ranges = entries.filter_map(|entry| {
        let range = SymbolRange {
            pid: Pid(number(&entry[16..20]) as i32),
            first: number(&entry[..8]),
            last: number(&entry[8..16]),
            name: string(&entry[20..24]).filter(|name| !name.is_empty())?,
            tag: string(&entry[24..28]).unwrap_or_default(),
        };
        (range.first <= range.last).then_some(range)
    });
    let mut ranges: Vec<SymbolRange> = ranges.collect();
    ranges.sort_unstable();
    ranges
}

pub fn find(ranges: &[SymbolRange], pid: Pid, address: u64) -> Option<&SymbolRange> {
    let before = ranges.partition_point(|range| (range.pid, range.first) <= (pid, address));
    ranges[..before].last().filter(|range| range.pid == pid && address <= range.last)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_spool_returns_every_batch() {
        let range = |pid| SymbolRange {
            pid: Pid(pid),
            first: 1,
            last: 2,
            name: "a\nb".into(),
            tag: "".into(),
        };
        let mut spool = RangeSpool::default();
        spool.push(vec![range(1), range(2)]);
        spool.push(vec![range(3)]);
        assert_eq!(spool.take().unwrap(), [1, 2, 3].map(range));
        assert_eq!(spool.take().unwrap(), []);
    }

    #[test]
    fn ends_suit_both_readings_and_shared_addresses_get_both_names() {
        let range = |pid, first, last, name: &str| SymbolRange {
            pid: Pid(pid),
            first,
            last,
            name: name.into(),
            tag: "lib".into(),
        };
        let written = [(1, 10, 19, "a"), (1, 15, 30, "b"), (1, 40, 40, "c"), (2, 41, 50, "d")];
        let read = [
            (1, 10, 14, "a"),
            (1, 15, 19, "a or b"),
            (1, 20, 31, "b"),
            (1, 40, 41, "c"),
            (2, 41, 51, "d"),
        ];
        let bytes =
            encode(written.map(|(pid, first, last, name)| range(pid, first, last, name)).into());
        let ranges = decode(&bytes, false);
        assert_eq!(ranges, read.map(|(pid, first, last, name)| range(pid, first, last, name)));
        assert_eq!(find(&ranges, Pid(1), 35), None);
        assert_eq!(find(&ranges, Pid(2), 41), Some(&ranges[4]));
    }
}
