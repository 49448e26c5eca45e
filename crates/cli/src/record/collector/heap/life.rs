//! Merges the rings of one program by time, and tells its book. All that they hold is the program's
//! to corrupt.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::Arc;

use anyhow::Result;
use foldhash::{HashMap, HashSet};
use syscap_format::{Frame, Nanos, Pid, Stamp, Tid};
use syscap_rt::event;
use syscap_rt::heap::{Record, tag};

use crate::address_map::{AddressMap, Mapping};
use crate::capture::embed;
use crate::capture::heap::{self, Act, Book, Definition};
use crate::record::collector::frames::OVERWRITTEN;
use crate::record::collector::ring::Ring;
use crate::record::modules::{MapRecord, Module};
use crate::record::{Recording, now, procfs};

pub struct Life {
    pub pid: Pid,
    /// When the program first reached the recorder.
    pub program: u64,
    pub has_ended: bool,
    feeds: Vec<Feed>,
    story: Story,
}

/// One ring.
struct Feed {
    ring: Ring,
    /// A copy of what it had, of which `read` bytes are done with.
    bytes: Vec<u8>,
    read: usize,
    tid: Tid,
    /// The book's number for each of the ring's stacks, with the thread and the site that used it last.
    stacks: Vec<(u32, Option<(Tid, u32)>)>,
    /// The book's number for each map.
    maps: AddressMap<u32>,
}

/// What the rings share.
struct Story {
    pid: Pid,
    book: Book,
    maps: Vec<Mapping<Arc<Module>>>,
    stacks: HashMap<(u32, u32, u64), u32>,
    sites: HashMap<(u32, Tid), u32>,
    /// The addresses that were sent to be named, with their maps.
    named: HashSet<(u32, u64)>,
    /// The id here of each thread, which may have another in its own PID namespace.
    tids: HashMap<u32, Tid>,
    /// The threads whose last unmapping was of anonymous memory, with its site.
    remappers: HashMap<Tid, u32>,
}

impl Life {
    pub fn new(number: u64, interval: u64, pid: Pid, program: u64, ring: Ring) -> Self {
        let (maps, stacks, sites, named, tids, remappers) = Default::default();
        let story = Story {
            pid,
            book: Book::new(number, interval),
            maps,
            stacks,
            sites,
            named,
            tids,
            remappers,
        };
        let mut life = Self { pid, program, has_ended: false, feeds: Vec::new(), story };
        life.add(ring);
        life
    }

    pub fn add(&mut self, ring: Ring) {
        let (bytes, maps) = Default::default();
        self.feeds.push(Feed {
            ring,
            bytes,
            read: 0,
            tid: self.pid.into(),
            stacks: vec![(0, None)],
            maps,
        });
    }

    pub fn rings(&self) -> impl Iterator<Item = &Ring> {
        self.feeds.iter().map(|feed| &feed.ring)
    }

    /// No ring is unmapped while its program runs.
    pub fn note_ending(&mut self) {
        self.has_ended |= self.feeds[0].ring.is_abandoned();
    }

    /// Returns the bytes that the fullest ring had.
    pub fn read(&mut self, horizon: Nanos, recording: &mut Recording) -> Result<usize> {
        let most = self.feeds.iter_mut().map(Feed::fetch).max().unwrap_or(0);
        let (horizon, latest) = (if self.has_ended { i64::MAX } else { horizon.0 }, now().0);
        let mut fronts: BinaryHeap<_> =
            (0..self.feeds.len()).map(|index| Reverse((0, index))).collect();
        while let Some(Reverse((_, index))) = fronts.pop() {
            let until = fronts.peek().map_or(horizon, |Reverse((time, _))| horizon.min(*time));
            let next = self.feeds[index].read(until, latest, &mut self.story, recording)?;
            fronts.extend(next.filter(|&time| time <= horizon).map(|time| Reverse((time, index))));
        }
        self.write(false, recording)?;
        Ok(most)
    }

    pub fn write(&mut self, all: bool, recording: &mut Recording) -> Result<()> {
        for piece in self.story.book.take_pieces(all)? {
            embed(&mut recording.writer, Stamp::new(now(), self.pid), heap::FILE, &piece)?;
        }
        Ok(())
    }

    /// `replaced` is when the process ran its next program.
    pub fn end(mut self, replaced: Option<Nanos>, recording: &mut Recording) -> Result<()> {
        let exited = recording.processes.known(self.pid).and_then(|process| process.exited);
        self.story.book.end(replaced.or(exited).map_or(now(), |time| time.min(now())));
        self.write(true, recording)
    }
}

impl Feed {
    /// Returns how many bytes are new.
    fn fetch(&mut self) -> usize {
        let len = self.ring.unread();
        self.bytes.drain(..std::mem::take(&mut self.read));
        self.ring.append_to(len, &mut self.bytes);
        self.ring.consume(len);
        len
    }

    /// Takes the records up to the time `until`, and returns the time of the next. None is later
    /// than `latest`, unless the program has overwritten it.
    fn read(
        &mut self,
        until: i64,
        latest: i64,
        story: &mut Story,
        recording: &mut Recording,
    ) -> Result<Option<i64>> {
        while let Some(record) = Record::read(&self.bytes[self.read..]) {
            if record.time > until && record.time <= latest {
                return Ok(Some(record.time));
            }
            self.read += Record::LEN;
            if record.time > latest || self.take(record, story, recording)?.is_none() {
                recording.warn(OVERWRITTEN.into())?;
            }
        }
        Ok(None)
    }

    /// `None` for a record that makes no sense.
    #[inline(always)]
    fn take(
        &mut self,
        record: Record,
        story: &mut Story,
        recording: &mut Recording,
    ) -> Result<Option<()>> {
        let (Record { tag, number, address, size, .. }, time, tid) =
            (record, Nanos(record.time), self.tid);
        match tag {
            tag::FREED | tag::MOVED => story.book.free(time, tid, address, tag == tag::MOVED),
            tag::ALLOCATED | tag::MAPPED | tag::REMAPPED => {
                let Some((stack, last)) = self.stacks.get_mut(number as usize) else {
                    return Ok(None);
                };
                if tag == tag::REMAPPED && !story.remappers.contains_key(&tid) {
                    return Ok(Some(()));
                }
                let site = match *last {
                    Some((user, site)) if user == tid => site,
                    _ => last.insert((tid, story.site(*stack, tid, time, recording)?)).1,
                };
                match tag {
                    tag::ALLOCATED => story.book.allocate(time, tid, site, address, size),
                    _ => story.book.map(Act::Allocate, time, site, address, size),
                }
            }
            tag::KEPT => story.book.keep(time, tid, address),
            tag::UNMAPPED => match story.book.unmap(time, address, size) {
                Some(site) => _ = story.remappers.insert(tid, site),
                None => _ = story.remappers.remove(&tid),
            },
            tag::STILL_MAPPED => {
                story
                    .remappers
                    .remove(&tid)
                    .into_iter()
                    .for_each(|site| story.book.map(Act::Keep, time, site, address, size));
            }
            tag::THREAD => {
                let inner = Tid(number as i32);
                self.tid = *story
                    .tids
                    .entry(number)
                    .or_insert_with(|| procfs::outer_tid(story.pid, inner).unwrap_or(inner));
            }
            tag::STACK => {
                let Some(&(outer, _)) = self.stacks.get(number as usize) else { return Ok(None) };
                let map =
                    self.maps.find(address.wrapping_sub(1)).filter(|_| event::is_code(address));
                self.stacks.push((
                    story.stack(outer, map.map_or(0, |map| map.module), address, recording),
                    None,
                ));
            }
            tag::RESET => (self.stacks, self.maps) = (vec![(0, None)], AddressMap::default()),
            tag::FRAME => {
                let frame = self.bytes[self.read..].get(..size as usize).and_then(Frame::parse);
                let Some(frame) = frame else { return Ok(None) };
                self.read += size as usize;
                let Some(map) = MapRecord::of_frame(&frame.body) else { return Ok(None) };
                self.maps.insert(story.map(&map, recording));
            }
            _ => return Ok(None),
        }
        Ok(Some(()))
    }
}

impl Story {
    fn map(&mut self, map: &MapRecord, recording: &mut Recording) -> Mapping<u32> {
        let (addresses, offset) = (map.addresses.clone(), map.offset);
        let module = recording.processes.module(self.pid, map);
        let is_same = |known: &Mapping<Arc<Module>>| {
            (&known.addresses, known.offset) == (&addresses, offset) && known.module == module
        };
        let index = self.maps.iter().rposition(is_same).unwrap_or_else(|| {
            let build_id = module.build_id.as_deref().unwrap_or_default().as_bytes();
            let (start, end, inode, path) =
                (addresses.start, addresses.end, module.inode, module.path.as_bytes());
            self.book.define(&Definition::Map { start, end, offset, inode, path, build_id });
            self.maps.push(Mapping {
                addresses: addresses.clone(),
                offset,
                module: module.clone(),
            });
            self.maps.len() - 1
        });
        Mapping { addresses, offset, module: index as u32 + 1 }
    }

    fn stack(&mut self, outer: u32, map: u32, address: u64, recording: &mut Recording) -> u32 {
        let next = self.stacks.len() as u32 + 1;
        *self.stacks.entry((outer, map, address)).or_insert_with(|| {
            self.book.define(&Definition::Stack { outer, map, address });
            if map > 0 && self.named.insert((map, address)) {
                recording.name_call(self.pid, address, &self.maps[map as usize - 1]);
            }
            next
        })
    }

    #[cold]
    fn site(
        &mut self,
        stack: u32,
        tid: Tid,
        time: Nanos,
        recording: &mut Recording,
    ) -> Result<u32> {
        let next = self.sites.len() as u32;
        let site = *self.sites.entry((stack, tid)).or_insert(next);
        if site == next {
            self.book.define(&Definition::Site { stack, tid, time });
            recording.name_own_stack(Stamp::new(time, self.pid), tid, &mut Vec::new(), false)?;
        }
        Ok(site)
    }
}
