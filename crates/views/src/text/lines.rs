//! The lines view: source lines by self and total time, with their text if the file is available.

use std::io::{self, Write};

use serde_json::{Value, json};
use syscap_base::text::{escape_control, file_name, pad, truncate, truncate_start};
use syscap_profile::{CodeTable, FunctionId, Selection};
use unicode_width::UnicodeWidthStr;

use super::flat::{self, Entry};
use super::options::Sort;
use super::style::{bold, dim};
use super::table::{Limits, Table, print_omitted};
use crate::shared::shorten::shorten;
use crate::shared::sources::{SourceFiles, SourceLine};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct LineKey<'a> {
    function: FunctionId,
    file: Option<&'a str>,
    /// The line number, or 0 if it is unknown.
    line: u32,
}

pub struct Lines<'a> {
    selection: &'a Selection<'a>,
    entries: Vec<Entry<LineKey<'a>>>,
    omitted: usize,
    sources: SourceFiles<'a>,
}

impl<'a> Lines<'a> {
    pub fn new(selection: &'a Selection<'a>, sort: Sort, limits: Limits) -> Self {
        let profile = selection.profile;
        let (entries, omitted) = flat::aggregate(selection, sort, limits, |id| {
            let location = profile.code.location(id);
            LineKey {
                function: location.function,
                file: location.file.as_deref(),
                line: location.line,
            }
        });
        let paths =
            entries.iter().filter(|entry| entry.key.line > 0).filter_map(|entry| entry.key.file);
        let sources = SourceFiles::read(&profile.info, paths);
        Self { selection, entries, omitted, sources }
    }

    fn source(&self, key: LineKey<'_>) -> Option<SourceLine<'_>> {
        self.sources.line(key.file?, key.line)
    }
}

fn file_and_line(code: &CodeTable, key: LineKey<'_>, width: usize) -> String {
    let Some(file) = key.file else { return "?".into() };
    let function = code.function(key.function);
    let place = if function.is_script {
        function.place(key.line)
    } else {
        format!("{}:{}", file_name(file), key.line)
    };
    truncate_start(&escape_control(&place), width)
}

impl Lines<'_> {
    /// Prints the table without the notes below it.
    pub fn print_rows(&self, out: &mut dyn Write, width: usize) -> io::Result<()> {
        let code = &self.selection.profile.code;
        let free_width = width.saturating_sub(flat::VALUE_TITLES.len() + 5);
        let max_column_width = free_width * 3 / 10;
        let keys = self.entries.iter().map(|entry| entry.key);
        let locations: Vec<_> =
            keys.clone().map(|key| file_and_line(code, key, max_column_width)).collect();
        let names: Vec<_> =
            keys.map(|key| shorten(&code.function(key.function).name, max_column_width)).collect();
        let location_width =
            locations.iter().map(|cell| cell.width()).fold("Line".len(), usize::max);
        let name_width = names.iter().map(|cell| cell.width()).fold("Function".len(), usize::max);
        let source_width = free_width.saturating_sub(location_width + name_width);
        let text_cells = |location: &str, name: &str, source: &str| {
            format!("{}  {}  {source}", pad(location, location_width), pad(name, name_width))
        };

        let titles = format!("{} {}", flat::VALUE_TITLES, text_cells("Line", "Function", "Source"));
        writeln!(out, "{}", bold(&titles))?;
        for ((entry, location), name) in self.entries.iter().zip(&locations).zip(&names) {
            let source = match self.source(entry.key) {
                Some(line) if line.is_modified => format!("(edited since) {}", line.text),
                Some(line) => line.text.to_owned(),
                None => String::new(),
            };
            let source = dim(&truncate(&escape_control(&source), source_width));
            let values = flat::value_cells(self.selection, entry.self_value, entry.total);
            let line = format!("{values} {}", text_cells(location, name, &source));
            writeln!(out, "{}", line.trim_end())?;
        }
        Ok(())
    }
}

impl Table for Lines<'_> {
    fn print(&self, out: &mut dyn Write, width: usize) -> io::Result<()> {
        self.print_rows(out, width)?;
        let could_have_lines = |function: &syscap_profile::Function| {
            function.kind() == syscap_profile::FunctionKind::Native
                && !function.library.is_empty()
                && !function.library.starts_with('[')
        };
        let hottest = self.entries.first().filter(|hottest| hottest.key.file.is_none());
        if hottest.is_some_and(|hottest| {
            could_have_lines(self.selection.profile.code.function(hottest.key.function))
        }) {
            let Selection { profile, metric, .. } = self.selection;
            let hint = if profile.info.untimed_metrics.contains(metric) {
                "? is code for which the imported file gives no line"
            } else {
                "? is code without line tables; build it with -g"
            };
            writeln!(out, "{}", dim(hint))?;
        }
        print_omitted(out, self.omitted, "line")
    }

    fn to_json(&self) -> Value {
        let rows = self.entries.iter().map(|entry| {
            let function = self.selection.profile.code.function(entry.key.function);
            let source = self.source(entry.key);
            json!({
                "name": &*function.name,
                "library": &*function.library,
                "file": entry.key.file,
                "line": Some(entry.key.line).filter(|&line| line > 0),
                "self": entry.self_value,
                "total": entry.total,
                "source": source.map(|line| line.text),
                "source_is_newer": source.is_some_and(|line| line.is_modified),
            })
        });
        rows.collect()
    }
}
