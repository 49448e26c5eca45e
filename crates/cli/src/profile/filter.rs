//! What the user asked to see, and the stretches of time that this comes to.

use std::ops::Range;
use std::time::Duration;

use foldhash::HashSet;
use regex::Regex;
use syscap_format::{Nanos, Pid, Tid};

use super::events::{Mark, Sender};
use super::{Profile, Thread};

#[derive(Clone, Debug)]
pub enum ThreadFilter {
    Id(Tid),
    Name(Regex),
}

/// An empty list or `None` lets everything through.
#[derive(Default)]
pub struct Filter {
    pub pids: Vec<Pid>,
    pub threads: Vec<ThreadFilter>,
    /// Both count from the start of the capture.
    pub from: Option<Duration>,
    pub to: Option<Duration>,
    /// Keeps the time inside marks with such a name, or such a `group/name`.
    pub during: Option<Regex>,
    /// Keeps the time inside marks that are longer.
    pub slower_than: Option<Duration>,
    /// Keeps the stacks that have such a function.
    pub focus: Option<Regex>,
    /// Leaves out the stacks that have such a function.
    pub ignore: Option<Regex>,
    /// Leaves out the threads that are [idle](super::ThreadTime::is_idle).
    pub hide_idle: bool,
    /// Takes such functions out of stacks.
    pub hide: Option<Regex>,
}

impl Filter {
    /// Whether it can leave samples out.
    pub fn narrows(&self) -> bool {
        !(self.pids.is_empty() && self.threads.is_empty())
            || self.focus.is_some()
            || self.ignore.is_some()
            || self.hide_idle
            || self.goes_by_time()
    }

    pub fn goes_by_time(&self) -> bool {
        self.from.or(self.to).is_some() || self.goes_by_marks()
    }

    pub fn goes_by_marks(&self) -> bool {
        self.during.is_some() || self.slower_than.is_some()
    }

    pub fn keeps_process(&self, pid: Pid) -> bool {
        self.pids.is_empty() || self.pids.contains(&pid)
    }

    pub(super) fn keeps_thread(&self, profile: &Profile, thread: &Thread) -> bool {
        let is_wanted = |wanted: &ThreadFilter| match wanted {
            ThreadFilter::Id(tid) => *tid == thread.tid,
            ThreadFilter::Name(pattern) => pattern.is_match(&thread.name),
        };
        self.keeps_process(profile.process(thread.process).pid)
            && (self.threads.is_empty() || self.threads.iter().any(is_wanted))
    }

    /// A test of who sent a mark or a log. One whose thread is unknown passes no filter on threads.
    pub fn senders<'a>(&'a self, profile: &Profile) -> impl Fn(Sender) -> bool + use<'a> {
        let kept = profile.threads.iter().filter(|thread| self.keeps_thread(profile, thread));
        let kept: HashSet<_> =
            kept.map(|thread| (profile.process(thread.process).pid, Some(thread.tid))).collect();
        move |Sender { pid, tid }| {
            if self.threads.is_empty() {
                self.keeps_process(pid)
            } else {
                kept.contains(&(pid, tid))
            }
        }
    }

    /// A test of which marks `during` and `slower_than` pick.
    /// If the threads that are kept have marks of those names, only theirs count.
    pub fn picks<'a>(&'a self, profile: &Profile) -> impl Fn(&Mark) -> bool + use<'a> {
        let is_named = |(group, name): &(String, String)| {
            self.during
                .as_ref()
                .is_none_or(|it| it.is_match(name) || it.is_match(&format!("{group}/{name}")))
        };
        let kinds: Vec<bool> = profile.events.mark_kinds.iter().map(is_named).collect();
        let is_kept = self.senders(profile);
        let kept: Vec<bool> =
            profile.events.senders.iter().map(|&sender| is_kept(sender)).collect();
        let has_own = profile
            .events
            .marks
            .iter()
            .any(|mark| kinds[mark.kind as usize] && kept[mark.sender as usize]);
        move |mark| {
            kinds[mark.kind as usize]
                && (kept[mark.sender as usize] || !has_own)
                && self.slower_than.is_none_or(|it| mark.duration.0 as u128 > it.as_nanos())
        }
    }
}

/// The time that a filter keeps.
#[derive(Clone)]
pub struct Windows {
    /// From `from` and `to`.
    pub bounds: Range<Nanos>,
    /// Sorted and apart. `None` unless the filter goes by marks.
    marked: Option<Vec<Range<Nanos>>>,
    /// How many marks those come from.
    pub marks: u64,
}

impl Windows {
    pub fn new(profile: &Profile, filter: &Filter) -> Self {
        let start = profile.facts.time_range.map_or(0, |(start, _)| start.0);
        let at = |offset: Duration| {
            start.saturating_add(offset.as_nanos().try_into().unwrap_or(i64::MAX))
        };
        let bounds = Nanos(filter.from.map_or(i64::MIN, at))..Nanos(filter.to.map_or(i64::MAX, at));
        if !filter.goes_by_marks() {
            return Self { bounds, marked: None, marks: 0 };
        }
        let picks = filter.picks(profile);
        let mut spans: Vec<_> =
            profile.events.marks.iter().filter(|mark| picks(mark)).map(Mark::span).collect();
        let marks = spans.len() as u64;
        spans.sort_unstable_by_key(|span| span.start);
        spans.dedup_by(|next, last| {
            let overlaps = next.start <= last.end;
            last.end = if overlaps { last.end.max(next.end) } else { last.end };
            overlaps
        });
        Self { bounds, marked: Some(spans), marks }
    }

    pub fn contains(&self, time: Nanos) -> bool {
        self.covers(time..Nanos(time.0.saturating_add(1)))
    }

    /// Whether `span` starts within the bounds, and lies wholly inside the marked time.
    pub fn covers(&self, span: Range<Nanos>) -> bool {
        let is_marked = |marked: &Vec<Range<Nanos>>| {
            let before = marked.partition_point(|window| window.start <= span.start);
            marked[..before].last().is_some_and(|window| span.end <= window.end)
        };
        self.bounds.contains(&span.start) && self.marked.as_ref().is_none_or(is_marked)
    }

    /// The parts of `span` that are kept.
    pub fn parts_of(&self, span: Range<Nanos>) -> impl Iterator<Item = Range<Nanos>> {
        let (start, end) = (span.start.max(self.bounds.start), span.end.min(self.bounds.end));
        let windows = self.marked.as_deref().unwrap_or(std::slice::from_ref(&self.bounds));
        let later = &windows[windows.partition_point(|window| window.end <= start)..];
        let touched = later.iter().take_while(move |window| window.start < end);
        touched
            .map(move |window| window.start.max(start)..window.end.min(end))
            .filter(|part| !part.is_empty())
    }

    /// How many nanoseconds of `span` are kept.
    pub fn overlap(&self, span: Range<Nanos>) -> u64 {
        self.parts_of(span).map(|part| part.end.0.abs_diff(part.start.0)).sum()
    }

    /// Whether all time is kept.
    pub fn are_open(&self) -> bool {
        self.marked.is_none() && self.bounds == (Nanos(i64::MIN)..Nanos(i64::MAX))
    }

    /// The length of the marked time, in microseconds.
    pub fn marked_micros(&self) -> u64 {
        let lengths = self.marked.iter().flatten().map(|span| {
            let (start, end) = (span.start.max(self.bounds.start), span.end.min(self.bounds.end));
            end.0.saturating_sub(start.0).max(0) as u64
        });
        lengths.fold(0, u64::saturating_add) / 1_000
    }
}
