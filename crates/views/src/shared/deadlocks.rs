//! Describes a deadlock, one thread at a time.

use serde_json::{Value, json};
use syscap_base::text::file_name;
use syscap_capture::waits::Cause;
use syscap_profile::{Deadlock, Selection, Wait};

use super::call_site::CallSite;
use super::calls::{target_name, thread_title};
use super::shorten::shorten;

/// Pairs each wait with the wait of the thread that holds it up.
fn links<'a>(deadlock: &'a Deadlock<'_>) -> impl Iterator<Item = (&'a Wait, &'a Wait)> {
    let waits = deadlock.waits.iter().copied();
    waits.clone().zip(waits.cycle().skip(1))
}

fn lock_name(selection: &Selection<'_>, wait: &Wait) -> Option<String> {
    target_name(selection.profile.scheduling.call_of(wait)?, wait.cause)
        .filter(|_| wait.cause != Cause::Child)
}

/// Returns one clause for each thread.
pub fn clauses(selection: &Selection<'_>, deadlock: &Deadlock<'_>) -> Vec<String> {
    let profile = selection.profile;
    let clause = |(wait, next): (&Wait, &Wait)| {
        let (site, frame) = CallSite::find_with_frame(selection, wait.stack);
        let location =
            frame.map(|frame| profile.code.location(frame)).filter(|location| location.line > 0);
        let line = location.and_then(|location| {
            Some(format!(" at {}:{}", file_name(location.file.as_ref()?), location.line))
        });
        let holder = thread_title(profile.thread(next.thread));
        let object = match lock_name(selection, wait) {
            Some(lock) => format!("{lock}, which thread {holder} holds"),
            None => format!("thread {holder} to exit"),
        };
        let waiter = thread_title(profile.thread(wait.thread));
        format!(
            "thread {waiter} waits in {}{} for {object}",
            shorten(site.function, 60),
            line.unwrap_or_default()
        )
    };
    links(deadlock).map(clause).collect()
}

pub fn to_json(selection: &Selection<'_>, deadlock: &Deadlock<'_>) -> Value {
    let profile = selection.profile;
    let link = |(wait, next): (&Wait, &Wait)| {
        let (site, frame) = CallSite::find_with_frame(selection, wait.stack);
        let location = frame.map(|frame| profile.code.location(frame));
        let thread = profile.thread(wait.thread);
        json!({
            "pid": profile.process(thread.process).pid.0,
            "tid": thread.tid.0,
            "function": site.function,
            "file": location.and_then(|location| location.file.as_deref()),
            "line": location.map(|location| location.line).filter(|&line| line > 0),
            "lock": lock_name(selection, wait),
            "holder": profile.thread(next.thread).tid.0,
        })
    };
    links(deadlock).map(link).collect()
}
