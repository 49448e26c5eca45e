//! Waits by thread, and within each by cause and place. Threads of a pool come as one, and idle ones last.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Write};

use foldhash::HashMap;
use serde_json::{Value, json};

use super::screen::{bold, faint};
use super::shorten::shorten;
use super::{Bounds, Table, more_rows};
use crate::capture::waits::Cause;
use crate::profile::{Function, NOT_CAUGHT, NodeId, Selection, ThreadId, ThreadTime};
use crate::symbols::KERNEL;
use crate::text::{count, fit, harmless, micros, pad, percent};

/// The most places that a thread shows, unless all rows are asked for.
const PLACES: usize = 6;

pub struct Waits<'a> {
    selection: &'a Selection<'a>,
    bounds: Bounds,
    times: Vec<ThreadTime>,
    threads: BTreeMap<ThreadId, Places<'a>>,
}

/// By cause, and by the function that waits with its caller.
type Places<'a> = HashMap<(Cause, [&'a str; 2]), Sum>;

#[derive(Clone, Default)]
struct Sum {
    nanos: u64,
    count: u64,
    wakers: BTreeMap<u32, u64>,
}

impl Sum {
    fn add(&mut self, nanos: u64, count: u64, wakers: impl IntoIterator<Item = (u32, u64)>) {
        (self.nanos, self.count) = (self.nanos.saturating_add(nanos), self.count + count);
        wakers
            .into_iter()
            .for_each(|(waker, times)| *self.wakers.entry(waker).or_default() += times);
    }
}

/// The innermost two functions that are neither the system's nor a standard library's.
fn place<'a>(selection: &Selection<'a>, stack: NodeId) -> [&'a str; 2] {
    const LIBRARIES: [&str; 7] =
        [KERNEL, "libc.so", "libc-", "libpthread", "libstdc++", "ld-linux", "[vdso]"];
    const NAMES: [&str; 7] =
        ["[", "std::", "<std::", "core::", "__gthread", "__gnu_cxx::", "runtime."];
    let profile = selection.profile;
    let functions =
        || profile.stacks.ancestry(stack).map(|(_, location)| profile.code.function_at(location));
    let is_hidden =
        |name: &str| selection.filter.hide.as_ref().is_some_and(|hide| hide.is_match(name));
    let is_code = |it: &&Function| !it.library.is_empty() && !is_hidden(&it.name);
    let is_programs = |it: &&Function| {
        is_code(it) && !LIBRARIES.iter().any(|start| it.library.starts_with(start))
    };
    let mut own = functions()
        .filter(is_programs)
        .filter(|it| !NAMES.iter().any(|start| it.name.starts_with(start)));
    // A runtime's own thread has nothing else.
    let first = own.next().or_else(|| functions().filter(is_programs).take(3).last());
    let first =
        first.or_else(|| functions().filter(is_code).min_by_key(|it| &*it.library == KERNEL));
    [
        first.map_or(NOT_CAUGHT, |it| &it.name),
        own.next().map(|it| &*it.name).filter(|&it| it != "_start").unwrap_or(""),
    ]
}

fn largest_first<'p, 'a>(places: &'p Places<'a>) -> Vec<(Cause, [&'a str; 2], &'p Sum)> {
    let mut sorted: Vec<_> =
        places.iter().map(|(&(cause, place), sum)| (cause, place, sum)).collect();
    sorted.sort_unstable_by_key(|&(cause, place, sum)| (Reverse(sum.nanos), cause, place));
    sorted
}

fn total(places: &Places<'_>) -> u64 {
    places.values().map(|sum| sum.nanos).fold(0, u64::saturating_add)
}

impl<'a> Waits<'a> {
    pub fn new(selection: &'a Selection<'a>, bounds: Bounds) -> Self {
        let (mut threads, mut places) =
            (BTreeMap::<ThreadId, Places<'_>>::new(), HashMap::default());
        for (wait, nanos) in selection.kept_waits() {
            let place = *places.entry(wait.stack).or_insert_with(|| place(selection, wait.stack));
            // Wherever it was, it could have gone on.
            let place = if wait.cause == Cause::Cpu { ["", ""] } else { place };
            let sum =
                threads.entry(wait.thread).or_default().entry((wait.cause, place)).or_default();
            sum.add(nanos, wait.count.into(), wait.waker.map(|waker| (waker, 1)));
        }
        Self { selection, bounds, times: selection.profile.thread_times(), threads }
    }

    /// Threads that differ only in a number at the end of their names are one, if all or none are idle.
    fn pools(&self) -> Vec<(String, bool, Places<'a>)> {
        let profile = self.selection.profile;
        let mut pools = BTreeMap::<_, Vec<ThreadId>>::new();
        for &id in self.threads.keys() {
            let thread = profile.thread(id);
            let is_first = thread.tid == profile.process(thread.process).pid.into();
            let stem = thread.name.trim_end_matches(|it: char| it.is_ascii_digit());
            pools
                .entry((self.times[id.0 as usize].is_idle, &*thread.program, stem, is_first))
                .or_default()
                .push(id);
        }
        let pools = pools.into_iter().map(|((is_idle, program, stem, _), ids)| {
            let mut places = Places::default();
            for (key, sum) in ids.iter().flat_map(|id| &self.threads[id]) {
                places.entry(*key).or_default().add(sum.nanos, sum.count, sum.wakers.clone());
            }
            let first = profile.thread(ids[0]);
            let name = if ids.iter().all(|&id| profile.thread(id).name == first.name) {
                first.name.to_string()
            } else {
                format!("{stem}*")
            };
            let of = if name == program { String::new() } else { format!(" of {program}") };
            let count = ids.iter().map(|&id| profile.thread(id).tid).collect::<BTreeSet<_>>().len();
            let which = if count == 1 {
                format!("thread {}", first.tid)
            } else {
                format!("{count} threads")
            };
            let running = ids
                .iter()
                .map(|id| self.times[id.0 as usize].running / 1_000)
                .fold(0, u64::saturating_add);
            let state =
                if is_idle { "idle".into() } else { format!("{} on a CPU", micros(running)) };
            (format!("{name}{of}, {which}, {state}"), is_idle, places)
        });
        let mut pools: Vec<_> = pools.collect();
        pools.sort_by_key(|(_, is_idle, places)| (*is_idle, Reverse(total(places))));
        pools
    }

    fn wakers(&self, sum: &Sum) -> Vec<&'a str> {
        let mut wakers: Vec<_> = sum.wakers.iter().collect();
        wakers.sort_by_key(|&(_, times)| Reverse(times));
        wakers
            .into_iter()
            .map(|(&waker, _)| &*self.selection.profile.wakers[waker as usize])
            .collect()
    }
}

impl Table for Waits<'_> {
    fn print(&self, out: &mut dyn Write, width: usize) -> io::Result<()> {
        let cells =
            |share: &str, time: &str, count: &str| format!("{share:>6} {time:>9} {count:>9}  ");
        let room = width.saturating_sub(cells("", "", "").len());
        writeln!(
            out,
            "{}",
            bold(&(cells("Share", "Time", "Count") + "Thread, and where it waits"))
        )?;
        let (mut free_rows, mut left_out, shows_all) =
            (self.bounds.limit, 0, self.bounds.limit == usize::MAX);
        for (title, is_idle, places) in self.pools() {
            let all = total(&places);
            let mut rows = largest_first(&places);
            rows.retain(|(.., sum)| {
                sum.nanos / 1_000 >= self.bounds.least && (shows_all || sum.nanos >= all / 200)
            });
            rows.truncate(
                if shows_all {
                    usize::MAX
                } else if is_idle {
                    1
                } else {
                    PLACES
                }
                .min(free_rows.saturating_sub(1)),
            );
            left_out += usize::from(rows.is_empty());
            if rows.is_empty() {
                continue;
            }
            free_rows -= if shows_all { 0 } else { rows.len() + 1 };
            writeln!(
                out,
                "{}",
                bold(&(cells("", &micros(all / 1_000), "") + &fit(&harmless(&title), room)))
            )?;
            for (cause, [function, caller], sum) in rows {
                let times = if sum.count == 0 { String::new() } else { count(sum.count) };
                let start = format!(
                    "  {}  {}",
                    pad(cause.words(), 17),
                    shorten(function, room.saturating_sub(21))
                );
                let mut rest = if caller.is_empty() {
                    String::new()
                } else {
                    format!(" < {}", shorten(caller, room / 3))
                };
                rest.extend(
                    self.wakers(sum).first().map(|waker| format!(", woken by {}", harmless(waker))),
                );
                let line = fit((start.clone() + &rest).trim_end(), room);
                let (start, rest) = line.split_at_checked(start.len()).unwrap_or((&line, ""));
                writeln!(
                    out,
                    "{}{start}{}",
                    cells(&percent(sum.nanos, all), &micros(sum.nanos / 1_000), &times),
                    faint(rest)
                )?;
            }
        }
        more_rows(out, left_out, "thread")
    }

    fn to_json(&self) -> Value {
        let profile = self.selection.profile;
        let mut threads: Vec<_> = self.threads.iter().collect();
        threads.sort_by_key(|(id, places)| {
            (self.times[id.0 as usize].is_idle, Reverse(total(places)))
        });
        let threads = threads.into_iter().take(self.bounds.limit).map(|(&id, places)| {
            let (thread, time) = (profile.thread(id), self.times[id.0 as usize]);
            let rows = largest_first(places).into_iter().filter(|(.., sum)| sum.nanos / 1_000 >= self.bounds.least);
            let rows = rows.map(|(cause, [function, caller], sum)| {
                let [function, caller] = [function, caller].map(|name| Some(name).filter(|name| !name.is_empty()));
                json!({ "cause": cause, "function": function, "caller": caller, "time": sum.nanos / 1_000, "count": sum.count, "woken_by": self.wakers(sum) })
            });
            json!({
                "pid": profile.process(thread.process).pid.0,
                "tid": thread.tid.0,
                "name": &*thread.name,
                "idle": time.is_idle,
                "cpu": time.running / 1_000,
                "wait": total(places) / 1_000,
                "places": rows.collect::<Vec<_>>(),
            })
        });
        threads.collect()
    }
}
