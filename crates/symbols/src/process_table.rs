//! Tracks what each process has mapped, through `fork`, `exec` and `mmap`.
//!
//! The recorder, the profile loader and the `perf.data` importer all replay these events. Each chooses
//! what a mapping refers to (`M`), and what else it keeps for a process (`D`).

use std::sync::Arc;

use foldhash::HashMap;
use syscap_format::Pid;

use crate::address_map::{AddressMap, Change, Mapping};

pub struct Process<M, D> {
    /// A child shares its parent's mappings until either maps something.
    maps: Arc<AddressMap<M>>,
    version: u32,
    pub data: D,
}

impl<M: Clone + PartialEq, D> Process<M, D> {
    pub fn maps(&self) -> &AddressMap<M> {
        &self.maps
    }

    /// Borrows the mappings and the data at the same time.
    pub fn maps_and_data(&mut self) -> (&AddressMap<M>, &mut D) {
        (&self.maps, &mut self.data)
    }

    /// A key for caches of what is at an address. It is never 0, is never the same for two processes,
    /// and changes whenever a mapped address may come to hold other code.
    pub fn version(&self) -> u32 {
        self.version
    }

    /// Removes mappings whose code can no longer run. The version stays.
    pub fn unmap_where(&mut self, mut is_gone: impl FnMut(&Mapping<M>) -> bool) {
        Arc::make_mut(&mut self.maps).retain(|mapping| !is_gone(mapping));
    }

    /// Replaces each module for which `replacement` returns an equal one. The version stays.
    pub fn replace_modules(&mut self, mut replacement: impl FnMut(&M) -> Option<M>) {
        if self.maps.iter().any(|mapping| replacement(&mapping.module).is_some()) {
            for module in Arc::make_mut(&mut self.maps).modules_mut() {
                if let Some(new) = replacement(module) {
                    *module = new;
                }
            }
        }
    }
}

pub struct ProcessTable<M, D = ()> {
    processes: HashMap<Pid, Process<M, D>>,
    last_version: u32,
}

impl<M, D> Default for ProcessTable<M, D> {
    fn default() -> Self {
        Self { processes: HashMap::default(), last_version: 0 }
    }
}

impl<M: Clone + PartialEq, D> ProcessTable<M, D> {
    #[inline]
    pub fn get(&self, pid: Pid) -> Option<&Process<M, D>> {
        self.processes.get(&pid)
    }

    #[inline]
    pub fn get_mut(&mut self, pid: Pid) -> Option<&mut Process<M, D>> {
        self.processes.get_mut(&pid)
    }

    /// Returns the process, after adding it without mappings if it is not known.
    #[inline]
    pub fn get_or_insert_with(&mut self, pid: Pid, data: impl FnOnce() -> D) -> &mut Process<M, D> {
        self.processes.entry(pid).or_insert_with(|| Process {
            maps: Arc::default(),
            version: next_version(&mut self.last_version),
            data: data(),
        })
    }

    /// Adds a process without mappings, in place of any earlier one with that id.
    pub fn insert(&mut self, pid: Pid, data: D) -> &mut Process<M, D> {
        self.processes.remove(&pid);
        self.get_or_insert_with(pid, || data)
    }

    /// Adds `child` with the mappings of `parent`, in place of any earlier process with that id.
    pub fn fork(&mut self, parent: Pid, child: Pid, data: D) -> &mut Process<M, D> {
        let maps = self.get(parent).map(|parent| parent.maps.clone()).unwrap_or_default();
        let process = self.insert(child, data);
        process.maps = maps;
        process
    }

    /// Drops the mappings of a process, and keeps its data.
    pub fn exec(&mut self, pid: Pid) {
        if let Some(process) = self.processes.get_mut(&pid) {
            process.maps = Arc::default();
            process.version = next_version(&mut self.last_version);
        }
    }

    /// Adds a mapping to a known process. Its version changes only if other code was replaced.
    pub fn map(&mut self, pid: Pid, mapping: Mapping<M>) -> Change {
        let Some(process) = self.processes.get_mut(&pid) else { return Change::Nothing };
        let change = Arc::make_mut(&mut process.maps).insert(mapping);
        if change == Change::Replaced {
            process.version = next_version(&mut self.last_version);
        }
        change
    }

    /// Changes the version of a process, for a caller whose caches depend on more than replaced code.
    pub fn invalidate(&mut self, pid: Pid) {
        if let Some(process) = self.processes.get_mut(&pid) {
            process.version = next_version(&mut self.last_version);
        }
    }

    pub fn remove(&mut self, pid: Pid) {
        self.processes.remove(&pid);
    }

    pub fn retain(&mut self, mut keep: impl FnMut(&D) -> bool) {
        self.processes.retain(|_, process| keep(&process.data));
    }

    pub fn iter(&self) -> impl Iterator<Item = (Pid, &Process<M, D>)> {
        self.processes.iter().map(|(&pid, process)| (pid, process))
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = (Pid, &mut Process<M, D>)> {
        self.processes.iter_mut().map(|(&pid, process)| (pid, process))
    }
}

fn next_version(last: &mut u32) -> u32 {
    *last = last.checked_add(1).unwrap_or(1);
    *last
}

#[cfg(test)]
mod tests {
    use super::*;

    const PARENT: Pid = Pid(1);
    const CHILD: Pid = Pid(2);

    fn map(table: &mut ProcessTable<char>, pid: Pid, start: u64, module: char) -> Change {
        table.map(pid, Mapping { addresses: start..start + 10, offset: 0, module })
    }

    fn module_at(table: &ProcessTable<char>, pid: Pid, address: u64) -> Option<char> {
        Some(table.get(pid)?.maps().find(address)?.module)
    }

    #[test]
    fn a_child_inherits_mappings_until_it_execs_and_never_changes_its_parents() {
        let mut table = ProcessTable::default();
        table.insert(PARENT, ());
        map(&mut table, PARENT, 100, 'a');
        table.fork(PARENT, CHILD, ());
        map(&mut table, CHILD, 200, 'b');
        assert_eq!([100, 200].map(|at| module_at(&table, CHILD, at)), [Some('a'), Some('b')]);
        table.exec(CHILD);
        assert_eq!(module_at(&table, CHILD, 100), None);
        assert_eq!([100, 200].map(|at| module_at(&table, PARENT, at)), [Some('a'), None]);
    }

    #[test]
    fn the_version_changes_when_an_address_may_hold_other_code() {
        let mut table = ProcessTable::default();
        let first = table.insert(PARENT, ()).version();
        assert_eq!(map(&mut table, PARENT, 100, 'a'), Change::Added);
        assert_eq!(table.get(PARENT).unwrap().version(), first);
        assert_eq!(map(&mut table, PARENT, 100, 'b'), Change::Replaced);
        let replaced = table.get(PARENT).unwrap().version();
        let child = table.fork(PARENT, CHILD, ()).version();
        let reused = table.insert(PARENT, ()).version();
        assert!(0 < first && first < replaced && replaced < child && child < reused);
        assert_eq!(module_at(&table, PARENT, 100), None);
    }
}
