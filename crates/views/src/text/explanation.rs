//! Prints the views that explain elapsed time.

use std::io::{self, Write};

use serde_json::Value;
use syscap_base::text::pad;
use unicode_width::UnicodeWidthStr;

use super::header::wrap;
use super::style::{bold, dim};
use super::table::Table;
use crate::shared::latency::{Explanation, RowKind, Section};

const MIN_TEXT_COLUMNS: usize = 20;

impl Table for Explanation {
    fn print(&self, out: &mut dyn Write, width: usize) -> io::Result<()> {
        for (index, section) in self.sections.iter().enumerate() {
            if index > 0 {
                writeln!(out)?;
            }
            for line in section.notes.iter().flat_map(|note| wrap(note, width, "")) {
                writeln!(out, "{line}")?;
            }
            print_rows(out, section, width)?;
        }
        if self
            .sections
            .iter()
            .flat_map(|section| &section.rows)
            .any(|row| row.kind == RowKind::Omission)
        {
            writeln!(out, "{}", dim("--limit 0 shows all rows"))?;
        }
        Ok(())
    }

    fn to_json(&self) -> Value {
        self.json.clone()
    }
}

fn print_rows(out: &mut dyn Write, section: &Section, width: usize) -> io::Result<()> {
    let Some((text_title, titles)) =
        section.titles.split_last().filter(|_| !section.rows.is_empty())
    else {
        return Ok(());
    };
    let column_width = |column: usize| {
        let figures = section.rows.iter().filter_map(|row| row.figures.get(column));
        figures.map(|figure| figure.width()).fold(titles[column].len(), usize::max)
    };
    let widths: Vec<usize> = (0..titles.len()).map(column_width).collect();
    let cells = |figures: &[&str]| {
        let figures = figures.iter().chain(std::iter::repeat(&""));
        widths
            .iter()
            .zip(figures)
            .map(|(width, figure)| pad("", width - figure.width()) + figure + "  ")
            .collect::<String>()
    };
    let text_width = width.saturating_sub(cells(&[]).len() + 2).max(MIN_TEXT_COLUMNS);
    let print = |out: &mut dyn Write,
                 figures: &[&str],
                 indent: &str,
                 text: &str,
                 style: fn(&str) -> String| {
        for (index, line) in wrap(text, text_width, "  ").iter().enumerate() {
            writeln!(
                out,
                "{}",
                style(&format!("{}{indent}{line}", cells(if index == 0 { figures } else { &[] })))
            )?;
        }
        io::Result::Ok(())
    };
    print(out, titles, "", text_title, bold)?;
    for row in &section.rows {
        let figures: Vec<&str> = row.figures.iter().map(String::as_str).collect();
        match row.kind {
            RowKind::Heading => print(out, &figures, "", &row.text, bold)?,
            RowKind::Detail => print(out, &figures, "  ", &row.text, str::to_owned)?,
            RowKind::Omission => print(out, &figures, "  ", &row.text, dim)?,
        }
    }
    Ok(())
}
