//! `syscap completions` and `syscap man`, which describe the command line to other programs.

use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::CommandFactory;
use clap_complete::Shell;

use super::Cli;
use super::output::{to_stdout, write_to};

/// Print a tab-completion script for a shell
#[derive(clap::Args)]
pub struct CompletionsArgs {
    /// The shell to print the script for
    shell: Shell,
}

/// Write a manual page for each command
#[derive(clap::Args)]
pub struct ManArgs {
    /// The folder to write the pages to, such as ~/.local/share/man/man1
    folder: PathBuf,
}

impl CompletionsArgs {
    pub fn run(self) -> Result<()> {
        // The script goes to memory first, because the generator panics if its pipe is closed.
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut Cli::command(), "syscap", &mut script);
        to_stdout(|out| Ok(out.write_all(&script)?))
    }
}

impl ManArgs {
    pub fn run(self) -> Result<()> {
        std::fs::create_dir_all(&self.folder)
            .with_context(|| format!("cannot write to {}", self.folder.display()))?;
        let mut root = Cli::command().disable_help_subcommand(true);
        root.build();
        for command in root.get_subcommands().chain([&root]) {
            let page = clap_mangen::Man::new(command.clone())
                .source(concat!("syscap ", env!("CARGO_PKG_VERSION")));
            write_to(&self.folder.join(page.get_filename()), None, |out| Ok(page.render(out)?))?;
        }
        Ok(())
    }
}
