//! The waits view: off-CPU time by thread, and within each thread by cause and call site.
//!
//! The terminal report merges the threads of a pool. Deadlocked threads are listed first, and idle ones last.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Write};

use foldhash::HashMap;
use serde_json::{Value, json};
use syscap_base::text::{count, escape_control, micros, pad, percent, pluralize, truncate};
use syscap_capture::waits::Cause;
use syscap_profile::{Profile, Selection, ThreadId, ThreadTime};

use super::style::{bold, dim};
use super::table::{Limits, Table, print_omitted};
use crate::shared::call_site::{CallSite, CallSites};
use crate::shared::calls::CallSums;
use crate::shared::shorten::shorten;

/// The maximum number of rows for one pool, unless all rows are requested.
const MAX_ROWS_PER_POOL: usize = 6;
/// The columns before the function, in the text of a row.
const FUNCTION_COLUMN: usize = 21;

pub struct Waits<'a> {
    selection: &'a Selection<'a>,
    limits: Limits,
    times: Vec<ThreadTime>,
    deadlocked: BTreeSet<ThreadId>,
    threads: BTreeMap<ThreadId, WaitSums<'a>>,
}

type WaitSums<'a> = HashMap<(Cause, CallSite<'a>), WaitSum>;

#[derive(Default)]
struct WaitSum {
    nanos: u64,
    count: u64,
    /// The number of wake-ups, by index into the profile's wakers.
    wakers: BTreeMap<u32, u64>,
    calls: CallSums,
}

impl WaitSum {
    fn add(&mut self, nanos: u64, count: u64, wakers: impl IntoIterator<Item = (u32, u64)>) {
        self.nanos = self.nanos.saturating_add(nanos);
        self.count += count;
        for (waker, wakeups) in wakers {
            *self.wakers.entry(waker).or_default() += wakeups;
        }
    }
}

struct Row<'a> {
    cause: Cause,
    site: CallSite<'a>,
    sum: &'a WaitSum,
}

/// Threads belong to the same pool if they agree in all of these fields.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct PoolKey<'a> {
    is_idle: bool,
    is_deadlocked: bool,
    program: &'a str,
    /// The thread's name without its trailing digits.
    name_prefix: &'a str,
    is_main_thread: bool,
}

/// One or more threads that are reported together.
struct Pool<'a> {
    title: String,
    thread_count: usize,
    is_idle: bool,
    is_deadlocked: bool,
    sums: WaitSums<'a>,
}

fn rows_largest_first<'a>(sums: &'a WaitSums<'_>) -> Vec<Row<'a>> {
    let mut rows: Vec<_> =
        sums.iter().map(|(&(cause, site), sum)| Row { cause, site, sum }).collect();
    rows.sort_unstable_by_key(|row| (Reverse(row.sum.nanos), row.cause, row.site));
    rows
}

fn total_nanos(sums: &WaitSums<'_>) -> u64 {
    sums.values().map(|sum| sum.nanos).fold(0, u64::saturating_add)
}

fn value_cells(share: &str, time: &str, count: &str) -> String {
    format!("{share:>6} {time:>9} {count:>9}  ")
}

impl<'a> Waits<'a> {
    pub fn new(selection: &'a Selection<'a>, limits: Limits) -> Self {
        let mut threads = BTreeMap::<ThreadId, WaitSums<'_>>::new();
        let mut sites = CallSites::new(selection);
        for (wait, nanos) in selection.kept_waits() {
            let site = sites.of_wait(wait);
            let sum =
                threads.entry(wait.thread).or_default().entry((wait.cause, site)).or_default();
            sum.add(nanos, wait.count.into(), wait.waker.map(|waker| (waker, 1)));
            sum.calls.add(wait, nanos);
        }
        let deadlocks = selection.profile.deadlocks(Profile::MIN_DEADLOCK_NANOS);
        let deadlocked =
            deadlocks.iter().flat_map(|deadlock| &deadlock.waits).map(|wait| wait.thread).collect();
        Self { selection, limits, times: selection.profile.thread_times(), deadlocked, threads }
    }

    fn time(&self, thread: ThreadId) -> ThreadTime {
        self.times[thread.0 as usize]
    }

    fn is_idle(&self, thread: ThreadId) -> bool {
        self.time(thread).is_idle && !self.deadlocked.contains(&thread)
    }

    /// Returns the pools with the longest total wait first, between the deadlocked and the idle ones.
    fn pools(&self) -> Vec<Pool<'a>> {
        let profile = self.selection.profile;
        let mut members = BTreeMap::<PoolKey<'_>, Vec<ThreadId>>::new();
        for &id in self.threads.keys() {
            let thread = profile.thread(id);
            let key = PoolKey {
                is_idle: self.is_idle(id),
                is_deadlocked: self.deadlocked.contains(&id),
                program: &thread.program,
                name_prefix: thread.name.trim_end_matches(|last: char| last.is_ascii_digit()),
                is_main_thread: thread.tid == profile.process(thread.process).pid.into(),
            };
            members.entry(key).or_default().push(id);
        }
        let mut pools = Vec::new();
        for (key, ids) in members {
            let mut sums = WaitSums::default();
            for (&row_key, sum) in ids.iter().flat_map(|id| &self.threads[id]) {
                let total = sums.entry(row_key).or_default();
                total.add(sum.nanos, sum.count, sum.wakers.clone());
                total.calls.add_all(&sum.calls);
            }
            pools.push(Pool {
                title: self.pool_title(&key, &ids),
                thread_count: ids.len(),
                is_idle: key.is_idle,
                is_deadlocked: key.is_deadlocked,
                sums,
            });
        }
        pools.sort_by_key(|pool| {
            (!pool.is_deadlocked, pool.is_idle, Reverse(total_nanos(&pool.sums)))
        });
        pools
    }

    fn pool_title(&self, key: &PoolKey<'_>, ids: &[ThreadId]) -> String {
        let profile = self.selection.profile;
        let first = profile.thread(ids[0]);
        let mut name = if ids.iter().all(|&id| profile.thread(id).name == first.name) {
            first.name.to_string()
        } else {
            format!("{}*", key.name_prefix)
        };
        if name != key.program {
            name += &format!(" of {}", key.program);
        }
        let tids: BTreeSet<_> = ids.iter().map(|&id| profile.thread(id).tid).collect();
        let threads = match tids.len() {
            1 => format!("thread {}", first.tid),
            count => format!("{count} threads"),
        };
        if key.is_deadlocked {
            return format!("{name}, {threads}, deadlocked");
        }
        if key.is_idle {
            return format!("{name}, {threads}, idle");
        }
        let running =
            ids.iter().map(|&id| self.time(id).running / 1_000).fold(0, u64::saturating_add);
        format!("{name}, {threads}, {} on a CPU", micros(running))
    }

    /// Returns the names of the wakers, the most frequent first.
    fn wakers(&self, sum: &WaitSum) -> Vec<&'a str> {
        let mut wakers: Vec<_> = sum.wakers.iter().collect();
        wakers.sort_by_key(|&(_, wakeups)| Reverse(wakeups));
        let all = &self.selection.profile.scheduling.wakers;
        wakers.into_iter().map(|(&waker, _)| &*all[waker as usize].name).collect()
    }

    /// Formats a row's cause and function, followed in a dim style by its line and caller.
    fn describe(&self, Row { cause, site, .. }: &Row<'_>, width: usize) -> String {
        let function = shorten(site.function, width.saturating_sub(FUNCTION_COLUMN));
        let mut line = format!("  {}  {function}", pad(cause.label(), 17));
        let dim_from = line.len();
        if let Some(frame) = site.script {
            let code = &self.selection.profile.code;
            let place = code.function_at(frame).place(code.location(frame).line);
            line += &format!(" ({})", escape_control(&place));
        }
        if !site.caller.is_empty() {
            line += &format!(" < {}", shorten(site.caller_label, width / 3));
        }
        let line = truncate(line.trim_end(), width);
        let (start, rest) = line.split_at_checked(dim_from).unwrap_or((&line, ""));
        format!("{start}{}", dim(rest))
    }

    /// Formats a row's system call and its wakers.
    fn describe_call(&self, Row { cause, sum, .. }: &Row<'_>) -> Option<String> {
        let wakers = match self.wakers(sum)[..] {
            [] => None,
            [only] => Some(format!("woken by {only}")),
            [first, ref others @ ..] => {
                Some(format!("woken by {first} and {}", pluralize(others.len() as u64, "other")))
            }
        };
        let call = sum.calls.describe(self.selection.profile, *cause);
        let phrases: Vec<_> = call.into_iter().chain(wakers).collect();
        (!phrases.is_empty()).then(|| phrases.join(", "))
    }

    fn row_json(&self, Row { cause, site, sum }: &Row<'_>) -> Value {
        let profile = self.selection.profile;
        let mut object = json!({ "cause": cause });
        site.add_to_json(&profile.code, &mut object);
        object["time"] = json!(sum.nanos / 1_000);
        object["count"] = json!(sum.count);
        object["woken_by"] = json!(self.wakers(sum));
        object["calls"] = sum.calls.to_json(profile, *cause);
        object
    }

    fn rows_within_limits<'s>(&self, sums: &'s WaitSums<'_>) -> Vec<Row<'s>> {
        let mut rows = rows_largest_first(sums);
        rows.retain(|row| row.sum.nanos / 1_000 >= self.limits.min_value);
        rows
    }
}

impl Table for Waits<'_> {
    fn print(&self, out: &mut dyn Write, width: usize) -> io::Result<()> {
        let titles = value_cells("Share", "Time", "Count");
        let text_width = width.saturating_sub(titles.len());
        writeln!(out, "{}", bold(&format!("{titles}Thread, and where it waits")))?;

        let shows_all = self.limits.max_rows == usize::MAX;
        let mut free_rows = self.limits.max_rows;
        let mut omitted = 0;
        for pool in self.pools() {
            let total = total_nanos(&pool.sums);
            let mut rows = self.rows_within_limits(&pool.sums);
            if !shows_all {
                rows.retain(|row| row.sum.nanos >= total / 200);
                rows.truncate(if pool.is_idle { 1 } else { MAX_ROWS_PER_POOL });
                // The pool's title takes one row.
                rows.truncate(free_rows.saturating_sub(1));
            }
            if rows.is_empty() {
                omitted += pool.thread_count;
                continue;
            }
            free_rows -= rows.len() + 1;
            let more = pool.sums.len() - rows.len();
            let rest = total
                .saturating_sub(rows.iter().map(|row| row.sum.nanos).fold(0, u64::saturating_add));

            let title = truncate(&escape_control(&pool.title), text_width);
            writeln!(out, "{}", bold(&(value_cells("", &micros(total / 1_000), "") + &title)))?;
            for row in rows {
                let sum = row.sum;
                let waits = if sum.count == 0 { String::new() } else { count(sum.count) };
                let cells =
                    value_cells(&percent(sum.nanos, total), &micros(sum.nanos / 1_000), &waits);
                writeln!(out, "{cells}{}", self.describe(&row, text_width))?;
                if let Some(details) = self.describe_call(&row) {
                    let line = format!("{}{details}", pad("", titles.len() + FUNCTION_COLUMN));
                    writeln!(out, "{}", dim(&truncate(&escape_control(&line), width)))?;
                }
            }
            if more > 0 {
                let cells = value_cells(&percent(rest, total), &micros(rest / 1_000), "");
                writeln!(
                    out,
                    "{}",
                    dim(&format!("{cells}  in {}", pluralize(more as u64, "more place")))
                )?;
            }
        }
        print_omitted(out, omitted, "thread")
    }

    fn to_json(&self) -> Value {
        let profile = self.selection.profile;
        let mut threads: Vec<_> = self.threads.iter().collect();
        threads.sort_by_key(|&(&id, sums)| {
            (!self.deadlocked.contains(&id), self.is_idle(id), Reverse(total_nanos(sums)))
        });
        let threads = threads.into_iter().take(self.limits.max_rows).map(|(&id, sums)| {
            let thread = profile.thread(id);
            let rows = self.rows_within_limits(sums);
            json!({
                "pid": profile.process(thread.process).pid.0,
                "tid": thread.tid.0,
                "name": &*thread.name,
                "idle": self.is_idle(id),
                "deadlocked": self.deadlocked.contains(&id),
                "cpu": self.time(id).running / 1_000,
                "wait": total_nanos(sums) / 1_000,
                "places": rows.iter().map(|row| self.row_json(row)).collect::<Vec<_>>(),
            })
        });
        threads.collect()
    }
}
