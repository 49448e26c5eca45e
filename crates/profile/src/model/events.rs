//! The events that programs report themselves: marks, logs and counters.

use std::borrow::Cow;
use std::ffi::CStr;
use std::ops::Range;

use foldhash::HashMap;
use syscap_format::{CounterValue, Nanos, Pid, RawCounterValue, Severity, Tid};

use crate::IndexSet;

#[derive(Default)]
pub struct Events {
    /// The group and the name of each kind of mark.
    pub mark_kinds: Vec<(String, String)>,
    pub senders: IndexSet<Sender>,
    /// The marks in the capture's order, which is not the order of time.
    pub marks: Vec<Mark>,
    /// The messages of all marks, each ending in a NUL.
    pub(crate) mark_messages: Vec<u8>,
    /// The stretches of each span, by its process and its start.
    pub(crate) stretches: HashMap<(Pid, Nanos), Vec<Stretch>>,
    /// The logs, in time order.
    pub logs: Vec<Log>,
    pub counters: Vec<Counter>,
}

/// A time in which a `tracing` span was entered.
pub struct Stretch {
    pub span: Range<Nanos>,
    /// An index into [`Events::senders`].
    pub sender: u32,
}

impl Events {
    pub fn sender(&self, index: u32) -> Sender {
        self.senders[index as usize]
    }

    /// The stretches in which the mark's span ran, if it was suspended in between or ran in none.
    pub fn suspended_stretches(&self, mark: &Mark) -> Option<&[Stretch]> {
        let stretches = self.stretches.get(&(self.sender(mark.sender).pid, mark.start))?;
        // A span that is entered where it is created is like any other mark.
        let is_plain = |only: &Stretch| {
            only.sender == mark.sender
                && only.span.end.0.saturating_sub(only.span.start.0) >= mark.duration.0 / 10 * 9
        };
        (!matches!(&stretches[..], [only] if is_plain(only))).then_some(stretches)
    }

    pub fn message(&self, mark: &Mark) -> Cow<'_, str> {
        let rest = &self.mark_messages[mark.message_offset..];
        CStr::from_bytes_until_nul(rest).unwrap_or_default().to_string_lossy()
    }
}

/// The thread that sent a mark or a log.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Sender {
    pub pid: Pid,
    /// The thread's id, which only syscap's own clients report.
    pub tid: Option<Tid>,
}

#[derive(Clone, Copy)]
pub struct Mark {
    pub start: Nanos,
    /// The mark's length, which is never negative.
    pub duration: Nanos,
    /// An index into [`Events::mark_kinds`].
    pub kind: u32,
    /// An index into [`Events::senders`].
    pub sender: u32,
    /// Where the message starts in [`Events::mark_messages`].
    pub(crate) message_offset: usize,
}

impl Mark {
    pub fn span(&self) -> Range<Nanos> {
        self.start..Nanos(self.start.0.saturating_add(self.duration.0))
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
    /// The name of the most severe level whose flag is set.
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
    /// The process that defined the counter, or [`Pid::NONE`] for a counter about the machine.
    pub pid: Pid,
    pub category: String,
    pub name: String,
    pub description: String,
    /// The value in the counter's definition, which gives the type of all its values.
    pub initial_value: CounterValue,
    /// The values in time order. There is always at least one.
    pub values: Vec<(Nanos, RawCounterValue)>,
}

impl Counter {
    /// The finite values, as floats.
    pub fn floats(&self) -> impl Iterator<Item = (Nanos, f64)> {
        let to_float = |raw: &RawCounterValue| match raw.typed_like(self.initial_value) {
            CounterValue::Int(value) => value as f64,
            CounterValue::Float(value) => value,
            _ => f64::NAN,
        };
        self.values
            .iter()
            .map(move |(time, raw)| (*time, to_float(raw)))
            .filter(|(_, value)| value.is_finite())
    }

    pub fn is_bytes(&self) -> bool {
        self.pid == Pid::NONE && ["Memory", "Network", "Process"].contains(&&*self.category)
    }
}
