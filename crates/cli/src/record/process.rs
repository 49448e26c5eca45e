//! One process as the recorder knows it at the moment.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use anyhow::Result;
use foldhash::{HashMap, HashSet};
use syscap_format::{Nanos, Pid, Stamp, Tid, Writer};
use syscap_rt::unwind::{AddressSpace, Place};

use super::modules::Module;
use super::runtimes::code::GeneratedCode;
use crate::address_map::AddressMap;
use crate::capture::extension;
use crate::symbols::{Binary, Loaded, Space};

#[derive(Default)]
pub struct Process {
    pub program: String,
    pub parent: Option<Pid>,
    pub command_line: String,
    /// When it forked, as long as no frame names it. Most children `exec` before they are sampled.
    pub unnamed_since: Option<Nanos>,
    /// Those that have not ended.
    pub threads: HashMap<Tid, Thread>,
    /// The last few threads that ended, whose rings may not have been read yet.
    pub ended_threads: VecDeque<(Tid, Thread)>,
    pub has_execed: bool,
    pub exited: Option<Nanos>,
    /// How many times the recorder has looked for files to release since the process exited.
    pub release_rounds: u8,
    pub maps: AddressMap<Arc<Module>>,
    /// Whether it has ever mapped generated code.
    pub has_generated: bool,
    pub generated: GeneratedCode,
    /// Addresses in generated code that no list had when they were sampled, and whether as a leaf.
    pub unlisted: HashSet<(u64, bool)>,
    /// See [`Space::version`].
    pub version: u32,
    /// The addresses that were sent to be named under this version, and whether as a leaf.
    pub seen: HashSet<(u64, bool)>,
}

pub struct Thread {
    pub name: String,
    /// Whether the capture has this name. Only threads that are sampled get there.
    pub is_written: bool,
}

impl Thread {
    pub fn new(name: String) -> Self {
        Self { name, is_written: false }
    }
}

impl Process {
    /// Writes what the capture does not have yet of the names of this process and its thread `tid`.
    pub fn introduce(&mut self, writer: &mut Writer, stamp: Stamp, tid: Tid) -> Result<()> {
        if let Some(time) = self.unnamed_since.take() {
            writer.process(Stamp::new(time, stamp.pid), &self.command_line)?;
        }
        let mut ended = self.ended_threads.iter_mut();
        let thread =
            self.threads.get_mut(&tid).or_else(|| Some(&mut ended.rfind(|it| it.0 == tid)?.1));
        if let Some(thread) = thread.filter(|thread| !thread.is_written) {
            extension::Thread { tid: tid.0, name: thread.name.clone() }.write(writer, stamp)?;
            thread.is_written = true;
        }
        Ok(())
    }

    /// Tells a new capture of it, as of one that was there before the recording.
    pub fn write_again(&mut self, writer: &mut Writer, stamp: Stamp) -> Result<()> {
        let (name, parent) = (self.program.clone(), self.parent.map(|it| it.0));
        extension::Program { name, exec: false, parent }.write(writer, stamp)?;
        writer.process(stamp, &self.command_line)?;
        (self.unnamed_since, self.seen, self.unlisted) = Default::default();
        self.threads.values_mut().for_each(|thread| thread.is_written = false);
        self.maps
            .iter()
            .try_for_each(|it| it.module.write_map(writer, stamp, it.addresses.clone(), it.offset))
    }

    /// Replaces each module that `must_release` by one that holds no file.
    pub fn release_modules(&mut self, mut must_release: impl FnMut(&Module) -> bool) {
        if !self.maps.iter().any(|it| must_release(&it.module)) {
            return;
        }
        // The map would take a replacement for a repetition, so it is built again.
        for mut mapping in std::mem::take(&mut self.maps).iter().cloned() {
            if must_release(&mapping.module) {
                mapping.module = Arc::new(mapping.module.without_binary());
            }
            self.maps.insert(mapping);
        }
    }

    /// The library at `address`, for messages.
    pub fn library_at(&self, address: u64) -> &str {
        self.maps.find(address).map_or(crate::symbols::UNKNOWN, |mapping| mapping.module.library())
    }

    pub fn space(&self) -> ProcessSpace<'_> {
        ProcessSpace {
            files: Space { maps: &self.maps, version: self.version },
            generated: &self.generated,
        }
    }

    pub fn is_generated(&self, address: u64) -> bool {
        self.maps.find(address).is_some_and(|mapping| mapping.module.is_generated())
    }
}

/// Its files, and its generated code.
pub struct ProcessSpace<'a> {
    files: Space<'a, Arc<Module>>,
    generated: &'a GeneratedCode,
}

impl AddressSpace for ProcessSpace<'_> {
    fn version(&self, address: u64) -> u32 {
        self.files.version(address)
    }

    fn place(&self, address: u64) -> Place<'_> {
        let place = self.files.place(address);
        let function = self
            .generated
            .functions
            .find(address)
            .filter(|it| matches!(place, Place::Bare) && it.module.is_trampoline);
        // It keeps one word of stack from its first instruction to its last, and its call is in between.
        function.map_or(place, |it| {
            let is_at_edge = address == it.addresses.start || address + 1 == it.addresses.end;
            Place::Sized(if is_at_edge { 0 } else { 8 })
        })
    }

    fn code(&self, range: Range<u64>) -> Option<&[u8]> {
        self.files.code(range)
    }

    fn function_start(&self, address: u64) -> Option<u64> {
        self.files.function_start(address)
    }
}

impl Loaded for Arc<Module> {
    fn binary(&self) -> Option<&Binary> {
        self.binary.as_deref()
    }
}
