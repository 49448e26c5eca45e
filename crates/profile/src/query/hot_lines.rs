//! Finds the line that stands for a script function in views that have one entry for each function.

use foldhash::HashMap;

use super::Selection;
use crate::model::{CodeTable, FunctionId};

/// For each script function, the line with the largest self value, or else with the largest total.
pub struct HotLines<'a> {
    code: &'a CodeTable,
    lines: HashMap<FunctionId, ([u64; 2], u32)>,
}

impl<'a> HotLines<'a> {
    pub fn new(selection: &Selection<'a>) -> Self {
        let code = &selection.profile.code;
        let mut lines = HashMap::default();
        if code.has_scripts() {
            for (id, values) in selection.stacks.sums_by(&selection.self_values(), |id| id) {
                let location = code.location(id);
                if location.line > 0 && code.function(location.function).is_script {
                    let hottest = lines.entry(location.function).or_default();
                    *hottest = (values, location.line).max(*hottest);
                }
            }
        }
        Self { code, lines }
    }

    pub fn line(&self, function: FunctionId) -> Option<u32> {
        self.lines.get(&function).map(|&(_, line)| line)
    }

    /// Says where a function is: in a library, or at a line of a script, such as `app.py:12`.
    pub fn place(&self, function: FunctionId) -> String {
        self.code.function(function).place(self.line(function).unwrap_or(0))
    }
}
