//! The default view: functions by self and total time.

use std::io::{self, Write};

use serde_json::{Value, json};
use unicode_width::UnicodeWidthStr;

use super::flat::{self, Entry};
use super::screen::{bold, faint};
use super::shorten::shorten;
use super::{Bounds, Sort, Table, more_rows};
use crate::profile::{FunctionId, Selection};
use crate::text::{fit, harmless, pad};

pub struct Functions<'a> {
    selection: &'a Selection<'a>,
    entries: Vec<Entry<FunctionId>>,
    pub left_out: usize,
}

impl<'a> Functions<'a> {
    pub fn new(selection: &'a Selection<'a>, sort: Sort, bounds: Bounds) -> Self {
        let function = |location| selection.profile.code.location(location).function;
        let (entries, left_out) = flat::tally(selection, sort, bounds, function);
        Self { selection, entries, left_out }
    }
}

impl Table for Functions<'_> {
    fn print(&self, out: &mut dyn Write, width: usize) -> io::Result<()> {
        let inlined = if width < 100 { " (inl)" } else { " (inlined)" };
        let code = &self.selection.profile.code;
        let room = width.saturating_sub(flat::TITLES.len() + 1);
        let library =
            |entry: &Entry<_>| fit(&harmless(&code.function(entry.key).library), room / 4);
        let libraries = self.entries.iter().map(|entry| library(entry).width()).fold(7, usize::max);
        let room = room.saturating_sub(libraries + 2);
        let name = |entry: &Entry<_>| {
            let note = if entry.is_inlined { inlined } else { "" };
            shorten(&code.function(entry.key).name, room.saturating_sub(note.len())) + note
        };
        let names: Vec<String> = self.entries.iter().map(name).collect();
        let column = names.iter().map(|name| name.width()).fold(8, usize::max);

        writeln!(
            out,
            "{}",
            bold(&format!("{} {}  Library", flat::TITLES, pad("Function", column)))
        )?;
        for (entry, name) in self.entries.iter().zip(names) {
            let cells = flat::cells(self.selection, entry.own, entry.total);
            let line = format!("{cells} {}  {}", pad(&name, column), faint(&library(entry)));
            writeln!(out, "{}", line.trim_end())?;
        }
        more_rows(out, self.left_out, "function")
    }

    fn to_json(&self) -> Value {
        let rows = self.entries.iter().map(|entry| {
            let function = self.selection.profile.code.function(entry.key);
            json!({
                "name": &*function.name,
                "library": &*function.library,
                "self": entry.own,
                "total": entry.total,
                "inlined": entry.is_inlined,
            })
        });
        rows.collect()
    }
}
