//! The interface of every view's table, and the notes that stand in for missing rows.

use std::io::{self, Write};

use serde_json::Value;
use syscap_base::text::pluralize;

use super::style::dim;

/// The rows of one view.
pub trait Table {
    fn print(&self, out: &mut dyn Write, width: usize) -> io::Result<()>;
    fn to_json(&self) -> Value;
}

/// The limits on which rows a table includes.
#[derive(Clone, Copy)]
pub struct Limits {
    /// The maximum number of rows, or of top-level entries in a tree.
    pub max_rows: usize,
    /// The smallest value that gets a row, in the metric's unit.
    pub min_value: u64,
}

/// Prints the number of rows that were omitted, if there are any.
pub fn print_omitted(out: &mut dyn Write, omitted: usize, noun: &str) -> io::Result<()> {
    if omitted == 0 {
        return Ok(());
    }
    let more = pluralize(omitted as u64, &format!("more {noun}"));
    writeln!(out, "{}", dim(&format!("and {more}; --limit 0 shows all")))
}

/// Prints the reason why a table has no rows.
pub fn print_empty(out: &mut dyn Write, things: &str, capture_has_any: bool) -> io::Result<()> {
    if capture_has_any {
        writeln!(out, "No {things} pass the filters.")
    } else {
        writeln!(out, "The capture has no {things}.")
    }
}
