//! A prefix tree, which is the project's one way to intern stacks.

use std::hash::Hash;

use foldhash::HashMap;

/// A node's parent always has a lower id, so one pass in either direction visits parents or
/// children first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct NodeId(u32);

impl NodeId {
    /// The parent of the outermost nodes. It has no key.
    pub const ROOT: Self = Self(0);

    /// The node with this [`slot`](Self::slot), which must come from the same tree.
    pub fn from_slot(slot: u32) -> Self {
        Self(slot)
    }

    /// The node's index in a vector that has [`Tree::slots`] elements.
    pub fn slot(self) -> usize {
        self.0 as usize
    }
}

#[derive(Clone)]
pub struct Tree<K> {
    nodes: Vec<(NodeId, K)>,
    /// Finds a node by its parent and key. A node that directly follows its parent, as most do, needs
    /// no entry.
    children: HashMap<(NodeId, K), NodeId>,
}

impl<K> Default for Tree<K> {
    fn default() -> Self {
        Self { nodes: Vec::new(), children: HashMap::default() }
    }
}

impl<K: Copy + Eq + Hash> Tree<K> {
    /// Returns the child of `parent` with this key, and adds it if it is new.
    pub fn child(&mut self, parent: NodeId, key: K) -> NodeId {
        if parent.slot() == self.nodes.len() {
            self.nodes.push((parent, key));
        }
        if self.nodes.get(parent.slot()) == Some(&(parent, key)) {
            return NodeId(parent.0 + 1);
        }
        *self.children.entry((parent, key)).or_insert_with(|| {
            self.nodes.push((parent, key));
            NodeId(self.nodes.len() as u32)
        })
    }

    pub fn slots(&self) -> usize {
        self.nodes.len() + 1
    }

    /// Returns a node's parent and key, or `None` for the root.
    pub fn get(&self, node: NodeId) -> Option<(NodeId, K)> {
        self.nodes.get(node.slot().checked_sub(1)?).copied()
    }

    /// Each node with its parent and key, parents first.
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = (NodeId, NodeId, K)> {
        let nodes = self.nodes.iter().enumerate();
        nodes.map(|(index, &(parent, key))| (NodeId(index as u32 + 1), parent, key))
    }

    /// The nodes and keys from `node` up to the outermost.
    pub fn ancestry(&self, mut node: NodeId) -> impl Iterator<Item = (NodeId, K)> {
        std::iter::from_fn(move || {
            let (parent, key) = self.get(node)?;
            Some((std::mem::replace(&mut node, parent), key))
        })
    }

    /// For each node, the sum of `own` over it and all below it.
    pub fn totals(&self, own: &[u64]) -> Vec<u64> {
        let mut totals = own.to_vec();
        for (node, parent, _) in self.iter().rev() {
            totals[parent.slot()] += totals[node.slot()];
        }
        totals
    }

    /// Returns the self value and the total value of each key, in the order of
    /// [`outline`](Self::outline). A recursive key counts once in the total of each stack.
    pub fn sums_by<G: Copy + Eq + Hash>(
        &self,
        own: &[u64],
        mut key_of: impl FnMut(K) -> G,
    ) -> impl Iterator<Item = (G, [u64; 2])> {
        let totals = self.totals(own);
        // Each key also has the number of times that it occurs in the stack being visited.
        let mut sums =
            indexmap::IndexMap::<G, ([u64; 2], u32), foldhash::fast::RandomState>::default();
        let mut path: Vec<usize> = Vec::new();
        for (node, key, depth) in self.outline(&totals, 1) {
            for left in path.drain(depth..) {
                sums[left].1 -= 1;
            }
            let entry = sums.entry(key_of(key));
            path.push(entry.index());
            let ([self_sum, total], open) = entry.or_default();
            *self_sum += own[node.slot()];
            *total += if *open == 0 { totals[node.slot()] } else { 0 };
            *open += 1;
        }
        sums.into_iter().map(|(key, (sums, _))| (key, sums))
    }

    /// Lists the nodes whose total is at least `min_total`, each before its children and with its
    /// depth. The outermost nodes have depth 0, and the largest sibling comes first.
    pub fn outline(&self, totals: &[u64], min_total: u64) -> Vec<(NodeId, K, usize)> {
        // The children of each node form a linked list, in which the root stands for the end.
        let mut first_child = vec![NodeId::ROOT; self.slots()];
        let mut next_sibling = vec![NodeId::ROOT; self.slots()];
        for (node, parent, _) in self.iter().filter(|(node, ..)| totals[node.slot()] >= min_total) {
            next_sibling[node.slot()] = std::mem::replace(&mut first_child[parent.slot()], node);
        }
        let push_children = |waiting: &mut Vec<(NodeId, K, usize)>, of: NodeId, depth: usize| {
            let start = waiting.len();
            let mut child = first_child[of.slot()];
            while let Some((_, key)) = self.get(child) {
                waiting.push((child, key, depth));
                child = next_sibling[child.slot()];
            }
            waiting[start..]
                .sort_unstable_by_key(|&(node, ..)| (totals[node.slot()], std::cmp::Reverse(node)));
        };
        let mut waiting = Vec::new();
        let mut outline = Vec::new();
        push_children(&mut waiting, NodeId::ROOT, 0);
        while let Some((node, key, depth)) = waiting.pop() {
            outline.push((node, key, depth));
            push_children(&mut waiting, node, depth + 1);
        }
        outline
    }
}
