//! `syscap completions` and `syscap man`, which describe the command line to other programs.

use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::CommandFactory;
use clap_complete::Shell;

use super::{Cli, to_stdout};

/// Print the script that completes syscap's commands in a shell
#[derive(clap::Args)]
pub struct Completions {
    shell: Shell,
}

/// Write a manual page for each command
#[derive(clap::Args)]
pub struct Man {
    /// Where to write them, such as ~/.local/share/man/man1
    folder: PathBuf,
}

impl Completions {
    pub fn run(self) -> Result<()> {
        // The generator panics at a closed pipe.
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut Cli::command(), "syscap", &mut script);
        to_stdout(|out| Ok(out.write_all(&script)?))
    }
}

impl Man {
    pub fn run(self) -> Result<()> {
        let write = |command| {
            let page = clap_mangen::Man::new(command);
            page.source(concat!("syscap ", env!("CARGO_PKG_VERSION"))).generate_to(&self.folder)
        };
        let mut all = Cli::command().disable_help_subcommand(true);
        all.build();
        let mut commands = all.get_subcommands().chain([&all]).cloned();
        std::fs::create_dir_all(&self.folder)
            .and_then(|()| commands.try_for_each(|command| write(command).map(drop)))
            .with_context(|| format!("cannot write to {}", self.folder.display()))
    }
}
