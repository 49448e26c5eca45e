//! Splits stretches of threads' time into running and waits, each by its call site.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::Range;

use serde_json::{Value, json};
use syscap_capture::waits::Cause;
use syscap_format::Nanos;
use syscap_profile::{Activity, Profile, TaskId, length};

use crate::shared::call_site::{CallSite, CallSites};
use crate::shared::calls::CallSums;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum State {
    Running,
    Waiting(Cause),
    /// The thread has no samples for this time, and the capture has no waits.
    OffCpu,
    /// A span was open, but was entered on no thread.
    Suspended,
}

impl State {
    pub fn label(self) -> &'static str {
        match self {
            Self::Running => "on a CPU",
            Self::Waiting(cause) => cause.label(),
            Self::OffCpu => "not on a CPU",
            Self::Suspended => "suspended at an await",
        }
    }

    fn to_json(self) -> Value {
        match self {
            Self::Running => "running".into(),
            Self::Waiting(cause) => json!(cause),
            Self::OffCpu => "off_cpu".into(),
            Self::Suspended => "suspended".into(),
        }
    }
}

#[derive(Default)]
pub struct Breakdown<'a> {
    running_nanos: u64,
    /// The samples that divide the running time.
    samples: BTreeMap<CallSite<'a>, u64>,
    others: BTreeMap<(State, CallSite<'a>), (u64, CallSums)>,
}

pub struct Part<'a> {
    pub state: State,
    pub site: CallSite<'a>,
    pub nanos: u64,
    calls: CallSums,
}

impl<'a> Breakdown<'a> {
    pub fn add(
        &mut self,
        sites: &mut CallSites<'a>,
        activity: &Activity<'_>,
        task: TaskId,
        span: Range<Nanos>,
    ) {
        let mut running = length(&span);
        let mut sampled = 0_u64;
        for sample in activity.samples_in(task, &span) {
            *self.samples.entry(sites.of_stack(sample.stack)).or_default() += 1;
            sampled = sampled.saturating_add(sample.total_micros().saturating_mul(1_000));
        }
        for (wait, part) in activity.waits_in(task, span) {
            let nanos = length(&part).min(running);
            running -= nanos;
            self.add_other(State::Waiting(wait.cause), sites.of_wait(wait), nanos).add(wait, nanos);
        }
        if !activity.profile.info.has_waits() {
            self.add_other(State::OffCpu, CallSite::default(), running.saturating_sub(sampled));
            running = running.min(sampled);
        }
        self.running_nanos = self.running_nanos.saturating_add(running);
    }

    pub fn add_other(&mut self, state: State, site: CallSite<'a>, nanos: u64) -> &mut CallSums {
        let (sum, calls) = self.others.entry((state, site)).or_default();
        *sum = sum.saturating_add(nanos);
        calls
    }

    /// Adds what the holders did while they kept `waiter` waiting for locks within `span`.
    pub fn add_holders(
        &mut self,
        sites: &mut CallSites<'a>,
        activity: &Activity<'_>,
        waiter: TaskId,
        span: Range<Nanos>,
    ) {
        for (_, part) in
            activity.waits_in(waiter, span).filter(|(wait, _)| wait.cause == Cause::Lock)
        {
            for (holder, held) in activity.holders_in(waiter, part) {
                self.add(sites, activity, holder, held);
            }
        }
    }

    /// Returns the parts with the longest first.
    pub fn into_parts(mut self) -> Vec<Part<'a>> {
        if self.samples.is_empty() {
            self.samples.insert(CallSite::default(), 1);
        }
        let total: u64 = self.samples.values().sum();
        let running = self.samples.iter().map(|(&site, &samples)| Part {
            state: State::Running,
            site,
            nanos: (self.running_nanos as f64 * samples as f64 / total as f64) as u64,
            calls: CallSums::default(),
        });
        let others = self.others.into_iter().map(|((state, site), (nanos, calls))| Part {
            state,
            site,
            nanos,
            calls,
        });
        let mut parts: Vec<_> = running.chain(others).filter(|part| part.nanos > 0).collect();
        parts.sort_by_key(|part| Reverse(part.nanos));
        parts
    }
}

impl Part<'_> {
    fn cause(&self) -> Cause {
        if let State::Waiting(cause) = self.state { cause } else { Cause::Other }
    }

    /// Formats the part as in `disk in save < main: fsync on /a/b`.
    pub fn describe(&self, profile: &Profile) -> String {
        let mut text = self.state.label().to_owned();
        if !self.site.function.is_empty() {
            text += &format!(" in {}", self.site.describe(&profile.code));
        }
        if let Some(calls) = self.calls.describe(profile, self.cause()) {
            text += &format!(": {calls}");
        }
        text
    }

    pub fn to_json(&self, profile: &Profile) -> Value {
        let mut object = json!({ "state": self.state.to_json(), "time": self.nanos as f64 / 1e3 });
        self.site.add_to_json(&profile.code, &mut object);
        object["calls"] = self.calls.to_json(profile, self.cause());
        object
    }
}

pub fn parts_json(parts: &[Part<'_>], profile: &Profile) -> Value {
    parts.iter().map(|part| part.to_json(profile)).collect()
}

/// Sums up the parts that have no row of their own: their total time, and a text with the time in each state.
pub fn describe_rest(parts: &[Part<'_>]) -> Option<(u64, String)> {
    let sums = by_state(parts);
    let total = sums.iter().map(|(_, time)| *time).reduce(u64::saturating_add)?;
    let states: Vec<_> = sums
        .iter()
        .map(|(state, time)| format!("{} {}", syscap_base::text::nanos(*time), state.label()))
        .collect();
    let places = syscap_base::text::pluralize(parts.len() as u64, "more place");
    Some((total, format!("in {places}: {}", states.join(", "))))
}

/// The time in each state, longest first.
fn by_state(parts: &[Part<'_>]) -> Vec<(State, u64)> {
    let mut sums = BTreeMap::<State, u64>::new();
    for part in parts {
        let sum = sums.entry(part.state).or_default();
        *sum = sum.saturating_add(part.nanos);
    }
    let mut sums: Vec<_> = sums.into_iter().collect();
    sums.sort_by_key(|&(_, nanos)| Reverse(nanos));
    sums
}
