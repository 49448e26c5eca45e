//! Builds the chunks of one process heap, and numbers the mappings, stacks and sites that its rings
//! share.

use std::sync::Arc;

use anyhow::Result;
use foldhash::{HashMap, HashSet};
use syscap_base::clock::now;
use syscap_base::procfs;
use syscap_capture::heap::{Definition, HeapAction, LiveAllocations};
use syscap_capture::{Event, NodeId, Tree};
use syscap_format::{Nanos, Pid, Stamp, Tid};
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
    pid: Pid,
    maps: Vec<Mapping<Arc<Module>>>,
    /// The stacks. A node's slot is the number of its stack in the capture.
    stacks: Tree<CallAddress>,
    /// The number of each site, which is a stack in a thread.
    sites: HashMap<(NodeId, Tid), u32>,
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

    pub fn outer_tid(&mut self, inner: Tid) -> Tid {
        let translate = || procfs::outer_tid(self.pid, inner).unwrap_or(inner);
        *self.outer_tids.entry(inner).or_insert_with(translate)
    }

    /// Returns the mapping with its number in place of its module.
    pub fn intern_map(&mut self, map: &MapRecord, context: &mut SourceContext) -> Mapping<u32> {
        let addresses = map.addresses.clone();
        let offset = map.offset;
        let module = context.processes_mut().module_for(self.pid, map);
        let known = self.maps.iter().rposition(|known| {
            known.addresses == addresses && known.offset == offset && known.module == module
        });
        let index = known.unwrap_or(self.maps.len());
        if known.is_none() {
            self.allocations.define(&Definition::Map {
                start: addresses.start,
                end: addresses.end,
                offset,
                inode: module.inode,
                path: module.path.as_bytes(),
                build_id: module.build_id.as_deref().unwrap_or_default().as_bytes(),
            });
            self.maps.push(Mapping { addresses: addresses.clone(), offset, module });
        }
        Mapping { addresses, offset, module: index as u32 + 1 }
    }

    /// Returns the stack that consists of `outer` and one more frame.
    pub fn intern_stack(
        &mut self,
        outer: NodeId,
        call: CallAddress,
        context: &mut SourceContext,
    ) -> NodeId {
        let next_slot = self.stacks.slots();
        let stack = self.stacks.child(outer, call);
        if stack.slot() == next_slot {
            let CallAddress { map, address } = call;
            self.allocations.define(&Definition::Stack {
                outer: outer.slot() as u32,
                map,
                address,
            });
            if map > 0 && self.requested.insert(call) {
                context.resolve_call(self.pid, address, &self.maps[map as usize - 1]);
            }
        }
        stack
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
