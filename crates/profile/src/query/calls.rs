//! The call tree of a selection. It has a node for each function, where stacks have one for each line.

use foldhash::HashMap;
use syscap_capture::{NodeId, Tree};

use super::Selection;
use crate::model::{FunctionId, ThreadId};

/// The key of a node in a call tree.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum CallNode<'a> {
    Program(&'a str),
    Function(FunctionId),
}

/// A call tree that is built stack by stack. A stack goes under its program, if that has a name.
#[derive(Default)]
pub struct CallTree<'a> {
    pub tree: Tree<CallNode<'a>>,
    /// The node in `tree` for each program's node and stack that have been inserted.
    inserted: HashMap<(NodeId, NodeId), NodeId>,
}

impl<'a> CallTree<'a> {
    /// Returns the node for one of the selection's stacks, after adding it if it is new.
    pub fn insert(&mut self, selection: &Selection<'a>, thread: ThreadId, stack: NodeId) -> NodeId {
        let program = &*selection.profile.thread(thread).program;
        let top = if program.is_empty() {
            NodeId::ROOT
        } else {
            self.tree.child(NodeId::ROOT, CallNode::Program(program))
        };
        let mut node = top;
        let mut new_frames = Vec::new();
        for (ancestor, location) in selection.stacks.ancestry(stack) {
            if let Some(&known) = self.inserted.get(&(top, ancestor)) {
                node = known;
                break;
            }
            new_frames.push((ancestor, location));
        }
        for (ancestor, location) in new_frames.into_iter().rev() {
            let function = selection.profile.code.location(location).function;
            node = self.tree.child(node, CallNode::Function(function));
            self.inserted.insert((top, ancestor), node);
        }
        node
    }
}

impl<'a> Selection<'a> {
    /// Returns the call tree of all rows, and the self value of each of its nodes.
    pub fn call_tree(&self) -> (Tree<CallNode<'a>>, Vec<u64>) {
        let mut calls = CallTree::default();
        let mut self_values = vec![0; calls.tree.slots()];
        for row in &self.rows {
            let node = calls.insert(self, row.thread, row.stack);
            self_values.resize(calls.tree.slots(), 0);
            self_values[node.slot()] += row.value;
        }
        (calls.tree, self_values)
    }
}
