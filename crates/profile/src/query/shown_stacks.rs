//! Applies the filters on frames to the stacks of a profile.

use std::borrow::Cow;

use syscap_capture::NodeId;

use super::{Filter, FramePattern, Frames, interpreter_frames, recursion};
use crate::model::{CodeTable, FunctionKind, LocationId, Profile, Stacks};

pub struct ShownStacks<'a> {
    pub stacks: Cow<'a, Stacks>,
    /// The node in `stacks` for each of the profile's stacks, or `None` if they are the same.
    pub map: Option<Vec<NodeId>>,
    /// Whether the filter keeps each of the profile's stacks, or `None` if it keeps all.
    pub kept: Option<Vec<bool>>,
    pub hides_interpreter: bool,
}

impl<'a> ShownStacks<'a> {
    pub fn new(profile: &'a Profile, filter: &Filter) -> Self {
        let code = &profile.code;
        let mut shown = Self {
            stacks: Cow::Borrowed(&profile.stacks),
            map: None,
            kept: None,
            hides_interpreter: false,
        };
        // This comes first, so that `--focus run` does not match an unseen `pymain_run_python`.
        if matches!(filter.frames, Frames::Default | Frames::Script | Frames::Own)
            && let Some((stacks, map)) = interpreter_frames::remove(code, &profile.stacks)
        {
            shown.replace(stacks, map);
            shown.hides_interpreter = true;
        }

        if let Some(pattern) = &filter.focus {
            shown.kept = Some(shown.stacks_matching(code, pattern));
        }
        if let Some(pattern) = &filter.ignore {
            let ignored = shown.stacks_matching(code, pattern);
            let kept = shown.kept.get_or_insert_with(|| vec![true; ignored.len()]);
            for (is_kept, is_ignored) in kept.iter_mut().zip(ignored) {
                *is_kept &= !is_ignored;
            }
        }

        match filter.frames {
            Frames::Script => shown.hide(|location, _| {
                let function = code.function_at(location);
                !function.is_script && function.kind() != FunctionKind::Marker
            }),
            Frames::Native if code.has_scripts() => {
                shown.hide(|location, _| code.function_at(location).is_script);
            }
            Frames::Own => {
                let is_own = filter.own_locations(code);
                shown.hide(|location, _| !is_own(location));
            }
            _ => {}
        }
        if let Some(pattern) = &filter.hide {
            let matches = pattern.matcher(code);
            shown.hide(|location, _| matches(location));
        }
        if let Some(pattern) = &filter.collapse {
            let matches = pattern.matcher(code);
            shown.hide(|location, caller| matches(location) && caller.is_some_and(&matches));
        }
        if let Some(pattern) = &filter.collapse_recursion {
            let (stacks, map) = recursion::collapse(code, &shown.stacks, pattern.matcher(code));
            shown.replace(stacks, map);
        }
        shown
    }

    /// Whether each of the profile's stacks shows a frame that matches `pattern`.
    fn stacks_matching(&self, code: &CodeTable, pattern: &FramePattern) -> Vec<bool> {
        let matches = pattern.matcher(code);
        let mut has_match = vec![false; self.stacks.slots()];
        for (node, parent, location) in self.stacks.iter() {
            has_match[node.slot()] = has_match[parent.slot()] || matches(location);
        }
        match &self.map {
            Some(map) => map.iter().map(|node| has_match[node.slot()]).collect(),
            None => has_match,
        }
    }

    /// Rebuilds the stacks without the frames that match. `matches` gets a frame and its caller.
    fn hide(&mut self, matches: impl Fn(LocationId, Option<LocationId>) -> bool) {
        let mut stacks = Stacks::default();
        let mut map = vec![NodeId::ROOT; self.stacks.slots()];
        for (node, parent, location) in self.stacks.iter() {
            let caller = self.stacks.get(parent).map(|(_, caller)| caller);
            let parent = map[parent.slot()];
            let is_hidden = matches(location, caller) && !CodeTable::is_reserved(location);
            map[node.slot()] = if is_hidden { parent } else { stacks.child(parent, location) };
        }
        let all_hidden = stacks.child(NodeId::ROOT, CodeTable::HIDDEN);
        for stack in &mut map {
            if *stack == NodeId::ROOT {
                *stack = all_hidden;
            }
        }
        self.replace(stacks, map);
    }

    /// `map` has the node in `stacks` for each of the current stacks.
    fn replace(&mut self, stacks: Stacks, map: Vec<NodeId>) {
        self.stacks = Cow::Owned(stacks);
        self.map = Some(match self.map.take() {
            Some(earlier) => earlier.into_iter().map(|node| map[node.slot()]).collect(),
            None => map,
        });
    }
}
