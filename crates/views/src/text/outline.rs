//! Prints a tree as an indented list, in which each node comes before its children.

use std::io::{self, Write};

use serde_json::{Value, json};
use syscap_base::text::{percent, truncate_start};
use syscap_profile::Selection;
use unicode_width::UnicodeWidthStr;

use super::flat;
use super::style::{bold, dim};
use super::table::Table;
use crate::shared::shorten::shorten;

pub struct Node<'a> {
    pub depth: usize,
    pub name: &'a str,
    /// The name, with the file where that tells script functions apart.
    pub label: &'a str,
    /// The function's library, or `None` if the node is a program.
    pub library: Option<&'a str>,
    pub self_value: u64,
    pub total: u64,
}

pub struct Outline<'a> {
    pub selection: &'a Selection<'a>,
    pub nodes: Vec<Node<'a>>,
    /// The words for a node's children in the column title, such as "its callers".
    pub children_label: &'static str,
    /// The value below which nodes were omitted, or `None` if the tree is complete.
    pub pruned_below: Option<u64>,
}

impl Table for Outline<'_> {
    fn print(&self, out: &mut dyn Write, width: usize) -> io::Result<()> {
        let free_width = width.saturating_sub(flat::VALUE_TITLES.len() + 1);
        let depths: Vec<usize> = self.nodes.iter().map(|node| node.depth).collect();
        let is_shallow = depths.iter().all(|depth| 2 * depth <= free_width / 2);
        let guides = guides(&depths, is_shallow, free_width / 2);
        let titles =
            format!("{} Function, and below it {}", flat::VALUE_TITLES, self.children_label);
        writeln!(out, "{}", bold(&titles))?;

        let mut rows = self.nodes.iter().zip(&guides).peekable();
        while let Some((node, guide)) = rows.next() {
            // Direct recursion is collapsed into one row, however deep it goes.
            let mut self_value = node.self_value;
            let mut repeats = 1;
            while let Some((inner, _)) = rows.next_if(|(next, guide)| {
                guide.is_only_child && next.name == node.name && next.library == node.library
            }) {
                self_value += inner.self_value;
                repeats += 1;
            }
            let suffix = if repeats > 1 { format!(" ×{repeats}") } else { String::new() };
            let name_width = free_width.saturating_sub(guide.text.width() + suffix.width());
            let name = shorten(node.label, name_width);
            let name = if node.library.is_none() { bold(&name) } else { name };
            let cells = flat::value_cells(self.selection, self_value, node.total);
            writeln!(out, "{cells} {}{name}{}", dim(&guide.text), dim(&suffix))?;
        }
        if let Some(min_value) = self.pruned_below {
            let share = percent(min_value, self.selection.total);
            let note =
                format!("entries under {share} or past --limit are left out; see --min-percent");
            writeln!(out, "{}", dim(&note))?;
        }
        Ok(())
    }

    fn to_json(&self) -> Value {
        let rows = self.nodes.iter().map(|node| {
            json!({
                "depth": node.depth,
                "name": node.name,
                "library": node.library,
                "self": node.self_value,
                "total": node.total,
            })
        });
        rows.collect()
    }
}

/// The box-drawing characters in front of a node.
pub struct Guide {
    pub text: String,
    /// Whether the node directly follows its parent and has no siblings.
    pub is_only_child: bool,
}

/// Returns a guide for each node of a tree, given the nodes' depths in preorder.
///
/// Without `indent_all`, an only child stays in its parent's column, so that long chains fit.
/// Guides wider than `max_width` are truncated on the left.
pub fn guides(depths: &[usize], indent_all: bool, max_width: usize) -> Vec<Guide> {
    // A backward pass finds the nodes that have a later sibling.
    let mut has_next_sibling = vec![false; depths.len()];
    let mut seen_at_depth = Vec::new();
    for (index, &depth) in depths.iter().enumerate().rev() {
        seen_at_depth.resize(depth + 1, false);
        has_next_sibling[index] = std::mem::replace(&mut seen_at_depth[depth], true);
    }

    let mut prefix = String::new();
    // For each ancestor, the length of the part of `prefix` that its children start with.
    let mut prefix_lengths = Vec::new();
    let mut guides = Vec::with_capacity(depths.len());
    for (index, &depth) in depths.iter().enumerate() {
        prefix_lengths.truncate(depth);
        prefix.truncate(prefix_lengths.last().copied().unwrap_or(0));
        let is_only_child = index > 0 && depths[index - 1] < depth && !has_next_sibling[index];
        let (branch, continuation) = if depth == 0 || (is_only_child && !indent_all) {
            ("", "")
        } else if has_next_sibling[index] {
            ("├ ", "│ ")
        } else {
            ("└ ", "  ")
        };
        let visible_from = prefix.char_indices().rev().nth(max_width).map_or(0, |(at, _)| at);
        let text = truncate_start(&format!("{}{branch}", &prefix[visible_from..]), max_width);
        prefix += continuation;
        prefix_lengths.push(prefix.len());
        guides.push(Guide { text, is_only_child });
    }
    guides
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
