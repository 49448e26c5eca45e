//! Describes the system calls of a group of waits, and the threads that took part.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use serde_json::{Value, json};
use syscap_base::text::{pluralize, truncate_start};
use syscap_capture::waits::{BlockedCall, Cause};
use syscap_profile::{Profile, Thread, Wait};

/// The most columns for a path in a sentence.
pub const TARGET_COLUMNS: usize = 64;

/// The name of a wait's file, socket or lock. A lock without a symbol goes by its address.
pub fn target_name(call: &BlockedCall, cause: Cause) -> Option<String> {
    let address =
        call.futex.filter(|_| cause == Cause::Lock).map(|futex| format!("{:#x}", futex.address));
    call.target.as_deref().map(str::to_owned).or(address)
}

pub fn thread_title(thread: &Thread) -> String {
    format!("{} ({})", thread.name, thread.tid)
}

/// The blocked nanoseconds by the index of each call. All waits must have the same cause.
#[derive(Clone, Default)]
pub struct CallSums(BTreeMap<u32, u64>);

impl CallSums {
    pub fn add(&mut self, wait: &Wait, nanos: u64) {
        if let Some(call) = wait.call {
            self.add_to(call, nanos);
        }
    }

    pub fn add_all(&mut self, other: &Self) {
        for (&call, &nanos) in &other.0 {
            self.add_to(call, nanos);
        }
    }

    fn add_to(&mut self, call: u32, nanos: u64) {
        let sum = self.0.entry(call).or_default();
        *sum = sum.saturating_add(nanos);
    }

    /// The nanoseconds for each name of a call and target, with the most first.
    fn ranked<'a>(
        &self,
        profile: &'a Profile,
        cause: Cause,
    ) -> Vec<((&'a str, Option<String>), u64)> {
        let mut sums = BTreeMap::<_, u64>::new();
        for (&index, &nanos) in &self.0 {
            let call = &profile.scheduling.calls[index as usize];
            let sum = sums.entry((&*call.name, target_name(call, cause))).or_default();
            *sum = sum.saturating_add(nanos);
        }
        let mut ranked: Vec<_> = sums.into_iter().collect();
        ranked.sort_by_key(|&(_, nanos)| Reverse(nanos));
        ranked
    }

    /// Formats the call with the most time, as in `read on /a/b and 2 others`.
    pub fn describe(&self, profile: &Profile, cause: Cause) -> Option<String> {
        let ranked = self.ranked(profile, cause);
        let ((name, target), _) = ranked.first()?;
        let mut text = name.to_string();
        if let Some(target) = target {
            text += &format!(" on {}", truncate_start(target, TARGET_COLUMNS));
        }
        if ranked.len() > 1 {
            text += &format!(" and {}", pluralize(ranked.len() as u64 - 1, "other"));
        }
        Some(text)
    }

    pub fn to_json(&self, profile: &Profile, cause: Cause) -> Value {
        let ranked = self.ranked(profile, cause).into_iter();
        ranked.map(|((name, target), nanos)| json!({ "call": name, "target": target, "time": nanos / 1_000 })).collect()
    }
}
