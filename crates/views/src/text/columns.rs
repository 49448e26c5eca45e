//! Prints rows in aligned columns, each as wide as its widest cell.

use std::io::{self, Write};

use syscap_base::text::{escape_control, pad, truncate};
use unicode_width::UnicodeWidthStr;

use super::style::bold;

/// The first `numeric_columns` columns are right-aligned. Each line is truncated to `width`.
pub fn print<const N: usize>(
    out: &mut dyn Write,
    width: usize,
    titles: [&str; N],
    numeric_columns: usize,
    rows: &[[String; N]],
) -> io::Result<()> {
    let widths: [usize; N] = std::array::from_fn(|column| {
        rows.iter()
            .map(|row| escape_control(&row[column]).width())
            .fold(titles[column].len(), usize::max)
    });
    let format_row = |cells: [&str; N]| {
        let cells = cells.into_iter().zip(widths).enumerate().map(|(column, (cell, width))| {
            let cell = escape_control(cell);
            if column < numeric_columns {
                pad("", width - cell.width()) + &cell
            } else {
                pad(&cell, width)
            }
        });
        truncate(cells.collect::<Vec<_>>().join("  ").trim_end(), width)
    };
    writeln!(out, "{}", bold(&format_row(titles)))?;
    for row in rows {
        writeln!(out, "{}", format_row(row.each_ref().map(String::as_str)))?;
    }
    Ok(())
}
