//! `syscap stacks`, which prints the current stack of every thread.

use anyhow::{Result, ensure};
use syscap_profile::{Filter, Frames, Metric, ProfileBuilder, Selection};
use syscap_views::text::TerminalSize;
use syscap_views::text::stacks::Stacks;

use super::input::SymbolArgs;
use super::output::{to_stdout, write_json};
use super::target::find_processes;

/// Print what every thread of a running process is doing now, and find deadlocks
#[derive(clap::Args)]
pub struct StacksArgs {
    /// The processes to read. A name selects each of your processes that runs a program of that name
    #[arg(short, long, value_name = "PID|NAME", num_args = 1.., required = true)]
    pid: Vec<String>,

    /// The kinds of frames to show
    #[arg(long, value_name = "KIND", value_parser = crate::choice::choice::<Frames>())]
    #[arg(default_value_t = Frames::Default)]
    frames: Frames,

    /// Print JSON
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    symbols: SymbolArgs,
}

impl StacksArgs {
    pub fn run(self) -> Result<()> {
        let pids = find_processes(&self.pid)?;
        let symbol_dirs = self.symbols.search()?;
        let (builder, states) = syscap_record::snapshot::take(&pids, ProfileBuilder::default())?;
        ensure!(!states.is_empty(), "the process has exited");
        let profile = builder.finish(Default::default(), &symbol_dirs)?;
        let filter = Filter { frames: self.frames, ..Filter::default() };
        let selection = Selection::new(&profile, Some(Metric::Wait), &filter)?;
        let stacks = Stacks::new(&selection, &states);
        to_stdout(|out| {
            if self.json {
                return Ok(write_json(out, &stacks.to_json(), true)?);
            }
            Ok(stacks.print(out, TerminalSize::of(std::io::stdout()).width)?)
        })
    }
}
