//! Gathers allocations while a capture is scanned: pieces of syscap's, and plain frames.

use std::cell::RefCell;
use std::io::{self, Write};
use std::ops::Range;
use std::sync::Arc;

use indexmap::{IndexMap, IndexSet};
use syscap_format::{Nanos, Pid, Stamp, Tid};
use syscap_rt::event::TRUNCATED;
use syscap_rt::heap::MAPPING;
use tempfile::SpooledTempFile;

use super::{Heap, Life, Site, Tally};
use crate::address_map::Mapping;
use crate::capture::heap::{Book, Definition, Piece, unpack};
use crate::capture::instruction;
use crate::capture::names::ModuleId;
use crate::profile::resolve::{Address, Module, Resolver};
use crate::profile::{Code, NodeId, Stacks, ThreadId};

/// More events than this, compressed, go to a temporary file.
const IN_MEMORY: usize = 16 << 20;

type Hasher = foldhash::fast::RandomState;

pub struct Gatherer {
    /// By part, process and number.
    lives: IndexMap<(usize, Pid, u64), Story, Hasher>,
    /// By part and process.
    frames: IndexMap<(usize, Pid), Vec<Plain>, Hasher>,
    spool: SpooledTempFile,
    spooled: u64,
}

/// What is known of a life.
#[derive(Default)]
struct Story {
    interval: u64,
    maps: Vec<Mapping<Arc<Module>>>,
    stacks: Vec<(u32, u32, u64)>,
    sites: Vec<(Leaf, Tid, Nanos)>,
    pieces: Vec<Range<u64>>,
}

/// The stack of a site.
#[derive(Clone, Copy)]
pub enum Leaf {
    /// One of its life's.
    Defined(u32),
    /// One of the capture's raw stacks.
    Raw(u32),
}

/// An allocation frame.
struct Plain {
    time: Nanos,
    tid: Tid,
    stack: u32,
    address: u64,
    size: u64,
}

impl Default for Gatherer {
    fn default() -> Self {
        let (lives, frames) = Default::default();
        Self { lives, frames, spool: SpooledTempFile::new(IN_MEMORY), spooled: 0 }
    }
}

impl Gatherer {
    /// False if the piece is damaged.
    pub fn add_piece(&mut self, part: usize, pid: Pid, bytes: &[u8]) -> io::Result<bool> {
        let Some(piece) = Piece::parse(bytes) else { return Ok(false) };
        let story = self.lives.entry((part, pid, piece.life)).or_default();
        story.interval = piece.interval;
        self.spool.write_all(piece.events)?;
        story.pieces.push(self.spooled..self.spooled + piece.events.len() as u64);
        self.spooled += piece.events.len() as u64;
        Ok(unpack(piece.definitions).and_then(|bytes| story.define(part, &bytes)).is_some())
    }

    /// With a size of 0 it is a free, and needs no stack.
    pub fn add_frame(
        &mut self,
        part: usize,
        stamp: Stamp,
        tid: Tid,
        address: u64,
        size: u64,
        stack: u32,
    ) {
        self.frames.entry((part, stamp.pid)).or_default().push(Plain {
            time: stamp.time,
            tid,
            stack,
            address,
            size,
        });
    }

    /// Turns the frames into lives that end at `end`.
    pub fn settle(&mut self, end: Nanos) -> io::Result<()> {
        for ((part, pid), mut frames) in std::mem::take(&mut self.frames) {
            // Threads are written in batches, and a block may be freed by another than made it.
            frames.sort_by_key(|frame| frame.time);
            let (mut book, mut known, mut sites) =
                (Book::new(u64::MAX, 0), IndexSet::<_, Hasher>::default(), Vec::new());
            for Plain { time, tid, stack, address, size } in frames {
                if size == 0 {
                    book.free(time, tid, address, false);
                    continue;
                }
                let (site, is_new) = known.insert_full((tid, stack));
                sites.extend(is_new.then_some((Leaf::Raw(stack), tid, time)));
                book.allocate(time, tid, site as u32, address, size);
            }
            book.end(end);
            book.take_pieces(true)?
                .iter()
                .try_for_each(|piece| self.add_piece(part, pid, piece).map(drop))?;
            self.lives.entry((part, pid, u64::MAX)).or_default().sites = sites;
        }
        Ok(())
    }

    /// Each site's process, thread and stack, with a time at which to look those up.
    pub fn sites(&self) -> impl Iterator<Item = (Stamp, Tid, Leaf)> {
        self.lives.iter().flat_map(|(&(_, pid, _), story)| {
            // A program may allocate before anything tells that it has started.
            let latest = story.sites.iter().map(|site| site.2).max().unwrap_or_default();
            story.sites.iter().map(move |&(leaf, tid, time)| {
                (
                    Stamp::new(if matches!(leaf, Leaf::Raw(_)) { time } else { latest }, pid),
                    tid,
                    leaf,
                )
            })
        })
    }

    /// `found` has the thread of each of [`sites`](Self::sites), and its stack if that is a raw one.
    pub fn finish(
        self,
        found: Vec<(ThreadId, NodeId)>,
        stacks: &mut Stacks,
        resolver: &mut Resolver<'_>,
    ) -> Heap {
        let (mut sites, mut lives, mut found) = (Vec::new(), Vec::new(), found.into_iter());
        for ((part, pid, _), story) in self.lives {
            let defined = story.resolve(part, pid, stacks, resolver);
            let first = sites.len();
            for (&(leaf, ..), (thread, raw)) in story.sites.iter().zip(&mut found) {
                let (stack, is_mapping) = match leaf {
                    Leaf::Defined(0) => (NodeId::ROOT, false),
                    Leaf::Defined(number) => {
                        (defined[number as usize], story.stacks[number as usize - 1].2 == MAPPING)
                    }
                    Leaf::Raw(_) => (raw, false),
                };
                sites.push(Site {
                    thread,
                    stack: without_new(stack, stacks, &resolver.code),
                    is_mapping,
                });
            }
            let start = story
                .sites
                .iter()
                .map(|site| site.2)
                .min()
                .map_or(Nanos(0), |first| Nanos(first.0.saturating_sub(1_000_000)));
            lives.push(Life {
                pid,
                interval: story.interval,
                sites: first..sites.len(),
                start,
                pieces: story.pieces,
            });
        }
        Heap { sites, lives, spool: RefCell::new(self.spool), whole: Tally::default() }
    }
}

/// C++'s `new` is the allocator's own, as `malloc` is.
fn without_new(stack: NodeId, stacks: &mut Stacks, code: &Code) -> NodeId {
    let is_new =
        |&(_, location): &(NodeId, _)| code.function_at(location).name.starts_with("operator new");
    let caller = stacks.ancestry(stack).find(|frame| !is_new(frame));
    caller.map(|(node, _)| node).unwrap_or_else(|| stacks.child(NodeId::ROOT, Code::NO_STACK))
}

impl Story {
    /// `None` at the first definition that makes no sense.
    fn define(&mut self, part: usize, mut bytes: &[u8]) -> Option<()> {
        while !bytes.is_empty() {
            match Definition::read(&mut bytes)? {
                Definition::Map { start, end, offset, inode, path, build_id } => {
                    let (path, build_id) =
                        (String::from_utf8_lossy(path), str::from_utf8(build_id).ok());
                    let id = ModuleId::of_map(&path, inode, build_id.filter(|id| !id.is_empty()));
                    let module = Arc::new(Module { part, id, path: path.into() });
                    self.maps.push(Mapping { addresses: start..end, offset, module });
                }
                Definition::Stack { outer, map, address } => {
                    (outer as usize <= self.stacks.len() && map as usize <= self.maps.len())
                        .then_some(())?;
                    self.stacks.push((outer, map, address));
                }
                Definition::Site { stack, tid, time } => {
                    (stack as usize <= self.stacks.len()).then_some(())?;
                    self.sites.push((Leaf::Defined(stack), tid, time));
                }
            }
        }
        Some(())
    }

    /// The node of each of its stacks, by number.
    fn resolve(
        &self,
        part: usize,
        pid: Pid,
        stacks: &mut Stacks,
        resolver: &mut Resolver<'_>,
    ) -> Vec<NodeId> {
        let mut nodes = vec![NodeId::ROOT];
        for &(outer, map, stored) in &self.stacks {
            let address = Address { part, pid, stored, instruction: instruction(stored, false) };
            let frames = match stored {
                TRUNCATED => [Code::TRUNCATED].into(),
                MAPPING => resolver.marker("[mmap]"),
                _ => {
                    let mapping = (map as usize).checked_sub(1).map(|index| &self.maps[index]);
                    let frames = resolver.user(
                        address,
                        mapping.filter(|it| it.addresses.contains(&address.instruction)),
                    );
                    resolver.settle(address, &frames);
                    frames
                }
            };
            nodes.push(
                frames
                    .iter()
                    .fold(nodes[outer as usize], |caller, &frame| stacks.child(caller, frame)),
            );
        }
        nodes
    }
}
