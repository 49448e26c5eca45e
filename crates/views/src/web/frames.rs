//! Encodes the frames of the page's stacks, with their functions and what each filter does to them.

use serde_json::{Value, json};
use syscap_profile::{
    CallNode, CodeAddress, CodeTable, FramePattern, Frames, FunctionKind, LocationId, Selection,
};

use super::columns::Columns;
use super::stacks::PageFrame;
use crate::shared::IndexSet;
use crate::shared::colour::hue;
use crate::shared::shorten::shorter_names;

/// Numbers the functions, files and addresses of the page's frames.
pub struct FrameTable<'a> {
    pub code: &'a CodeTable,
    pub frames: &'a IndexSet<PageFrame<'a>>,
    pub functions: IndexSet<CallNode<'a>>,
    pub files: IndexSet<&'a str>,
    /// The addresses in ascending order, so that those inside one instruction are neighbours.
    pub addresses: Vec<CodeAddress>,
}

impl<'a> FrameTable<'a> {
    pub fn new(code: &'a CodeTable, frames: &'a IndexSet<PageFrame<'a>>) -> Self {
        let functions = frames.iter().map(|&frame| function_of(code, frame)).collect();
        let locations = || frames.iter().filter_map(location_id).map(|id| code.location(id));
        let files = locations().filter_map(|location| location.file.as_deref()).collect();
        let mut addresses: Vec<_> = locations().filter_map(|location| location.address).collect();
        addresses.sort_unstable();
        addresses.dedup();
        Self { code, frames, functions, files, addresses }
    }

    pub fn encode_functions(&self) -> Value {
        let functions = self.functions.iter().map(|function| match *function {
            CallNode::Program(name) => {
                json!({ "name": name, "library": "", "hue": null, "isProgram": true })
            }
            CallNode::Function(id) => {
                let function = self.code.function(id);
                json!({
                    "name": &*function.name,
                    "shortNames": shorter_names(&function.name),
                    "library": &*function.library,
                    "hue": hue(function),
                })
            }
        });
        functions.collect()
    }

    pub fn encode(&self, selection: &Selection<'_>, columns: &mut Columns) -> Value {
        let Selection { filter, .. } = selection;
        let code = self.code;
        let locations = || self.frames.iter().map(|it| location_id(it).map(|id| code.location(id)));
        let index = |found: Option<usize>| found.map_or(-1, |index| index as i32);
        let functions = self
            .frames
            .iter()
            .map(|&it| index(self.functions.get_index_of(&function_of(code, it))));
        let files = locations().map(|location| {
            index(location.and_then(|it| self.files.get_index_of(it.file.as_deref()?)))
        });
        let addresses = locations().map(|location| {
            index(location.and_then(|it| self.addresses.binary_search(&it.address?).ok()))
        });
        let lines = locations().map(|location| location.map_or(0, |it| it.line as i32));

        // No filter removes a program or a reserved location.
        let mut flags = |applies: &dyn Fn(LocationId) -> bool| {
            let removable = self.frames.iter().map(|frame| {
                location_id(frame).filter(|&id| !CodeTable::is_reserved(id)).is_some_and(applies)
            });
            columns.integers(removable.map(i32::from))
        };
        let is_own = filter.own_locations(code);
        let mut hidden_by = json!({ "own": flags(&|id| !is_own(id)) });
        if code.has_scripts() || filter.frames == Frames::Script {
            hidden_by["native"] = flags(&|id| code.function_at(id).is_script);
            hidden_by["script"] = flags(&|id| {
                let function = code.function_at(id);
                !function.is_script && function.kind() != FunctionKind::Marker
            });
        }
        let is_removable = flags(&|_| true);
        let mut matches = |pattern: &Option<FramePattern>| {
            pattern.as_ref().map(|pattern| flags(&pattern.matcher(code)))
        };
        json!({
            "hiddenBy": hidden_by,
            "isRemovable": is_removable,
            "collapses": matches(&filter.collapse),
            "collapsesRecursion": matches(&filter.collapse_recursion),
            "function": columns.nearby_integers(functions),
            "file": columns.integers(files),
            "line": columns.integers(lines),
            "address": columns.integers(addresses),
        })
    }
}

pub fn location_id(frame: &PageFrame<'_>) -> Option<LocationId> {
    match *frame {
        PageFrame::Program(_) => None,
        PageFrame::Code(id) => Some(id),
    }
}

fn function_of<'a>(code: &CodeTable, frame: PageFrame<'a>) -> CallNode<'a> {
    match frame {
        PageFrame::Program(name) => CallNode::Program(name),
        PageFrame::Code(id) => CallNode::Function(code.location(id).function),
    }
}
