//! Source lines by self and total time, with their text where the file is on this machine.

use std::io::{self, Read, Write};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use foldhash::HashMap;
use serde_json::{Value, json};
use unicode_width::UnicodeWidthStr;

use super::flat::{self, Entry};
use super::screen::{bold, faint};
use super::shorten::shorten;
use super::{Bounds, Sort, Table, more_rows};
use crate::profile::{Facts, FunctionId, Selection};
use crate::symbols::{library_name, open_regular};
use crate::text::{decode, fit, fit_end, harmless, pad};

/// Source text is read from at most this much of a file.
const LARGEST_SOURCE: u64 = 64 << 20;

type Key<'a> = (FunctionId, Option<&'a str>, u32);

pub struct Lines<'a> {
    selection: &'a Selection<'a>,
    entries: Vec<Entry<Key<'a>>>,
    left_out: usize,
    sources: Sources<'a>,
}

/// The text of source files that are on this machine.
pub struct Sources<'a>(HashMap<&'a str, Option<Source>>);

struct Source {
    lines: Vec<String>,
    /// Whether it was edited after the recording, so that its lines may have moved.
    is_newer: bool,
}

impl<'a> Lines<'a> {
    pub fn new(selection: &'a Selection<'a>, sort: Sort, bounds: Bounds) -> Self {
        let profile = selection.profile;
        let (entries, left_out) = flat::tally(selection, sort, bounds, |id| {
            let location = profile.code.location(id);
            (location.function, location.file.as_deref(), location.line)
        });
        let sources = Sources::read(&profile.facts, entries.iter().filter_map(|entry| entry.key.1));
        Self { selection, entries, left_out, sources }
    }

    fn source(&self, (_, file, line): Key<'_>) -> Option<(&str, bool)> {
        self.sources.line(file?, line)
    }
}

impl<'a> Sources<'a> {
    pub fn read(facts: &Facts, files: impl Iterator<Item = &'a str>) -> Self {
        // The header gives the start in whole seconds.
        let ended =
            facts.wall_seconds().map(|start| start + facts.duration().div_ceil(1_000_000) as i64);
        let mut sources = HashMap::default();
        for file in files {
            sources.entry(file).or_insert_with(|| Source::read(Path::new(file), ended));
        }
        Self(sources)
    }

    /// The line's text, and whether its file has changed.
    pub fn line(&self, file: &str, line: u32) -> Option<(&str, bool)> {
        let source = self.0.get(file)?.as_ref()?;
        Some((source.lines.get((line as usize).checked_sub(1)?)?, source.is_newer))
    }
}

impl Source {
    fn read(path: &Path, recorded: Option<i64>) -> Option<Self> {
        let file = open_regular(path)?;
        let stat = file.metadata().ok()?;
        // Files in /proc and /sys claim to be empty, and are not source.
        let mut bytes = Vec::new();
        file.take(stat.len().min(LARGEST_SOURCE)).read_to_end(&mut bytes).ok()?;
        let lines = decode(&bytes).lines().map(|line| line.trim().replace('\t', " ")).collect();
        Some(Self { lines, is_newer: recorded.is_some_and(|recorded| stat.mtime() > recorded) })
    }
}

impl Table for Lines<'_> {
    fn print(&self, out: &mut dyn Write, width: usize) -> io::Result<()> {
        let code = &self.selection.profile.code;
        let room = width.saturating_sub(flat::TITLES.len() + 5);
        let place = |entry: &Entry<Key<'_>>| match entry.key {
            (_, Some(file), line) => {
                fit_end(&format!("{}:{line}", harmless(library_name(file))), room * 3 / 10)
            }
            _ => "?".into(),
        };
        let name =
            |entry: &Entry<Key<'_>>| shorten(&code.function(entry.key.0).name, room * 3 / 10);
        let rows: Vec<_> =
            self.entries.iter().map(|entry| (entry, place(entry), name(entry))).collect();
        let places = rows.iter().map(|row| row.1.width()).fold(4, usize::max);
        let names = rows.iter().map(|row| row.2.width()).fold(8, usize::max);

        let titles =
            format!("{} {}  {}  Source", flat::TITLES, pad("Line", places), pad("Function", names));
        writeln!(out, "{}", bold(&titles))?;
        for (entry, place, name) in &rows {
            let source = match self.source(entry.key) {
                Some((text, true)) => format!("(edited since) {text}"),
                Some((text, false)) => text.to_owned(),
                None => String::new(),
            };
            let source = faint(&fit(&harmless(&source), room.saturating_sub(places + names)));
            let cells = flat::cells(self.selection, entry.own, entry.total);
            let line = format!("{cells} {}  {}  {source}", pad(place, places), pad(name, names));
            writeln!(out, "{}", line.trim_end())?;
        }
        if self.entries.first().is_some_and(|hottest| hottest.key.1.is_none()) {
            writeln!(out, "{}", faint("? is code without line tables; build it with -g"))?;
        }
        more_rows(out, self.left_out, "line")
    }

    fn to_json(&self) -> Value {
        let rows = self.entries.iter().map(|entry| {
            let (function, source) =
                (self.selection.profile.code.function(entry.key.0), self.source(entry.key));
            json!({
                "name": &*function.name,
                "library": &*function.library,
                "file": entry.key.1,
                "line": Some(entry.key.2).filter(|&line| line > 0),
                "self": entry.own,
                "total": entry.total,
                "source": source.map(|(text, _)| text),
                "source_is_newer": source.is_some_and(|(_, is_newer)| is_newer),
            })
        });
        rows.collect()
    }
}

#[cfg(test)]
mod tests {
    use super::decode;

    #[test]
    fn source_reads_alike_in_any_usual_encoding() {
        let saved: [&[u8]; 5] = [
            b"\xC3\xA9;",
            b"\xEF\xBB\xBF\xC3\xA9;",
            b"\xE9;",
            b"\xFF\xFE\xE9\0;\0",
            b"\xFE\xFF\0\xE9\0;",
        ];
        assert_eq!(saved.map(decode), ["é;"; 5]);
    }
}
