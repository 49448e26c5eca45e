//! Trees as the terminal shows them: a list in which each entry comes before its children.

use std::io::{self, Write};

use serde_json::{Value, json};
use unicode_width::UnicodeWidthStr;

use super::screen::{bold, faint};
use super::shorten::shorten;
use super::{Table, flat};
use crate::profile::Selection;
use crate::text::{fit_end, percent};

pub struct Node<'a> {
    pub depth: usize,
    pub name: &'a str,
    /// `None` for a program.
    pub library: Option<&'a str>,
    pub own: u64,
    pub total: u64,
}

pub struct Outline<'a> {
    pub selection: &'a Selection<'a>,
    pub nodes: Vec<Node<'a>>,
    /// How an entry relates to the one above it, as in "calls".
    pub relation: &'static str,
    /// The value below which entries were left out, if any were.
    pub pruned_below: Option<u64>,
}

impl Table for Outline<'_> {
    fn print(&self, out: &mut dyn Write, width: usize) -> io::Result<()> {
        let room = width.saturating_sub(flat::TITLES.len() + 1);
        let depths: Vec<usize> = self.nodes.iter().map(|node| node.depth).collect();
        let is_shallow = depths.iter().all(|depth| 2 * depth <= room / 2);
        let guides = guides(&depths, is_shallow, room / 2);
        let titles = format!("{} Function, and below it {}", flat::TITLES, self.relation);
        writeln!(out, "{}", bold(&titles))?;

        let mut rows = self.nodes.iter().zip(&guides).peekable();
        while let Some((node, guide)) = rows.next() {
            // Straight recursion takes one row, however deep it goes.
            let (mut own, mut times) = (node.own, 1);
            while let Some((again, _)) = rows.next_if(|(next, guide)| {
                guide.is_only_child && (next.name, next.library) == (node.name, node.library)
            }) {
                (own, times) = (own + again.own, times + 1);
            }
            let times = if times > 1 { format!(" ×{times}") } else { String::new() };
            let name = shorten(node.name, room.saturating_sub(guide.text.width() + times.width()));
            let name = if node.library.is_none() { bold(&name) } else { name };
            let cells = flat::cells(self.selection, own, node.total);
            writeln!(out, "{cells} {}{name}{}", faint(&guide.text), faint(&times))?;
        }
        if let Some(least) = self.pruned_below {
            let share = percent(least, self.selection.total);
            let note =
                format!("entries under {share} or past --limit are left out; see --min-percent");
            writeln!(out, "{}", faint(&note))?;
        }
        Ok(())
    }

    fn to_json(&self) -> Value {
        let rows = self.nodes.iter().map(|node| {
            json!({
                "depth": node.depth,
                "name": node.name,
                "library": node.library,
                "self": node.own,
                "total": node.total,
            })
        });
        rows.collect()
    }
}

/// The lines that lead to an entry.
pub struct Guide {
    pub text: String,
    /// Whether the entry before it is its parent, and has no other child.
    pub is_only_child: bool,
}

/// Without `indent_all`, an only child stays in its parent's column, so that long chains fit.
/// Guides wider than `columns` lose their left end.
pub fn guides(depths: &[usize], indent_all: bool, columns: usize) -> Vec<Guide> {
    // From the end: whether a later entry has the same parent.
    let (mut has_next, mut seen) = (vec![false; depths.len()], Vec::new());
    for (index, &depth) in depths.iter().enumerate().rev() {
        seen.resize(depth + 1, false);
        has_next[index] = std::mem::replace(&mut seen[depth], true);
    }
    // For each ancestor, how much of `rails` its children start with.
    let (mut rails, mut lengths) = (String::new(), Vec::new());
    let guides = depths.iter().enumerate().map(|(index, &depth)| {
        lengths.truncate(depth);
        rails.truncate(lengths.last().copied().unwrap_or(0));
        let is_only_child = index > 0 && depths[index - 1] < depth && !has_next[index];
        let (branch, rail) = match has_next[index] {
            _ if depth == 0 || (is_only_child && !indent_all) => ("", ""),
            true => ("├ ", "│ "),
            false => ("└ ", "  "),
        };
        let visible = rails.char_indices().rev().nth(columns).map_or(0, |(at, _)| at);
        let text = fit_end(&format!("{}{branch}", &rails[visible..]), columns);
        rails += rail;
        lengths.push(rails.len());
        Guide { text, is_only_child }
    });
    guides.collect()
}

#[cfg(test)]
mod tests {
    use super::guides;

    #[test]
    fn chains_indent_only_when_asked() {
        let draw = |indent_all| {
            let guides = guides(&[0, 1, 2, 3, 2, 0], indent_all, 40);
            guides.into_iter().map(|guide| guide.text).collect::<Vec<_>>()
        };
        assert_eq!(draw(true), ["", "└ ", "  ├ ", "  │ └ ", "  └ ", ""]);
        assert_eq!(draw(false), ["", "", "├ ", "│ ", "└ ", ""]);
    }
}
