//! Copies the stacks that the page's rows use into one tree, with each program at the top of its stacks.
//!
//! The tree has every frame but those that `--hide` removes, so that the page can apply the other filters
//! on frames itself. Its nodes need not be distinct, since the page merges them.

use foldhash::HashMap;
use serde_json::{Value, json};
use syscap_profile::{CodeTable, LocationId, NodeId, Selection, Stacks, ThreadId};

use super::columns::Columns;
use crate::shared::IndexSet;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum PageFrame<'a> {
    Program(&'a str),
    Code(LocationId),
}

/// An index into a [`PageTree`]. The root is 0.
pub type PageNode = u32;

pub struct PageTree<'a> {
    /// The first frame is `[hidden]`, which the page gives to a stack that has no other left.
    pub frames: IndexSet<PageFrame<'a>>,
    /// Each node's parent and index in `frames`. Parents come first, and the root is its own parent.
    pub nodes: Vec<(PageNode, u32)>,
}

impl<'a> PageTree<'a> {
    fn add(&mut self, parent: PageNode, frame: PageFrame<'a>) -> PageNode {
        self.nodes.push((parent, self.frames.insert_full(frame).0 as u32));
        self.nodes.len() as PageNode - 1
    }
}

/// Remembers which of some stacks have been copied, and where to.
struct Copies<'a> {
    stacks: &'a Stacks,
    /// For each stack, the program's node under which it was first copied, and that copy.
    first: Vec<Option<(PageNode, PageNode)>>,
    /// The copies under any further programs.
    others: HashMap<(PageNode, NodeId), PageNode>,
}

impl<'a> Copies<'a> {
    fn new(stacks: &'a Stacks) -> Self {
        Self { stacks, first: vec![None; stacks.slots()], others: HashMap::default() }
    }

    fn get(&self, program: PageNode, stack: NodeId) -> Option<PageNode> {
        let (first_program, copy) = self.first[stack.slot()]?;
        if first_program == program {
            Some(copy)
        } else {
            self.others.get(&(program, stack)).copied()
        }
    }

    fn copy(
        &mut self,
        tree: &mut PageTree<'_>,
        program: PageNode,
        stack: NodeId,
        is_hidden: &dyn Fn(LocationId) -> bool,
    ) -> PageNode {
        let mut node = program;
        let mut missing = Vec::new();
        for (ancestor, location) in self.stacks.ancestry(stack) {
            if let Some(copy) = self.get(program, ancestor) {
                node = copy;
                break;
            }
            missing.push((ancestor, location));
        }
        for (ancestor, location) in missing.into_iter().rev() {
            if !is_hidden(location) {
                node = tree.add(node, PageFrame::Code(location));
            }
            match &mut self.first[ancestor.slot()] {
                first @ None => *first = Some((program, node)),
                Some(_) => _ = self.others.insert((program, ancestor), node),
            }
        }
        node
    }
}

pub struct StackTable<'a> {
    pub tree: PageTree<'a>,
    /// For each stack that loses an interpreter's frames by default, the stack without them.
    pub without_interpreter: HashMap<PageNode, PageNode>,
    program_of_thread: Vec<PageNode>,
    is_hidden: Box<dyn Fn(LocationId) -> bool>,
    recorded: Copies<'a>,
    scripted: Option<(&'a Selection<'a>, Copies<'a>)>,
}

impl<'a> StackTable<'a> {
    /// `scripted` is a selection whose only change to stacks is that it hides the interpreter.
    pub fn new(selection: &Selection<'a>, scripted: Option<&'a Selection<'a>>) -> Self {
        let profile = selection.profile;
        let frames = IndexSet::from_iter([PageFrame::Code(CodeTable::HIDDEN)]);
        let mut tree = PageTree { frames, nodes: vec![(0, 0)] };
        let mut programs = HashMap::from_iter([("", 0)]);
        let program_of_thread = profile.threads.iter().map(|thread| {
            let name = &*thread.program;
            *programs.entry(name).or_insert_with(|| tree.add(0, PageFrame::Program(name)))
        });
        let program_of_thread = program_of_thread.collect();
        let hide = selection.filter.hide.as_ref().map(|pattern| pattern.matcher(&profile.code));
        Self {
            tree,
            without_interpreter: HashMap::default(),
            program_of_thread,
            is_hidden: Box::new(move |location| {
                !CodeTable::is_reserved(location)
                    && hide.as_ref().is_some_and(|hide| hide(location))
            }),
            recorded: Copies::new(&profile.stacks),
            scripted: scripted.map(|scripted| (scripted, Copies::new(&scripted.stacks))),
        }
    }

    /// Returns the node for one of the profile's stacks, after adding it if it is new.
    pub fn intern(&mut self, thread: ThreadId, stack: NodeId) -> PageNode {
        let program = self.program_of_thread[thread.0 as usize];
        let Some((scripted, copies)) = &mut self.scripted else {
            let known = self.recorded.get(program, stack);
            return known.unwrap_or_else(|| {
                self.recorded.copy(&mut self.tree, program, stack, &self.is_hidden)
            });
        };
        let node = self.recorded.copy(&mut self.tree, program, stack, &self.is_hidden);
        let stripped =
            copies.copy(&mut self.tree, program, scripted.map_stack(stack), &self.is_hidden);
        if *self.without_interpreter.entry(node).or_insert(stripped) == stripped {
            return node;
        }
        // Two stacks that `--hide` has made equal differ once the interpreter is gone.
        self.tree.nodes.push(self.tree.nodes[node as usize]);
        let twin = self.tree.nodes.len() as PageNode - 1;
        self.without_interpreter.insert(twin, stripped);
        twin
    }

    pub fn encode(&self, columns: &mut Columns) -> Value {
        let nodes = &self.tree.nodes;
        let without_interpreter = self.scripted.is_some().then(|| {
            let stripped = |node| *self.without_interpreter.get(&node).unwrap_or(&node) as i32;
            columns.nearby_integers((0..nodes.len() as PageNode).map(stripped))
        });
        json!({
            "parent": columns.nearby_integers(nodes.iter().map(|&(parent, _)| parent as i32)),
            "frame": columns.integers(nodes.iter().map(|&(_, frame)| frame as i32)),
            "withoutInterpreter": without_interpreter,
        })
    }
}
