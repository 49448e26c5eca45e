//! A plain table whose columns are as wide as their cells, and whose last one takes what is left.

use std::io::{self, Write};

use unicode_width::UnicodeWidthStr;

use super::screen::bold;
use crate::text::{fit, harmless, pad};

/// The first `figures` columns are set to the right.
pub fn print<const N: usize>(
    out: &mut dyn Write,
    width: usize,
    titles: [&str; N],
    figures: usize,
    rows: &[[String; N]],
) -> io::Result<()> {
    let widths: [usize; N] = std::array::from_fn(|column| {
        rows.iter().map(|row| harmless(&row[column]).width()).fold(titles[column].len(), usize::max)
    });
    let line = |cells: [&str; N]| {
        let cells = cells.into_iter().zip(widths).enumerate().map(|(column, (cell, width))| {
            let cell = harmless(cell);
            if column < figures { pad("", width - cell.width()) + &cell } else { pad(&cell, width) }
        });
        fit(cells.collect::<Vec<_>>().join("  ").trim_end(), width)
    };
    writeln!(out, "{}", bold(&line(titles)))?;
    rows.iter().try_for_each(|row| writeln!(out, "{}", line(row.each_ref().map(String::as_str))))
}
