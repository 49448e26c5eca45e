//! Copies a capture, and turns its heap chunks into the allocation frames that Sysprof shows.

use anyhow::{Context, Result, ensure};
use foldhash::HashMap;
use syscap_format::{Body, Pid, Stamp, Tid, Writer};
use syscap_rt::event::TRUNCATED;
use syscap_rt::heap::MMAP_MARKER;

use super::{Definition, EventReader, FILE, HeapAction, HeapChunk, HeapEvent, unpack, weight};
use crate::{EmbeddedFiles, Input, arguments};

/// The most addresses that fit into one capture frame.
const MAX_DEPTH: usize = 8000;

#[derive(Default)]
struct ProcessHeap {
    /// The number of each stack's caller, and the word of its leaf. The marker of a mapping has no word.
    stacks: Vec<(u32, Option<u64>)>,
    sites: Vec<(u32, Tid)>,
    /// The made-up address of each live block, by site and size.
    live: HashMap<(u32, u64), Vec<u64>>,
}

struct Expander<'a> {
    writer: &'a mut Writer,
    last_address: u64,
    stack: Vec<u64>,
}

/// Writes the copy, and returns warnings about damage in the capture.
pub fn expand(input: &Input, writer: &mut Writer, keeps_arguments: bool) -> Result<Vec<String>> {
    let (mut reader, damage) = input.rewindable_reader()?;
    let is_chunk = |body: &Body<'_>| matches!(body, Body::FileChunk { path, .. } if path.as_bytes() == FILE.as_bytes());
    writer.append_with(&mut reader, |frame| {
        !is_chunk(&frame.body) && (keeps_arguments || arguments::remove_from(frame))
    })?;
    reader.rewind()?;
    let (mut files, mut heaps) =
        (EmbeddedFiles::default(), HashMap::<(Pid, u64), ProcessHeap>::default());
    let mut expander = Expander { writer, last_address: 0, stack: Vec::new() };
    let damaged = || format!("{} has damaged allocations", input.name);
    while let Some(frame) = reader.next_frame()? {
        let Body::FileChunk { is_last, data, .. } = frame.body else { continue };
        let Some(bytes) = is_chunk(&frame.body).then(|| files.add(FILE, is_last, data)).flatten()
        else {
            continue;
        };
        let (bytes, pid) = (bytes.map_err(anyhow::Error::msg)?, frame.stamp.pid);
        let chunk = HeapChunk::parse(&bytes).with_context(damaged)?;
        let (definitions, events) =
            unpack(chunk.definitions).zip(unpack(chunk.events)).with_context(damaged)?;
        let (mut rest, mut events) = (&definitions[..], EventReader::new(events).peekable());
        let start = Stamp::new(events.peek().map_or(frame.stamp.time, |event| event.time), pid);
        let heap = heaps.entry((pid, chunk.heap_id)).or_default();
        while !rest.is_empty() {
            match Definition::read(&mut rest).with_context(damaged)? {
                Definition::Map { start: from, end, offset, inode, path, build_id } => {
                    let build_id = str::from_utf8(build_id).ok().filter(|id| !id.is_empty());
                    expander.writer.map(start, from..end, offset, inode, path, build_id)?;
                }
                Definition::Stack { outer, address, .. } => {
                    ensure!(outer as usize <= heap.stacks.len(), damaged());
                    let word = if address == TRUNCATED {
                        expander.writer.intern_name(crate::TRUNCATED)?
                    } else {
                        address
                    };
                    heap.stacks.push((outer, (address != MMAP_MARKER).then_some(word)));
                }
                Definition::NamedStack { outer, name } => {
                    ensure!(outer as usize <= heap.stacks.len(), damaged());
                    heap.stacks.push((outer, Some(expander.writer.intern_name(name)?)));
                }
                Definition::Site { stack, tid, .. } => heap.sites.push((stack, tid)),
            }
        }
        for event in events {
            expander.write(heap, pid, chunk.interval, event)?;
        }
    }
    expander.writer.flush()?;
    Ok(damage.into_iter().chain(crate::damage_warnings(&reader)).collect())
}

impl Expander<'_> {
    fn write(
        &mut self,
        heap: &mut ProcessHeap,
        pid: Pid,
        interval: u64,
        HeapEvent { action, time, site, size }: HeapEvent,
    ) -> Result<()> {
        let (stamp, (stack, tid)) = (
            Stamp::new(time, pid),
            heap.sites.get(site as usize).copied().unwrap_or((0, pid.into())),
        );
        match action {
            HeapAction::Allocate | HeapAction::UndoFree => {
                let entry =
                    |number: u32| heap.stacks.get((number as usize).checked_sub(1)?).copied();
                let addresses =
                    std::iter::successors(entry(stack), |&(outer, _)| entry(outer)).take(MAX_DEPTH);
                self.stack.clear();
                self.stack.extend(addresses.filter_map(|(_, word)| word));
                let is_mapping = entry(stack).is_some_and(|(_, word)| word.is_none());
                let bytes = size as f64 * if is_mapping { 1.0 } else { weight(size, interval) };
                self.last_address += 16;
                heap.live.entry((site, size)).or_default().push(self.last_address);
                // A size of 0 would read as a free.
                self.writer.allocation(
                    stamp,
                    tid,
                    self.last_address,
                    (bytes.round() as i64).max(1),
                    &self.stack,
                )?;
            }
            // Allocation frames cannot express the unmapping of part of a mapping, so that is left out.
            HeapAction::Free | HeapAction::FreeShortLived => {
                if let Some(address) = heap.live.get_mut(&(site, size)).and_then(Vec::pop) {
                    self.writer.allocation(stamp, tid, address, 0, &[])?;
                }
            }
            HeapAction::Unfreed => {}
            HeapAction::End => *heap = ProcessHeap::default(),
        }
        Ok(())
    }
}
