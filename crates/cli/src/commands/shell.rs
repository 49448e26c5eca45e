//! `syscap completions` and `syscap man`, which describe the command line to other programs.

use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::CommandFactory;
use clap_complete::Shell;

use super::export::write_to;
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
        std::fs::create_dir_all(&self.folder)
            .with_context(|| format!("cannot write to {}", self.folder.display()))?;
        let mut all = Cli::command().disable_help_subcommand(true);
        all.build();
        for command in all.get_subcommands().chain([&all]) {
            let page = clap_mangen::Man::new(command.clone())
                .source(concat!("syscap ", env!("CARGO_PKG_VERSION")));
            write_to(&self.folder.join(page.get_filename()), None, |out| Ok(page.render(out)?))?;
        }
        Ok(())
    }
}
