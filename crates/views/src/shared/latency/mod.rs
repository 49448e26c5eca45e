//! The views that explain elapsed time. Each is computed once as an [`Explanation`], which the terminal, JSON
//! and the web viewer all show.
//!
//! The selection's metric must be `wall`, so that it has both samples and waits.

mod breakdown;
pub mod critical_path;
pub mod locks;
pub mod slowest;
pub mod syscalls;

use std::ops::Range;

use serde_json::Value;
use syscap_base::text::pluralize;
use syscap_format::Nanos;

/// The most rows below one heading, unless all rows are requested.
const MAX_DETAILS: usize = 4;

pub struct Explanation {
    pub sections: Vec<Section>,
    pub json: Value,
}

/// Some sentences, and a table below them.
#[derive(Default)]
pub struct Section {
    pub notes: Vec<String>,
    /// The titles of the columns of figures, and then that of the text.
    pub titles: Vec<&'static str>,
    pub rows: Vec<Row>,
}

pub struct Row {
    pub kind: RowKind,
    pub figures: Vec<String>,
    pub text: String,
    /// The time that the row is about, if that is one stretch.
    pub span: Option<Range<Nanos>>,
}

#[derive(Clone, Copy, PartialEq, Eq, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum RowKind {
    Heading,
    Detail,
    /// A note that rows were left out.
    Omission,
}

impl Section {
    fn new(titles: &[&'static str]) -> Self {
        Self { titles: titles.into(), ..Self::default() }
    }

    fn heading(&mut self, figures: &[String], text: String, span: Option<Range<Nanos>>) {
        self.rows.push(Row { kind: RowKind::Heading, figures: figures.into(), text, span });
    }

    fn detail(&mut self, figures: &[String], text: String) {
        self.rows.push(Row { kind: RowKind::Detail, figures: figures.into(), text, span: None });
    }

    /// Says how many of `total` rows are beyond the first `shown`, if any are.
    fn omit(&mut self, total: usize, shown: usize, noun: &str) {
        if total > shown {
            let text =
                format!("and {}", pluralize((total - shown) as u64, &format!("more {noun}")));
            self.rows.push(Row { kind: RowKind::Omission, figures: Vec::new(), text, span: None });
        }
    }
}

/// The limit on the rows below each of at most `max_headings` headings.
fn max_details(max_headings: usize) -> usize {
    if max_headings == usize::MAX { usize::MAX } else { MAX_DETAILS }
}

/// Formats a duration in a column, and leaves the cell empty for none.
fn time_cell(nanos: u64) -> String {
    if nanos == 0 { String::new() } else { syscap_base::text::nanos(nanos) }
}
