//! Prints a window's hottest functions, for output that is not a terminal.

use std::io::{self, Write};

use syscap_base::text::{escape_control, percent};

use super::window::Window;
use crate::shared::header::WARNING_PREFIX;
use crate::shared::shorten::shorten;
use crate::text::columns;

const MAX_ROWS: usize = 10;

pub fn print_snapshot(out: &mut dyn Write, window: &Window, width: usize) -> io::Result<()> {
    writeln!(out, "{}", window.summary())?;
    for warning in window.warnings() {
        writeln!(out, "{WARNING_PREFIX}{}", escape_control(warning))?;
    }
    let all = window.total(None);
    let rows = window.functions(None).into_iter().take(MAX_ROWS).map(|(function, [own, total])| {
        let name = shorten(&function.name, width * 3 / 5);
        [percent(own, all), percent(total, all), name, function.library().to_owned()]
    });
    columns::print(
        out,
        width,
        ["Self", "Total", "Function", "Library"],
        2,
        &rows.collect::<Vec<_>>(),
    )?;
    writeln!(out)
}
