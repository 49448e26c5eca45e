//! Gives a stack and a cause to waits that ended before the recorder inspected them.
//!
//! The recorder inspects a thread at instants that do not depend on where it waits. So among a thread's waits
//! of about one length, those that it caught are a fair sample of the rest. Each missed wait takes the stack
//! of the caught one that is nearest in time, and keeps its own exact start and length. A program may
//! touch each file only once, so a file is not passed on beyond the time in which it was seen.

use foldhash::HashMap;
use syscap_capture::waits::{BlockedCall, Cause, length_class};

use crate::IndexSet;
use crate::model::{ThreadId, Wait};

/// A wait this long is missed only if the recorder was held up, so a single caught wait says little about it.
const LONG_WAIT_NANOS: u64 = 50_000_000;

pub fn fill_in(waits: &mut [Wait], calls: &mut IndexSet<BlockedCall>) {
    let mean_nanos = |wait: &Wait| wait.nanos() / u64::from(wait.count.max(1));
    let class = |wait: &Wait| length_class(mean_nanos(wait));
    let mut caught = HashMap::<(ThreadId, u32), Vec<usize>>::default();
    let mut continuations = HashMap::default();
    let mut seen = HashMap::default();
    for (index, wait) in
        waits.iter().enumerate().filter(|(_, wait)| wait.has_stack && wait.cause.is_blocked())
    {
        let span = seen.entry(wait.call).or_insert(wait.span.clone());
        *span = span.start.min(wait.span.start)..span.end.max(wait.span.end);
        if wait.count == 0 {
            continuations.insert((wait.thread, wait.span.start), index);
        } else {
            caught.entry((wait.thread, class(wait))).or_default().push(index);
        }
    }
    for indices in caught.values_mut() {
        indices.sort_by_key(|&index| waits[index].span.start);
    }

    for index in 0..waits.len() {
        let missed = &waits[index];
        if missed.cause != Cause::Unknown {
            continue;
        }
        let nearest = |class| {
            let indices: &Vec<usize> = caught.get(&(missed.thread, class))?;
            if mean_nanos(missed) > LONG_WAIT_NANOS && indices.len() < 2 {
                return None;
            }
            let start = |index: &&usize| waits[**index].span.start;
            let later = indices.partition_point(|index| start(&index) < missed.span.start);
            let neighbours = indices[later.saturating_sub(1)..].iter().take(2);
            neighbours.min_by_key(|index| start(index).0.abs_diff(missed.span.start.0))
        };
        // The shortest waits are rarely caught, so they may borrow from further up.
        let own = class(missed);
        let classes = [own, own + 1, own.checked_sub(1).unwrap_or(2)];
        let similar = || classes.into_iter().filter(|_| missed.count > 0).find_map(nearest);
        if let Some(&source) = continuations.get(&(missed.thread, missed.span.end)).or_else(similar)
        {
            let Wait { stack, cause, mut call, .. } = waits[source];
            let is_within =
                seen[&call].start <= missed.span.end && missed.span.start <= seen[&call].end;
            if let Some(known) = call
                .map(|index| &calls[index as usize])
                .filter(|known| !is_within && known.futex.is_none())
            {
                call =
                    Some(calls.insert_full(BlockedCall { target: None, ..known.clone() }).0 as u32);
            }
            waits[index] =
                Wait { stack, cause, call, has_stack: true, is_estimated: true, ..missed.clone() };
        }
    }
}

#[cfg(test)]
mod tests {
    use syscap_capture::NodeId;
    use syscap_format::Nanos;

    use super::*;

    #[test]
    fn a_missed_wait_takes_the_cause_of_the_nearest_wait_of_its_length_and_thread() {
        use Cause::{Disk, Lock, Sleep, Unknown};
        let cases = [
            (0, 0, 100, Disk, Disk),
            (0, 200, 90, Unknown, Disk),
            (0, 300, 900_000, Sleep, Sleep),
            (0, 900_300, 120, Unknown, Lock),
            (0, 990_000, 100, Lock, Lock),
            (0, 991_000, 8_000, Unknown, Unknown),
            (0, 1_000_000, 900_000, Unknown, Unknown),
            (1, 200, 100, Unknown, Unknown),
        ];
        let mut waits = cases.map(|(thread, start, micros, cause, _)| Wait {
            span: Nanos(start * 1_000)..Nanos((start + micros) * 1_000),
            thread: ThreadId(thread),
            stack: NodeId::ROOT,
            cause,
            count: 1,
            has_stack: cause != Unknown,
            is_estimated: false,
            call: None,
            waker: None,
        });
        let mut calls = IndexSet::from_iter([BlockedCall {
            name: "read".into(),
            target: Some("/a".into()),
            futex: None,
        }]);
        waits[0].call = Some(0);
        fill_in(&mut waits, &mut calls);
        assert_eq!(
            calls[waits[1].call.unwrap() as usize],
            BlockedCall { name: "read".into(), ..BlockedCall::default() }
        );
        for (wait, (_, _, micros, before, after)) in waits.iter().zip(cases) {
            assert_eq!(
                (wait.cause, wait.is_estimated, wait.nanos()),
                (after, before != after, micros as u64 * 1_000)
            );
        }
    }
}
