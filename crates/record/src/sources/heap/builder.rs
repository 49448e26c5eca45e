//! Builds the chunks of one process heap, and numbers the mappings, stacks and sites that its rings
//! share.

use std::sync::Arc;

use anyhow::Result;
use foldhash::{HashMap, HashSet};
use syscap_base::clock::now;
use syscap_base::procfs;
use syscap_capture::heap::{Definition, HeapAction, LiveAllocations};
use syscap_capture::{Event, Frame, NodeId, Tree, instruction_address};
use syscap_format::{Nanos, Pid, Stamp, Tid};
use syscap_rt::event;
use syscap_symbols::Module;
use syscap_symbols::address_map::Mapping;
use syscap_symbols::maps::MapRecord;

use crate::context::SourceContext;

/// A return address, and the number of its mapping. Mappings count from 1, and 0 means none.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct CallAddress {
    pub map: u32,
    pub address: u64,
}

pub struct HeapBuilder {
    pub allocations: LiveAllocations,
    pub pid: Pid,
    maps: Vec<Mapping<Arc<Module>>>,
    /// The stacks. A node's slot is the number of its stack in the capture.
    stacks: Tree<CallAddress>,
    /// The number of each site, which is a stack in a thread.
    sites: HashMap<(NodeId, Tid), u32>,
    /// The name of the script frame that each word stands for.
    script_names: HashMap<u64, String>,
    /// The addresses whose symbols have been requested.
    requested: HashSet<CallAddress>,
    /// The recorder's id for each thread, by the id in the thread's own PID namespace.
    outer_tids: HashMap<Tid, Tid>,
    /// For each thread whose last unmapping was of anonymous memory, the site that had mapped it.
    unmapped_sites: HashMap<Tid, u32>,
}

impl HeapBuilder {
    pub fn new(heap_id: u64, interval: u64, pid: Pid) -> Self {
        Self {
            allocations: LiveAllocations::new(heap_id, interval),
            pid,
            maps: Vec::new(),
            stacks: Tree::default(),
            sites: HashMap::default(),
            script_names: HashMap::default(),
            requested: HashSet::default(),
            outer_tids: HashMap::default(),
            unmapped_sites: HashMap::default(),
        }
    }

    /// Emits the chunks that are full, and also the open one if `includes_open` is set.
    pub fn emit_chunks(&mut self, includes_open: bool, context: &mut SourceContext) -> Result<()> {
        for chunk in self.allocations.take_chunks(includes_open)? {
            context.emit(Stamp::new(now(), self.pid), Event::HeapChunk(&chunk))?;
        }
        Ok(())
    }

    /// Repeats what a new segment needs: the definitions, their symbols, and the live blocks.
    pub fn begin_segment(&mut self, context: &mut SourceContext) -> Result<()> {
        self.allocations.begin_segment(now());
        for call in &self.requested {
            context.resolve_call(self.pid, call.address, &self.maps[call.map as usize - 1]);
        }
        for tid in self.sites.keys().map(|&(_, tid)| tid).collect::<HashSet<_>>() {
            context.announce_thread(Stamp::new(now(), self.pid), tid)?;
        }
        Ok(())
    }

    pub fn outer_tid(&mut self, inner: Tid) -> Tid {
        let translate = || procfs::outer_tid(self.pid, inner).unwrap_or(inner);
        *self.outer_tids.entry(inner).or_insert_with(translate)
    }

    /// Returns the mapping with its number in place of its module.
    pub fn intern_map(&mut self, map: &MapRecord, context: &mut SourceContext) -> Mapping<u32> {
        let module = context.processes_mut().module_for(self.pid, map);
        let number = self.map_number(&Mapping {
            addresses: map.addresses.clone(),
            offset: map.offset,
            module,
        });
        Mapping { addresses: map.addresses.clone(), offset: map.offset, module: number }
    }

    fn map_number(&mut self, mapping: &Mapping<Arc<Module>>) -> u32 {
        let Mapping { addresses, offset, module } = mapping;
        let known = self.maps.iter().rposition(|known| {
            known.addresses == *addresses && known.offset == *offset && known.module == *module
        });
        let index = known.unwrap_or(self.maps.len());
        if known.is_none() {
            self.allocations.define(&Definition::Map {
                start: addresses.start,
                end: addresses.end,
                offset: *offset,
                inode: module.inode,
                path: module.path.as_bytes(),
                build_id: module.build_id.as_deref().unwrap_or_default().as_bytes(),
            });
            self.maps.push(mapping.clone());
        }
        index as u32 + 1
    }

    pub fn name_script_frame(&mut self, word: u64, name: &[u8], context: &mut SourceContext) {
        let complete = || context.script_frame(self.pid, name).name().unwrap_or_default();
        self.script_names.entry(word).or_insert_with(complete);
    }

    /// Returns the stack that consists of `outer` and one more frame.
    pub fn intern_stack(
        &mut self,
        outer: NodeId,
        call: CallAddress,
        context: &mut SourceContext,
    ) -> Result<NodeId> {
        let next_slot = self.stacks.slots();
        let stack = self.stacks.child(outer, call);
        if stack.slot() != next_slot {
            return Ok(stack);
        }
        let CallAddress { map, address } = call;
        let outer = outer.slot() as u32;
        if let Some(name) = self.script_names.get(&address) {
            self.allocations.define(&Definition::NamedStack { outer, name: name.as_bytes() });
        } else if map == 0 && event::is_code(address) {
            self.define_jit_call(outer, address, context)?;
        } else {
            self.allocations.define(&Definition::Stack { outer, map, address });
            if map > 0 && self.requested.insert(call) {
                context.resolve_call(self.pid, address, &self.maps[map as usize - 1]);
            }
        }
        Ok(stack)
    }

    /// Defines a stack whose leaf is a return address in JIT code. If the runtime has not listed that code
    /// yet, the address stays, and gets its symbol later.
    fn define_jit_call(
        &mut self,
        outer: u32,
        address: u64,
        context: &mut SourceContext,
    ) -> Result<()> {
        let stamp = Stamp::new(now(), self.pid);
        let instruction = instruction_address(address, false);
        context.update_processes().map_jit_code(stamp, instruction)?;
        context.processes_mut().refresh_jit_code(self.pid);
        // The first frame of a stack would be taken for a leaf, and not for a return address.
        let mut frames = [Frame::truncated(), Frame::user(address)];
        context.resolve_stack(stamp, self.pid.into(), &mut frames)?;
        if let Some(name) = frames[1].name() {
            self.allocations.define(&Definition::NamedStack { outer, name: name.as_bytes() });
            return Ok(());
        }
        let mapping =
            context.processes().get(self.pid).and_then(|process| process.maps().find(instruction));
        let map = mapping.map_or(0, |mapping| self.map_number(mapping));
        self.allocations.define(&Definition::Stack { outer, map, address });
        Ok(())
    }

    #[cold]
    pub fn intern_site(
        &mut self,
        stack: NodeId,
        tid: Tid,
        time: Nanos,
        context: &mut SourceContext,
    ) -> Result<u32> {
        let next_site = self.sites.len() as u32;
        let site = *self.sites.entry((stack, tid)).or_insert(next_site);
        if site == next_site {
            self.allocations.define(&Definition::Site { stack: stack.slot() as u32, tid, time });
            context.announce_thread(Stamp::new(time, self.pid), tid)?;
        }
        Ok(site)
    }

    pub fn unmap(&mut self, time: Nanos, tid: Tid, address: u64, size: u64) {
        match self.allocations.unmap(time, address, size) {
            Some(site) => self.unmapped_sites.insert(tid, site),
            None => self.unmapped_sites.remove(&tid),
        };
    }

    /// Whether the thread's last unmapping was of anonymous memory. Only then is the result of its
    /// `mremap` an allocation.
    pub fn has_unmapped_anonymous(&self, tid: Tid) -> bool {
        self.unmapped_sites.contains_key(&tid)
    }

    /// Undoes the thread's last unmapping, because the call failed.
    pub fn undo_unmap(&mut self, time: Nanos, tid: Tid, address: u64, size: u64) {
        if let Some(site) = self.unmapped_sites.remove(&tid) {
            self.allocations.map(HeapAction::UndoFree, time, site, address, size);
        }
    }
}
