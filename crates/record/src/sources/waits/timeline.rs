//! Divides the life of one thread into time on the CPU, blocked time and time waiting for a CPU.

use syscap_capture::waits::{Cause, Waker};
use syscap_format::{Nanos, Pid, Stamp, Tid};

use super::batcher::{Wait, WaitBatcher};
use super::holders::{FutexReader, HolderPoll};
use super::inspector::TimedSnapshot;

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
    pub tid: Tid,
    state: State,
    state_start: Nanos,
    /// The time up to which the thread has been accounted for.
    accounted_until: Nanos,
    /// The latest snapshot. It counts only for a wait that covers the whole time in which it was taken.
    pub snapshot: Option<TimedSnapshot>,
    /// The latest poll of the holder, in the current wait.
    holder_poll: Option<HolderPoll>,
    /// When the current wait was ended, and by whom.
    pub wakeup: Option<(Nanos, Waker)>,
    /// The nanoseconds on the CPU that neither a sample nor a wait record stands for yet.
    unsampled: i64,
    /// Whether the thread's name has been emitted in the current segment.
    pub is_announced: bool,
    /// Whether the thread is queued for polls of its holder.
    pub is_held_up: bool,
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
            holder_poll: None,
            wakeup: None,
            unsampled: 0,
            is_announced: false,
            is_held_up: false,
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
        self.holder_poll = None;
    }

    /// Polls the thread that keeps this one waiting. Returns false if the current wait has no such thread.
    pub fn poll_holder(&mut self, futexes: &mut FutexReader, batcher: &mut WaitBatcher) -> bool {
        let snapshot =
            self.snapshot.as_ref().filter(|snapshot| self.state_start <= snapshot.span.start);
        let blocker = snapshot.and_then(|snapshot| snapshot.user.blocker);
        let Some(blocker) = blocker.filter(|_| self.may_be_blocked()) else { return false };
        if let Some(hold) =
            futexes.poll(self.pid, self.tid, blocker, self.state_start, &mut self.holder_poll)
        {
            batcher.add_hold(self.pid, hold);
        }
        true
    }

    /// Adds the unsampled time on the CPU, if it has reached `min_unsampled` nanoseconds.
    pub fn add_unsampled(&mut self, min_unsampled: i64, batcher: &mut WaitBatcher) {
        let end = self.accounted_until;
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
    pub fn account_until(&mut self, end: Nanos, batcher: &mut WaitBatcher) {
        let start = self.accounted_until;
        let end = end.max(start);
        self.accounted_until = end;
        if self.state == State::Running {
            self.unsampled += end.0 - start.0;
            return;
        }
        let snapshot = self.snapshot.as_ref().filter(|_| self.may_be_blocked());
        let snapshot = snapshot.and_then(|snapshot| snapshot.within(self.state_start..end));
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
