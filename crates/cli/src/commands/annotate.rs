//! `syscap annotate`, which prints the cost of each line and instruction of one function.

use anyhow::{Result, ensure};
use syscap_views::text::TerminalSize;
use syscap_views::text::annotate::AnnotatedFunction;

use super::output::{to_stdout, write_json};
use super::selection::SelectionArgs;

/// Print the source and the instructions of a function, with the cost of each line
#[derive(clap::Args)]
pub struct AnnotateArgs {
    /// The function's name, or a part of it. If several functions match, the hottest is shown
    function: String,

    /// Print JSON
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    selection: SelectionArgs,
}

impl AnnotateArgs {
    pub fn run(self) -> Result<()> {
        let Self { function, json, selection } = self;
        selection.with_selection(false, |selection| {
            ensure!(
                !selection.filter.changes_stacks(),
                "annotate shows the cost of callees in its Total column, and cannot hide or collapse \
                 frames; leave out --hide, --collapse, --collapse-recursion and --frames"
            );
            let annotated = AnnotatedFunction::new(selection, &function)?;
            to_stdout(|out| {
                if json {
                    return Ok(write_json(out, &annotated.to_json(), true)?);
                }
                Ok(annotated.print(out, TerminalSize::of(std::io::stdout()).width)?)
            })
        })
    }
}
