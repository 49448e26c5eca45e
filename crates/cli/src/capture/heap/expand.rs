//! Copies a capture, with its allocations as the plain frames that Sysprof shows.

use anyhow::{Context, Result, ensure};
use foldhash::HashMap;
use syscap_format::{Body, Pid, Stamp, Tid, Writer};
use syscap_rt::event::{self, TRUNCATED};
use syscap_rt::heap::MAPPING;

use super::{Act, Definition, Event, EventReader, FILE, Piece, unpack, weight};
use crate::capture::{self, EmbeddedFiles, Input, arguments};

/// A stack's most addresses that fit a frame.
const DEEPEST: usize = 8000;

#[derive(Default)]
struct Life {
    stacks: Vec<(u32, u64)>,
    sites: Vec<(u32, Tid)>,
    /// The made-up address of each live block, by site and size.
    live: HashMap<(u32, u64), Vec<u64>>,
}

struct Expander<'a> {
    writer: &'a mut Writer,
    last_address: u64,
    stack: Vec<u64>,
}

/// Returns what was wrong with the capture.
pub fn expand(input: &Input, writer: &mut Writer, keeps_arguments: bool) -> Result<Vec<String>> {
    let (mut reader, damage) = input.rewindable_reader()?;
    let is_piece = |body: &Body<'_>| matches!(body, Body::FileChunk { path, .. } if path.as_bytes() == FILE.as_bytes());
    writer.append_with(&mut reader, |frame| {
        !is_piece(&frame.body) && (keeps_arguments || arguments::remove_from(frame))
    })?;
    reader.rewind()?;
    let (mut files, mut lives) = (EmbeddedFiles::default(), HashMap::<(Pid, u64), Life>::default());
    let mut expander = Expander { writer, last_address: 0, stack: Vec::new() };
    let damaged = || format!("{} has damaged allocations", input.name);
    while let Some(frame) = reader.next_frame()? {
        let Body::FileChunk { is_last, data, .. } = frame.body else { continue };
        let Some(bytes) = is_piece(&frame.body).then(|| files.add(FILE, is_last, data)).flatten()
        else {
            continue;
        };
        let (bytes, pid) = (bytes.map_err(anyhow::Error::msg)?, frame.stamp.pid);
        let piece = Piece::parse(&bytes).with_context(damaged)?;
        let (definitions, events) =
            unpack(piece.definitions).zip(unpack(piece.events)).with_context(damaged)?;
        let (mut rest, mut events) = (&definitions[..], EventReader::new(events).peekable());
        let start = Stamp::new(events.peek().map_or(frame.stamp.time, |event| event.time), pid);
        let life = lives.entry((pid, piece.life)).or_default();
        while !rest.is_empty() {
            match Definition::read(&mut rest).with_context(damaged)? {
                Definition::Map { start: from, end, offset, inode, path, build_id } => {
                    let build_id = str::from_utf8(build_id).ok().filter(|id| !id.is_empty());
                    expander.writer.map(start, from..end, offset, inode, path, build_id)?;
                }
                Definition::Stack { outer, address, .. } => {
                    ensure!(outer as usize <= life.stacks.len(), damaged());
                    life.stacks.push((outer, address));
                }
                Definition::Site { stack, tid, .. } => life.sites.push((stack, tid)),
            }
        }
        for event in events {
            expander.write(life, pid, piece.interval, event)?;
        }
    }
    expander.writer.flush()?;
    Ok(damage.into_iter().chain(capture::warnings(&reader)).collect())
}

impl Expander<'_> {
    fn write(
        &mut self,
        life: &mut Life,
        pid: Pid,
        interval: u64,
        Event { act, time, site, size }: Event,
    ) -> Result<()> {
        let (stamp, (stack, tid)) = (
            Stamp::new(time, pid),
            life.sites.get(site as usize).copied().unwrap_or((0, pid.into())),
        );
        match act {
            Act::Allocate | Act::Keep => {
                let entry =
                    |number: u32| life.stacks.get((number as usize).checked_sub(1)?).copied();
                let addresses =
                    std::iter::successors(entry(stack), |&(outer, _)| entry(outer)).take(DEEPEST);
                self.stack.clear();
                for (_, address) in addresses {
                    self.stack.extend(match address {
                        TRUNCATED => Some(self.writer.intern_name(capture::TRUNCATED)?),
                        _ => Some(address).filter(|&it| event::is_code(it)),
                    });
                }
                let is_mapping = entry(stack).is_some_and(|(_, address)| address == MAPPING);
                let bytes = size as f64 * if is_mapping { 1.0 } else { weight(size, interval) };
                self.last_address += 16;
                life.live.entry((site, size)).or_default().push(self.last_address);
                // A size of 0 would read as a free.
                self.writer.allocation(
                    stamp,
                    tid,
                    self.last_address,
                    (bytes.round() as i64).max(1),
                    &self.stack,
                )?;
            }
            // Frames cannot free a part of a mapping.
            Act::Free | Act::FreeSoon => {
                if let Some(address) = life.live.get_mut(&(site, size)).and_then(Vec::pop) {
                    self.writer.allocation(stamp, tid, address, 0, &[])?;
                }
            }
            Act::Leave => {}
            Act::End => *life = Life::default(),
        }
        Ok(())
    }
}
