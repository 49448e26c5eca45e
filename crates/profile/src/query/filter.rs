//! The user's choice of processes, threads, times and functions.

use std::time::Duration;

use foldhash::{HashMap, HashSet};
use regex::Regex;
use syscap_format::{Nanos, Pid, Tid};

use super::FramePattern;
use crate::model::{
    CodeTable, LocationId, Mark, Profile, Sender, Thread, ThreadId, ThreadIntervals, TimeWindows,
};

#[derive(Clone, Debug)]
pub enum ThreadFilter {
    Id(Tid),
    Name(Regex),
}

/// The kinds of frames that stacks show.
// The doc comments of the variants are the command line's help.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    strum::Display,
    strum::EnumMessage,
    strum::EnumString,
    strum::IntoStaticStr,
    strum::VariantArray,
)]
#[strum(serialize_all = "kebab-case")]
pub enum Frames {
    /// A script's functions in place of its interpreter's, and all other native code
    #[default]
    Default,
    /// Every frame that was recorded
    All,
    /// Only the functions of scripts
    Script,
    /// Only native code, including the interpreter's
    Native,
    /// Only your own code. The time of a library counts towards your function that called it
    Own,
}

/// A field that is empty or `None` lets everything through.
#[derive(Clone, Default)]
pub struct Filter {
    /// The processes to keep. An empty set keeps none.
    pub pids: Option<HashSet<Pid>>,
    /// Keeps the time in which a process ran a program with one of these names.
    pub programs: Vec<Regex>,
    pub threads: Vec<ThreadFilter>,
    /// The earliest time to keep, counted from the start of the capture.
    pub from: Option<Duration>,
    /// The end of the time to keep, counted from the start of the capture.
    pub to: Option<Duration>,
    /// Keeps the time inside marks whose name, or whose `group/name`, matches.
    pub during: Option<Regex>,
    /// Keeps the time inside marks that last longer than this.
    pub slower_than: Option<Duration>,
    /// Makes each of those marks count only for the thread that sent it.
    pub own_thread: bool,
    /// Keeps the stacks that have a matching frame.
    pub focus: Option<FramePattern>,
    /// Leaves out the stacks that have a matching frame.
    pub ignore: Option<FramePattern>,
    /// Leaves out the threads that are [idle](crate::ThreadTime::is_idle).
    pub hide_idle: bool,
    /// Removes matching frames from stacks.
    pub hide: Option<FramePattern>,
    /// Removes each matching frame whose caller matches too.
    pub collapse: Option<FramePattern>,
    /// Collapses the cycles of recursion that have a matching frame.
    pub collapse_recursion: Option<FramePattern>,
    pub frames: Frames,
    /// Frames that are the user's own code, whatever the default rules and `not_own` say.
    pub own: Vec<FramePattern>,
    pub not_own: Vec<FramePattern>,
}

impl Filter {
    /// Returns a predicate that tells whether a location is in the user's own code.
    pub fn own_locations(&self, code: &CodeTable) -> impl Fn(LocationId) -> bool + use<> {
        let by_default = code.own_locations();
        let [own, not_own] = [&self.own, &self.not_own]
            .map(|patterns| patterns.iter().map(|it| it.matcher(code)).collect::<Vec<_>>());
        move |location| {
            own.iter().any(|matches| matches(location))
                || (by_default[location.index()]
                    && !not_own.iter().any(|matches| matches(location)))
        }
    }

    /// Narrows `pids` to the processes of `profile` that ran one of `programs`.
    pub fn narrow_to_programs(&mut self, profile: &Profile) {
        if self.programs.is_empty() {
            return;
        }
        let threads =
            profile.threads.iter().map(|it| (profile.process(it.process).pid, &it.program));
        let named = threads.chain(profile.processes.iter().map(|it| (it.pid, &it.name)));
        let kept = named.filter(|&(pid, name)| self.keeps_process(pid) && self.keeps_program(name));
        self.pids = Some(kept.map(|(pid, _)| pid).collect());
    }

    fn keeps_program(&self, name: &str) -> bool {
        self.programs.is_empty() || self.programs.iter().any(|pattern| pattern.is_match(name))
    }

    /// Whether the filter changes stacks beyond hiding an interpreter's own frames.
    pub fn changes_stacks(&self) -> bool {
        self.hide.is_some()
            || self.collapse.is_some()
            || self.collapse_recursion.is_some()
            || !matches!(self.frames, Frames::Default | Frames::All)
    }

    /// Whether the filter can leave samples out, as opposed to only hiding frames.
    pub fn can_drop_samples(&self) -> bool {
        self.pids.is_some()
            || !self.programs.is_empty()
            || !self.threads.is_empty()
            || self.focus.is_some()
            || self.ignore.is_some()
            || self.hide_idle
            || self.filters_by_time()
    }

    pub fn filters_by_time(&self) -> bool {
        self.from.is_some() || self.to.is_some() || self.filters_by_marks()
    }

    pub fn filters_by_marks(&self) -> bool {
        self.during.is_some() || self.slower_than.is_some()
    }

    pub fn keeps_process(&self, pid: Pid) -> bool {
        self.pids.as_ref().is_none_or(|pids| pids.contains(&pid))
    }

    pub(super) fn keeps_thread(&self, profile: &Profile, thread: &Thread) -> bool {
        let matches = |filter: &ThreadFilter| match filter {
            ThreadFilter::Id(tid) => *tid == thread.tid,
            ThreadFilter::Name(pattern) => pattern.is_match(&thread.name),
        };
        self.keeps_process(profile.process(thread.process).pid)
            && self.keeps_program(&thread.program)
            && (self.threads.is_empty() || self.threads.iter().any(matches))
    }

    /// Returns a predicate on the senders of marks and logs. A sender whose thread is unknown fails
    /// any filter on threads.
    pub(super) fn sender_matcher<'a>(
        &'a self,
        profile: &Profile,
    ) -> impl Fn(Sender) -> bool + use<'a> {
        let kept_threads: HashSet<Sender> = profile
            .threads
            .iter()
            .filter(|thread| self.keeps_thread(profile, thread))
            .map(|thread| Sender {
                pid: profile.process(thread.process).pid,
                tid: Some(thread.tid),
            })
            .collect();
        move |sender| {
            if self.threads.is_empty() {
                self.keeps_process(sender.pid)
            } else {
                kept_threads.contains(&sender)
            }
        }
    }

    /// Whether the filter keeps each of the profile's senders of marks.
    pub(super) fn kept_senders(&self, profile: &Profile) -> Vec<bool> {
        profile.events.senders.iter().copied().map(self.sender_matcher(profile)).collect()
    }

    /// Returns a predicate for the marks that match `during` and `slower_than`. If the kept threads
    /// have marks with a matching name, the marks of other threads do not match.
    pub fn mark_matcher<'a>(&'a self, profile: &Profile) -> impl Fn(&Mark) -> bool + use<'a> {
        let name_matches = |(group, name): &(String, String)| {
            self.during.as_ref().is_none_or(|pattern| {
                pattern.is_match(name) || pattern.is_match(&format!("{group}/{name}"))
            })
        };
        let kinds: Vec<bool> = profile.events.mark_kinds.iter().map(name_matches).collect();
        let senders = self.kept_senders(profile);
        let mut marks = profile.events.marks.iter();
        let kept_threads_match =
            marks.any(|mark| kinds[mark.kind as usize] && senders[mark.sender as usize]);
        move |mark| {
            kinds[mark.kind as usize]
                && (senders[mark.sender as usize] || !kept_threads_match)
                && self.slower_than.is_none_or(|limit| mark.duration.0 as u128 > limit.as_nanos())
        }
    }

    /// The time that the filter keeps of `profile`.
    pub(super) fn time_windows(&self, profile: &Profile) -> TimeWindows {
        let start = profile.info.time_range.map_or(0, |(start, _)| start.0);
        let time_at = |offset: Duration| {
            start.saturating_add(offset.as_nanos().try_into().unwrap_or(i64::MAX))
        };
        let bounds =
            Nanos(self.from.map_or(i64::MIN, time_at))..Nanos(self.to.map_or(i64::MAX, time_at));
        if !self.filters_by_marks() {
            return TimeWindows::new(bounds);
        }
        let matches = self.mark_matcher(profile);
        let marks = profile.events.marks.iter().filter(|mark| matches(mark));
        let spans = marks.clone().map(Mark::span).collect();
        TimeWindows::with_marks(bounds, spans, self.intervals_by_thread(profile, marks))
    }

    /// Returns `None` if all `marks` count for every thread. A span that was suspended never does.
    fn intervals_by_thread<'a>(
        &self,
        profile: &Profile,
        marks: impl Iterator<Item = &'a Mark>,
    ) -> Option<ThreadIntervals> {
        let events = &profile.events;
        let mut intervals = ThreadIntervals::default();
        let mut by_sender = HashMap::<Sender, Vec<_>>::default();
        for mark in marks {
            let sender = events.sender(mark.sender);
            match events.suspended_stretches(mark) {
                _ if sender.tid.is_none() => intervals.shared.push(mark.span()),
                Some(stretches) => {
                    for stretch in stretches {
                        by_sender
                            .entry(events.sender(stretch.sender))
                            .or_default()
                            .push(stretch.span.clone());
                    }
                }
                None if self.own_thread => by_sender.entry(sender).or_default().push(mark.span()),
                None => intervals.shared.push(mark.span()),
            }
        }
        for (thread, id) in profile.threads.iter().zip((0..).map(ThreadId)) {
            let sender = Sender { pid: profile.process(thread.process).pid, tid: Some(thread.tid) };
            intervals.own.extend(by_sender.get(&sender).map(|spans| (id, spans.clone())));
        }
        (!by_sender.is_empty()).then_some(intervals)
    }
}
