//! The functions view, which is the default: functions by self and total time.

use std::io::{self, Write};

use serde_json::{Value, json};
use syscap_base::text::{escape_control, pad, truncate, truncate_start};
use syscap_profile::{FunctionId, HotLines, Selection};
use unicode_width::UnicodeWidthStr;

use super::flat::{self, Entry};
use super::options::Sort;
use super::style::{bold, dim};
use super::table::{Limits, Table, print_omitted};
use crate::shared::instances::InstanceHints;

pub struct Functions<'a> {
    selection: &'a Selection<'a>,
    entries: Vec<Entry<FunctionId>>,
    omitted: usize,
    hot_lines: HotLines<'a>,
}

impl<'a> Functions<'a> {
    pub fn new(selection: &'a Selection<'a>, sort: Sort, limits: Limits) -> Self {
        let function = |location| selection.profile.code.location(location).function;
        let (entries, omitted) = flat::aggregate(selection, sort, limits, function);
        Self { selection, entries, omitted, hot_lines: HotLines::new(selection) }
    }

    /// Prints the table without the count of omitted rows.
    pub fn print_rows(&self, out: &mut dyn Write, width: usize) -> io::Result<()> {
        let code = &self.selection.profile.code;
        let free_width = width.saturating_sub(flat::VALUE_TITLES.len() + 1);
        let library = |entry: &Entry<_>| {
            let place = self.hot_lines.place(entry.key);
            if code.function(entry.key).script_file.is_some() {
                truncate_start(&escape_control(&place), free_width / 2)
            } else {
                truncate(&escape_control(&place), free_width / 4)
            }
        };
        let libraries: Vec<String> = self.entries.iter().map(library).collect();
        let library_width =
            libraries.iter().map(|name| name.width()).fold("Library".len(), usize::max);

        let max_name_width = free_width.saturating_sub(library_width + 2);
        let inlined_suffix = if width < 100 { " (inl)" } else { " (inlined)" };
        let whole_name = |entry: &Entry<_>| &*code.function(entry.key).name;
        let may_be_shortened = |name: &&str| name.width() + inlined_suffix.len() > max_name_width;
        let long_names = self.entries.iter().map(whole_name).filter(may_be_shortened);
        let hints = InstanceHints::new(long_names, code.function_names());
        let name = |entry: &Entry<_>| {
            let suffix = if entry.is_inlined { inlined_suffix } else { "" };
            hints.shorten(whole_name(entry), max_name_width.saturating_sub(suffix.len())) + suffix
        };
        let names: Vec<String> = self.entries.iter().map(name).collect();
        let name_width = names.iter().map(|name| name.width()).fold("Function".len(), usize::max);

        let titles = format!("{} {}  Library", flat::VALUE_TITLES, pad("Function", name_width));
        writeln!(out, "{}", bold(&titles))?;
        for ((entry, name), library) in self.entries.iter().zip(names).zip(libraries) {
            let cells = flat::value_cells(self.selection, entry.self_value, entry.total);
            let line = format!("{cells} {}  {}", pad(&name, name_width), dim(&library));
            writeln!(out, "{}", line.trim_end())?;
        }
        Ok(())
    }
}

impl Table for Functions<'_> {
    fn print(&self, out: &mut dyn Write, width: usize) -> io::Result<()> {
        self.print_rows(out, width)?;
        print_omitted(out, self.omitted, "function")
    }

    fn to_json(&self) -> Value {
        let rows = self.entries.iter().map(|entry| {
            let function = self.selection.profile.code.function(entry.key);
            json!({
                "name": &*function.name,
                "library": &*function.library,
                "file": function.script_file.as_deref(),
                "line": self.hot_lines.line(entry.key),
                "self": entry.self_value,
                "total": entry.total,
                "inlined": entry.is_inlined,
            })
        });
        rows.collect()
    }
}
