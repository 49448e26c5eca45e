//! Finds the mapping that contains an address.

use std::collections::BTreeMap;
use std::ops::Range;

/// A part of `module` that starts at `offset` in its file, and is mapped at `addresses`.
#[derive(Clone, Debug)]
pub struct Mapping<M> {
    pub addresses: Range<u64>,
    pub offset: u64,
    pub module: M,
}

impl<M> Mapping<M> {
    pub fn offset_of(&self, address: u64) -> u64 {
        address.wrapping_sub(self.addresses.start).wrapping_add(self.offset)
    }
}

/// The effect of a new mapping on the existing ones.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Change {
    /// An existing mapping already covered the same code.
    Nothing,
    /// Every address that was mapped still holds the same code.
    Added,
    /// Some address now holds other code.
    Replaced,
}

/// Mappings that do not overlap, keyed by their first address.
#[derive(Clone, Debug)]
pub struct AddressMap<M>(BTreeMap<u64, Mapping<M>>);

impl<M> Default for AddressMap<M> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<M: Clone + PartialEq> AddressMap<M> {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn retain(&mut self, mut keep: impl FnMut(&Mapping<M>) -> bool) {
        self.0.retain(|_, mapping| keep(mapping));
    }

    /// Adds a mapping, and removes the whole of each one that it overlaps.
    pub fn replace(&mut self, new: Mapping<M>) {
        if new.addresses.is_empty() {
            return;
        }
        while let Some((&key, old)) = self.0.range(..new.addresses.end).next_back()
            && old.addresses.end > new.addresses.start
        {
            self.0.remove(&key);
        }
        self.0.insert(new.addresses.start, new);
    }

    pub fn iter(&self) -> impl Iterator<Item = &Mapping<M>> {
        self.0.values()
    }

    pub fn modules_mut(&mut self) -> impl Iterator<Item = &mut M> {
        self.0.values_mut().map(|mapping| &mut mapping.module)
    }

    pub fn find(&self, address: u64) -> Option<&Mapping<M>> {
        let (_, mapping) = self.0.range(..=address).next_back()?;
        mapping.addresses.contains(&address).then_some(mapping)
    }

    /// Adds a mapping over any existing ones, as `mmap` does.
    pub fn insert(&mut self, new: Mapping<M>) -> Change {
        let Range { start, end } = new.addresses;
        let agrees =
            |old: &Mapping<M>| old.module == new.module && old.offset_of(start) == new.offset;
        if start >= end
            || self.find(start).is_some_and(|old| end <= old.addresses.end && agrees(old))
        {
            return Change::Nothing;
        }
        let mut change = Change::Added;
        while let Some((&key, old)) = self.0.range(..end).next_back()
            && old.addresses.end > start
            && let Some(old) = self.0.remove(&key)
        {
            if !agrees(&old) {
                change = Change::Replaced;
            }
            for rest in [old.addresses.start..start, end..old.addresses.end] {
                if !rest.is_empty() {
                    let (offset, module) = (old.offset_of(rest.start), old.module.clone());
                    self.0.insert(rest.start, Mapping { addresses: rest, offset, module });
                }
            }
        }
        self.0.insert(start, new);
        change
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mapping_splits_the_one_under_it() {
        let mut map = AddressMap::default();
        let mut insert =
            |addresses, offset, module| map.insert(Mapping { addresses, offset, module });
        assert_eq!(insert(100..200, 0, 'a'), Change::Added);
        assert_eq!(insert(120..130, 20, 'a'), Change::Nothing);
        assert_eq!(insert(190..210, 90, 'a'), Change::Added);
        assert_eq!(insert(140..160, 7, 'b'), Change::Replaced);
        let at = |address| map.find(address).map(|found| (found.module, found.offset_of(address)));
        let found = [99, 139, 140, 159, 160, 209, 210].map(at);
        let (a, b) = (|offset| Some(('a', offset)), |offset| Some(('b', offset)));
        assert_eq!(found, [None, a(39), b(7), b(26), a(60), a(109), None]);
    }
}
