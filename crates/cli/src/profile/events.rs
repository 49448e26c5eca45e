//! What programs said themselves: marks, logs and counters.

use std::ops::Range;

use foldhash::HashMap;
use indexmap::IndexSet;
use syscap_format::{
    Body, CounterId, CounterValue, Nanos, Pid, RawCounterValue, Severity, Stamp, Tid,
};

#[derive(Default)]
pub struct Events {
    /// The group and name of each kind of mark.
    pub mark_kinds: Vec<(String, String)>,
    pub senders: IndexSet<Sender, foldhash::fast::RandomState>,
    /// In the capture's order, which is not that of time.
    pub marks: Vec<Mark>,
    /// Those of marks, each ending in a NUL.
    messages: Vec<u8>,
    /// In time order.
    pub logs: Vec<Log>,
    pub counters: Vec<Counter>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Sender {
    pub pid: Pid,
    /// Only syscap's own clients tell.
    pub tid: Option<Tid>,
}

#[derive(Clone, Copy)]
pub struct Mark {
    pub start: Nanos,
    /// Never negative.
    pub duration: Nanos,
    /// Indices into the kinds and the senders.
    pub kind: u32,
    pub sender: u32,
    /// Where its message starts.
    message: usize,
}

impl Mark {
    pub fn span(&self) -> Range<Nanos> {
        self.start..Nanos(self.start.0.saturating_add(self.duration.0))
    }
}

impl Events {
    pub fn message(&self, mark: &Mark) -> std::borrow::Cow<'_, str> {
        std::ffi::CStr::from_bytes_until_nul(&self.messages[mark.message..])
            .unwrap_or_default()
            .to_string_lossy()
    }
}

pub struct Log {
    pub time: Nanos,
    pub sender: Sender,
    pub severity: Severity,
    pub domain: String,
    pub message: String,
}

impl Log {
    pub fn level(&self) -> &'static str {
        let levels = [
            (Severity::ERROR, "error"),
            (Severity::CRITICAL, "critical"),
            (Severity::WARNING, "warning"),
            (Severity::MESSAGE, "message"),
            (Severity::INFO, "info"),
            (Severity::DEBUG, "debug"),
        ];
        levels
            .into_iter()
            .find(|(flag, _)| self.severity.0 & flag.0 != 0)
            .map_or("other", |(_, name)| name)
    }
}

pub struct Counter {
    /// [`Pid::NONE`] for one about the machine.
    pub pid: Pid,
    pub category: String,
    pub name: String,
    pub description: String,
    /// It gives the type of all.
    pub first: CounterValue,
    /// In time order, and never empty.
    pub values: Vec<(Nanos, RawCounterValue)>,
}

impl Counter {
    pub fn floats(&self) -> impl Iterator<Item = (Nanos, f64)> {
        let float = |raw: &RawCounterValue| match raw.typed_like(self.first) {
            CounterValue::Int(value) => value as f64,
            CounterValue::Float(value) => value,
            _ => f64::NAN,
        };
        self.values
            .iter()
            .map(move |(time, raw)| (*time, float(raw)))
            .filter(|(_, value)| value.is_finite())
    }

    pub fn is_bytes(&self) -> bool {
        self.pid == Pid::NONE && ["Memory", "Network", "Process"].contains(&&*self.category)
    }
}

/// Gathers events from frames in any order.
#[derive(Default)]
pub struct Gatherer {
    events: Events,
    /// The thread that the capture said last is speaking.
    pub speaker: Option<Sender>,
    /// By group, a NUL and name. Runs of one kind are usual, so the last is kept at hand.
    kinds: HashMap<Vec<u8>, u32>,
    last_kind: (Vec<u8>, u32),
    /// Sysprof's recorder lets the ids of different processes collide.
    defined: HashMap<(Pid, CounterId), usize>,
    definition_times: Vec<Nanos>,
    undefined: HashMap<(Pid, CounterId), Vec<(Nanos, RawCounterValue)>>,
}

impl Gatherer {
    pub fn take(&mut self, stamp: Stamp, body: Body<'_>) {
        let Stamp { time, pid, .. } = stamp;
        let sender = self.speaker.filter(|it| it.pid == pid).unwrap_or(Sender { pid, tid: None });
        match body {
            Body::Mark { duration, group, name, message, .. } => {
                let (all, text) = (&mut self.events.messages, message.as_bytes());
                let last = self
                    .events
                    .marks
                    .last()
                    .map(|mark| mark.message)
                    .filter(|&at| all[at..all.len() - 1] == *text);
                let message = last.unwrap_or_else(|| {
                    all.extend_from_slice(text);
                    all.push(0);
                    all.len() - text.len() - 1
                });
                let kind = self.kind(group.as_bytes(), name.as_bytes());
                let sender = self.events.senders.insert_full(sender).0 as u32;
                self.events.marks.push(Mark {
                    start: time,
                    duration: duration.max(Nanos(0)),
                    kind,
                    sender,
                    message,
                });
            }
            Body::Log { severity, domain, message, .. } => {
                let (domain, message) = (domain.to_string(), message.to_string());
                self.events.logs.push(Log { time, sender, severity, domain, message });
            }
            Body::CounterDefinitions { counters, .. } => {
                counters.for_each(|counter| self.define(stamp, counter))
            }
            Body::CounterValues { values, .. } => {
                values.for_each(|(id, value)| match self.defined.get(&(pid, id)) {
                    Some(&index) => self.events.counters[index].values.push((time, value)),
                    None => self.undefined.entry((pid, id)).or_default().push((time, value)),
                })
            }
            _ => {}
        }
    }

    fn kind(&mut self, group: &[u8], name: &[u8]) -> u32 {
        let (key, kind) = &mut self.last_kind;
        if key.strip_prefix(group).and_then(|rest| rest.strip_prefix(b"\0")) != Some(name) {
            key.clear();
            key.extend([group, b"\0", name].into_iter().flatten());
            *kind = self.kinds.get(key).copied().unwrap_or_else(|| {
                let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
                let new = self.events.mark_kinds.len() as u32;
                self.events.mark_kinds.push((text(group), text(name)));
                self.kinds.insert(key.clone(), new);
                new
            });
        }
        *kind
    }

    fn define(&mut self, Stamp { time, pid, .. }: Stamp, new: syscap_format::Counter<'_>) {
        let [category, name, description] =
            [new.category, new.name, new.description].map(|text| text.to_string());
        let known = self.defined.get(&(pid, new.id)).map(|&index| &self.events.counters[index]);
        if known.is_none_or(|known| (&known.category, &known.name) != (&category, &name)) {
            let values = self.undefined.remove(&(pid, new.id)).unwrap_or_default();
            self.defined.insert((pid, new.id), self.events.counters.len());
            self.definition_times.push(time);
            self.events.counters.push(Counter {
                pid,
                category,
                name,
                description,
                first: new.value,
                values,
            });
        }
    }

    pub fn finish(mut self) -> Events {
        // A counter may be set under another process id than it was defined with.
        let mut by_id: Vec<_> =
            self.defined.into_iter().map(|((_, id), index)| (id, index)).collect();
        by_id.sort_unstable();
        let by_id: HashMap<CounterId, usize> = by_id.into_iter().collect();
        let mut undefined: Vec<_> = self.undefined.into_iter().collect();
        undefined.sort_unstable_by_key(|(key, _)| *key);
        for ((pid, id), values) in undefined {
            match by_id.get(&id) {
                Some(&index) => self.events.counters[index].values.extend(values),
                None => {
                    let (category, name) = ("[undefined]".into(), id.0.to_string());
                    let (description, first) = (String::new(), CounterValue::Int(0));
                    self.events.counters.push(Counter {
                        pid,
                        category,
                        name,
                        description,
                        first,
                        values,
                    });
                }
            }
        }
        // A definition's own value is often a placeholder, so it counts only where there is no other.
        for (counter, time) in self.events.counters.iter_mut().zip(self.definition_times) {
            counter.values.extend(counter.values.is_empty().then(|| (time, counter.first.into())));
        }
        self.events
            .counters
            .iter_mut()
            .for_each(|counter| counter.values.sort_by_key(|(time, _)| *time));
        self.events.logs.sort_by_key(|log| log.time);
        self.events
    }
}
