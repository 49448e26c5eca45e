//! Divides the life of one thread into time on the CPU, blocked time and time waiting for a CPU.

use std::ops::Range;
use std::sync::Arc;

use syscap_capture::waits::Cause;
use syscap_format::{Nanos, Pid, Stamp, Tid};

use super::batcher::{Wait, WaitBatcher};
use super::inspector::ThreadSnapshot;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum State {
    Running,
    Runnable,
    Blocked,
    /// The thread existed before the recording, and no event has shown its state yet.
    Unknown,
}

pub struct ThreadTimeline {
    pub pid: Pid,
    tid: Tid,
    state: State,
    state_start: Nanos,
    /// The time up to which the thread has been accounted for.
    accounted_until: Nanos,
    /// The latest snapshot, and the span in which it was taken. It counts only for a wait that
    /// covers the whole span.
    pub snapshot: Option<(Range<Nanos>, ThreadSnapshot)>,
    /// When the current wait was ended, and the name of the waker.
    pub wakeup: Option<(Nanos, Arc<str>)>,
    /// The nanoseconds on the CPU that neither a sample nor a wait record stands for yet.
    unsampled: i64,
    /// Whether the thread's name has been emitted in the current segment.
    pub is_announced: bool,
}

impl ThreadTimeline {
    pub fn new(Stamp { pid, time, .. }: Stamp, tid: Tid, state: State) -> Self {
        Self {
            pid,
            tid,
            state,
            state_start: time,
            accounted_until: time,
            snapshot: None,
            wakeup: None,
            unsampled: 0,
            is_announced: false,
        }
    }

    pub fn may_be_blocked(&self) -> bool {
        matches!(self.state, State::Blocked | State::Unknown)
    }

    /// Notes evidence that the thread is on a CPU, which settles an unknown state.
    pub fn note_running(&mut self) {
        if self.state == State::Unknown {
            self.state = State::Running;
        }
    }

    /// Notes a sample that stands for `period` nanoseconds on the CPU.
    pub fn note_sample(&mut self, period: i64) {
        self.unsampled -= period;
    }

    pub fn enter(&mut self, state: State, time: Nanos, batcher: &mut WaitBatcher) {
        self.account_until(time, batcher);
        self.state = state;
        self.state_start = time;
        self.wakeup = None;
    }

    /// Accounts for the time up to `end`. Unsampled time on the CPU is added only if it has reached
    /// `min_unsampled` nanoseconds.
    pub fn flush(&mut self, end: Nanos, min_unsampled: i64, batcher: &mut WaitBatcher) {
        self.account_until(end, batcher);
        if self.unsampled >= min_unsampled {
            batcher.add(Wait {
                pid: self.pid,
                tid: self.tid,
                start: Nanos(end.0 - std::mem::take(&mut self.unsampled)),
                end,
                count: 0,
                cause: Cause::Unsampled,
                snapshot: None,
                waker: None,
            });
        }
    }

    /// Accounts for the thread having stayed in its state until `end`.
    fn account_until(&mut self, end: Nanos, batcher: &mut WaitBatcher) {
        let start = self.accounted_until;
        let end = end.max(start);
        self.accounted_until = end;
        if self.state == State::Running {
            self.unsampled += end.0 - start.0;
            return;
        }
        let snapshot = self.snapshot.as_ref().and_then(|(span, snapshot)| {
            let is_within_wait = self.state_start <= span.start && span.end <= end;
            (is_within_wait && self.may_be_blocked()).then_some(snapshot)
        });
        let runnable_from = if self.state == State::Runnable {
            start
        } else {
            self.wakeup.as_ref().map_or(end, |(time, _)| (*time).clamp(start, end))
        };
        let blocked = Wait {
            pid: self.pid,
            tid: self.tid,
            start,
            end: runnable_from,
            count: (start <= self.state_start).into(),
            cause: snapshot.map_or(Cause::Unknown, |snapshot| snapshot.cause),
            snapshot,
            waker: self.wakeup.as_ref().map(|(_, waker)| waker),
        };
        let runnable =
            Wait { start: runnable_from, end, cause: Cause::Cpu, waker: None, ..blocked };
        batcher.add(blocked);
        batcher.add(runnable);
    }
}
