//! The options that select a metric and filter a profile, which several commands share.

use std::time::Duration;

use anyhow::{Result, ensure};
use regex::Regex;
use syscap_format::Pid;
use syscap_profile::{Filter, FramePattern, Frames, Metric, Profile, Selection, ThreadFilter};

use super::input::{InputArgs, SymbolArgs};
use super::values;

#[derive(clap::Args)]
pub struct SelectionArgs {
    #[command(flatten)]
    pub input: InputArgs,

    /// The quantity to show [default: cpu, or another metric if the capture has no CPU samples]
    #[arg(long, value_parser = crate::choice::choice::<Metric>())]
    pub metric: Option<Metric>,

    #[command(flatten)]
    pub query: QueryArgs,
}

/// The filters to apply to a profile.
#[derive(clap::Args)]
pub struct QueryArgs {
    #[command(flatten)]
    pub symbols: SymbolArgs,

    /// Remove the arguments from all command lines, since they may contain secrets
    #[arg(long)]
    pub no_arguments: bool,

    /// Keep only the processes with these ids, separated by commas
    #[arg(long, value_parser = values::pid, value_delimiter = ',', help_heading = "Filters")]
    pid: Vec<Pid>,

    /// Keep only the thread with this id, or the threads whose whole name matches this regex
    #[arg(long, value_name = "TID|NAME", value_parser = values::thread, help_heading = "Filters")]
    thread: Vec<ThreadFilter>,

    /// Start at this time, measured from the start of the capture, such as 1.5s
    #[arg(long, value_name = "TIME", value_parser = values::duration, help_heading = "Filters")]
    from: Option<Duration>,

    /// End at this time, measured from the start of the capture
    #[arg(long, value_name = "TIME", value_parser = values::duration, help_heading = "Filters")]
    to: Option<Duration>,

    /// Keep only the time inside marks whose NAME or GROUP/NAME matches this regex. A mark is a
    /// span of time that the program itself reports
    #[arg(long, value_name = "MARK", value_parser = values::name_pattern, help_heading = "Filters")]
    during: Option<Regex>,

    /// Keep only the time inside marks that are longer than this, such as 16ms
    #[arg(long, value_name = "TIME", value_parser = values::duration, help_heading = "Filters")]
    slower_than: Option<Duration>,

    /// With --during or --slower-than, keep only the thread that sent each mark
    #[arg(long, help_heading = "Filters")]
    own_thread: bool,

    /// Keep only stacks that contain a matching function. Write file:REGEX to match the path of a
    /// source file instead, or lib:REGEX to match a library
    #[arg(long, value_name = "REGEX", help_heading = "Filters")]
    focus: Option<FramePattern>,

    /// Drop stacks that contain a matching function, file:REGEX or lib:REGEX
    #[arg(long, value_name = "REGEX", help_heading = "Filters")]
    ignore: Option<FramePattern>,

    /// Drop idle threads, which wait in one place nearly all the time, such as unused workers
    #[arg(long, help_heading = "Filters")]
    hide_idle: bool,

    /// Remove each matching function, file:REGEX or lib:REGEX from stacks, and count its time
    /// towards its caller
    #[arg(long, value_name = "REGEX", help_heading = "Filters")]
    hide: Option<FramePattern>,

    /// The frames to show where a script and native code share a stack
    #[arg(long, value_name = "KIND", value_parser = crate::choice::choice::<Frames>())]
    #[arg(default_value_t = Frames::Default, help_heading = "Filters")]
    frames: Frames,
}

impl QueryArgs {
    /// Applies `--no-arguments`.
    pub fn redact(&self, mut profile: Profile) -> Profile {
        if self.no_arguments {
            profile.remove_arguments();
        }
        profile
    }

    pub fn filter(&self) -> Result<Filter> {
        if let (Some(from), Some(to)) = (self.from, self.to) {
            ensure!(from < to, "--from must be earlier than --to");
        }
        ensure!(
            !self.own_thread || self.during.is_some() || self.slower_than.is_some(),
            "--own-thread needs --during or --slower-than, to say which marks"
        );
        Ok(Filter {
            pids: self.pid.clone(),
            threads: self.thread.clone(),
            from: self.from,
            to: self.to,
            during: self.during.clone(),
            slower_than: self.slower_than,
            own_thread: self.own_thread,
            focus: self.focus.clone(),
            ignore: self.ignore.clone(),
            hide_idle: self.hide_idle,
            hide: self.hide.clone(),
            frames: self.frames,
        })
    }
}

impl SelectionArgs {
    /// Loads and filters the profile, and passes the result to `view`. Set `needs_timestamps` if
    /// the view uses the time of each sample, and not only the totals.
    pub fn with_selection(
        self,
        needs_timestamps: bool,
        view: impl FnOnce(&Selection<'_>) -> Result<()>,
    ) -> Result<()> {
        let filter = self.query.filter()?;
        let load = if needs_timestamps || filter.filters_by_time() {
            Profile::load
        } else {
            Profile::load_aggregated
        };
        let symbol_dirs = self.query.symbols.search()?;
        let profile = load(&self.input.open(&symbol_dirs)?, &symbol_dirs)?;
        let profile = self.query.redact(profile);
        let result = view(&Selection::new(&profile, self.metric, &filter)?);
        // The process is about to exit, which frees the profile faster than dropping it would.
        std::mem::forget(profile);
        result
    }
}
