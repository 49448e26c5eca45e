//! The options that select a metric and filter a profile, which several commands share.

use std::time::Duration;

use anyhow::{Result, ensure};
use regex::Regex;
use syscap_format::Pid;
use syscap_profile::{Filter, FramePattern, Frames, Metric, Profile, Selection, ThreadFilter};

use super::input::{InputArgs, SymbolArgs};
use super::time_range::{self, Moment, TimeRange};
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

    /// Keep only the processes whose whole name matches this regex
    #[arg(long, value_name = "NAME", value_parser = values::name_pattern, help_heading = "Filters")]
    process: Vec<Regex>,

    /// Keep only the thread with this id, or the threads whose whole name matches this regex
    #[arg(long, value_name = "TID|NAME", value_parser = values::thread, help_heading = "Filters")]
    thread: Vec<ThreadFilter>,

    /// Start at this time: 1.5s after the start of the capture, -5m before its end, at 14:05 local time, or at
    /// a date and time such as 2026-03-01T14:05:00Z
    #[arg(long, value_name = "TIME", value_parser = time_range::moment)]
    #[arg(allow_hyphen_values = true, help_heading = "Filters")]
    from: Option<Moment>,

    /// End at this time, which is written as for --from
    #[arg(long, value_name = "TIME", value_parser = time_range::moment)]
    #[arg(allow_hyphen_values = true, help_heading = "Filters")]
    to: Option<Moment>,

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

    /// Merge each run of matching frames into the first, such as lib:libc for the inside of the C library
    #[arg(long, value_name = "REGEX", help_heading = "Filters")]
    collapse: Option<FramePattern>,

    /// Show each recursion once, or only those that pass through a matching function
    #[arg(long, value_name = "REGEX", num_args = 0..=1, require_equals = true)]
    #[arg(default_missing_value = "", help_heading = "Filters")]
    collapse_recursion: Option<FramePattern>,

    /// Count a matching function, file:REGEX or lib:REGEX as your own code. This overrides --not-own
    #[arg(long, value_name = "REGEX", help_heading = "Filters")]
    own: Vec<FramePattern>,

    /// Count a matching function, file:REGEX or lib:REGEX as a library's code
    #[arg(long, value_name = "REGEX", help_heading = "Filters")]
    not_own: Vec<FramePattern>,

    /// The kinds of frames to show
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

    pub fn time_range(&self) -> TimeRange {
        TimeRange::new(self.from, self.to)
    }

    /// The filter for `profile`, with `range` in place of `--from` and `--to`.
    pub fn filter_for(&self, profile: &Profile, range: TimeRange) -> Result<Filter> {
        let [from, to] = range.offsets(&profile.info)?;
        let mut filter = Filter { from, to, ..self.filter_without_range()? };
        filter.narrow_to_programs(profile);
        Ok(filter)
    }

    /// Checks the options, and returns the part of the filter that does not depend on a profile.
    pub fn filter_without_range(&self) -> Result<Filter> {
        ensure!(
            !self.own_thread || self.during.is_some() || self.slower_than.is_some(),
            "--own-thread needs --during or --slower-than, to say which marks"
        );
        Ok(Filter {
            pids: (!self.pid.is_empty()).then(|| self.pid.iter().copied().collect()),
            programs: self.process.clone(),
            threads: self.thread.clone(),
            from: None,
            to: None,
            during: self.during.clone(),
            slower_than: self.slower_than,
            own_thread: self.own_thread,
            focus: self.focus.clone(),
            ignore: self.ignore.clone(),
            hide_idle: self.hide_idle,
            hide: self.hide.clone(),
            collapse: self.collapse.clone(),
            collapse_recursion: self.collapse_recursion.clone(),
            frames: self.frames,
            own: self.own.clone(),
            not_own: self.not_own.clone(),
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
        let mut range = self.query.time_range();
        let filters_by_time =
            self.query.filter_without_range()?.filters_by_time() || !range.is_unbounded();
        let load = if needs_timestamps || filters_by_time {
            Profile::load
        } else {
            Profile::load_aggregated
        };
        let symbol_dirs = self.query.symbols.search()?;
        let profile = load(&self.input.open_range(&mut range, &symbol_dirs)?, &symbol_dirs)?;
        let profile = self.query.redact(profile);
        let filter = self.query.filter_for(&profile, range)?;
        let result = view(&Selection::new(&profile, self.metric, &filter)?);
        // The process is about to exit, which frees the profile faster than dropping it would.
        std::mem::forget(profile);
        result
    }
}
