//! The options that all commands that read a profile share.

use std::time::Duration;

use anyhow::{Result, ensure};
use regex::Regex;
use syscap_format::Pid;

use super::input::{InputArgs, SymbolArgs};
use super::values;
use crate::profile::{Filter, Metric, Profile, Selection, ThreadFilter};

#[derive(clap::Args)]
pub struct SelectionArgs {
    #[command(flatten)]
    pub input: InputArgs,

    #[command(flatten)]
    pub question: QuestionArgs,
}

/// What to ask of a profile.
#[derive(clap::Args)]
pub struct QuestionArgs {
    #[command(flatten)]
    pub symbols: SymbolArgs,

    /// What to measure [default: cpu, or else what the capture has]
    #[arg(long, value_enum)]
    pub metric: Option<Metric>,

    /// Leave out the arguments of every command, which may hold secrets
    #[arg(long)]
    pub no_arguments: bool,

    /// Keep only these processes
    #[arg(long, value_parser = values::pid, value_delimiter = ',', help_heading = "Filters")]
    pid: Vec<Pid>,

    /// Keep only this thread: an id, or a pattern for its whole name
    #[arg(long, value_name = "TID|NAME", value_parser = values::thread, help_heading = "Filters")]
    thread: Vec<ThreadFilter>,

    /// Leave out what came earlier than this after the capture's start, such as 1.5s
    #[arg(long, value_name = "TIME", value_parser = values::duration, help_heading = "Filters")]
    from: Option<Duration>,

    /// Leave out what came later than this after the capture's start
    #[arg(long, value_name = "TIME", value_parser = values::duration, help_heading = "Filters")]
    to: Option<Duration>,

    /// Keep only the time inside marks with this name or GROUP/NAME, which may be a pattern
    #[arg(long, value_name = "MARK", value_parser = values::name, help_heading = "Filters")]
    during: Option<Regex>,

    /// Keep only the time inside marks that are longer than this, such as 16ms
    #[arg(long, value_name = "TIME", value_parser = values::duration, help_heading = "Filters")]
    slower_than: Option<Duration>,

    /// Keep only stacks with a function that matches
    #[arg(long, value_name = "REGEX", help_heading = "Filters")]
    focus: Option<Regex>,

    /// Leave out stacks with a function that matches
    #[arg(long, value_name = "REGEX", help_heading = "Filters")]
    ignore: Option<Regex>,

    /// Leave out threads that only wait in one place, as those of an idle pool do
    #[arg(long, help_heading = "Filters")]
    hide_idle: bool,

    /// Take functions that match out of stacks; their time goes to their callers
    #[arg(long, value_name = "REGEX", help_heading = "Filters")]
    hide: Option<Regex>,
}

impl QuestionArgs {
    /// Applies `--no-arguments`.
    pub fn redact(&self, mut profile: Profile) -> Profile {
        if self.no_arguments {
            profile.remove_arguments();
        }
        profile
    }

    pub fn filter(&self) -> Result<Filter> {
        let Self { from, to, slower_than, hide_idle, .. } = *self;
        ensure!(
            from.zip(to).is_none_or(|(from, to)| from < to),
            "--from must be earlier than --to"
        );
        let [during, focus, ignore, hide] =
            [&self.during, &self.focus, &self.ignore, &self.hide].map(Clone::clone);
        let (pids, threads) = (self.pid.clone(), self.thread.clone());
        Ok(Filter { pids, threads, from, to, during, slower_than, focus, ignore, hide_idle, hide })
    }
}

impl SelectionArgs {
    /// Loads the profile, and shows `view` what was asked for. `draws_time` says that it needs
    /// the time of each sample.
    pub fn with(
        self,
        draws_time: bool,
        view: impl FnOnce(&Selection<'_>) -> Result<()>,
    ) -> Result<()> {
        let filter = self.question.filter()?;
        let load =
            if draws_time || filter.goes_by_time() { Profile::load } else { Profile::load_sums };
        let profile = load(&self.input.open()?, &self.question.symbols.search()?)?;
        let profile = self.question.redact(profile);
        let shown = view(&Selection::new(&profile, self.question.metric, &filter)?);
        // The process is about to end, which frees it faster.
        std::mem::forget(profile);
        shown
    }
}
